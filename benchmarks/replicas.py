"""Time servers that share a store: prediction, promotion, failover and long lists. Requires `minio` on PATH."""

import argparse
import contextlib
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import psutil

import neurond
from benchmarks.harness import time_call
from neurond.v1 import job_pb2
from neurond.v1 import service_pb2 as pb
from neurond_server.store.head import Alias, HeadRecord
from neurond_server.store.jobs import JobStore, get_timestamp
from tests.server.samples import open_store_backend, populate_store
from tests.support import s3
from tests.support.servers import Server

ROWS = np.random.default_rng(0).standard_normal((2000, 64), np.float32)
LABELS = (ROWS[:, 0] > 0).astype(np.int64)
SMALL_SPEC = neurond.MLP(hidden=(64, 32), members=1, encoding="standard", epochs=2)


def time_prediction(client: neurond.Client) -> float:
    seconds, _ = time_call(lambda: client.predict("m", ROWS[:1]))
    return seconds


def benchmark_latency(directory: Path, version_path: Path) -> None:
    store_url = s3.create_store_url()
    populate_store(directory, m=version_path.read_bytes())
    populate_store(store_url, m=version_path.read_bytes())
    with Server(directory) as disk_server, Server(store_url, "--read-only") as replica:
        disk_client = disk_server.create_client()
        replica_client = replica.create_client()
        disk_latencies = []
        replica_latencies = []
        for _ in range(10):
            disk_latencies += [time_prediction(disk_client) for _ in range(500)]
            replica_latencies += [time_prediction(replica_client) for _ in range(500)]
        resident_mib = psutil.Process(replica.process.pid).memory_info().rss / 2**20
    print(
        f"1 row: {statistics.median(disk_latencies) * 1e6:.0f} µs with a disk store, "
        f"{statistics.median(replica_latencies) * 1e6:.0f} µs on an S3 replica of {resident_mib:.0f} MiB"
    )


def benchmark_promotions(directory: Path, version_path: Path) -> None:
    store_url = s3.create_store_url()
    with Server(store_url) as training_server, Server(store_url, "--read-only") as replica:
        writer = training_server.create_client()
        reader = replica.create_client()
        writer.import_model("m", version_path)
        reader.predict("m", ROWS[:1])
        import_durations = []
        delays = []
        for sleep_seconds in np.random.default_rng(0).uniform(0, 0.5, 20):
            time.sleep(sleep_seconds)
            import_seconds, model = time_call(lambda: writer.import_model("m", version_path))
            start_time = time.perf_counter()
            while reader.predict("m", ROWS[:1]).version != model.version:
                time.sleep(0.002)
            delays.append(time.perf_counter() - start_time)
            import_durations.append(import_seconds)
    print(f"Publishing to S3: median {statistics.median(import_durations) * 1e3:.0f} ms")
    print(f"Delay until a replica serves it: median {statistics.median(delays):.2f} s, maximum {max(delays):.2f} s")


def benchmark_failover(directory: Path, version_path: Path) -> None:
    def measure_latencies(client: neurond.Client) -> list[float]:
        latencies = []
        deadline = time.perf_counter() + 3
        while time.perf_counter() < deadline:
            latencies.append(time_prediction(client))
        return latencies

    store_url = s3.create_store_url()
    populate_store(store_url, m=version_path.read_bytes())
    with contextlib.ExitStack() as stack:
        replicas = [stack.enter_context(Server(store_url, "--read-only")) for _ in range(3)]
        for replica in replicas:
            replica.create_client().predict("m", ROWS[:1])
        addresses = [replica.address for replica in replicas]
        clients = [stack.enter_context(neurond.Client(addresses)) for _ in range(12)]
        with ThreadPoolExecutor(len(clients)) as executor:
            results = executor.map(measure_latencies, clients)
            time.sleep(1.5)
            replicas[0].process.kill()
            latencies = [seconds for client_latencies in results for seconds in client_latencies]
    print(f"1 of 3 replicas killed: {len(latencies):,} calls, 0 failed, maximum {max(latencies) * 1e3:.0f} ms")


def write_store_entries(store: Path | str, version_bytes: bytes, count: int) -> None:
    """Write `count` versions of the model "m", `count` other models and `count` jobs directly to the backend."""
    backend = open_store_backend(store)

    def write_head(model_name: str, version_count: int) -> None:
        head = HeadRecord(next_version=version_count + 1, aliases={"live": Alias(version_count)})
        backend.compare_and_swap(f"models/{model_name}/head.json", None, msgspec.json.encode(head))

    def write_entries(index: int) -> None:
        write_head(f"other{index}", 1)
        for key in (f"models/m/{index + 1}.safetensors", f"models/other{index}/1.safetensors"):
            backend.compare_and_swap(key, None, version_bytes)
        job = job_pb2.Job(id=f"j{index}", name="m", state=job_pb2.JOB_STATE_FAILED, created=get_timestamp())
        JobStore(backend).claim_job(job, "", None)

    write_head("m", count)
    with ThreadPoolExecutor(16) as executor:
        list(executor.map(write_entries, range(count)))


def benchmark_lists(store: Path | str, version_path: Path, count: int) -> None:
    write_store_entries(store, version_path.read_bytes(), count)
    with Server(store) as server:
        client = server.create_client()
        stub = server.create_stub()
        calls: dict[str, Callable[[], object]] = {
            "GetModel": lambda: client.get_model("m"),
            "a page of versions": lambda: stub.ListModels(pb.ListModelsRequest(name="m")),
            "a page of models": lambda: stub.ListModels(pb.ListModelsRequest()),
            "a page of jobs": lambda: stub.ListJobs(pb.ListJobsRequest()),
            "all versions": lambda: client.list_models("m"),
            "all models": client.list_models,
            "all jobs": client.list_jobs,
        }
        client.get_model("m")
        for label, call in calls.items():
            first_seconds, _ = time_call(call)
            second_seconds, _ = time_call(call)
            print(
                f"{count:,} of each, {label}: {first_seconds * 1e3:,.0f} ms, then {second_seconds * 1e3:,.0f} ms",
                flush=True,
            )


def benchmark_disk_lists(directory: Path, version_path: Path) -> None:
    benchmark_lists(directory, version_path, 10_000)


def benchmark_s3_lists(directory: Path, version_path: Path) -> None:
    benchmark_lists(s3.create_store_url(), version_path, 1000)


@contextlib.contextmanager
def prepare_environment() -> Iterator[tuple[Path, Path]]:
    """Start MinIO on loopback and train a model; yield a temporary directory and the path of the exported version.

    All AWS_* variables are replaced, so that no request can reach another endpoint.
    """
    with tempfile.TemporaryDirectory() as directory_name, s3.run_minio(Path(directory_name)) as port:
        for variable in list(os.environ):
            if variable.startswith("AWS_"):
                del os.environ[variable]
        os.environ.update(s3.build_s3_environment(port))

        directory = Path(directory_name)
        version_path = directory / "version"
        with neurond.Client(store=directory / "training-store") as client:
            model = client.train("m", ROWS, LABELS, spec=SMALL_SPEC)
            client.export_model(model.reference, version_path)
        yield directory, version_path


CASES = {
    "one_row": benchmark_latency,
    "promotions": benchmark_promotions,
    "failover": benchmark_failover,
    "directory_lists": benchmark_disk_lists,
    "bucket_lists": benchmark_s3_lists,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, help="default: all")
    options = parser.parse_args()

    with prepare_environment() as (directory, version_path):
        for name in options.cases or CASES:
            CASES[name](directory / name, version_path)


if __name__ == "__main__":
    main()
