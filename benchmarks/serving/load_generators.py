"""Load generators. Each calls a server repeatedly for 1 round, and returns the throughput and latency."""

import asyncio
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import grpc
import numpy as np

CONCURRENCY = 64
ROUND_COUNT = 5
ROUND_SECONDS = 0.6
H2LOAD_CONNECTION_COUNT = 16
GRPC_FRAME_HEADER_BYTES = 5  # a compression flag and a 4-byte length


class Timing(NamedTuple):
    calls_per_second: float
    median_seconds: float = float("nan")
    p99_seconds: float = float("nan")

    @classmethod
    def from_latencies(cls, latencies: list[float], elapsed_seconds: float) -> Timing:
        median_seconds, p99_seconds = np.percentile(latencies, [50, 99])
        return cls(len(latencies) / elapsed_seconds, median_seconds, p99_seconds)


def measure_interleaved(measurements: Mapping[str, Callable[[], Timing]]) -> dict[str, Timing]:
    """Run the measurements round-robin, and return the median of each field over the rounds after 1 warmup round."""
    for measure in measurements.values():
        measure()
    rounds: dict[str, list[Timing]] = {name: [] for name in measurements}
    for _ in range(ROUND_COUNT):
        for name, measure in measurements.items():
            rounds[name].append(measure())
    return {name: _compute_median_timing(timings) for name, timings in rounds.items()}


def measure_sequential(call: Callable[[], object]) -> Timing:
    start_time = time.perf_counter()
    latencies = _call_until(call, start_time + ROUND_SECONDS)
    return Timing.from_latencies(latencies, time.perf_counter() - start_time)


def measure_with_threads(call: Callable[[], object]) -> Timing:
    start_time = time.perf_counter()
    deadline = start_time + ROUND_SECONDS
    with ThreadPoolExecutor(CONCURRENCY) as executor:
        futures = [executor.submit(_call_until, call, deadline) for _ in range(CONCURRENCY)]
    latencies = [seconds for future in futures for seconds in future.result()]
    return Timing.from_latencies(latencies, time.perf_counter() - start_time)


async def measure_with_tasks(call: Callable[[], Awaitable[object]]) -> Timing:
    latencies = []
    start_time = time.perf_counter()
    deadline = start_time + ROUND_SECONDS

    async def call_until_deadline() -> None:
        while (call_time := time.perf_counter()) < deadline:
            await call()
            latencies.append(time.perf_counter() - call_time)

    await asyncio.gather(*(call_until_deadline() for _ in range(CONCURRENCY)))
    return Timing.from_latencies(latencies, time.perf_counter() - start_time)


def measure_with_h2load(address: str, method: str, request: bytes) -> Timing:
    """Send the serialized `request` to a unary method for 1 s. The result has no latencies."""
    with grpc.insecure_channel(address) as channel:
        response_bytes = GRPC_FRAME_HEADER_BYTES + len(channel.unary_unary(method)(request))
    options = ["--duration=1", f"--clients={H2LOAD_CONNECTION_COUNT}"]
    options += [f"--max-concurrent-streams={CONCURRENCY // H2LOAD_CONNECTION_COUNT}"]
    options += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    rate, output = _run_h2load(f"http://{address}{method}", b"\0" + len(request).to_bytes(4) + request, options)
    # h2load counts a gRPC error as a success, so successful responses are counted from the bytes received.
    response_count = int(re.findall(r"\((\d+)\) data", output)[0]) / response_bytes
    return Timing(min(response_count, rate))


def measure_json_with_h2load(url: str, body: bytes, request_count: int) -> Timing:
    """Post `body` over HTTP/1.1, on 1 connection per caller. With --duration instead, h2load sometimes hangs."""
    options = [
        "--h1",
        f"--requests={request_count}",
        f"--clients={CONCURRENCY}",
        "-H",
        "content-type: application/json",
    ]
    rate, output = _run_h2load(url, body, options)
    if f"status codes: {request_count} 2xx" not in output:
        raise SystemExit(f"some requests to {url} failed:\n{output}")
    return Timing(rate)


def _run_h2load(url: str, body: bytes, options: list[str]) -> tuple[float, str]:
    """Return the requests per second, and the output."""
    with tempfile.NamedTemporaryFile() as body_file:
        body_file.write(body)
        body_file.flush()
        output = subprocess.check_output(["h2load", *options, "--data", body_file.name, url], text=True, timeout=60)
    return float(re.findall(r"([\d.]+) req/s", output)[0]), output


def _call_until(call: Callable[[], object], deadline: float) -> list[float]:
    """Repeat `call` until `time.perf_counter()` reaches `deadline`, and return each latency in seconds."""
    latencies = []
    while (call_time := time.perf_counter()) < deadline:
        call()
        latencies.append(time.perf_counter() - call_time)
    return latencies


def _compute_median_timing(timings: list[Timing]) -> Timing:
    return Timing(
        statistics.median(timing.calls_per_second for timing in timings),
        statistics.median(timing.median_seconds for timing in timings),
        statistics.median(timing.p99_seconds for timing in timings),
    )
