"""Time complete `client.train` calls, including upload and publishing, against JAX, PyTorch and scikit-learn."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
from harness import call_peer, time_call

import neurond

IRIS_PATH = Path(__file__).parents[1] / "tests/data/iris.csv"
PEER_SCRIPT = "training_peers.py"


@dataclass(frozen=True)
class Workload:
    widths: tuple[int, ...]  # inputs, hidden layers, classes
    batch_size: int
    row_count: int
    epochs: int  # the initial value; `time_peers` increases it
    peers: tuple[str, ...] = ("jax",)

    def generate_data(self) -> tuple[np.ndarray, np.ndarray]:
        """Return inputs and labels. The classes overlap, so the final losses stay above 0 and can be compared."""
        input_count = self.widths[0]
        class_count = self.widths[-1]
        rng = np.random.default_rng(1)
        inputs = rng.standard_normal((self.row_count, input_count), np.float32)
        logits = inputs @ rng.standard_normal((input_count, class_count)) * 3 / input_count**0.5
        return inputs, (logits + rng.gumbel(size=logits.shape)).argmax(1)

    def build_spec(self) -> neurond.MLP:
        return neurond.MLP(
            task="classification",
            hidden=self.widths[1:-1],
            batch_size=self.batch_size,
            epochs=self.epochs,
            optimizer="adam",
            learning_rate=1e-3,
            schedule="constant",
            encoding="none",
            validation=0,
        )

    def count_flops(self) -> float:
        """Return the FLOPs of training: 2 per weight forward and 4 backward, less the first layer's input gradient."""
        weight_counts = np.multiply(self.widths[:-1], self.widths[1:])
        return float(self.row_count * self.epochs * (6 * weight_counts.sum() - 2 * weight_counts[0]))


JAX_AND_TORCH = ("jax", "torch")
WORKLOADS = {
    "tiny": Workload((4, 16, 3), 16, 160, 26_000),
    "small": Workload((48, 96, 48, 7), 48, 9_600, 90),
    "table": Workload((64, 64, 32, 2), 32, 32_000, 56),
    "medium": Workload((300, 160, 12), 96, 19_200, 20),
    "digits": Workload((784, 128, 10), 64, 19_200, 18, JAX_AND_TORCH),
    "wide": Workload((784, 512, 512, 10), 256, 12_800, 7, JAX_AND_TORCH),
    "tiny-odd": Workload((5, 19, 4), 13, 169, 20_000),
    "tiny-batch-8": Workload((11, 24, 5), 8, 400, 5_000),
    "small-odd": Workload((51, 90, 53, 6), 45, 9_000, 90),
    "table-odd": Workload((57, 70, 33, 3), 37, 29_600, 56),
    "medium-odd": Workload((310, 150, 13), 90, 18_000, 20),
    "digits-odd": Workload((700, 100, 11), 50, 20_000, 18, JAX_AND_TORCH),
    "wide-odd": Workload((810, 500, 470, 12), 230, 11_500, 7, JAX_AND_TORCH),
}


def time_peers(
    workload: Workload, data_path: str, options: argparse.Namespace
) -> tuple[Workload, dict[str, dict[str, float]]]:
    """Increase the epochs until the fastest peer takes 1 s; return that workload and each peer's seconds and loss."""
    while True:
        results = {}
        for library in workload.peers:
            results[library] = call_peer(
                options.peers,
                PEER_SCRIPT,
                f"time_{library}_mlp",
                data_path=data_path,
                widths=workload.widths,
                batch_size=workload.batch_size,
                epochs=workload.epochs,
                repeats=options.repeats,
            )
        min_seconds = min(result["seconds"] for result in results.values())
        if min_seconds >= 1:
            return workload, results
        workload = replace(workload, epochs=math.ceil(workload.epochs * 1.15 / min_seconds))


def benchmark_workload(client: neurond.Client, name: str, options: argparse.Namespace) -> None:
    inputs, labels = WORKLOADS[name].generate_data()
    with tempfile.NamedTemporaryFile(suffix=".npz") as file:
        np.savez(file.name, inputs, labels)
        workload, peer_results = time_peers(WORKLOADS[name], file.name, options)

    client.train(name, inputs, labels, spec=replace(workload, epochs=1).build_spec())  # loads the kernels
    seconds, _ = time_call(lambda: client.train(name, inputs, labels, spec=workload.build_spec()), options.repeats)
    loss = client.evaluate(name, inputs, labels).metrics["log_loss"]

    peer_seconds = min(result["seconds"] for result in peer_results.values())
    sgemm_share = workload.count_flops() / seconds / call_peer(options.peers, PEER_SCRIPT, "measure_sgemm_rate")
    summary = f"{name}: {peer_seconds / seconds:.2f}x, {sgemm_share:.0%} of sgemm"
    details = [f"{workload.epochs} epochs", f"neurond {seconds:.3f} s, loss {loss:.3g}"]
    for library, result in peer_results.items():
        details.append(f"{library} {result['seconds']:.2f} s, loss {result['loss']:.3g}")
    print(f"{summary}  ({'; '.join(details)})")


