"""Prints timings and their ratios."""

from collections.abc import Mapping

import numpy as np

from benchmarks.serving.load_generators import Timing


def format_microseconds(seconds: float) -> str:
    return "" if np.isnan(seconds) else f"{seconds * 1e6:,.1f}"


def print_timings(title: str, timings: Mapping[str, Timing]) -> None:
    print(f"\n{title:<56}{'calls/s':>10}{'median µs':>12}{'p99 µs':>12}")
    for name, timing in timings.items():
        median = format_microseconds(timing.median_seconds)
        p99 = format_microseconds(timing.p99_seconds)
        print(f"  {name:<54}{timing.calls_per_second:>10,.0f}{median:>12}{p99:>12}")


def print_ratio(label: str, ratio: float) -> None:
    print(f"  {label}: {ratio:.2f}", flush=True)


def print_throughput_ratio(label: str, timing: Timing, peer_timing: Timing) -> None:
    print_ratio(label, timing.calls_per_second / peer_timing.calls_per_second)
