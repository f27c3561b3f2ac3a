"""The replay sample of a version is written and deleted with it, in a directory and in S3."""

import pytest

from neurond_models.references import parse_reference


def publish_version(model_store, should_promote=lambda live_version: True):
    version, _ = model_store.publish_version("m", b"weights", should_promote, replay_content=b"rows")
    return version


def list_replay_files(backend):
    return sorted(name for name in backend.list_names("models/m") if name.endswith(".replay"))


def test_replay_file_exists_before_version_is_visible(model_store):
    def check_replay_file(live_version):
        assert model_store.read_replay_bytes("m", 1) == b"rows"
        assert model_store.list_versions("m", model_store.read_head("m")) == []
        return True

    publish_version(model_store, check_replay_file)
    assert model_store.list_versions("m", model_store.read_head("m")) == [1]


def test_every_deletion_removes_replay_file(model_store, backend):
    for _ in range(4):
        publish_version(model_store, lambda live_version: False)
    model_store.delete_version(parse_reference("m:2"))
    assert list_replay_files(backend) == ["1.replay", "3.replay", "4.replay"]
    model_store.prune_versions("m", 1)
    assert list_replay_files(backend) == ["4.replay"]
    model_store.delete_all_versions("m")
    assert list_replay_files(backend) == []


def test_failed_publication_removes_replay_file(model_store, backend):
    def raise_error(live_version):
        raise ValueError

    with pytest.raises(ValueError):  # noqa: PT011
        publish_version(model_store, raise_error)
    assert list_replay_files(backend) == []


def test_replay_file_of_crashed_publication_is_removed_by_next_publication(model_store, backend, monkeypatch):
    def simulate_crash(live_version):
        raise SystemExit  # unlike an Exception, it skips the cleanup

    with pytest.raises(SystemExit):
        publish_version(model_store, simulate_crash)
    assert list_replay_files(backend) == ["1.replay"]
    monkeypatch.setattr(backend, "is_lease_held", lambda lease_id: False)
    publish_version(model_store)
    assert list_replay_files(backend) == ["2.replay"]
