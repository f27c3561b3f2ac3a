"""Run the Node.js example with the proto files that `neurond proto` writes."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
EXAMPLE_DIRECTORY = ROOT / "examples" / "node"


@pytest.fixture
def proto_directory(tmp_path):
    subprocess.run([Path(sys.executable).with_name("neurond"), "proto", tmp_path], check=True, capture_output=True)
    return tmp_path


def read_proto_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.proto")}


def test_proto_command_writes_every_proto_file(proto_directory):
    assert read_proto_files(proto_directory) == read_proto_files(ROOT / "protos")


@pytest.mark.skipif(not (EXAMPLE_DIRECTORY / "node_modules").is_dir(), reason="requires `npm ci` in examples/node")
def test_example_trains_watches_predicts_and_fetches_weights(server, proto_directory):
    command = ["node", EXAMPLE_DIRECTORY / "iris.js", server.address, proto_directory, ROOT / "tests/data/iris.csv"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=120, check=True).stdout
    assert "JOB_STATE_SUCCEEDED" in output
    assert "predicted: setosa, virginica" in output
    assert "column 'sepal_width': the value is missing" in output  # null must not be read as 0
    assert "member0.layer1.weight (32,32): 1024 numbers" in output
