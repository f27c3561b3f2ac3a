"""Measure error, training time and the time to predict 1 record on tables with text, against TF-IDF and a linear model.

The error is 1 - AUC for binary classification, log loss for multiclass classification, and RMSE for regression.
"""

import argparse
import csv
import tempfile
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any, NamedTuple

from harness import call_peer, time_call

import neurond

RECORD_COUNT = 500
RECORD_WORD_COUNT = 30


class Table(NamedTuple):
    path: str  # relative to the data directory, without the extension
    target: str
    task: str
    text_columns: list[str]  # for the peer; neurond infers them


TABLES = {
    Path(table.path).name: table
    for table in (
        Table("text/sms_spam", "label", "binary", ["message"]),
        Table("text/waimai_reviews_zh", "label", "binary", ["review"]),
        Table("text/banking77", "category", "multiclass", ["text"]),
        Table("text/ikea_prices", "price", "regression", ["short_description", "name", "designer"]),
        Table(
            "tables/employee_salaries", "current_annual_salary", "regression", ["employee_position_title", "division"]
        ),
        Table("tables/used_cars", "selling_price", "regression", ["name"]),
        Table("tables/videogame_sales", "Global_Sales", "regression", ["Name"]),
    )
}
# The tables that have only a text column, with spaces between its words.
RECORD_TABLES = ("sms_spam", "banking77")


def build_records(path: Path, column_name: str) -> list[dict[str, str]]:
    """Return records that each have `RECORD_WORD_COUNT` consecutive words of the column."""
    with path.open(newline="") as file:
        words = [word for row in csv.DictReader(file) for word in row[column_name].split()]
    starts = range(0, RECORD_COUNT * RECORD_WORD_COUNT, RECORD_WORD_COUNT)
    return [{column_name: " ".join(words[start : start + RECORD_WORD_COUNT])} for start in starts]


def benchmark_table(
    client: neurond.Client, name: str, options: argparse.Namespace, directory: Path
) -> dict[str, float]:
    """Return each of neurond's results divided by the peer's."""
    table = TABLES[name]
    paths = {"train_path": directory / "train.csv", "test_path": directory / "test.csv"}
    call_peer(options.peers, "text_peer.py", "write_split", path=options.data / f"{table.path}.csv.gz", **paths)
    records = build_records(paths["test_path"], table.text_columns[0]) if name in RECORD_TABLES else []
    arguments: dict[str, Any] = {"target": table.target, "task": table.task, "text_columns": table.text_columns}
    peer = call_peer(options.peers, "text_peer.py", "measure_pipeline", records=records, **arguments, **paths)

    seconds, _ = time_call(partial(client.train, name, paths["train_path"], target=table.target))
    metrics = client.evaluate(name, paths["test_path"]).metrics
    error = 1 - metrics["auc"] if table.task == "binary" else metrics.get("log_loss") or metrics["rmse"]
    results = {"error": error, "seconds": seconds}
    model_path = directory / f"{name}.safetensors"
    client.export_model(name, model_path)
    if records:
        model = neurond.load(model_path)
        results["record_seconds"] = median(time_call(partial(model.predict, [record]))[0] for record in records)

    ratios = {key: value / peer[key] for key, value in results.items()}
    cells = [f"{key} {value:.4g} against {peer[key]:.4g} ({ratios[key]:.2f}x)" for key, value in results.items()]
    print(f"{name:18}", *cells, f"{model_path.stat().st_size / 1e6:.1f} MB", sep="  ", flush=True)
    return ratios


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=TABLES, help="default: all")
    parser.add_argument("--peers", required=True, help="Python interpreter with scikit-learn and pandas")
    parser.add_argument("--data", type=Path, required=True, help="directory with the subdirectories text and tables")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory, neurond.Client(store=f"{directory}/store") as client:
        warmup_rows = [{"text": f"word{index % 7} and {index}", "label": index % 2} for index in range(100)]
        client.train("warmup", warmup_rows, target="label")
        all_ratios = [benchmark_table(client, name, options, Path(directory)) for name in options.tables or TABLES]
    for key in ("error", "seconds", "record_seconds"):
        if ratios := [table_ratios[key] for table_ratios in all_ratios if key in table_ratios]:
            print(f"{key}: geometric mean {geometric_mean(ratios):.3f}x, maximum {max(ratios):.3f}x")


if __name__ == "__main__":
    main()
