"""Measure the competitive kinds, the feedback kinds and BP's optimizers. Each time is a full `client.train` call."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import call_peer, time_call
from numpy.lib.stride_tricks import sliding_window_view

import neurond

SEED_COUNT = 5
# For each MiniSom `sigma` (default 1), the SOM `radius` with a similar ratio of quantization to topographic error.
RADIUS_BY_SIGMA = {1: 0.35, 2: None, 3: 0.9}
HOPFIELD_RULES = ("hebb", "storkey", "pseudo-inverse")


def load_letters(data_directory: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the features, shape (20000, 16), and the labels of the letter recognition dataset."""
    cells = np.loadtxt(data_directory / "letter_recognition.csv", str, delimiter=",", skiprows=1)
    return cells[:, 1:].astype(np.float32), cells[:, 0]


def load_sunspots(data_directory: Path, period: str) -> np.ndarray:
    return np.loadtxt(data_directory / f"sunspots_{period}.csv", delimiter=",", skiprows=1, usecols=1)


def standardize_columns(rows: np.ndarray) -> np.ndarray:
    return (rows - rows.mean(0)) / rows.std(0)


def call_peer_with_array(python: str, function_name: str, array: np.ndarray, **arguments: Any) -> Any:
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, array)
        return call_peer(python, "kinds_peers.py", function_name, data_path=file.name, **arguments)


def benchmark_competitive(client: neurond.Client, options: argparse.Namespace) -> None:
    rows, _ = load_letters(options.data)
    for unit_count in (8, 26, 200):
        peer = call_peer_with_array(
            options.peers, "time_kmeans", standardize_columns(rows), cluster_count=unit_count, seed_count=SEED_COUNT
        )
        durations = []
        errors = []
        for seed in range(SEED_COUNT):
            spec = neurond.Competitive(units=unit_count, seed=seed)
            seconds, _ = time_call(partial(client.train, "clusters", rows, spec=spec), repeats=2)
            durations.append(seconds)
            errors.append(client.evaluate("clusters", rows).metrics["quantisation_error"])
        median_seconds = np.median(durations)
        median_error = np.median(errors)
        print(
            f"competitive, {unit_count} units: {peer['seconds'] / median_seconds:.2f}x, "
            f"error {median_error / peer['error'] - 1:+.2%}  (neurond {median_seconds:.3f} s, {median_error:.3f}; "
            f"KMeans {peer['seconds']:.3f} s, {peer['error']:.3f})"
        )


def benchmark_som(client: neurond.Client, options: argparse.Namespace) -> None:
    rows, _ = load_letters(options.data)
    for sigma, radius in RADIUS_BY_SIGMA.items():
        spec = neurond.SOM(grid=(20, 20), radius=radius)
        seconds, model = time_call(partial(client.train, "map", rows, spec=spec), options.repeats)
        errors = ", ".join(f"{error:.3f}" for error in client.evaluate("map", rows).metrics.values())
        print(f"som, radius {model.spec.radius}: {seconds:.3f} s, errors {errors}")
        for mode in ("online", "batch"):
            peer = call_peer_with_array(
                options.peers,
                "time_minisom",
                standardize_columns(rows),
                grid_size=20,
                sigma=sigma,
                mode=mode,
                repeats=options.repeats,
            )
            print(
                f"  {peer['seconds'] / seconds:.1f}x MiniSom, {mode}, sigma {sigma}: {peer['seconds']:.2f} s, "
                f"errors {peer['quantization_error']:.3f}, {peer['topographic_error']:.3f}"
            )


def benchmark_lvq(client: neurond.Client, options: argparse.Namespace) -> None:
    rows, labels = load_letters(options.data)
    train_rows, test_rows = np.split(rows, [16_000])
    train_labels, test_labels = np.split(labels, [16_000])
    for validation in (None, 0):
        durations = []
        accuracies = []
        for seed in range(SEED_COUNT):
            spec = neurond.LVQ(prototypes=20, seed=seed, validation=validation)
            seconds, _ = time_call(partial(client.train, "letters", train_rows, train_labels, spec=spec))
            durations.append(seconds)
            accuracies.append(client.evaluate("letters", test_rows, test_labels).metrics["accuracy"])
        print(
            f"lvq, validation={validation}: accuracy {np.median(accuracies):.2%}, from {min(accuracies):.2%} to "
            f"{max(accuracies):.2%}, in {np.median(durations):.2f} s"
        )


