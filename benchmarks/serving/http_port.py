"""Call neurond's HTTP port with 1 row per call, and compare it with Triton and FastAPI."""

import argparse
import json
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import grpc

import neurond
from benchmarks.serving import servers
from benchmarks.serving.load_generators import (
    CONCURRENCY,
    Timing,
    measure_interleaved,
    measure_json_with_h2load,
    measure_sequential,
    measure_with_h2load,
)
from benchmarks.serving.reporting import print_ratio, print_throughput_ratio, print_timings
from benchmarks.serving.servers import MODEL_NAME
from benchmarks.serving.workloads import (
    INFER_METHOD,
    INFER_REQUEST,
    PREDICT_METHOD,
    PREDICT_REQUEST,
    SINGLE_ROW,
    train_adult,
    train_network,
)
from tests.support.servers import find_free_port

# Each is about 1 s of load.
NEUROND_REQUEST_COUNT = 256 * CONCURRENCY
FASTAPI_REQUEST_COUNT = 8 * CONCURRENCY


class HttpPortBenchmark:
    """neurond with `worker_count` workers and the network, and Triton with the same network. `stack` stops them."""

    def __init__(self, stack: ExitStack, directory: Path, options: argparse.Namespace) -> None:
        self.stack = stack
        self.directory = directory
        self.data_directory = options.data.absolute()
        self.peers_directory = options.peers.absolute()
        self.worker_count = options.workers

        http_port = find_free_port()
        server = stack.enter_context(servers.run_neurond(directory / "neurond", self.worker_count, http_port))
        self.http_address = f"127.0.0.1:{http_port}"
        self.client = stack.enter_context(neurond.Client(server.address))
        weights_path = directory / "weights.npz"
        train_network(self.client, weights_path)
        triton = servers.run_triton(self.peers_directory / "triton", directory / "triton", weights_path)
        self.triton_address = stack.enter_context(triton).address

    def measure_throughput(self) -> None:
        record = {f"x{index}": value for index, value in enumerate(SINGLE_ROW[0].tolist())}
        timings = measure_interleaved(
            {
                "Triton": partial(measure_with_h2load, self.triton_address, INFER_METHOD, INFER_REQUEST),
                "gRPC ModelInfer": partial(measure_with_h2load, self.http_address, INFER_METHOD, INFER_REQUEST),
                "gRPC Predict": partial(measure_with_h2load, self.http_address, PREDICT_METHOD, PREDICT_REQUEST),
                "JSON record over HTTP/1.1": partial(self._measure_json, MODEL_NAME, record),
            }
        )
        print_comparison(f"The 64-64-32-1 network, {CONCURRENCY} callers", timings, "Triton")

    def measure_latency(self) -> None:
        measurements = {}
        for name, address in {"neurond": self.http_address, "Triton": self.triton_address}.items():
            call_method = self.stack.enter_context(grpc.insecure_channel(address)).unary_unary(INFER_METHOD)
            measurements[name] = partial(measure_sequential, partial(call_method, INFER_REQUEST))
        timings = measure_interleaved(measurements)
        print_timings("ModelInfer from 1 grpcio caller", timings)
        print_ratio("latency / Triton's", timings["neurond"].median_seconds / timings["Triton"].median_seconds)

    def measure_records(self) -> None:
        record = train_adult(self.client, self.data_directory)[0]
        train_path = self.data_directory / "adult_train.csv.gz"
        with servers.run_fastapi(
            self.peers_directory / "fastapi", self.directory, train_path, self.worker_count
        ) as peer:
            url = f"http://{peer.address}/predict"
            timings = measure_interleaved(
                {
                    "FastAPI": partial(measure_json_with_h2load, url, encode_body(record), FASTAPI_REQUEST_COUNT),
                    "JSON record over HTTP/1.1": partial(self._measure_json, "adult", record),
                }
            )
        print_comparison(f"The default model on adult, {CONCURRENCY} callers", timings, "FastAPI")

    def _measure_json(self, model_name: str, record: dict) -> Timing:
        url = f"http://{self.http_address}/v1/models/{model_name}/predict"
        return measure_json_with_h2load(url, encode_body(record), NEUROND_REQUEST_COUNT)


CASES = {
    "throughput": HttpPortBenchmark.measure_throughput,
    "latency": HttpPortBenchmark.measure_latency,
    "records": HttpPortBenchmark.measure_records,
}


def encode_body(record: dict) -> bytes:
    return json.dumps({"records": [record]}).encode()


def print_comparison(title: str, timings: Mapping[str, Timing], peer_name: str) -> None:
    print_timings(title, timings)
    for name, timing in timings.items():
        if name != peer_name:
            print_throughput_ratio(f"{name} / {peer_name}", timing, timings[peer_name])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.serving.http_port", description=__doc__)
    parser.add_argument("data", type=Path, help="directory with adult_train.csv.gz and adult_test.csv.gz")
    parser.add_argument("--peers", type=Path, default=Path(".peers"), help="directory of the peers' environments")
    parser.add_argument("--workers", type=int, default=2, help="worker processes of neurond and of FastAPI")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()

    with ExitStack() as stack:
        benchmark = HttpPortBenchmark(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())), options)
        for name in options.only:
            CASES[name](benchmark)


if __name__ == "__main__":
    main()
