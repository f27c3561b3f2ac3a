"""Time `neurond predict` on 1 million rows of the adult dataset, CSV to CSV, against pandas with CatBoost.

Each time is of a complete process, so it includes imports, loading the model and, for neurond, a private server.
"""

import argparse
import csv
import gzip
import itertools
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import time_call

NEUROND_EXECUTABLE = Path(sys.executable).with_name("neurond")
PEER_SCRIPT = Path(__file__).with_name("scoring_peer.py")
PEER_NAME = "pandas with CatBoost"


def write_repeated_rows(source_path: Path, output_path: Path, row_count: int) -> None:
    with gzip.open(source_path, "rt") as file:
        header, *lines = file
    with output_path.open("w") as file:
        file.write(header)
        file.writelines(itertools.islice(itertools.cycle(lines), row_count))


def run_command(command: list[object], stdout_path: Path) -> None:
    with stdout_path.open("wb") as file:
        subprocess.run([str(argument) for argument in command], stdout=file, check=True)


def compute_accuracy(input_path: Path, predictions_path: Path) -> float:
    with input_path.open() as input_file, predictions_path.open() as predictions_file:
        pairs = zip(csv.DictReader(input_file), csv.DictReader(predictions_file), strict=True)
        matches = [input_row["income"] == output_row["prediction"] for input_row, output_row in pairs]
    return sum(matches) / len(matches)


def benchmark_scoring(directory: Path, options: argparse.Namespace) -> None:
    train_path = options.data / "adult_train.csv.gz"
    input_path = directory / "rows.csv"
    output_path = directory / "predictions.csv"
    peer_model_path = options.peer_model or directory / "catboost.cbm"
    store_flags = ["--store", directory / "store"]

    write_repeated_rows(options.data / "adult_test.csv.gz", input_path, options.rows)
    train_command = [NEUROND_EXECUTABLE, "train", train_path, "--target", "income", "--name", "adult", *store_flags]
    run_command(train_command, output_path)
    if not peer_model_path.exists():
        run_command([options.peers, PEER_SCRIPT, "train", train_path, peer_model_path], output_path)

    commands = {
        "neurond": [NEUROND_EXECUTABLE, "predict", "adult", input_path, *store_flags],
        PEER_NAME: [options.peers, PEER_SCRIPT, "score", input_path, peer_model_path],
    }
    for title, flags in (("labels", []), ("labels and probabilities", ["--probabilities"])):
        print(f"{options.rows:,} rows, {title}")
        durations = {}
        for name, command in commands.items():
            durations[name], _ = time_call(partial(run_command, command + flags, output_path), options.repeats)
            accuracy = compute_accuracy(input_path, output_path)
            print(f"  {name:<22}{durations[name]:6.2f} s   accuracy {accuracy:.4f}", flush=True)
        print(f"  neurond is {durations[PEER_NAME] / durations['neurond']:.2f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="directory with adult_{train,test}.csv.gz")
    parser.add_argument("--peers", required=True, help="Python interpreter with pandas and catboost")
    parser.add_argument("--peer-model", type=Path, help="file that caches the CatBoost model between runs")
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory:
        benchmark_scoring(Path(directory), options)


if __name__ == "__main__":
    main()
