"""Predict company bankruptcy with 3 models: a basic BP network, an improved one, and the default ensemble.

python examples/bankruptcy.py polish_bankruptcy_5year.csv.gz polish_bankruptcy_columns.csv
"""

import csv
import gzip
import sys
import tempfile
from pathlib import Path

import numpy as np

import neurond

TARGET = "class"  # 1 if the company went bankrupt, otherwise 0
SPECS = {
    "textbook-bp": neurond.BP(momentum=0),
    "improved-bp": neurond.MLP(encoding="standard", hidden=(64, 64), dropout=0.1, threshold="f1"),
    "ensemble": neurond.MLP(threshold="f1"),
}

# Maps each column name to its value, or to None if the value is missing.
type Company = dict[str, float | None]


def read_companies(path: str) -> list[Company]:
    companies = []
    with gzip.open(path, "rt") as file:
        for row in csv.DictReader(file):
            companies.append({name: None if cell == "?" else float(cell) for name, cell in row.items()})
    return companies


def split_companies(companies: list[Company]) -> tuple[list[Company], list[Company]]:
    """Return a training set of 75% and a test set of 25%."""
    # The file has duplicate rows, which must not appear in both sets, and it is sorted by the target.
    companies_by_values = {tuple(company.values()): company for company in companies}
    unique_companies = list(companies_by_values.values())
    np.random.default_rng(0).shuffle(unique_companies)
    test_count = len(unique_companies) // 4
    return unique_companies[test_count:], unique_companies[:test_count]


def compare_models(client: neurond.Client, train_set: list[Company], test_set: list[Company]) -> None:
    bankrupt_count = sum(company[TARGET] == 1 for company in test_set)
    print(f"Test set: {len(test_set):,} companies, of which {bankrupt_count} went bankrupt")
    print(f"{'':12}  {'AUC':>5}  {'recall':>6}  {'precision':>9}")
    for model_name, spec in SPECS.items():
        client.train(model_name, train_set, target=TARGET, spec=spec)
        evaluation = client.evaluate(model_name, test_set)
        auc = evaluation.metrics["auc"]
        print(f"{model_name:12}  {auc:5.3f}  {evaluation.recall[1]:6.0%}  {evaluation.precision[1]:9.0%}")


def explain_highest_risk(client: neurond.Client, companies: list[Company], descriptions: dict[str, str]) -> None:
    risks = client.predict("ensemble", companies).probabilities[:, 1]
    company = companies[risks.argmax()]
    explanation = client.explain("ensemble", [company])
    attributions = explanation.attributions[0]
    print(f"\nThe highest predicted risk is {risks.max():.1%}. The 5 largest contributions to its log-odds:")
    for column_index in attributions.argsort()[::-1][:5]:
        column = explanation.columns[column_index]
        value = "missing" if company[column] is None else f"{company[column]:.3g}"
        print(f"  {attributions[column_index]:+.2f}  {descriptions[column]} = {value}")


def to_missing_indicators(company: Company) -> Company:
    """Return the target, and for every other column whether its value is missing."""
    return {name: value if name == TARGET else value is None for name, value in company.items()}


def measure_target_leakage(client: neurond.Client, train_set: list[Company], test_set: list[Company]) -> None:
    client.train("missing-values", [to_missing_indicators(company) for company in train_set], target=TARGET)
    evaluation = client.evaluate("missing-values", [to_missing_indicators(company) for company in test_set])
    print(f"\nA model that sees only which values are missing has an AUC of {evaluation.metrics['auc']:.3f}.")
    print("The ensemble also uses that information, so expect a lower AUC on data with no missing values.")


def main() -> None:
    train_set, test_set = split_companies(read_companies(sys.argv[1]))
    descriptions = dict(csv.reader(Path(sys.argv[2]).read_text().splitlines()))
    with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
        compare_models(client, train_set, test_set)
        explain_highest_risk(client, test_set, descriptions)
        measure_target_leakage(client, train_set, test_set)


if __name__ == "__main__":
    main()
