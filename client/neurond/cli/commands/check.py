"""The command `check`."""

import click

from neurond.cli.connection import add_server_options, connect_client
from neurond.cli.help import SectionedCommand
from neurond.cli.options import json_option, optional_name_argument
from neurond.cli.output import print_json
from neurond.display.formatting import escape_control_characters
lazy from neurond.results import StoreProblem


@click.command("check", cls=SectionedCommand)
@optional_name_argument
@click.option("--repair", is_flag=True, help="Repair the head records. No version is changed or deleted.")
@json_option
@add_server_options
@click.pass_context
def check_store(context: click.Context, name: str, repair: bool, as_json: bool) -> None:
    """Find corrupt and missing files in the store, or in the model NAME.

    This verifies each version's checksum, and each model's head record, which holds its aliases. The exit status is 1
    if a problem remains.

    Examples:
      neurond check
      neurond check churn --repair
    """
    problems = connect_client().check_store(name, repair=repair)
    if as_json:
        print_json(problems)
    else:
        for line in map(_format_problem, problems) if problems else ["No problems found."]:
            click.echo(escape_control_characters(line))
    if not all(problem.repaired for problem in problems):
        context.exit(1)


def _format_problem(problem: StoreProblem) -> str:
    if problem.repaired:
        return f"{problem.message}. Applied the repair: {problem.repair}."
    if problem.repair:
        return f"{problem.message}. --repair would {problem.repair}."
    if problem.version is None:
        return f"{problem.message}."
    return f"{problem.message}. Restore its file from a backup, or move its aliases and delete it."
