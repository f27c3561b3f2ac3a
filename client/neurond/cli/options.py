"""The arguments and options that several commands declare."""

import csv
import functools
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
lazy import shutil
lazy import tempfile

import click

from neurond.cli.connection import complete_model_name

type CommandFunction = Callable[..., Any]
type Decorator = Callable[[CommandFunction], CommandFunction]

INPUT_PATH = click.Path(exists=True, allow_dash=True, path_type=Path)
OUTPUT_PATH = click.Path(dir_okay=False, path_type=Path)


def add_option_group(
    command: CommandFunction,
    options: Sequence[Decorator],
    *,
    option_names: Sequence[str],
    parameter_name: str,
    factory: Callable[..., object],
) -> CommandFunction:
    """Add `options` to `command`, which receives `factory(**values)` as its single parameter `parameter_name`."""

    @functools.wraps(command)
    def call_with_group(**arguments: Any) -> Any:
        values = {name: arguments.pop(name) for name in option_names}
        arguments[parameter_name] = factory(**values)
        return command(**arguments)

    decorated: CommandFunction = call_with_group
    for option in reversed(options):
        decorated = option(decorated)
    return decorated


def split_list(text: str) -> list[str]:
    """Split `text` at commas, as in "a,b". A comma inside quotes or before a space, as in "Price, USD", is literal."""
    if text.startswith('"'):
        return next(csv.reader([text]))
    return re.split(",(?! )", text)


def flatten_lists(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> list[str]:
    """Return the items of a repeated option whose values are comma-separated lists."""
    return [item for value in values for item in split_list(value)]


def build_list_option(flag: str, metavar: str, help_text: str) -> Decorator:
    """Return an option that can be repeated or given a comma-separated list."""
    return click.option(flag, metavar=metavar, multiple=True, callback=flatten_lists, help=help_text)


def build_input_file_option(flag: str, help_text: str) -> Decorator:
    """Return an option that takes a data file, a directory of images, or "-" for standard input."""
    return click.option(flag, type=INPUT_PATH, callback=_spool_pipe, help=help_text)


def _spool_pipe(context: click.Context, parameter: click.Parameter, path: Path | None) -> Path | None:
    """Return `path`, or a temporary copy if it is standard input or a pipe, because inputs are read more than once."""
    if path is None or context.resilient_parsing:
        return path
    is_stdin = str(path) == "-"
    if not is_stdin and (path.is_file() or path.is_dir()):
        return path
    directory = Path(context.with_resource(tempfile.TemporaryDirectory()))
    spool_path = directory / ("stdin" if is_stdin else path.name)
    with spool_path.open("wb") as spool_file, click.open_file(path, "rb") as pipe:
        shutil.copyfileobj(pipe, spool_file)
    return spool_path


file_argument = click.argument("file", type=INPUT_PATH, callback=_spool_pipe)
model_argument = click.argument("reference", metavar="MODEL", shell_complete=complete_model_name)
optional_name_argument = click.argument("name", default="", shell_complete=complete_model_name)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
labels_option = build_input_file_option(
    "--labels", "Separate file with the target value of each row. Default: the target is in FILE."
)
