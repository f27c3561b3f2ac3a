"""Measure forecast error, interval coverage and time at default settings, against statsforecast and seasonal naive.

The data directory has a manifest.json. Each of its entries in the group "series" names a CSV `file` with the columns
series_id, time and value, sorted by time, and gives its `horizon`, its `season_length` and any `known_covariates`.
"""

import argparse
import json
import os
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
import pandas as pd
from harness import call_peer, time_call

import neurond
from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Column
from neurond_models.engine.resources import TrainingResources
from neurond_models.training.pipeline import train
from neurond_models.training.request import TrainingRequest

INTERVAL = 0.8
SINGLE_SERIES_ORIGIN_COUNT = 6
SCALING_SERIES_COUNTS = (25_000, 50_000, 100_000)
SCALING_STEP_COUNT = 100
CORE_COUNT = os.process_cpu_count() or 1


def load_peer_results(entry: dict[str, Any], held_out_counts: list[int], options: argparse.Namespace) -> dict[str, Any]:
    """Return the result of `forecasting_peer.forecast_series`, which takes minutes, from the cache if it is there."""
    cache_path = options.cache / f"{entry['name']}.json"
    if not cache_path.exists():
        arguments = {
            "path": options.data / entry["file"],
            "horizon": entry["horizon"],
            "season": entry["season_length"],
        }
        results = call_peer(
            options.peers, "forecasting_peer.py", "forecast_series", held_out_counts=held_out_counts, **arguments
        )
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(json.dumps(results))
    return json.loads(cache_path.read_text())


def train_and_forecast(
    client: neurond.Client, spec: neurond.Spec, history: pd.DataFrame, future: pd.DataFrame | None
) -> neurond.Forecast:
    client.train("series", history, target="value", time="time", group="series_id", spec=spec)
    return client.forecast("series", history, future=future, interval=INTERVAL)


def benchmark_set(client: neurond.Client, entry: dict[str, Any], options: argparse.Namespace) -> float:
    """Print the results on the last horizon of a panel, or on rolling origins of 1 series. Return the MASE ratio."""
    horizon = entry["horizon"]
    season = entry["season_length"]
    covariates = entry.get("known_covariates", []) if options.kind == "forecaster" else []
    spec = neurond.Elman(horizon=horizon)
    if options.kind == "forecaster":
        spec = neurond.Forecaster(horizon=horizon, covariates=covariates)
    table = pd.read_csv(options.data / entry["file"], dtype={"series_id": str})
    table = table.sort_values("series_id", kind="stable")[["series_id", "time", "value", *covariates]]
    remaining_counts = table.groupby("series_id").cumcount(ascending=False)
    origin_count = 1 if table["series_id"].nunique() > 1 else SINGLE_SERIES_ORIGIN_COUNT
    held_out_counts = [horizon * count for count in range(origin_count, 0, -1)]
    peer = load_peer_results(entry, held_out_counts, options)

    rows = []
    for held_out_count, peer_forecasts in zip(held_out_counts, peer["forecasts"], strict=True):
        history = table[remaining_counts >= held_out_count]
        test = table[remaining_counts.between(held_out_count - horizon, held_out_count - 1)]
        future = test.drop(columns="value") if covariates else None
        seconds, forecast = time_call(partial(train_and_forecast, client, spec, history, future))
        series = history.groupby("series_id")["value"]
        scales = series.diff(season).abs().groupby(history["series_id"]).mean().to_numpy()[:, None]
        actual = test["value"].to_numpy().reshape(-1, horizon)
        predictions = {
            "neurond": forecast.values,
            "peer": np.array([peer_forecasts[name] for name in forecast.groups]),
            "naive": series.tail(season).to_numpy().reshape(-1, season)[:, np.arange(horizon) % season],
        }
        errors = {name: np.nanmean(np.abs(actual - values) / scales) for name, values in predictions.items()}
        coverage = np.mean((forecast.lower <= actual) & (actual <= forecast.upper))
        rows.append(errors | {"coverage": coverage, "seconds": seconds})

    mean = pd.DataFrame(rows).mean()
    ratio = mean["neurond"] / mean["peer"]
    # The peer runs on 1 core, and is assumed to scale perfectly.
    peer_seconds = peer["cpu_seconds"] / origin_count / min(CORE_COUNT, len(actual))
    print(
        f"{entry['name']:20} MASE {mean['neurond']:.3f}: {ratio:.2f}x the peer's {mean['peer']:.3f}, "
        f"{mean['neurond'] / mean['naive']:.2f}x seasonal naive  coverage {mean['coverage']:.0%}  "
        f"{mean['seconds']:.1f} s: {mean['seconds'] / peer_seconds:.2f}x the peer's {peer_seconds:.1f} s",
        flush=True,
    )
    return float(ratio)


def measure_panel(series_count: int) -> str:
    """Return the CPU time and the peak memory of this process for training and forecasting a synthetic panel."""
    rng = np.random.default_rng(0)
    rates = rng.lognormal(2, 1, (series_count, 1)) * (1 + 0.3 * np.sin(np.arange(SCALING_STEP_COUNT) * 2 * np.pi / 7))
    data = {
        "item": Column(np.arange(series_count).repeat(SCALING_STEP_COUNT)),
        "day": Column(np.tile(np.arange(SCALING_STEP_COUNT).astype("M8[D]").astype("M8[us]"), series_count)),
        "units": Column(rng.poisson(rates).ravel()),
    }
    roles = ColumnRoles(target=["units"], time="day", group=["item"])
    request = TrainingRequest(data=data, roles=roles, spec=neurond.Forecaster(horizon=28))
    train(request, TrainingResources(thread_count=CORE_COUNT)).forecast(data, interval=INTERVAL)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return f"{series_count:,} series: {usage.ru_utime + usage.ru_stime:.1f} CPU s, {usage.ru_maxrss / 1024:,.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", help='names of sets, or "scaling"; default: all sets')
    parser.add_argument("--peers", required=True, help="Python interpreter with statsforecast")
    parser.add_argument("--data", type=Path, required=True, help="directory with manifest.json")
    parser.add_argument("--cache", type=Path, default=Path(".peers/forecasts"), help="directory of the peer's results")
    parser.add_argument("--kind", choices=["forecaster", "elman"], default="forecaster")
    options = parser.parse_args()

    if "scaling" in options.sets:
        with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
            print(*pool.map(measure_panel, SCALING_SERIES_COUNTS), sep="\n")
    manifest = json.loads((options.data / "manifest.json").read_text())
    entries = [entry for entry in manifest if entry["group"] == "series"]
    entries = [entry for entry in entries if entry["name"] in options.sets or not options.sets]
    if not entries:
        return
    with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
        client.train("warmup", np.arange(50.0), spec=neurond.Forecaster())
        ratios = [benchmark_set(client, entry, options) for entry in entries]
    print(f"{len(ratios)} sets: MASE {geometric_mean(ratios):.3f}x the peer's (maximum {max(ratios):.2f}x)")


if __name__ == "__main__":
    main()
