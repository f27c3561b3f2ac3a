from dataclasses import fields

import numpy as np
import pandas as pd
import pytest

from neurond.cli.dataclass_options import format_flag
from neurond.readers.options import Spelling
from neurond_models.specs import KINDS


def test_train_prints_columns_and_metrics_with_baseline(run_cli, penguins_path, write_file, model_name):
    lines = penguins_path.read_text().splitlines()
    text = "".join(f"{index or 'row'},{line}\n" for index, line in enumerate(lines))
    output = run_cli("train", write_file(text, f"{model_name}.csv"), "--target", "species")
    table = output.split_words()
    assert table[0] == [f"{model_name}:1"]
    assert ["island", "category", "feature"] in table
    assert ["row", "number", "ignored"] in [words[:3] for words in table]
    _, accuracy, baseline, *direction = next(words for words in table if words[:1] == ["accuracy"])
    assert float(accuracy) > 0.9 > 0.5 > float(baseline)
    assert direction == ["higher", "is", "better"]
    assert output.stderr == ""


def test_summary_prints_epoch_count_limit_and_stop_reason_on_one_line(run_cli, client, penguin_model):
    model = client.get_model(penguin_model)
    stdout = run_cli("show", penguin_model).stdout
    assert f"ran {model.history[-1].epoch} of at most {model.spec.epochs}; stopped early because" in stdout
    assert "epochs=" not in stdout


def test_csv_dataframe_and_european_csv_give_identical_weights(
    run_cli, client, penguins_path, penguin_model, tmp_path, model_name
):
    frame = pd.read_csv(penguins_path)
    client.train(model_name, frame, target="species")
    european_path = tmp_path / "european.csv"
    frame.to_csv(european_path, sep=";", decimal=",", encoding="utf-16", na_rep="#N/A", index=False)
    run_cli("train", european_path, "--target", "Species", "--name", model_name)
    for version in (1, 2):
        np.testing.assert_equal(client.get_weights(f"{model_name}:{version}"), client.get_weights(penguin_model))


def test_help_lists_flag_for_every_spec_and_spelling_field(run_cli):
    help_text = run_cli("train", "--help").stdout
    flags = [format_flag(field.name) for options_type in (*KINDS.values(), Spelling) for field in fields(options_type)]
    assert [flag for flag in flags if flag not in help_text] == []


def test_hyperparameter_flags_set_spec_fields(run_cli, iris_path, model_name):
    flags = "--hidden 8,4 --epochs 3 --no-averaging --class-weight setosa=2,virginica=0.5 --activation tanh --seed 0"
    output = run_cli("train", iris_path, "--target", "species", "--name", model_name, *flags.split(), "--json")
    actual = output.parse_json()["spec"]
    expected = {
        "kind": "mlp",
        "hidden": [8, 4],
        "epochs": 3,
        "averaging": False,
        "class_weight": {"setosa": 2, "virginica": 0.5},
        "activation": "tanh",
    }
    assert {name: actual[name] for name in expected} == expected


def test_column_flags_set_roles_and_types(run_cli, penguins_path, model_name):
    flags = "--target species --type year=category --ignore sex --group island --epochs 1 --json"
    columns = run_cli("train", penguins_path, "--name", model_name, *flags.split()).parse_json()["columns"]
    columns_by_name = {column["name"]: column for column in columns}
    assert columns_by_name["year"]["type"] == "category"
    assert columns_by_name["sex"]["role"] == "ignored"
    assert columns_by_name["island"]["role"] == "group"


@pytest.mark.parametrize(
    ("flags", "exit_code", "expected_message"),
    [
        ("--target speceis", 1, "Did you mean 'species'?"),
        ("--target species --ignore petal_widht", 1, "Did you mean 'petal_width'?"),
        ("--target species --epochs many", 1, "epochs must be an integer"),
        ("--target species --kind perceptron --dropout 0.1", 2, "--dropout requires --kind mlp"),
        ("--target species --type species", 2, "COLUMN=TYPE"),
        ("--target species --background --store somewhere", 2, "--background requires a running server"),
        ("", 2, "--target (the column to predict) or --labels. The columns of FILE are 'sepal_length'"),
    ],
)
def test_invalid_flags_print_error_and_set_exit_code(
    run_cli, iris_path, model_name, flags, exit_code, expected_message
):
    output = run_cli("train", iris_path, "--name", model_name, *flags.split(), exit_code=exit_code)
    assert expected_message in output.stderr