def benchmark_perceptron(client: neurond.Client, options: argparse.Namespace) -> None:
    if options.data is None:
        print("perceptron: skipped, because it requires --data")
        return
    mnist_path = options.data / "mnist.npz"
    peer = call_peer(
        options.peers, PEER_SCRIPT, "time_sklearn_perceptron", mnist_path=mnist_path, epochs=5, repeats=options.repeats
    )
    mnist = dict(np.load(mnist_path))
    spec = neurond.Perceptron(epochs=5, validation=0)
    for dtype in ("uint8", "float32"):
        train_images = mnist["x_train"]
        test_images = mnist["x_test"]
        if dtype == "float32":
            train_images = train_images.astype(np.float32) / 255
            test_images = test_images.astype(np.float32) / 255
        train = partial(client.train, "perceptron", train_images, mnist["y_train"], spec=spec)
        train()  # loads the kernels
        seconds, _ = time_call(train, options.repeats)
        accuracy = client.evaluate("perceptron", test_images, mnist["y_test"]).metrics["accuracy"]
        print(
            f"perceptron, {dtype}: {peer['seconds'] / seconds:.2f}x  (neurond {seconds:.3f} s, "
            f"accuracy {accuracy:.4f}; scikit-learn {peer['seconds']:.2f} s, accuracy {peer['accuracy']:.4f})"
        )


@contextmanager
def open_single_thread_client() -> Iterator[neurond.Client]:
    with tempfile.TemporaryDirectory() as store, ExitStack() as stack:
        with mock.patch.dict(os.environ, NEUROND_THREADS="1"):  # a private server inherits the environment
            client = stack.enter_context(neurond.Client(store=store))
            client.list_models()  # starts the server
        yield client


def benchmark_thread_count(client: neurond.Client, options: argparse.Namespace) -> None:
    """Compare all threads against 1 thread, in alternating runs, on networks that may gain nothing from threads."""
    with open_single_thread_client() as single_thread_client:
        for name in ("small", "small-odd", "table"):
            inputs, labels = WORKLOADS[name].generate_data()
            spec = WORKLOADS[name].build_spec()
            trainers = [partial(each.train, name, inputs, labels, spec=spec) for each in (client, single_thread_client)]
            durations = [[time_call(train)[0] for train in trainers] for _ in range(options.repeats + 1)]
            seconds, single_thread_seconds = np.median(durations[1:], axis=0)  # the first round is a warmup
            ratio = seconds / single_thread_seconds
            print(f"{name}: {ratio:.2f}x the single-thread time of {single_thread_seconds:.2f} s")


def benchmark_cpu_contention(client: neurond.Client, options: argparse.Namespace) -> None:
    """Compare all threads, with busy loops on all cores but 1, against 1 thread on an idle machine."""
    with open_single_thread_client() as single_thread_client:
        run_count = options.repeats + 1  # the first run is a warmup
        for name in ("table", "digits", "wide"):
            inputs, labels = WORKLOADS[name].generate_data()
            spec = WORKLOADS[name].build_spec()
            train = partial(single_thread_client.train, name, inputs, labels, spec=spec)
            single_thread_seconds, _ = time_call(train, run_count)

            busy_command = [sys.executable, "-c", "while True: pass"]
            busy_processes = [subprocess.Popen(busy_command) for _ in range(len(os.sched_getaffinity(0)) - 1)]
            try:
                train = partial(client.train, name, inputs, labels, spec=spec)
                durations = [time_call(train)[0] for _ in range(run_count)]
            finally:
                for process in busy_processes:
                    process.kill()
                    process.wait()
            print(
                f"{name} under CPU contention: at most {max(durations[1:]) / single_thread_seconds:.2f}x "
                f"the single-thread time of {single_thread_seconds:.2f} s"
            )


def get_server_resident_bytes() -> int:
    return sum(process.memory_info().rss for process in psutil.Process().children(recursive=True))


def benchmark_memory(client: neurond.Client, options: argparse.Namespace) -> None:
    spec = neurond.MLP(epochs=1)
    for name, row_count in (("digits", 60_000), ("table", 500_000)):
        inputs, labels = replace(WORKLOADS[name], row_count=row_count).generate_data()
        client.train("memory", inputs[:100], labels[:100], spec=spec)  # loads the kernels
        idle_bytes = get_server_resident_bytes()
        peak_bytes = idle_bytes
        thread = threading.Thread(target=partial(client.train, "memory", inputs, labels, spec=spec))
        thread.start()
        while thread.is_alive():
            peak_bytes = max(peak_bytes, get_server_resident_bytes())
            time.sleep(0.005)
        ratio = (peak_bytes - idle_bytes) / inputs.nbytes
        print(f"peak memory, {name}: {ratio:.2f}x the data size of {inputs.nbytes / 1e6:.0f} MB")


def benchmark_startup(client: neurond.Client, options: argparse.Namespace) -> None:
    """Time `neurond train` with an empty kernel cache, and then with the cache that the first run wrote."""
    executable = Path(sys.executable).with_name("neurond")
    with tempfile.TemporaryDirectory() as directory:
        command = [executable, "train", IRIS_PATH, "--target", "species", "--store", directory]
        environment = os.environ | {"NUMBA_CACHE_DIR": f"{directory}/kernels"}
        train = partial(subprocess.run, command, env=environment, check=True, capture_output=True)
        cold_seconds, _ = time_call(train)
        warm_seconds, _ = time_call(train, options.repeats)
        print(f"neurond train on iris: first run {cold_seconds:.1f} s, later runs {warm_seconds:.2f} s")


OTHER_CASES = {
    "perceptron": benchmark_perceptron,
    "threads": benchmark_thread_count,
    "busy": benchmark_cpu_contention,
    "memory": benchmark_memory,
    "start": benchmark_startup,
}


def main() -> None:
    case_names = [*WORKLOADS, *OTHER_CASES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=case_names, help="default: all")
    parser.add_argument("--peers", required=True, help="Python interpreter with jax, torch and scikit-learn")
    parser.add_argument("--data", type=Path, help="directory with mnist.npz; without it, the perceptron is skipped")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as store, neurond.Client(store=store) as client:
        for name in options.cases or case_names:
            if name in WORKLOADS:
                benchmark_workload(client, name, options)
            else:
                OTHER_CASES[name](client, options)


if __name__ == "__main__":
    main()
