"""Startup, shutdown and storage failures of the server process."""

import shutil
import signal
import stat
import subprocess
from pathlib import Path

import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

import neurond
from neurond_models.kernels.compiler.jit import get_cache_directory
from neurond_models.training.warmup import warm_training_kernels
from tests.server.samples import (
    DROP_PRIVILEGES_PREFIX,
    FAST_SPEC,
    LONG_RUNNING_SPEC,
    X,
    Y,
    build_train_request,
    capture_rpc_failure,
    populate_store,
    wait_until_running,
)
from tests.support.servers import SERVER_COMMAND, build_environment, has_exited, wait_until


def snapshot_kernel_caches(temporary_directory):
    """Return, for each fallback kernel cache in `temporary_directory`, the modification time of each file."""
    return [
        {path: path.stat().st_mtime_ns for path in cache_directory.rglob("*.nb[ic]")}
        for cache_directory in temporary_directory.glob("neurond-kernels-*")
    ]


@pytest.mark.parametrize("worker_count", ["1", "2"])
def test_startup_fails_when_port_is_in_use(server, tmp_path, worker_count):
    port = server.address.split(":")[1]
    command = [*SERVER_COMMAND, "--store", tmp_path, "--port", port, "--workers", worker_count]
    result = subprocess.run(command, env=build_environment(), capture_output=True, text=True, timeout=60)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr == f"neurond serve: cannot listen on {server.address}: Address already in use\n"


def test_private_server_cleans_up_when_stdin_closes(tmp_path):
    command = [*SERVER_COMMAND, "--private", "--store", tmp_path]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=build_environment()
    ) as process:
        address = process.stdout.readline().strip()
        socket_directory = Path(address.removeprefix("unix:")).parent
        assert stat.S_IMODE(socket_directory.stat().st_mode) == 0o700
        with neurond.Client(address) as client:
            job = client.submit("m", X, Y, spec=LONG_RUNNING_SPEC)
        [trainer] = psutil.Process(process.pid).children()
        assert not any("llvmlite" in mapping.path for mapping in psutil.Process(process.pid).memory_maps())
    assert process.returncode == 0
    assert has_exited(trainer)
    assert not socket_directory.exists()
    remaining_files = [path.name for path in tmp_path.rglob("*") if path.is_file() and path.name != ".lock"]
    assert remaining_files == [f"{job.id}.json"]


def test_sigterm_lets_job_finish_within_grace_period(start_server):
    server = start_server("--grace", 600)
    call = server.create_stub().Train.future(
        build_train_request("m", LONG_RUNNING_SPEC, max_seconds=1, request_id="job")
    )
    wait_until_running(server.create_client(), "job")
    health_updates = health_pb2_grpc.HealthStub(server.create_channel()).Watch(health_pb2.HealthCheckRequest())
    assert next(health_updates).status == health_pb2.HealthCheckResponse.SERVING
    server.process.terminate()
    assert next(health_updates).status == health_pb2.HealthCheckResponse.NOT_SERVING
    assert call.result().job.model.version == 1
    assert server.process.wait(60) == 0


def test_sigterm_interrupts_job_that_exceeds_grace_period(start_server):
    server = start_server("--grace", 2.1)
    call = server.create_stub().Train.future(build_train_request("m", LONG_RUNNING_SPEC))
    wait_until(server.create_client().list_jobs)
    server.process.terminate()
    code, reason, _ = capture_rpc_failure(call.result)
    assert (code, reason) == ("UNAVAILABLE", "INTERRUPTED")
    assert server.process.wait(60) == 0


def test_server_predicts_with_read_only_kernel_cache_and_store_and_no_home(client, start_server, model_file, tmp_path):
    warm_training_kernels()
    read_only_root = tmp_path / "read-only"
    populate_store(read_only_root / "store", sample=model_file.read_bytes())
    shutil.copytree(get_cache_directory(), read_only_root / "kernels" / get_cache_directory().name)
    for path in [*read_only_root.rglob("*"), read_only_root]:
        path.chmod(0o555)
    variables = {
        "HOME": str(read_only_root / "nobody"),
        "NUMBA_CACHE_DIR": str(read_only_root / "kernels"),
        "TMPDIR": str(tmp_path),
    }
    restricted_server = start_server(
        "--warm", "--grace", 600, store=read_only_root / "store", env=variables, command_prefix=DROP_PRIVILEGES_PREFIX
    )

    caches_after_warmup = snapshot_kernel_caches(tmp_path)
    restricted_client = restricted_server.create_client()
    actual = restricted_client.predict("sample", X).probabilities
    np.testing.assert_array_equal(actual, client.predict("sample", X).probabilities)
    assert caches_after_warmup
    assert all(caches_after_warmup)
    assert snapshot_kernel_caches(tmp_path) == caches_after_warmup
    with pytest.raises(neurond.StorageError, match="Permission denied"):
        restricted_client.train("m", X, Y)
    with pytest.raises(neurond.StorageError, match="Permission denied"):
        restricted_client.set_alias("sample", "stable")
    # The client's idle stream is still open, and must not delay the shutdown for the 600 s grace period.
    assert restricted_server.stop(signal.SIGTERM) == 0


@pytest.mark.skipif(not hasattr(psutil, "RLIMIT_FSIZE"), reason="setting a running process's limits requires Linux")
def test_full_disk_raises_storage_error_and_loses_no_version(server, client, three_version_model, model_file):
    model_name = three_version_model
    process = psutil.Process(server.process.pid)
    soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (model_file.stat().st_size // 2, hard_limit))
    try:
        for write_operation in (
            lambda: client.update(model_name, X, Y),
            lambda: client.import_model(model_name, model_file),
            lambda: client.update(model_name, np.tile(X, (500, 1)), np.tile(Y, 500)),
        ):
            with pytest.raises(neurond.StorageError, match="File too large"):
                write_operation()
        assert client.predict(model_name, X).version == 3
    finally:
        process.rlimit(psutil.RLIMIT_FSIZE, (soft_limit, hard_limit))
    version_files = (server.store / "models" / model_name).glob("*.safetensors")
    assert sorted(path.stem for path in version_files) == ["1", "2", "3"]
    assert client.update(model_name, X, Y).parent == f"{model_name}:3"


@pytest.mark.parametrize(("umask", "expected_file_mode"), [(0o022, 0o640), (0o002, 0o660), (0o077, 0o600)])
def test_store_is_closed_to_others_and_keeps_group_permissions(start_server, tmp_path, umask, expected_file_mode):
    store = tmp_path / "store"
    (store / "models").mkdir(parents=True)
    (store / "models").chmod(0o2775)
    start_server(store=store, umask=umask).create_client().train("m", X, Y, spec=FAST_SPEC)
    assert [path for path in store.rglob("*") if path.stat().st_mode & stat.S_IRWXO] == []
    assert stat.S_IMODE((store / "models").stat().st_mode) == 0o2770
    assert {stat.S_IMODE(path.stat().st_mode) for path in store.glob("models/m/*")} == {expected_file_mode}
