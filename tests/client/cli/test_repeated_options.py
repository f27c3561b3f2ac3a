"""A repeated option either accumulates its values or is an error."""

import click
import pytest

from neurond.cli import neurond

SINGLE_VALUE_OPTIONS = [
    (name, parameter.opts[0])
    for name, command in neurond.commands.items()
    for parameter in command.params
    if isinstance(parameter, click.Option) and not parameter.multiple and not parameter.is_flag
]


def test_every_single_value_option_rejects_repetition(run_cli):
    for command_name, flag in SINGLE_VALUE_OPTIONS:
        stderr = run_cli(command_name, flag, "1", flag, "2", exit_code=2).stderr
        assert flag in stderr
        assert "was passed 2 times" in stderr


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        (["--early-stopping", "--no-early-stopping"], "was passed 2 times"),
        (["--type", "a=number", "--type", "a=category"], "'a' has 2 types"),
        (["--class-weight", "a=1,a=2"], "'a' has 2 values"),
    ],
)
def test_conflicting_values_are_usage_error(run_cli, iris_path, options, expected_message):
    assert expected_message in run_cli("train", iris_path, *options, exit_code=2).stderr


def test_server_option_before_and_after_command_must_agree(run_cli, server):
    assert "was passed 2 times" in run_cli("--store", "a", "models", "--store", "b", exit_code=2).stderr
    run_cli("--server", server.address, "models", "--server", server.address, "--json", "--json")
