"""Time a running server: prediction during training, promotion, cancellation, updates and training on large data."""

import argparse
import asyncio
import contextlib
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import psutil
from harness import time_call

import neurond

RNG = np.random.default_rng(0)
ROWS = RNG.standard_normal((2000, 64), np.float32)
LABELS = (ROWS[:, 0] > 0).astype(np.int64)
SMALL_SPEC = neurond.MLP(hidden=(64, 32), members=1, encoding="standard", epochs=2)

PROMOTION_COUNT = 100
HIGH_VERSION = 10_000
LARGE_ROW_COUNT = 2_000_000


@dataclass(frozen=True)
class RunningServer:
    client: neurond.Client
    address: str
    process: psutil.Process
    directory: Path  # temporary; contains the store


@contextlib.contextmanager
def run_server(directory: Path) -> Iterator[RunningServer]:
    command = [sys.executable, "-m", "neurond_server", "--port", "0", "--log-level", "warning"]
    command += ["--store", str(directory / "store")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        try:
            address = process.stdout.readline().strip()
            with neurond.Client(address) as client:
                yield RunningServer(client, address, psutil.Process(process.pid), directory)
        finally:
            process.terminate()


def start_long_job(client: neurond.Client) -> str:
    """Submit a job with 1 member per core and epochs of many seconds, and return its ID once it reports progress."""
    spec = neurond.MLP(hidden=(1024, 1024), members=os.process_cpu_count(), encoding="standard", epochs=1000)
    job = client.submit("long", np.tile(ROWS, (100, 1)), np.tile(LABELS, 100), spec=spec)
    for update in client.watch_job(job.id):
        if update.progress.done or update.done:
            break
    return job.id


def get_trainer_cpu_seconds(server: RunningServer) -> float:
    cpu_times = [child.cpu_times() for child in server.process.children()]
    return sum(times.user + times.system for times in cpu_times)


def measure_predict_latencies(client: neurond.Client, duration_seconds: float) -> list[float]:
    latencies = []
    deadline = time.perf_counter() + duration_seconds
    while (start_time := time.perf_counter()) < deadline:
        client.predict("small", ROWS[:1])
        latencies.append(time.perf_counter() - start_time)
    return latencies


def benchmark_prediction_during_training(server: RunningServer) -> None:
    client = server.client
    client.train("small", ROWS, LABELS, spec=SMALL_SPEC)
    measure_predict_latencies(client, 0.5)  # warmup

    round_seconds = 2
    idle_latencies = []
    busy_latencies = []
    core_usages = []
    for _ in range(3):
        idle_latencies += measure_predict_latencies(client, round_seconds)
        job_id = start_long_job(client)
        initial_cpu_seconds = get_trainer_cpu_seconds(server)
        busy_latencies += measure_predict_latencies(client, round_seconds)
        core_usages.append((get_trainer_cpu_seconds(server) - initial_cpu_seconds) / round_seconds)
        job = client.cancel_job(job_id)
        assert job.state == "cancelled"

    for percentile in (50, 99):
        idle_microseconds = np.percentile(idle_latencies, percentile) * 1e6
        busy_microseconds = np.percentile(busy_latencies, percentile) * 1e6
        print(
            f"predict p{percentile}: {idle_microseconds:.0f} µs idle, {busy_microseconds:.0f} µs during a job: "
            f"{busy_microseconds / idle_microseconds:.2f}x (the job used {np.mean(core_usages):.1f} cores)"
        )


async def predict_during_promotions(address: str, model_name: str) -> list[neurond.Answer]:
    """Promote each version after the first while 16 tasks predict, and return their answers. A failed call raises."""
    answers = []

    async def predict_forever() -> None:
        while True:
            answers.append(await client.predict(model_name, ROWS[:1]))

    async with neurond.AsyncClient(address) as client, asyncio.TaskGroup() as group:
        tasks = [group.create_task(predict_forever()) for _ in range(16)]
        for version in range(2, PROMOTION_COUNT + 2):
            await client.set_alias(f"{model_name}:{version}")
            await asyncio.sleep(0.02)
        for task in tasks:
            task.cancel()
    return answers


def benchmark_promotions(server: RunningServer) -> None:
    model_name = "promoted"
    version_path = server.directory / "version.safetensors"
    expected = {}
    for seed in range(PROMOTION_COUNT + 1):
        spec = neurond.MLP(**SMALL_SPEC.get_set_options() | {"seed": seed})
        model = server.client.train(model_name, ROWS, LABELS, spec=spec, promote=seed == 0)
        server.client.export_model(model.reference, version_path)
        expected[model.version] = neurond.load(version_path).predict(ROWS[:1]).probabilities

    answers = asyncio.run(predict_during_promotions(server.address, model_name))
    incorrect_count = sum(not np.array_equal(answer.probabilities, expected[answer.version]) for answer in answers)
    version_count = len({answer.version for answer in answers})
    print(
        f"{PROMOTION_COUNT} promotions: {len(answers):,} calls, 0 failed, served by {version_count} versions, "
        f"{incorrect_count} incorrect answers"
    )


def benchmark_cancellation(server: RunningServer) -> None:
    durations = []
    for _ in range(5):
        job_id = start_long_job(server.client)
        seconds, job = time_call(partial(server.client.cancel_job, job_id))
        durations.append(seconds)
        assert job.state == "cancelled"
        assert job.progress.epoch == 0
    print(f"cancel within an epoch: maximum {max(durations) * 1e3:.0f} ms")


def benchmark_updates(server: RunningServer) -> None:
    def update_model(model_name: str) -> neurond.Model:
        return server.client.update(model_name, ROWS[:32], LABELS[:32], replay=False)

    def measure_median_milliseconds(model_name: str) -> float:
        durations = [time_call(partial(update_model, model_name))[0] for _ in range(21)]
        return float(np.median(durations)) * 1e3

    for model_name in ("few-versions", "many-versions"):
        server.client.train(model_name, ROWS, LABELS, spec=SMALL_SPEC, replay=False)
    low_version_milliseconds = measure_median_milliseconds("few-versions")
    while update_model("many-versions").version < HIGH_VERSION - 10:
        pass
    high_version_milliseconds = measure_median_milliseconds("many-versions")
    print(
        f"32-row update: {low_version_milliseconds:.1f} ms near version 10, "
        f"{high_version_milliseconds:.1f} ms near version {HIGH_VERSION:,}"
    )


def benchmark_large_data(server: RunningServer) -> None:
    rows = np.lib.format.open_memmap(server.directory / "large.npy", "w+", np.float32, (LARGE_ROW_COUNT, 256))
    for start in range(0, len(rows), 10_000):
        rows[start : start + 10_000] = RNG.random((10_000, 256), np.float32)
    labels = (rows[:, 0] > 0.5).astype(np.int64)
    peak_bytes = 0
    stop_event = threading.Event()

    def monitor_memory() -> None:
        nonlocal peak_bytes
        while not stop_event.wait(0.02):
            usages = [process.memory_info() for process in (server.process, *server.process.children())]
            peak_bytes = max(peak_bytes, sum(usage.rss - usage.shared for usage in usages))

    threading.Thread(target=monitor_memory).start()
    spec = neurond.MLP(epochs=1, hidden=(32,), members=1)
    try:
        seconds, model = time_call(partial(server.client.train, "large", rows, labels, spec=spec))
    finally:
        stop_event.set()
    print(
        f"{rows.nbytes / 1e9:.1f} GB, 1 epoch: {peak_bytes / 1e6:.0f} MB of anonymous memory in server and trainers; "
        f"{seconds:.0f} s, accuracy {model.metrics['accuracy']:.3f}"
    )


CASES = {
    "predict_during_training": benchmark_prediction_during_training,
    "promotions": benchmark_promotions,
    "cancelling": benchmark_cancellation,
    "updates": benchmark_updates,
    "large_data": benchmark_large_data,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as directory, run_server(Path(directory)) as server:
        for name in options.cases or CASES:
            CASES[name](server)


if __name__ == "__main__":
    main()
