import socket
import sys
import time
from dataclasses import replace

import distributed
import numpy as np
import psutil
import pytest

import neurond
from neurond_server.jobs.search.dask_executor import build_cancellation_check
from tests.server.samples import FAST_SPEC, LONG_RUNNING_SPEC, X, Y, have_equal_weights
from tests.support.servers import Server, find_free_port, wait_until

LONG_RUNNING_SEARCH_SPEC = replace(LONG_RUNNING_SPEC, validation=0.2)
# Runs when the server starts. Dask can discover its own address by connecting a socket to a public address.
LOOPBACK_AUDIT_SOURCE = """
import sys

def reject_non_loopback_address(event, arguments):
    if event in ("socket.connect", "socket.bind"):
        address = arguments[1]
        if isinstance(address, tuple) and address[0] != "127.0.0.1":
            print("non-loopback address:", address, file=sys.stderr, flush=True)
            raise PermissionError(address)

sys.addaudithook(reject_non_loopback_address)
print("audit hook installed", file=sys.stderr, flush=True)
"""


@pytest.fixture(scope="module")
def dask_client():
    options = {"host": "127.0.0.1", "protocol": "tcp", "processes": True, "dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **options
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def cluster_server(dask_client, tmp_path_factory):
    """Yield a server whose searches run on the Dask cluster."""
    hook_directory = tmp_path_factory.mktemp("audit-hook")
    (hook_directory / "sitecustomize.py").write_text(LOOPBACK_AUDIT_SOURCE)
    flags = ("--scheduler", dask_client.cluster.scheduler_address)
    with Server(tmp_path_factory.mktemp("store"), *flags, env={"PYTHONPATH": str(hook_directory)}) as server:
        yield server


@pytest.fixture(scope="module", autouse=True)
def unreachable_scheduler_client(tmp_path_factory):
    """Yield a client with a search on an unreachable scheduler. Its timeout elapses while the other tests run."""
    with Server(tmp_path_factory.mktemp("store"), "--scheduler", f"tcp://127.0.0.1:{find_free_port()}") as server:
        client = server.create_client()
        client.submit_tuning("a", X, Y, request_id="search")
        yield client


def list_busy_workers(dask_client):
    worker_states = dask_client.run(
        lambda dask_worker: (len(dask_worker.active_keys), psutil.Process().pid), on_error="ignore"
    )
    return [psutil.Process(pid) for task_count, pid in worker_states.values() if task_count]


def list_worker_plugin_names(dask_client):
    """Return 1 list per worker, with the names of its neurond plugins."""
    names_by_worker = dask_client.run(lambda dask_worker: [name for name in dask_worker.plugins if "neurond" in name])
    return list(names_by_worker.values())


def has_dataset(dask_client):
    is_on_scheduler = any(name.startswith("neurond") for name in dask_client.cluster.scheduler.worker_plugins)
    return is_on_scheduler or any(list_worker_plugin_names(dask_client))


def test_search_that_loses_worker_matches_local_search(dask_client, cluster_server, client, model_name):
    def has_finished_trial():
        leaderboard = cluster_client.get_job(job.id).leaderboard
        return leaderboard and leaderboard.trials

    def list_trials_without_durations(model):
        return [replace(trial, seconds=0) for trial in model.leaderboard.trials]

    search_arguments = {"spec": neurond.MLP(epochs=10, members=2), "trials": 16}
    cluster_client = cluster_server.create_client()
    job = cluster_client.submit_tuning(model_name, X, Y, **search_arguments)
    wait_until(has_finished_trial)
    wait_until(lambda: list_busy_workers(dask_client))[0].kill()
    actual = list_trials_without_durations(cluster_client.wait_job(job.id))
    expected = list_trials_without_durations(client.tune(model_name, X, Y, **search_arguments))
    assert sorted(trial.number for trial in actual if trial.score) == list(range(16))
    assert actual == expected
    assert have_equal_weights(cluster_client.get_weights(model_name), client.get_weights(model_name))
    dask_client.wait_for_workers(2, 60)


def test_dataset_is_sent_once_per_worker_and_cancellation_stops_trials(dask_client, cluster_server, model_name):
    initial_worker_pids = dask_client.run(lambda: psutil.Process().pid)
    client = cluster_server.create_client()
    job = client.submit_tuning(model_name, np.tile(X, (500, 1)), np.tile(Y, 500), spec=LONG_RUNNING_SEARCH_SPEC)
    wait_until(lambda: len(list_busy_workers(dask_client)) == 2)
    assert [len(names) for names in list_worker_plugin_names(dask_client)] == [1, 1]
    assert not any(task.dependencies for task in dask_client.cluster.scheduler.tasks.values())
    for worker in list_busy_workers(dask_client):
        assert not any(str(cluster_server.store) in mapping.path for mapping in worker.memory_maps())
    connections = psutil.Process(cluster_server.process.pid).net_connections()
    listening_ports = [connection.laddr.port for connection in connections if connection.status == "LISTEN"]
    assert [f"127.0.0.1:{port}" for port in listening_ports] == [cluster_server.address]

    assert client.cancel_job(job.id).state == "cancelled"
    wait_until(lambda: not list_busy_workers(dask_client) and not has_dataset(dask_client), 30)
    assert dask_client.run(lambda: psutil.Process().pid) == initial_worker_pids
    assert "audit hook installed" in cluster_server.read_log()
    assert "non-loopback address" not in cluster_server.read_log()


def test_dask_marks_running_task_as_cancelled_when_its_future_is_released(dask_client, tmp_path):
    def wait_for_cancellation():
        is_cancelled = build_cancellation_check()
        if not is_cancelled():
            (tmp_path / "running").touch()
        for _ in range(3000):
            if is_cancelled():
                (tmp_path / "cancelled").touch()
                return
            time.sleep(0.02)

    future = dask_client.submit(wait_for_cancellation)
    wait_until((tmp_path / "running").exists)
    assert not (tmp_path / "cancelled").exists()
    future.release()
    wait_until((tmp_path / "cancelled").exists)


def test_worker_that_cannot_import_neurond_is_named_in_error(dask_client, cluster_server, model_name):
    module_name = "neurond_server.jobs.search.dask_executor"
    worker_address = next(iter(dask_client.nthreads()))
    dask_client.run(lambda: sys.modules.update({module_name: None}), workers=[worker_address])
    try:
        expected_message = f"needs neurond .* worker {worker_address} cannot import it"
        with pytest.raises(neurond.FailedPreconditionError, match=expected_message):
            cluster_server.create_client().tune(model_name, X, Y)
    finally:
        dask_client.run(lambda: sys.modules.pop(module_name), workers=[worker_address])


def test_killed_server_leaves_no_task_or_dataset_on_cluster(dask_client, cluster_server, model_name):
    cluster_server.create_client().submit_tuning(model_name, X, Y, spec=LONG_RUNNING_SEARCH_SPEC)
    wait_until(lambda: list_busy_workers(dask_client))
    cluster_server.stop()
    wait_until(lambda: not list_busy_workers(dask_client) and not has_dataset(dask_client), 30)


def test_unreachable_scheduler_fails_search_but_not_training(unreachable_scheduler_client):
    with pytest.raises(neurond.UnavailableError, match=r"scheduler at tcp://127.0.0.1:\d+ cannot be reached"):
        unreachable_scheduler_client.wait_job("search")
    assert unreachable_scheduler_client.train("a", X, Y, spec=FAST_SPEC).version == 1


def test_search_with_unresponsive_scheduler_ends_at_time_limit(start_server):
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        client = start_server("--scheduler", f"tcp://127.0.0.1:{unresponsive_socket.getsockname()[1]}").create_client()
        model = client.tune("a", X, Y, spec=neurond.MLP(epochs=1), max_seconds=2)
    assert "not tuned" in model.warnings[0]
