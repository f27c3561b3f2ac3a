import numpy as np
import pytest

HEADER = "id,island,bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g,sex,year\n"
FEATURES = "Torgersen,39.1,18.7,181,3750,male,2007\n"


def test_large_file_keeps_row_order_and_matches_sdk(run_cli, client, penguin_model, penguins_path, write_file):
    header, *lines = penguins_path.read_text().splitlines()
    repeat_count = 300
    row_ids = [f"{index:06}" for index in range(len(lines) * repeat_count)]
    data_lines = [f"{row_id},{line}\n" for row_id, line in zip(row_ids, lines * repeat_count, strict=True)]
    path = write_file(f"id,{header}\n" + "".join(data_lines))

    rows = run_cli("predict", penguin_model, path, "--keep", "id", "--probabilities").parse_csv()
    expected = client.predict(penguin_model, penguins_path)
    assert list(rows[0]) == ["id", "prediction", "probability_Adelie", "probability_Chinstrap", "probability_Gentoo"]
    assert [row["id"] for row in rows] == row_ids
    assert [row["prediction"] for row in rows] == expected.values.tolist() * repeat_count
    actual_probabilities = np.array([row["probability_Gentoo"] for row in rows], np.float32)
    assert np.array_equal(actual_probabilities, np.tile(expected.probabilities[:, 2], repeat_count))


def test_warning_and_strict_error_use_file_row_number(run_cli, penguin_model, write_file):
    path = write_file(HEADER + f"1,{FEATURES}" * 99_999 + f"2,{FEATURES.replace('Torgersen', 'Atlantis')}")
    expected = "data row 100000, column 'island': 'Atlantis' was not seen"
    assert expected in run_cli("predict", penguin_model, path).stderr
    assert expected in run_cli("predict", penguin_model, path, "--strict", exit_code=1).stderr


def test_output_file_is_replaced_only_on_success(run_cli, penguin_model, write_file):
    input_path = write_file(f"{HEADER}1,{FEATURES.replace('male', 'hen')}")
    output_path = write_file("previous content", "output.csv")
    run_cli("predict", penguin_model, input_path, "--strict", "-o", output_path, exit_code=1)
    assert output_path.read_text() == "previous content"
    assert set(output_path.parent.iterdir()) == {input_path, output_path}
    run_cli("predict", penguin_model, input_path, "-o", output_path)
    assert output_path.read_text() == "prediction\nAdelie\n"
    assert "overwrite" in run_cli("predict", penguin_model, input_path, "-o", input_path, exit_code=2).stderr


def test_csv_escapes_formulas_and_json_does_not(run_cli, penguin_model, write_file):
    formulas = ["=1+1", "@SUM(A1)", "+A1", "-2+3", " =1", "\t1"]
    safe_values = ["-1", "+1", "-0.5e3", 'a,"b"', "a\nb", "007"]
    quoted_values = [value.replace('"', '""') for value in formulas + safe_values]
    path = write_file(HEADER.replace("id", "=id", 1) + "".join(f'"{value}",{FEATURES}' for value in quoted_values))
    csv_rows = run_cli("predict", penguin_model, path, "--keep", "=id").parse_csv()
    assert [row["'=id"] for row in csv_rows] == ["'" + formula for formula in formulas] + safe_values
    json_rows = run_cli("predict", penguin_model, path, "--keep", "=id", "--json").parse_json()
    assert [row["=id"] for row in json_rows] == formulas + safe_values


def test_keep_rejects_column_named_like_output_column(run_cli, penguin_model, write_file):
    path = write_file(HEADER.replace("id", "prediction", 1) + f"1,{FEATURES}")
    output = run_cli("predict", penguin_model, path, "--keep", "prediction", exit_code=1)
    assert "--keep cannot copy column 'prediction'" in output.stderr


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        *((labels, labels) for labels in ("-1 1", "-1 +1", "007 8", "0.0 1.0", "false true", "否 是")),
        ("=A1 b", "'=A1 b"),
    ],
)
def test_predicted_labels_keep_training_file_spelling(run_cli, write_file, model_name, labels, expected):
    path = write_file("x,y\n" + "".join(f"{index}.5,{label}\n" for index, label in enumerate(labels.split())))
    run_cli("train", path, "--target", "y", "--name", model_name, "--kind", "perceptron")
    assert run_cli("predict", model_name, path).stdout.split() == ["prediction", *expected.split()]
    assert run_cli("evaluate", model_name, path, "--json").parse_json()["metrics"]["accuracy"] == 1


def test_multi_target_regression_writes_one_column_per_target(run_cli, iris_path, model_name):
    run_cli("train", iris_path, "--target", "petal_length,petal_width", "--name", model_name)
    rows = run_cli("predict", model_name, iris_path).parse_csv()
    assert list(rows[0]) == ["prediction_petal_length", "prediction_petal_width"]
    assert "requires a classifier" in run_cli("predict", model_name, iris_path, "--probabilities", exit_code=2).stderr


def test_misspelled_model_or_column_name_gets_suggestion(run_cli, penguin_model, write_file):
    path = write_file(HEADER.replace("island", "islnd") + f"1,{FEATURES}")
    assert f"Did you mean '{penguin_model}'?" in run_cli("predict", "cli-pengiuns", path, exit_code=1).stderr
    assert "no column 'island'. Did you mean 'islnd'?" in run_cli("predict", penguin_model, path, exit_code=1).stderr
