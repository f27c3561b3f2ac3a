"""The installed `neurond` executable, and the help of every command."""

import os
import pty
import signal
import subprocess
import sys
import termios

import click
import psutil
import pytest

from neurond.cli import neurond
from tests.support.servers import build_environment, wait_until

COMMANDS_WITH_CLICK_HELP = sorted(set(neurond.commands) - {"serve"})


def run_process(*command, **variables):
    return subprocess.run(list(map(str, command)), env=build_environment(**variables), capture_output=True, text=True)


def test_private_server_stops_when_command_exits(executable, iris_path, tmp_path):
    training = run_process(executable, "train", iris_path, "--target", "species", "--store", tmp_path)
    assert (training.returncode, training.stderr) == (0, "")
    prediction = run_process(executable, "predict", "iris", iris_path, NEUROND_STORE=str(tmp_path))
    assert (prediction.stdout.split()[:2], prediction.stderr) == (["prediction", "setosa"], "")
    command_lines = [process.info["cmdline"] or () for process in psutil.process_iter(["cmdline"])]
    assert not any(str(tmp_path) in command_line for command_line in command_lines)


def test_serve_replaces_process_with_server(executable, tmp_path):
    command = [executable, "serve", "--port", "0", "--no-warm", "--store", tmp_path]
    with subprocess.Popen(command, env=build_environment(), stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            assert run_process(executable, "--server", address, "models", "--json").stdout == "[]\n"
        finally:
            server.terminate()
    assert server.returncode == 0


def test_sigint_cancels_foreground_job(executable, server, client, iris_path, model_name):
    options = ["--target", "species", "--name", model_name, "--epochs", "10000000", "--no-early-stopping"]
    command = [executable, "train", iris_path, *options, "--server", server.address]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        (job,) = wait_until(lambda: client.list_jobs(model_name))
        process.send_signal(signal.SIGINT)
        assert (process.stderr.read(), process.wait()) == (b"Interrupted.\n", 130)
    wait_until(lambda: client.get_job(job.id).state == "cancelled")


def test_predict_shows_progress_on_terminal_and_exits_silently_on_closed_pipe(
    executable, server, penguin_model, penguins_path, write_file
):
    header, rows = penguins_path.read_text().split("\n", 1)
    command = [executable, "predict", penguin_model, write_file(f"{header}\n{rows * 100}"), "--server", server.address]
    controller_fd, terminal_fd = pty.openpty()
    termios.tcsetwinsize(terminal_fd, (24, 80))
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=terminal_fd) as process:
        os.close(terminal_fd)
        assert process.stdout.readline() == b"prediction\n"
        process.stdout.close()
    terminal_output = os.read(controller_fd, 65536).decode()
    os.close(controller_fd)
    assert "34.4k" in terminal_output
    assert "Error" not in terminal_output


def test_help_imports_no_heavy_modules():
    script = "from neurond.cli import main; main()"
    result = run_process(sys.executable, "-X", "importtime", "-c", script, "train", "--help")
    assert "--target" in result.stdout
    imported_modules = {line.split()[-1] for line in result.stderr.splitlines()}
    assert not {"numpy", "grpc", "pyarrow", "numba"} & imported_modules


def test_importing_cli_package_does_not_block_pandas():
    assert run_process(sys.executable, "-c", "import neurond.cli, pandas").returncode == 0


@pytest.mark.parametrize("command_name", COMMANDS_WITH_CLICK_HELP)
def test_help_contains_example(run_cli, command_name):
    assert f"neurond {command_name}" in run_cli(command_name, "--help").stdout.partition("Examples:")[2]


@pytest.mark.parametrize("command_name", COMMANDS_WITH_CLICK_HELP)
def test_help_states_default_of_each_option_that_takes_value(command_name):
    for option in neurond.commands[command_name].params:
        if isinstance(option, click.Option) and not option.is_flag and not option.required:
            section = getattr(option, "section", "")
            assert "Default: " in option.help or "Required" in option.help or "(default: " in section, option.name


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [("pre", "predict"), ("train x --activation ta", "tanh"), ("show cli-pe", "cli-penguins")],
)
def test_bash_completes_commands_options_and_model_names(executable, server, penguin_model, command_line, expected):
    script = f"""
        eval "$({executable} completion bash)"
        COMP_WORDS=(neurond {command_line}); COMP_CWORD={len(command_line.split())}
        _neurond_completion {executable}; echo "${{COMPREPLY[@]}}"
    """
    assert run_process("bash", "-c", script, NEUROND_SERVER=server.address).stdout == f"{expected}\n"
