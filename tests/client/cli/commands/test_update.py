"""Replay and promotion in `neurond update`, and its versions in `neurond models`."""

import pytest


@pytest.fixture
def setosa_path(iris_path, write_file):
    return write_file("".join(iris_path.read_text().splitlines(keepends=True)[:51]))


def test_models_names_rows_of_each_metric(run_cli, iris_path, setosa_path, model_name):
    run_cli("train", iris_path, "--target", "species", "--name", model_name, "--epochs", "5")
    run_cli("update", model_name, setosa_path)
    run_cli("update", model_name, setosa_path, "--learning-rate", "0.001")
    lines = {line.split()[0]: line for line in run_cli("models", model_name).stdout.splitlines()}
    assert "measured on" in lines["model"]
    assert "150 held-out rows" in lines[f"{model_name}:1"]
    assert "200 held-out rows" in lines[f"{model_name}:2"]
    assert "50 training rows" in lines[f"{model_name}:3"]


def test_shifted_update_without_replay_exits_with_3_unless_promoted(run_cli, iris_path, setosa_path, model_name):
    run_cli("train", iris_path, "--target", "species", "--name", model_name, "--epochs", "5", "--no-replay")
    output = run_cli("update", model_name, setosa_path, exit_code=3)
    assert f"{model_name}:2 was saved, but not promoted" in output.stderr
    assert run_cli("update", model_name, setosa_path, "--promote", "always", "--json").parse_json()["promoted"]