def flip_bits(patterns: np.ndarray, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return a copy of the boolean `patterns` in which exactly `fraction` of each row is inverted."""
    flip_count = round(fraction * patterns.shape[1])
    return patterns ^ (rng.random(patterns.shape).argsort(1) < flip_count)


def benchmark_hopfield(client: neurond.Client, options: argparse.Namespace) -> None:
    rng = np.random.default_rng(0)
    unit_count = 1000
    loads = (0.1, 0.12, 0.14, 0.16, 0.18, 0.2, 0.3, 0.4, 0.5, 0.6)  # stored patterns per unit
    print(f"hopfield, fraction of patterns recalled over 97% correctly with 5% flipped, at loads {loads}")
    for rule in HOPFIELD_RULES:
        recall_rates = []
        for load in loads:
            patterns = rng.random((round(load * unit_count), unit_count)) < 0.5
            client.train("memory", patterns, spec=neurond.Hopfield(rule=rule))
            recalled = client.predict("memory", flip_bits(patterns, 0.05, rng)).values
            pattern_accuracies = (recalled == patterns).mean(1)
            recall_rates.append((pattern_accuracies > 0.97).mean())
        print(f"  {rule}: {' '.join(f'{rate:.2f}' for rate in recall_rates)}")

    mnist = np.load(options.data / "mnist.npz")
    _, first_indices = np.unique(mnist["y_train"], return_index=True)
    digits = mnist["x_train"][first_indices].reshape(10, -1) > 127
    expected = digits.repeat(100, 0)
    for rule in HOPFIELD_RULES:
        client.train("memory", digits, spec=neurond.Hopfield(rule=rule))
        recalled = client.predict("memory", flip_bits(expected, 0.15, rng)).values
        print(f"  {rule}: {(recalled == expected).all(1).mean():.1%} of 10 digits with 15% flipped recalled exactly")


def compute_autoregression_rmse(series: np.ndarray, train_length: int, order: int) -> float:
    """Fit a linear autoregression to `series[:train_length]`, and return its 1-step RMSE on the remainder."""
    # Each row is a constant, `order` lagged values and the value to predict.
    rows = np.c_[np.ones(len(series) - order), sliding_window_view(series, order + 1)]
    train, test = np.split(rows, [train_length - order])
    coefficients = np.linalg.lstsq(train[:, :-1], train[:, -1])[0]
    return np.sqrt(np.mean((test[:, :-1] @ coefficients - test[:, -1]) ** 2))


def benchmark_elman_error(client: neurond.Client, options: argparse.Namespace) -> None:
    series = load_sunspots(options.data, "yearly")
    train_length = 1921 - 1700  # the years 1700 to 1920
    errors = []
    for seed in range(SEED_COUNT):
        model = client.train("sunspots", series[:train_length], spec=neurond.Elman(seed=seed))
        evaluation = client.evaluate("sunspots", series[train_length - model.spec.window :])
        errors.append(evaluation.metrics["rmse"])
    linear_error = compute_autoregression_rmse(series, train_length, order=9)
    print(
        f"elman, {evaluation.rows} years, 1 step ahead: RMSE {np.median(errors):.2f}, from {min(errors):.2f} to "
        f"{max(errors):.2f}; AR(9) {linear_error:.2f}; last value {evaluation.baseline['rmse']:.2f}"
    )


def benchmark_elman_speed(client: neurond.Client, options: argparse.Namespace) -> None:
    series = load_sunspots(options.data, "monthly")
    for window, hidden, batch_size, epochs in ((32, 32, 32, 10), (50, 100, 64, 6)):
        sizes = {"window": window, "hidden": hidden, "batch_size": batch_size, "epochs": epochs}
        peer = call_peer_with_array(options.peers, "time_torch_rnn", series, repeats=options.repeats, **sizes)
        spec = neurond.Elman(members=1, validation=0, differences=False, **sizes)
        seconds, model = time_call(partial(client.train, "months", series, spec=spec), options.repeats)
        print(
            f"elman, window {window}, hidden {hidden}, batch {batch_size}: {peer['seconds'] / seconds:.1f}x  "
            f"(neurond {seconds:.3f} s, RMSE {model.metrics['rmse']:.2f}; "
            f"PyTorch {peer['seconds']:.2f} s, {peer['rmse']:.2f})"
        )


def benchmark_bp_optimizers(client: neurond.Client, options: argparse.Namespace) -> None:
    angles = np.linspace(-np.pi, np.pi, 200)
    for optimizer in ("sgd", "rprop", "lm"):
        durations = []
        models = []
        for seed in range(SEED_COUNT):
            spec = neurond.BP(optimizer=optimizer, target_error=1e-5, validation=0, seed=seed)
            train = partial(client.train, "sine", angles, np.sin(angles), spec=spec)
            seconds, model = time_call(train, options.repeats)
            durations.append(seconds)
            models.append(model)
        training_seconds = np.median([model.seconds for model in models])
        epoch_count = np.median([model.history[-1].epoch for model in models])
        converged_count = sum(model.stop_reason == "target_error" for model in models)
        print(
            f"sine, {optimizer}: {np.median(durations) * 1000:.1f} ms, of which training "
            f"{training_seconds * 1000:.1f}; {epoch_count:.0f} epochs; "
            f"{converged_count} of {SEED_COUNT} seeds reached 1e-5"
        )


CASES = {
    "competitive": benchmark_competitive,
    "som": benchmark_som,
    "lvq": benchmark_lvq,
    "hopfield": benchmark_hopfield,
    "elman": benchmark_elman_error,
    "elman_speed": benchmark_elman_speed,
    "sine": benchmark_bp_optimizers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    parser.add_argument("--peers", required=True, help="Python interpreter with minisom, torch and scikit-learn")
    parser.add_argument("--data", type=Path, required=True, help="directory with the letter, sunspot and MNIST data")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
        for name in options.cases or CASES:
            CASES[name](client, options)


if __name__ == "__main__":
    main()
