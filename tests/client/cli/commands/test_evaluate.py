import re

import numpy as np
import pytest

ADELIE_CSV = (
    "id,island,bill_length_mm,bill_depth_mm,flipper_length_mm,body_mass_g,sex,year\n"
    "1,Torgersen,39.1,18.7,181,3750,male,2007\n"
)


def parse_contributions(stdout):
    """Return (column, contribution, effect) for each row of the tables that `explain` prints."""
    lines = [re.split(" {2,}", line.strip()) for line in stdout.splitlines()]
    return [(cells[0], float(cells[1]), cells[2]) for cells in lines if len(cells) == 3 and cells[0] != "column"]


def test_evaluate_prints_metrics_and_confusion_matrix(run_cli, penguin_model, penguins_path):
    evaluation = run_cli("evaluate", penguin_model, penguins_path, "--json").parse_json()
    assert np.sum(evaluation["confusion"], 1).tolist() == [152, 68, 124]
    table = run_cli("evaluate", f"{penguin_model}@live", penguins_path).split_words()
    assert table[0] == ["Metrics", "of", f"{penguin_model}:1"]
    accuracy = evaluation["metrics"]["accuracy"]
    assert ["accuracy", f"{accuracy:.4f}", f"{152 / 344:.4f}", "higher", "is", "better"] in table
    assert ["Gentoo", *map(str, evaluation["confusion"][2])] in table


def test_explain_ranks_contributions_and_sums_remaining_columns(run_cli, penguin_model, write_file):
    path = write_file(ADELIE_CSV)
    explanation = run_cli("explain", penguin_model, path, "--json").parse_json()
    (attributions,) = explanation["attributions"]
    stdout = run_cli("explain", penguin_model, path, "--top", "2").stdout
    assert stdout.startswith("Row 1: predicted Adelie (probability ")
    assert "Log-odds of Adelie" in stdout
    column_names, contributions, _ = zip(*parse_contributions(stdout), strict=True)
    assert column_names[0] == explanation["columns"][np.abs(attributions).argmax()]
    assert column_names[2:] == ("(5 other columns)",)
    assert sum(contributions) == pytest.approx(sum(attributions), abs=0.02)


def test_explain_overall_ranks_columns_by_importance(run_cli, penguin_model, penguins_path):
    table = run_cli("explain", penguin_model, penguins_path, "--overall").split_words()
    header_index = table.index(["column", "importance"])
    assert table[header_index + 1][0] == "bill_length_mm"


@pytest.mark.parametrize(("kind", "quantity"), [("mlp", "Log-odds"), ("bp", "Log-odds"), ("adaline", "Score")])
def test_explain_names_predicted_class_and_direction_for_binary_classifier(
    run_cli, write_file, model_name, kind, quantity
):
    lines = [f"{index}.5,{'Yes' if index >= 20 else 'No'}\n" for index in range(40)]
    run_cli("train", write_file("x,y\n" + "".join(lines)), "--target", "y", "--kind", kind, "--name", model_name)
    stdout = run_cli("explain", model_name, write_file("x\n1\n39\n")).stdout
    assert re.findall(r"^Row \d: predicted (\w+)", stdout, re.MULTILINE) == ["No", "Yes"]
    assert stdout.count(f"{quantity} of Yes: ") == 2
    assert [effect for _, _, effect in parse_contributions(stdout)] == ["toward No", "toward Yes"]


def test_explain_prints_prediction_of_selected_regression_target(run_cli, write_file, model_name):
    lines = [f"{index}.5,{index + 0.5},{-2 * index - 1.0}\n" for index in range(40)]
    path = write_file("x,a,b\n" + "".join(lines))
    run_cli("train", path, "--target", "a,b", "--kind", "adaline", "--task", "regression", "--name", model_name)
    stdout = run_cli("explain", model_name, write_file("x\n30\n"), "--target", "b").stdout
    assert float(re.match(r"Row 1: predicted b = (\S+)", stdout)[1]) == pytest.approx(-60, abs=1)
    assert parse_contributions(stdout)[0][2] == "lowers the prediction"


def test_explain_prints_prediction_of_selected_multilabel_target(run_cli, write_file, model_name):
    lines = [f"{index}.5,{int(index >= 20)},{int(index < 20)}\n" for index in range(40)]
    run_cli("train", write_file("x,a,b\n" + "".join(lines)), "--target", "a,b", "--name", model_name)
    stdout = run_cli("explain", model_name, write_file("x\n39\n"), "--target", "b").stdout
    assert stdout.startswith("Row 1: predicted b = 0\n  Log-odds of b = 1: -")
    assert parse_contributions(stdout)[0][2] == "toward 0"
