"""The commands `serve` and `completion`."""

import os
import sys

import click
lazy from click.shell_completion import get_completion_class

from neurond.cli.connection import get_store_option
from neurond.cli.help import SectionedCommand


# The server parses its own options, including --help.
@click.command("serve", context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def run_server(arguments: tuple[str, ...]) -> None:
    """Run the gRPC server."""
    store = get_store_option()
    store_arguments = [] if store is None else ["--store", store]
    # -P excludes the working directory from sys.path.
    os.execv(sys.executable, [sys.executable, "-P", "-m", "neurond_server", *store_arguments, *arguments])


@click.command("completion", cls=SectionedCommand)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def print_completion_script(context: click.Context, shell: str) -> None:
    """Print a script that enables tab completion in a shell.

    It completes commands, options and model names.

    Examples:
      eval "$(neurond completion bash)"
      neurond completion fish > ~/.config/fish/completions/neurond.fish
    """
    completion_class = get_completion_class(shell)
    assert completion_class is not None
    click.echo(completion_class(context.find_root().command, {}, "neurond", "_NEUROND_COMPLETE").source())
