"""Serve one 64-64-32-1 network from neurond, Triton and MLServer, and run it in ONNX Runtime."""

import argparse
import asyncio
import itertools
import json
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_asyncio

import neurond
from benchmarks.serving import servers
from benchmarks.serving.load_generators import (
    CONCURRENCY,
    Timing,
    measure_interleaved,
    measure_sequential,
    measure_with_h2load,
    measure_with_tasks,
    measure_with_threads,
)
from benchmarks.serving.reporting import print_ratio, print_throughput_ratio, print_timings
from benchmarks.serving.servers import MODEL_NAME
from benchmarks.serving.workloads import (
    INFER_METHOD,
    INFER_REQUEST,
    PREDICT_METHOD,
    PREDICT_REQUEST,
    ROWS,
    SINGLE_ROW,
    train_adult,
    train_network,
)

CALLS_PER_MEMORY_SAMPLE = 1_000_000


class ServingBenchmark:
    """The 3 servers with the same network, and a blocking client for each. Peers start on first use."""

    def __init__(self, stack: ExitStack, directory: Path, peers_directory: Path, data_directory: Path) -> None:
        self.stack = stack
        self.directory = directory
        self.peers_directory = peers_directory
        self.data_directory = data_directory

        self.server = stack.enter_context(servers.run_neurond(directory / "neurond"))
        self.client = stack.enter_context(neurond.Client(self.server.address))
        self.weights_path = directory / "weights.npz"
        train_network(self.client, self.weights_path)
        self.expected = self.client.predict(MODEL_NAME, ROWS).values

        self.runner = stack.enter_context(asyncio.Runner())

    @cached_property
    def peer_servers(self) -> dict[str, servers.Server]:
        peer_servers = {}
        for name, run_server in (("Triton", servers.run_triton), ("MLServer", servers.run_mlserver)):
            context = run_server(self.peers_directory / name.lower(), self.directory / name, self.weights_path)
            peer_servers[name] = self.stack.enter_context(context)
        return peer_servers

    @cached_property
    def peer_clients(self) -> dict[str, triton.InferenceServerClient]:
        peer_clients = {}
        for name, server in self.peer_servers.items():
            client = self.stack.enter_context(triton.InferenceServerClient(server.address))
            np.testing.assert_allclose(predict_with_peer(client, ROWS).ravel(), self.expected, atol=1e-3)
            peer_clients[name] = client
        return peer_clients

    def measure_single_caller(self) -> None:
        timings = self._compare_blocking_clients(measure_sequential, SINGLE_ROW)
        print_timings("1 caller, 1 row", timings)
        print_ratio("latency / Triton's", timings["neurond"].median_seconds / timings["Triton"].median_seconds)

    def measure_async_callers(self) -> None:
        async def measure_neurond() -> Timing:
            async with neurond.AsyncClient(self.server.address) as client:
                return await measure_with_tasks(lambda: client.predict(MODEL_NAME, SINGLE_ROW))

        async def measure_peer(address: str) -> Timing:
            async def predict_row() -> np.ndarray:
                result = await client.infer(MODEL_NAME, [build_input_tensor(SINGLE_ROW)])
                return result.as_numpy("values")

            async with triton_asyncio.InferenceServerClient(address) as client:
                return await measure_with_tasks(predict_row)

        def run_peer(address: str) -> Timing:
            return self.runner.run(measure_peer(address))

        measurements: dict[str, Callable[[], Timing]] = {"neurond": lambda: self.runner.run(measure_neurond())}
        for name, server in self.peer_servers.items():
            measurements[name] = partial(run_peer, server.address)
        timings = measure_interleaved(measurements)
        print_timings(f"{CONCURRENCY} asyncio callers, 1 row each", timings)
        print_throughput_ratio("throughput / Triton's", timings["neurond"], timings["Triton"])

    def measure_threaded_callers(self) -> None:
        timings = self._compare_blocking_clients(measure_with_threads, SINGLE_ROW)
        print_timings(f"{CONCURRENCY} threads, 1 row each", timings)

    def measure_large_requests(self) -> None:
        timings = self._compare_blocking_clients(measure_sequential, ROWS)
        print_timings("1 caller, 10,000 rows per call", timings)
        print_throughput_ratio("throughput / Triton's", timings["neurond"], timings["Triton"])

    def measure_unary_calls(self) -> None:
        two_worker_server = self.stack.enter_context(servers.run_neurond(self.directory / "neurond", worker_count=2))

        measurements = {}
        for name, server in {"neurond": self.server, "neurond, 2 workers": two_worker_server}.items():
            measurements[name] = partial(measure_with_h2load, server.address, PREDICT_METHOD, PREDICT_REQUEST)
        for name, server in {"neurond, ModelInfer": self.server, **self.peer_servers}.items():
            measurements[name] = partial(measure_with_h2load, server.address, INFER_METHOD, INFER_REQUEST)
        timings = measure_interleaved(measurements)
        print_timings(f"Unary calls from h2load, {CONCURRENCY} concurrent", timings)
        print_throughput_ratio("throughput / MLServer's", timings["neurond"], timings["MLServer"])
        print_throughput_ratio("2-worker throughput / MLServer's", timings["neurond, 2 workers"], timings["MLServer"])
        print_throughput_ratio("throughput / Triton's", timings["neurond"], timings["Triton"])

    def measure_records(self) -> None:
        async def measure_concurrent(requests: Iterator) -> Timing:
            async with neurond.AsyncClient(self.server.address) as client:
                return await measure_with_tasks(lambda: client.predict("adult", next(requests)))

        records = train_adult(self.client, self.data_directory)
        records_with_unseen = list(records)
        for index in range(0, len(records), 100):
            records_with_unseen[index] = records[index] | {"race": "unseen"}
        requests = itertools.cycle([record] for record in records)
        requests_with_unseen = itertools.cycle([record] for record in records_with_unseen)

        timings = measure_interleaved(
            {
                "1 array row": partial(measure_sequential, lambda: self.client.predict(MODEL_NAME, SINGLE_ROW)),
                "1 adult record": partial(measure_sequential, lambda: self.client.predict("adult", next(requests))),
                f"1 record, {CONCURRENCY} callers": lambda: self.runner.run(measure_concurrent(requests)),
                f"1 record, {CONCURRENCY} callers, 1% with an unseen category": lambda: self.runner.run(
                    measure_concurrent(requests_with_unseen)
                ),
                "10,000 records per call": partial(
                    measure_sequential, lambda: self.client.predict("adult", records[:10_000])
                ),
            }
        )
        print_timings("Records, with the default model", timings)
        ratio = timings["1 adult record"].median_seconds / timings["1 array row"].median_seconds
        print_ratio("record latency / array row latency", ratio)

    def measure_latency_during_large_requests(self) -> None:
        million_rows = np.tile(ROWS, (100, 1))

        def send_large_requests(stop_event: threading.Event) -> None:
            while not stop_event.is_set():
                self.client.predict(MODEL_NAME, million_rows)

        def measure_single_row() -> Timing:
            return measure_sequential(lambda: self.client.predict(MODEL_NAME, SINGLE_ROW))

        def measure_under_load() -> Timing:
            stop_event = threading.Event()
            thread = threading.Thread(target=send_large_requests, args=[stop_event])
            thread.start()
            timing = measure_single_row()
            stop_event.set()
            thread.join()
            return timing

        timings = measure_interleaved({"idle": measure_single_row, "under load": measure_under_load})
        print_timings("1 row, while the client sends 1 million rows per call", timings)

    def measure_in_process(self) -> None:
        version_path = self.directory / "network.safetensors"
        rows_path = self.directory / "rows.npy"
        expected_path = self.directory / "expected.npy"

        def measure_onnx_runtime() -> Timing:
            python = self.peers_directory / "onnx/bin/python"
            script = servers.PEER_SOURCE_DIRECTORY / "onnx_model.py"
            output = subprocess.check_output([python, script, self.weights_path, rows_path, expected_path])
            return Timing(**json.loads(output))

        self.client.export_model(MODEL_NAME, version_path)
        model = neurond.load(version_path)
        for title, rows in (("1 row", SINGLE_ROW), ("10,000 rows", ROWS)):
            np.save(rows_path, rows)
            np.save(expected_path, self.expected[: len(rows)])
            measure_neurond = partial(measure_sequential, partial(model.predict, rows))
            timings = measure_interleaved({"neurond": measure_neurond, "ONNX Runtime": measure_onnx_runtime})
            print_timings(f"In process, {title}", timings)
            speedup = timings["ONNX Runtime"].median_seconds / timings["neurond"].median_seconds
            print_ratio("speed / ONNX Runtime's", speedup)

    def measure_memory(self) -> None:
        async def send_requests(client: neurond.AsyncClient) -> None:
            for _ in range(CALLS_PER_MEMORY_SAMPLE // CONCURRENCY):
                await client.predict(MODEL_NAME, SINGLE_ROW)

        async def run_callers() -> None:
            async with neurond.AsyncClient(self.server.address) as client:
                await asyncio.gather(*(send_requests(client) for _ in range(CONCURRENCY)))

        print(f"\n{'MiB in the serving process':<56}{'resident':>10}{'anonymous':>12}")
        neurond_bytes = report_memory("neurond, idle", self.server)
        mlserver_bytes = report_memory("MLServer, idle", self.peer_servers["MLServer"])
        for sample_number in (1, 2):
            self.runner.run(run_callers())
            report_memory(f"neurond, after {sample_number * CALLS_PER_MEMORY_SAMPLE:,} calls", self.server)
        print_ratio("idle resident size / MLServer's", neurond_bytes / mlserver_bytes)

    def _compare_blocking_clients(
        self, measure: Callable[[Callable[[], object]], Timing], rows: np.ndarray
    ) -> dict[str, Timing]:
        measurements = {"neurond": partial(measure, partial(self.client.predict, MODEL_NAME, rows))}
        for name, client in self.peer_clients.items():
            measurements[name] = partial(measure, partial(predict_with_peer, client, rows))
        return measure_interleaved(measurements)


CASES = {
    "memory": ServingBenchmark.measure_memory,
    "one_caller": ServingBenchmark.measure_single_caller,
    "tasks": ServingBenchmark.measure_async_callers,
    "threads": ServingBenchmark.measure_threaded_callers,
    "large": ServingBenchmark.measure_large_requests,
    "unary": ServingBenchmark.measure_unary_calls,
    "records": ServingBenchmark.measure_records,
    "latency_during_large_requests": ServingBenchmark.measure_latency_during_large_requests,
    "in_process": ServingBenchmark.measure_in_process,
}


def build_input_tensor(rows: np.ndarray) -> triton.InferInput:
    return triton.InferInput("input", rows.shape, "FP32").set_data_from_numpy(rows)


def predict_with_peer(client: triton.InferenceServerClient, rows: np.ndarray) -> np.ndarray:
    return client.infer(MODEL_NAME, [build_input_tensor(rows)]).as_numpy("values")


def report_memory(label: str, server: servers.Server) -> int:
    """Print the resident and anonymous memory of `server`, and return the resident size in bytes."""
    memory = server.process.memory_info()
    print(f"  {label:<54}{memory.rss / 2**20:>10.1f}{(memory.rss - memory.shared) / 2**20:>12.1f}")
    return memory.rss


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving", description=__doc__)
    parser.add_argument("data", type=Path, help="directory with adult_train.csv.gz and adult_test.csv.gz")
    parser.add_argument("--peers", type=Path, default=Path(".peers"), help="directory of the peers' environments")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        benchmark = ServingBenchmark(stack, directory, options.peers.absolute(), options.data)
        for name in options.only:
            CASES[name](benchmark)


if __name__ == "__main__":
    main()
