"""A store directory that vanishes, or whose disk is full."""

import contextlib
import shutil
import subprocess
import threading

import numpy as np
import pandas as pd
import pytest

import neurond
from neurond_server.app.backend_factory import open_backend
from neurond_server.app.runtime_resources import RuntimeResources
from neurond_server.settings import Settings, SettingsError
from neurond_server.store.disk import DiskBackend
from neurond_server.store.models import ModelStore
from tests.server.samples import X, Y, build_predict_request, capture_rpc_failure, populate_store
from tests.support.servers import Server, wait_until


@pytest.fixture
def small_disk(tmp_path):
    """The mount point of a 2 MiB file system."""
    directory = tmp_path / "disk"
    directory.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", directory], capture_output=True).returncode:
        pytest.skip("requires the permission to mount a tmpfs")
    yield directory
    subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(directory):
    with (directory / "filler").open("ab", buffering=0) as file, contextlib.suppress(OSError):
        while True:
            file.write(bytes(4096))
    assert shutil.disk_usage(directory).free == 0


def test_loaded_version_is_served_while_directory_is_missing_and_writes_resume(start_server, tmp_path, model_file):
    store = tmp_path / "store"
    populate_store(store, unloaded=model_file.read_bytes())
    servers = [start_server(), start_server("--read-only", "--refresh-seconds", 0.05)]
    clients = [server.create_client() for server in servers]
    writer, reader = clients
    writer.import_model("m", model_file)
    dataframe = pd.DataFrame(X).add_prefix("x")
    assert [client.predict("m", X).version for client in clients] == [1, 1]

    store.rename(tmp_path / "backup")
    wait_until(lambda: servers[1].read_log_events("store lost"))
    for server, client in zip(servers, clients, strict=True):
        assert client.predict("m", dataframe).version == client.predict("m:1", X).version == 1
        code, reason, _ = capture_rpc_failure(lambda: server.create_stub().Predict(build_predict_request("unloaded")))  # noqa: B023
        assert (code, reason) == ("UNAVAILABLE", "STORAGE")
    with pytest.raises(neurond.StorageError):
        writer.evaluate("m", np.tile(X, (400, 1)), np.tile(Y, 400))  # uses an upload
    with pytest.raises(neurond.StorageError, match="store directory is missing"):
        writer.import_model("m", model_file)
    assert not store.exists()

    shutil.copytree(tmp_path / "backup/models", store / "models")
    assert writer.import_model("m", model_file).version == 2
    assert writer.evaluate("m", np.tile(X, (400, 1)), np.tile(Y, 400)).version == 2
    wait_until(lambda: reader.predict("m", X).version == 2)
    wait_until(lambda: all(server.read_log_events("store regained") for server in servers))


def test_empty_mount_point_is_lost_store_and_restored_lease_is_locked_again(tmp_path):
    store = tmp_path / "store"
    with contextlib.closing(DiskBackend(store)) as backend:
        lease_id = backend.acquire_lease()
        store.rename(tmp_path / "backup")
        store.mkdir()
        for operation in (lambda: backend.list_names("models"), lambda: backend.compare_and_swap("key", None, b"")):
            with pytest.raises(OSError, match="missing or unmounted"):
                operation()
        store.rmdir()
        shutil.copytree(tmp_path / "backup", store)
        assert backend.compare_and_swap("key", None, b"")
        assert DiskBackend(store).is_lease_held(lease_id)


@pytest.mark.parametrize("step", ["reserve", "file", "commit"])
def test_publication_waits_for_lost_directory(tmp_path, step):
    store = tmp_path / "store"
    has_been_lost = False

    def lose_store(current_step):
        nonlocal has_been_lost
        if current_step == step and not has_been_lost:
            has_been_lost = True
            store.rename(tmp_path / "backup")
            threading.Timer(0.15, (tmp_path / "backup").rename, [store]).start()
        return True

    with contextlib.closing(DiskBackend(store, lease_seconds=60)) as backend:
        backend.initialize()
        model_store = ModelStore(backend)
        lose_store("reserve")
        result = model_store.publish_version(
            "m", b"weights", lambda _: lose_store("commit"), lambda _: lose_store("file")
        )
        assert result == (1, True)
        assert model_store.read_version_bytes("m", 1) == b"weights"
        assert model_store.read_head("m").hidden_versions == {}


def test_publication_fails_once_directory_is_lost_for_lease_period(tmp_path):
    with contextlib.closing(DiskBackend(tmp_path / "store", lease_seconds=0.1)) as backend:
        backend.initialize()
        (tmp_path / "store").rename(tmp_path / "backup")
        with pytest.raises(OSError, match="missing or unmounted"):
            ModelStore(backend).publish_version("m", b"weights", lambda live_version: True)


def test_replica_does_not_start_on_missing_directory(tmp_path):
    with pytest.raises(SettingsError, match="absent does not exist"):
        open_backend(Settings(store=str(tmp_path / "absent"), read_only=True), RuntimeResources("", "", ""))


def test_rollback_delete_and_prune_work_on_full_disk(small_disk, model_file):
    store = small_disk / "store"
    with Server(store) as server:
        client = server.create_client()
        for _ in range(6):
            client.import_model("m", model_file)
        fill_disk(small_disk)
        with pytest.raises(neurond.StorageError, match="No space left"):
            client.import_model("m", model_file)
    with Server(store) as server:
        client = server.create_client()
        for _ in range(10):  # more changes than the reserve has files
            fill_disk(small_disk)
            assert client.rollback("m") == 5
            assert client.set_alias("m:6") == 6
        fill_disk(small_disk)
        assert client.delete_model("m:1") == [1]
        fill_disk(small_disk)
        assert client.prune("m", keep=1) == [2, 3, 4]
        assert client.import_model("m", model_file).version == 8


def test_head_record_larger_than_spare_file_is_replaced_on_full_disk(small_disk):
    with contextlib.closing(DiskBackend(small_disk / "store")) as backend:
        backend.initialize()
        model_store = ModelStore(backend)
        model_store.publish_version("m", b"weights", lambda live_version: True)
        fill_disk(small_disk)
        content = model_store.read_head_bytes("m")
        assert backend.compare_and_swap("models/m/head.json", content, content.ljust(100_000))
        assert model_store.read_head_bytes("m") == content.ljust(100_000)
