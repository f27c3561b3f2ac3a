import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from neurond import DamagedVersionError, FailedPreconditionError, NotFoundError, StorageError
from neurond_models.references import parse_reference
from neurond_server.store.models import ModelStore


def publish_version(model_store, content=b"weights", promote=True):
    version, _ = model_store.publish_version("m", content, lambda live_version: promote)
    return version


def resolve_version(model_store, reference):
    return model_store.resolve_version(parse_reference(reference))


def list_versions(model_store):
    return model_store.list_versions("m", model_store.read_head("m"))


@pytest.mark.parametrize("store", ["directory"], indirect=True)
def test_version_file_is_synced_before_it_becomes_visible(model_store, store, monkeypatch):
    publish_version(model_store)
    events = []
    synced_files = set()
    original_fsync = os.fsync
    original_replace = os.replace

    def record_fsync(descriptor):
        original_fsync(descriptor)
        file_status = os.fstat(descriptor)
        if os.path.samestat(file_status, (store / "models/m").stat()):
            events.append("sync directory")
        synced_files.add((file_status.st_ino, file_status.st_size))

    def record_replace(source, destination):
        file_status = Path(source).stat()
        assert (file_status.st_ino, file_status.st_size) in synced_files
        synced_files.clear()
        original_replace(source, destination)
        events.append(f"write {Path(destination).name}, visible {list_versions(model_store)}")

    monkeypatch.setattr(os, "fsync", record_fsync)
    monkeypatch.setattr(os, "replace", record_replace)
    publish_version(model_store)
    assert events == [
        "write head.json, visible [1]",
        "sync directory",
        "write 2.safetensors, visible [1]",
        "sync directory",
        "write head.json, visible [1, 2]",
        "sync directory",
    ]


def test_concurrent_publications_get_distinct_versions(open_backend):
    model_stores = [ModelStore(open_backend()) for _ in range(4)]
    contents = [b"%d" % index for index in range(60)]
    with ThreadPoolExecutor(4) as executor:
        versions = list(executor.map(publish_version, model_stores * 15, contents))
    model_store = model_stores[0]
    assert sorted(versions) == list_versions(model_store) == list(range(1, 61))
    assert [model_store.read_version_bytes("m", version) for version in versions] == contents


def test_rejected_publication_leaves_no_file(model_store, backend):
    def reject_publication(live_version):
        raise FailedPreconditionError("rejected")

    publish_version(model_store)
    with pytest.raises(FailedPreconditionError):
        model_store.publish_version("m", b"second", reject_publication)
    assert sorted(backend.list_names("models/m")) == ["1.safetensors", "head.json"]
    assert publish_version(model_store) == 3


def test_uncommitted_version_of_dead_server_is_invisible_and_later_deleted(open_backend, backend, model_store):
    class SimulatedCrash(BaseException):
        pass

    crashing_backend = open_backend()

    def simulate_crash(live_version):
        crashing_backend.close()
        raise SimulatedCrash

    publish_version(model_store)
    with pytest.raises(SimulatedCrash):
        ModelStore(crashing_backend).publish_version("m", b"uncommitted", simulate_crash)
    assert backend.get("models/m/2.safetensors") == b"uncommitted"
    with pytest.raises(NotFoundError, match="no version 2"):
        resolve_version(model_store, "m:2")
    assert publish_version(model_store) == 3
    assert backend.get("models/m/2.safetensors") is None
    assert model_store.read_head("m").hidden_versions == {}


def test_uncommitted_version_of_live_server_is_not_aborted(open_backend, model_store):
    other_model_store = ModelStore(open_backend())
    concurrent_versions = []

    def publish_concurrently_once(live_version):
        if not concurrent_versions:
            concurrent_versions.append(publish_version(other_model_store))
        return True

    assert model_store.publish_version("m", b"slow", publish_concurrently_once) == (1, True)
    assert model_store.read_version_bytes("m", 1) == b"slow"
    assert list_versions(model_store) == [1, 2]
    assert resolve_version(model_store, "m") == 1


