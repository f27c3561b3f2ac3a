"""Time every kind and operation through every interface against a peer, and list the largest gaps."""

import argparse
import asyncio
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial
from pathlib import Path

import psutil
from grpc_health.v1.health_pb2 import HealthCheckRequest
from grpc_health.v1.health_pb2_grpc import HealthStub

import neurond
from benchmarks.harness import call_peer, time_call, time_warm_call
from benchmarks.product import interfaces, report
from benchmarks.product.cases import CASES, Case
from benchmarks.product.interfaces import INTERFACE_NAMES, Dataset, Operations, Workload
from benchmarks.product.report import Timing
from neurond.protocol import data_codec
from neurond.v1.service_pb2_grpc import ModelServiceStub
from tests.support.servers import Server

PEER_SCRIPT = "product_peers.py"
# These peers run under the --torch interpreter, and the others under the --boosting interpreter.
TORCH_PEERS = {"TorchMLP", "TorchCNN", "TorchBP", "TorchLVQ", "TorchAutoencoder", "TorchRNN", "MiniSom"}
# An operation that takes longer is timed through only 1 interface.
SLOW_OPERATION_SECONDS = 3


class ProductBenchmark:
    """A server and a client for each interface. `stack` closes them."""

    def __init__(self, stack: ExitStack, options: argparse.Namespace) -> None:
        self.options = options
        self.directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.server: Server = stack.enter_context(Server(self.directory / "store", "--warm", "--workers", 1))
        self.client: neurond.Client = self.server.create_client()

        runner = stack.enter_context(asyncio.Runner())
        async_client = neurond.AsyncClient(self.server.address)
        stack.callback(lambda: runner.run(async_client.close()))

        channel = self.server.create_channel([("grpc.max_receive_message_length", -1)])
        self.round_trip_seconds, _ = time_call(partial(HealthStub(channel).Check, HealthCheckRequest()), repeats=100)
        self.operation_builders: dict[str, Callable[[Workload], Operations]] = {
            "sdk": partial(interfaces.build_blocking_operations, self.client),
            "async": partial(interfaces.build_async_operations, runner, async_client),
            "cli": partial(interfaces.build_cli_operations, self.server.address),
            "grpc": partial(interfaces.build_grpc_operations, ModelServiceStub(channel)),
        }

    def run_case(self, case_name: str, case: Case, size: int) -> Iterator[Timing]:
        """Print a row for each selected operation, and yield a timing for each operation and interface."""
        workload = self._build_workload(case_name, case, size)
        operations = {name: self.operation_builders[name](workload) for name in self.options.interfaces}
        train = self.operation_builders["sdk"](workload)["train"]
        (train_seconds, model), train_bytes = self._measure_memory_growth(partial(time_call, train))
        if "list" in case.operations:
            self._copy_model(workload.model_name, size)

        selected_operations = list(case.operations)
        if self.options.operations:
            selected_operations = [name for name in case.operations if name in self.options.operations]
        peer_durations = self._time_peer(case, workload, model, selected_operations)

        report.print_case_header(case_name, size, case.peer, model)
        for operation in selected_operations:
            if operation == "train" and train_seconds > SLOW_OPERATION_SECONDS:
                durations = {"sdk": train_seconds}
                peak_bytes = 0
            else:
                durations, peak_bytes = self._time_operation(operation, operations)
            if not durations:
                continue
            if operation == "train":
                peak_bytes = max(peak_bytes, train_bytes)
            report.print_operation_row(operation, peer_durations[operation], durations, peak_bytes)
            for interface, seconds in durations.items():
                peer_seconds = peer_durations[operation] + self._get_peer_overhead(interface, operation, peer_durations)
                yield Timing(case_name, size, operation, interface, seconds, peer_seconds)

    def _build_workload(self, case_name: str, case: Case, size: int) -> Workload:
        model_name = f"{case_name}-{size}"
        rows, labels = case.generate_data(size)
        dataset = Dataset(rows, labels, self.directory / model_name)
        return Workload(
            model_name=model_name,
            spec=case.spec,
            train_data=dataset,
            update_data=dataset.take_first_rows(max(size // 10, min(size, 100))),
            explain_data=dataset.take_first_rows(min(1 + size // 1000, 100)),
            output_path=self.directory / "output.safetensors",
        )

    def _time_operation(self, operation: str, operations: dict[str, Operations]) -> tuple[dict[str, float], int]:
        """Return the seconds for each interface that has `operation`, and the server's peak memory growth in bytes."""
        durations = {}
        peak_bytes = 0
        for interface, calls in operations.items():
            if operation not in calls:
                continue
            timer = time_cold_call if interface == "cli" else time_warm_call
            seconds, growth_bytes = self._measure_memory_growth(partial(timer, calls[operation]))
            durations[interface] = seconds
            peak_bytes = max(peak_bytes, growth_bytes)
            if seconds >= SLOW_OPERATION_SECONDS:
                break
        return durations, peak_bytes

    def _time_peer(
        self, case: Case, workload: Workload, model: neurond.Model, operations: list[str]
    ) -> dict[str, float]:
        """Return the peer's seconds for each operation, for its startup, and for reading each input file."""
        paths = {
            "train": workload.train_data.path,
            "update": workload.update_data.path,
            "explain": workload.explain_data.path,
            "version": workload.output_path,
            "store": self.server.store,
        }
        self.client.export_model(workload.model_name, workload.output_path)
        epoch_count = model.history[-1].epoch if model.history else 1
        durations = call_peer(
            self.options.torch if case.peer in TORCH_PEERS else self.options.boosting,
            PEER_SCRIPT,
            "time_operations",
            peer_name=case.peer,
            spec=model.spec.get_set_options() | {"epochs": epoch_count},
            paths=paths,
            operations=[name for name in operations if name not in ("upload", "report")],
            launch_time=time.time(),
        )
        byte_count = data_codec.estimate_encoded_bytes(workload.train_data.typed_data)
        durations["upload"] = time_warm_call(partial(copy_through_socket, byte_count, self.directory))
        durations["report"] = self._peer_report_seconds
        return durations

    @cached_property
    def _peer_report_seconds(self) -> float:
        return call_peer(self.options.boosting, PEER_SCRIPT, "time_report")

    def _get_peer_overhead(self, interface: str, operation: str, peer_durations: dict[str, float]) -> float:
        """Return the seconds to add to the peer's in-process time when comparing it with `interface`."""
        if interface == "cli":
            # A command is compared with a script that starts, reads the file and then calls the peer.
            return peer_durations["start"] + peer_durations.get(f"read for {operation}", 0)
        return self.round_trip_seconds

    def _measure_memory_growth[Result](self, function: Callable[[], Result]) -> tuple[Result, int]:
        """Return the result of `function`, and the peak RSS growth in bytes of the server process that grew most."""
        main_process = psutil.Process(self.server.process.pid)
        initial_bytes = {process.pid: process.memory_info().rss for process in (main_process, *main_process.children())}
        for pid in initial_bytes:
            Path(f"/proc/{pid}/clear_refs").write_text("5")  # resets the peak RSS
        result = function()
        return result, max(read_peak_resident_bytes(pid) - initial for pid, initial in initial_bytes.items())

    def _copy_model(self, model_name: str, model_count: int) -> None:
        """Copy a model's directory until the store has `model_count` models. Publishing would fsync for each one."""
        models_directory = self.server.store / "models"
        for index in range(len(list(models_directory.iterdir())), model_count):
            shutil.copytree(models_directory / model_name, models_directory / f"copy-{index}")


def read_peak_resident_bytes(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    kibibytes = status.partition("VmHWM:")[2].split()[0]
    return 1024 * int(kibibytes)


def copy_through_socket(byte_count: int, directory: Path) -> None:
    """Send `byte_count` bytes through a socket into a file: the minimum cost of an upload."""
    chunk = memoryview(bytes(min(byte_count, data_codec.CHUNK_BYTES)))
    sender, receiver = socket.socketpair()

    def send_chunks() -> None:
        with sender:
            for offset in range(0, byte_count, len(chunk)):
                sender.sendall(chunk[: byte_count - offset])

    with receiver, ThreadPoolExecutor(1) as executor, tempfile.TemporaryFile(dir=directory) as file:
        executor.submit(send_chunks)
        shutil.copyfileobj(receiver.makefile("rb"), file, 2**16)


def time_cold_call(function: Callable[[], object]) -> float:
    seconds, _ = time_call(function)
    return seconds


def main() -> None:
    operation_names = sorted({name for case in CASES.values() for name in case.operations})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", choices=CASES, help=f"{', '.join(CASES)}; default: all")
    parser.add_argument("--operations", nargs="+", choices=operation_names)
    parser.add_argument("--interfaces", nargs="+", choices=INTERFACE_NAMES, default=INTERFACE_NAMES)
    parser.add_argument("--smallest", action="store_true", help="run only the smallest size of each case")
    parser.add_argument("--torch", required=True, help="Python interpreter with torch, scikit-learn and minisom")
    parser.add_argument("--boosting", required=True, help="Python interpreter with lightgbm, scikit-learn and pandas")
    parser.add_argument("--worst", type=int, default=20, help="number of gaps to list")
    options = parser.parse_args()

    # "models" runs first, while the store has no other models to list.
    case_names = sorted(options.cases or CASES, key=lambda name: name != "models")
    report.print_column_headers()
    timings: list[Timing] = []
    with ExitStack() as stack:
        benchmark = ProductBenchmark(stack, options)
        for name in case_names:
            for size in CASES[name].sizes[: 1 if options.smallest else None]:
                timings.extend(benchmark.run_case(name, CASES[name], size))
    report.print_worst_scaling(timings, options.worst)
    report.print_largest_gaps(timings, options.worst)


if __name__ == "__main__":
    main()
