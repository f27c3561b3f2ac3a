import csv
import io
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from click.testing import CliRunner

from neurond.cli import neurond

DATA_DIRECTORY = Path(__file__).parents[2] / "data"


@dataclass
class CommandOutput:
    stdout: str
    stderr: str

    def parse_json(self):
        return json.loads(self.stdout)

    def parse_csv(self):
        return list(csv.DictReader(io.StringIO(self.stdout)))

    def split_words(self):
        """Return the whitespace-separated words of each line of stdout."""
        return [line.split() for line in self.stdout.splitlines()]


@pytest.fixture(scope="session")
def run_cli(server):
    """Return a function that runs a command in this process against the shared server, and checks its exit code."""

    def run_command(*arguments, exit_code=0, stdin=None):
        environment = {"NEUROND_SERVER": server.address}
        result = CliRunner().invoke(neurond, list(map(str, arguments)), stdin, environment, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return CommandOutput(result.stdout, result.stderr)

    return run_command


@pytest.fixture(scope="session")
def executable():
    return str(Path(sys.executable).with_name("neurond"))


@pytest.fixture(scope="session")
def iris_path():
    return DATA_DIRECTORY / "iris.csv"


@pytest.fixture(scope="session")
def penguins_path():
    return DATA_DIRECTORY / "penguins.csv"


@pytest.fixture(scope="session")
def penguin_model(run_cli, penguins_path):
    """Return the name of a species classifier. Tests must not modify it."""
    run_cli("train", penguins_path, "--target", "species", "--name", "cli-penguins")
    return "cli-penguins"


@pytest.fixture
def write_file(tmp_path):
    """Return a function that writes text to a temporary file and returns its path."""

    def write_text(text, file_name="rows.csv"):
        path = tmp_path / file_name
        path.write_text(text, "utf-8")
        return path

    return write_text