def test_non_ascii_name_is_listed_and_empty_file_is_reported_corrupt(model_store):
    model_store.publish_version("销售_2026.v2", b"", lambda live_version: True)
    assert model_store.list_model_names() == ["销售_2026.v2"]
    with pytest.raises(DamagedVersionError):
        model_store.read_version_summary("销售_2026.v2", 1)


def test_version_numbers_are_not_reused_after_deletion(model_store):
    publish_version(model_store)
    publish_version(model_store)
    assert model_store.delete_all_versions("m") == [1, 2]
    with pytest.raises(NotFoundError, match="no model named 'm'"):
        resolve_version(model_store, "m")
    assert publish_version(model_store) == 3


def test_version_file_is_not_overwritten_after_head_record_is_lost(model_store, backend):
    publish_version(model_store, b"original")
    backend.delete(["models/m/head.json"])
    with pytest.raises(DamagedVersionError, match="head record of 'm' is missing"):
        publish_version(model_store)
    assert model_store.read_version_bytes("m", 1) == b"original"


def test_version_file_is_not_overwritten_after_older_head_record_is_restored(model_store, backend):
    publish_version(model_store)
    older_head = model_store.read_head_bytes("m")
    publish_version(model_store, b"original")
    backend.compare_and_swap("models/m/head.json", model_store.read_head_bytes("m"), older_head)
    with pytest.raises(StorageError, match="out of date"):
        publish_version(model_store)
    publish_version(model_store)
    assert model_store.read_version_bytes("m", 2) == b"original"


def test_prune_keeps_current_and_previous_target_of_each_alias(model_store):
    for _ in range(3):
        publish_version(model_store)
    for _ in range(5):
        publish_version(model_store, promote=False)
    model_store.set_alias(parse_reference("m:5"), "stable")
    assert model_store.prune_versions("m", 2) == [1, 4, 6]
    assert model_store.prune_versions("m", 0) == [7, 8]
    assert list_versions(model_store) == [2, 3, 5]


def collect_rollback_targets(model_store):
    versions = []
    with pytest.raises(FailedPreconditionError, match="no previous target"):  # noqa: PT012
        for _ in range(100):
            versions.append(model_store.roll_back_alias("m", "live")[0])
    return versions


def test_each_rollback_goes_further_back_in_a_bounded_history(model_store):
    for _ in range(23):
        publish_version(model_store)
    assert collect_rollback_targets(model_store) == list(range(22, 2, -1))


def test_rollback_skips_deleted_versions_and_the_current_version(model_store):
    for _ in range(4):
        publish_version(model_store)
    model_store.set_alias(parse_reference("m:3"), "live")
    model_store.delete_version(parse_reference("m:4"))
    model_store.delete_version(parse_reference("m:2"))
    assert collect_rollback_targets(model_store) == [1]


def test_prune_keeps_the_history_of_the_remaining_versions(model_store):
    for _ in range(5):
        publish_version(model_store)
    assert model_store.prune_versions("m", 3) == [1, 2]
    assert collect_rollback_targets(model_store) == [4, 3]


def test_alias_cannot_roll_back_to_deleted_version(model_store):
    publish_version(model_store)
    publish_version(model_store)
    model_store.delete_version(parse_reference("m:1"))
    with pytest.raises(FailedPreconditionError, match="no previous target"):
        model_store.roll_back_alias("m", "live")


@pytest.mark.parametrize(
    ("content", "expected_message"), [(b'{"next": ', "is corrupt"), (b'{"format": 2}', "format 2")]
)
def test_unreadable_head_record_raises_error_with_model_name(model_store, backend, content, expected_message):
    publish_version(model_store)
    backend.compare_and_swap("models/m/head.json", model_store.read_head_bytes("m"), content)
    with pytest.raises(DamagedVersionError, match=f"'m'.*{expected_message}"):
        publish_version(model_store)
