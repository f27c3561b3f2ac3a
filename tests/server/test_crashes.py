"""Kills a server at random times, and verifies that every acknowledged change survives."""

import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import neurond
from neurond_models.versions.version import Version
from tests.server.samples import FAST_SPEC, X, Y, open_store_backend, populate_store
from tests.support.servers import Server, wait_until


class Workload:
    """Sends changes, and tracks the acknowledged ones and, for each operation, the one whose outcome is unknown."""

    def __init__(self, model_file, rng):
        self.model_file = model_file
        self.rng = rng
        self.acknowledged_metrics = {}  # by (model name, version)
        self.possible_stable_targets = {1}
        self.pending_train_arguments = None
        self.training_completed = threading.Event()

    def train_version(self, client):
        self.pending_train_arguments = {
            "request_id": f"job-{self.rng.getrandbits(64)}",
            "promote": self.rng.random() < 0.8,
        }
        self.send_pending_train_request(client)

    def send_pending_train_request(self, client):
        model = client.train("m", X, Y, spec=FAST_SPEC, **self.pending_train_arguments)
        self.record_version(model)
        self.pending_train_arguments = None
        self.training_completed.set()

    def import_version(self, client):
        self.record_version(client.import_model("imported", self.model_file))
        time.sleep(0.02)

    def move_alias(self, client):
        trained_versions = [version for name, version in list(self.acknowledged_metrics) if name == "m"]
        version = self.rng.choice([1, *trained_versions])
        self.possible_stable_targets.add(version)
        self.possible_stable_targets = {client.set_alias(f"m:{version}", "stable")}

    def record_version(self, model):
        assert (model.name, model.version) not in self.acknowledged_metrics
        self.acknowledged_metrics[model.name, model.version] = model.metrics

    def verify_store(self, client):
        # On S3, an interrupted job ends when its lease expires.
        wait_until(lambda: all(job.done for job in client.list_jobs(limit=5)))
        assert client.get_model("m@stable").version in self.possible_stable_targets
        if self.pending_train_arguments:
            self.send_pending_train_request(client)
        stored_models = [*client.list_models("m"), *client.list_models("imported")]
        stored_metrics = {(model.name, model.version): model.metrics for model in stored_models}
        assert {key: stored_metrics.get(key) for key in self.acknowledged_metrics} == self.acknowledged_metrics
        # Each request created exactly 1 version, whatever the outcome of its first attempt.
        actual_versions = {version for name, version in stored_metrics if name == "m"}
        expected_versions = {1} | {version for name, version in self.acknowledged_metrics if name == "m"}
        assert actual_versions == expected_versions


def repeat_until_server_dies(operation, client):
    with contextlib.suppress(neurond.UnavailableError, neurond.CancelledError):
        while True:
            operation(client)


def test_every_acknowledged_version_survives_sigkill(store, model_file, soak):
    rng = random.Random(0)
    workload = Workload(model_file, rng)
    populate_store(store, m=model_file.read_bytes(), imported=model_file.read_bytes())
    kill_count = 200 if soak else 2
    for iteration in range(kill_count + 1):
        with ThreadPoolExecutor() as executor, Server(store, "--lease-seconds", 2) as server:
            client = server.create_client()
            if iteration == 0:
                client.set_alias("m:1", "stable")
            workload.verify_store(client)
            if iteration == kill_count:
                break
            workload.training_completed.clear()
            futures = [executor.submit(repeat_until_server_dies, workload.train_version, client)]
            assert workload.training_completed.wait(120)
            for operation in (workload.import_version, workload.move_alias):
                futures.append(executor.submit(repeat_until_server_dies, operation, client))
            time.sleep(rng.uniform(0.01, 0.2))
            server.process.kill()
            for future in futures:
                future.result()
    backend = open_store_backend(store)
    for model_name, version_number in workload.acknowledged_metrics:
        version = Version.from_bytes(backend.get(f"models/{model_name}/{version_number}.safetensors"))
        assert np.isfinite(version.predict(X[:1]).probabilities).all()
    print(f"{kill_count} kills, {len(workload.acknowledged_metrics)} acknowledged versions, all intact")