def test_default_name_does_not_replace_unrelated_model(run_cli, iris_path, penguins_path, write_file, model_name):
    path = write_file(iris_path.read_text(), f"{model_name}.csv")
    command = ("train", path, "--target", "species", "--epochs", "1", "--json")
    assert [run_cli(*command).parse_json()["version"] for _ in range(2)] == [1, 2]
    assert "a different target" in run_cli("train", path, "--target", "petal_width", exit_code=1).stderr
    path.write_text(penguins_path.read_text())
    assert "different columns" in run_cli(*command, exit_code=1).stderr
    assert run_cli(*command, "--name", model_name).parse_json()["version"] == 3


def test_train_and_predict_accept_input_without_header(run_cli, iris_path, write_file, model_name):
    lines = iris_path.read_text().splitlines()[1:]
    run_cli("train", "-", "--target", "x4", "--name", model_name, stdin="\n".join(lines))
    row_without_target = lines[0].rpartition(",")[0]
    for row in (lines[0], row_without_target):
        assert run_cli("predict", model_name, write_file(row)).stdout == "prediction\nsetosa\n"


def test_npz_file_provides_labels_and_test_split(run_cli, iris_path, tmp_path, model_name):
    features = np.loadtxt(iris_path, delimiter=",", skiprows=1, usecols=range(4))
    labels = np.arange(150) // 50
    path = tmp_path / f"{model_name}.npz"
    np.savez(path, x_train=features[::2], y_train=labels[::2], x_test=features[1::6], y_test=labels[1::6])
    for _ in range(2):  # the second run must be allowed to reuse the default model name
        assert run_cli("train", path, "--json").parse_json()["rows"] == 75
    evaluation = run_cli("evaluate", model_name, path, "--json").parse_json()
    assert evaluation["rows"] == 25
    assert evaluation["metrics"]["accuracy"] > 0.8


def test_classes_flag_is_converted_to_label_type(run_cli, write_file, model_name):
    path = write_file("a,y\n1,0\n2,1\n")
    model = run_cli("train", path, "--target", "y", "--name", model_name, "--classes", "0,1,2", "--json").parse_json()
    assert model["classes"] == [0, 1, 2]
    updated_model = run_cli("update", model_name, write_file("a,y\n3,2\n"), "--json").parse_json()
    assert updated_model["parent"] == f"{model_name}:1"


@pytest.mark.parametrize("suffix", [":1", "@live"])
def test_update_accepts_version_or_alias_reference(run_cli, write_file, model_name, suffix):
    path = write_file("a,y\n1,0\n2,1\n")
    run_cli("train", path, "--target", "y", "--name", model_name)
    model = run_cli("update", model_name + suffix, path, "--json").parse_json()
    assert (model["name"], model["version"]) == (model_name, 2)


def test_weights_flag_initializes_training_from_saved_weights(run_cli, iris_path, tmp_path, model_name):
    command = ("train", iris_path, "--target", "species", "--name", model_name, "--kind", "bp", "--json")
    run_cli(*command)
    weights_path = tmp_path / "weights.npz"
    run_cli("weights", model_name, "-o", weights_path)
    model = run_cli(*command, "--weights", weights_path, "--epochs", "1", "--learning-rate", "1e-9").parse_json()
    assert model["metrics"]["accuracy"] > 0.85


def test_promote_if_better_exits_with_3_when_new_version_is_worse(run_cli, iris_path, model_name):
    command = ("train", iris_path, "--target", "species", "--name", model_name)
    run_cli(*command)
    output = run_cli(*command, "--epochs", "1", "--promote", "if-better", "--validation-data", iris_path, exit_code=3)
    assert f"{model_name}:2 was saved, but not promoted" in output.stderr
    run_cli(*command, "--epochs", "1", "--promote", "never")
    assert run_cli("show", model_name, "--json").parse_json()["version"] == 1


def test_tune_and_watch_print_leaderboard(run_cli, iris_path, model_name):
    options = ("--target", "species", "--name", model_name, "--kind", "bp", "--epochs", 3, "--trials", 3)
    job_id = run_cli("tune", iris_path, *options, "--background").stdout.strip()
    trials = run_cli("watch", job_id, "--json").parse_json()["leaderboard"]["trials"]
    assert [(trial["spec"]["kind"], trial["spec"]["epochs"]) for trial in trials] == [("bp", 3)] * 3
    stdout = run_cli("tune", iris_path, *options).stdout
    for expected in (f"{model_name}:2", "Trials: 3 scored", "  winner  ", "(default options)", "hyperparameter search"):
        assert expected in stdout
