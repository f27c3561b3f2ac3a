from urllib.parse import unquote

import numpy as np
import pytest


def test_model_lifecycle_from_first_version_to_deletion_and_import(run_cli, iris_path, tmp_path, model_name):
    run_cli("train", iris_path, "--target", "species", "--name", model_name, "--epochs", "1")
    for _ in range(4):
        run_cli("update", model_name, iris_path, "--epochs", "1")
    assert (
        run_cli("alias", f"{model_name}:1", "stable").stdout == f"{model_name}@stable now points to {model_name}:1.\n"
    )
    assert run_cli("rollback", model_name, "--json").parse_json()["version"] == 4
    assert "stable" in run_cli("delete", f"{model_name}:1", exit_code=1).stderr
    assert run_cli("prune", model_name, "--keep", "1", "--json").parse_json()["deleted"] == [2]
    run_cli("alias", model_name, "stable", "--remove")
    assert run_cli("delete", f"{model_name}:1").stdout == f"Deleted {model_name}:1.\n"
    versions = run_cli("models", model_name, "--json").parse_json()
    assert {model["version"]: model["aliases"] for model in versions} == {3: [], 4: ["live"], 5: []}
    assert f"{model_name}:4" in run_cli("models").stdout

    expected_predictions = run_cli("predict", model_name, iris_path, "--probabilities").stdout
    export_path = tmp_path / "model.safetensors"
    run_cli("export", model_name, export_path)
    run_cli("delete", model_name, "--all-versions")
    assert run_cli("import", model_name, export_path).stdout == f"Imported {model_name}:6.\n"
    assert run_cli("predict", model_name, iris_path, "--probabilities").stdout == expected_predictions


def test_weights_are_exact_in_json_and_npz_output(run_cli, client, penguin_model, tmp_path):
    expected = client.get_weights(penguin_model)
    output_path = tmp_path / "weights.npz"
    run_cli("weights", penguin_model, "-o", output_path)
    np.testing.assert_equal(dict(np.load(output_path)), expected)
    actual_json = run_cli("weights", penguin_model, "--json").parse_json()
    assert actual_json == {name: array.tolist() for name, array in expected.items()}


def test_column_names_do_not_become_paths_in_npz_output(run_cli, client, model_name, tmp_path):
    columns = {name: ["a", "b"] * 20 for name in ("../../up", "..\\up", "a/b", "a%2Fb", "label")}
    client.train(model_name, columns, target="label")
    output_path = tmp_path / "weights.npz"
    run_cli("weights", model_name, "-o", output_path)
    entry_names = np.load(output_path).files
    assert not {"/", "\\"} & set("".join(entry_names))
    assert [unquote(name) for name in entry_names] == list(client.get_weights(model_name))
    assert any("..%2F..%2Fup" in name for name in entry_names)


def test_weights_labels_embeddings_and_classes_of_ensemble(run_cli, penguin_model):
    output = run_cli("weights", penguin_model)
    assert "member0.layer1.weight (32, 32)" in output.stdout
    table = output.split_words()
    assert ["hidden", "unit", "\\", "class", "Adelie", "Chinstrap", "Gentoo"] in table
    assert {"bill_length_mm[3]", "Torgersen", "(missing)"} <= {words[0] for words in table if words}


def test_weights_labels_each_coefficient_with_its_input(run_cli, write_file, model_name):
    effect_by_color = {"red": 0, "green": 3, "blue": 7}
    colors = ["red", "green", "blue", "green", "blue", "blue"] * 10
    lines = [
        f"{color},{index % 7}.5,{effect_by_color[color] + 2 * (index % 7)}.5\n" for index, color in enumerate(colors)
    ]
    path = write_file("color,x,y\n" + "".join(lines))
    run_cli("train", path, "--target", "y", "--kind", "adaline", "--task", "regression", "--name", model_name)
    table = run_cli("weights", model_name).split_words()
    assert table[1] == ["input", "\\", "target", "y"]
    coefficients = {name: float(value) for name, value in table[2:7]}
    assert coefficients["x"] == pytest.approx(2, abs=0.01)
    for color, effect in effect_by_color.items():
        assert coefficients[f"color={color}"] - coefficients["color=red"] == pytest.approx(effect, abs=0.01)


def test_weights_labels_features_derived_from_date_column(run_cli, write_file, model_name):
    lines = [f"2020-01-{day:02},{day % 5}.5\n" for day in range(1, 29)]
    path = write_file("sold,y\n" + "".join(lines))
    run_cli("train", path, "--target", "y", "--kind", "adaline", "--type", "sold=date", "--name", model_name)
    assert "  sold.weekday  " in run_cli("weights", model_name).stdout


@pytest.mark.parametrize(
    ("flags", "expected_header"),
    [
        ("--kind lvq --target y", "class \\ input a b"),
        ("--kind perceptron --target y", "input \\ class true"),
        ("--kind competitive --units 2 --ignore y", "prototype \\ input a b"),
        ("--kind autoencoder --code-size 1 --hidden 2 --ignore y", "hidden unit \\ output a b"),
        ("--kind elman --hidden 2 --members 1 --ignore y", "hidden unit \\ output a b"),
        ("--kind hopfield --ignore y", "input \\ input a b"),
    ],
)
def test_weights_labels_axes_of_each_kind(run_cli, write_file, model_name, flags, expected_header):
    path = write_file("a,b,y\n" + "0,1,false\n1,0,true\n1,1,true\n" * 20)
    run_cli("train", path, "--name", model_name, *flags.split())
    assert expected_header.split() in run_cli("weights", model_name).split_words()


def test_control_characters_in_column_name_are_escaped(run_cli, write_file, model_name):
    output = run_cli("train", write_file("a\x1b]0;title\x07,y\n1,a\n2,b\n"), "--target", "y", "--name", model_name)
    assert r"a\x1b]0;title\x07" in output.stdout
    assert "\x07" not in run_cli("weights", model_name).stdout
