import os
import stat
from pathlib import Path

import pytest

from neurond.atomic_file import open_atomic_file


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "output.bin"
    path.write_bytes(b"old")
    return path


def test_file_is_replaced_only_when_block_exits(existing_path, tmp_path):
    with open_atomic_file(existing_path) as file:
        file.write(b"new")
        file.flush()
        assert existing_path.read_bytes() == b"old"
    assert existing_path.read_bytes() == b"new"
    assert list(tmp_path.iterdir()) == [existing_path]


@pytest.mark.parametrize("exception_type", [ValueError, KeyboardInterrupt])
def test_exception_keeps_old_content_and_removes_temporary_file(existing_path, tmp_path, exception_type):
    def write_and_raise():
        with open_atomic_file(existing_path) as file:
            file.write(b"new")
            raise exception_type

    with pytest.raises(exception_type):
        write_and_raise()
    assert existing_path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [existing_path]


def test_content_is_flushed_and_synced_before_rename(existing_path, monkeypatch):
    states_at_sync = []

    def record_state(file):
        states_at_sync.append((Path(file.name).read_bytes(), existing_path.read_bytes()))

    monkeypatch.setattr(os, "fsync", record_state)
    with open_atomic_file(existing_path) as file:
        file.write(b"new")
    assert states_at_sync == [(b"new", b"old")]


def test_permissions_of_existing_file_are_kept(existing_path):
    existing_path.chmod(0o640)
    with open_atomic_file(existing_path) as file:
        file.write(b"new")
    assert stat.S_IMODE(existing_path.stat().st_mode) == 0o640


def test_symbolic_link_is_followed(existing_path, tmp_path):
    link_path = tmp_path / "link.bin"
    link_path.symlink_to(existing_path.name)
    with open_atomic_file(str(link_path)) as file:
        file.write(b"new")
    assert link_path.is_symlink()
    assert existing_path.read_bytes() == b"new"


def test_named_pipe_is_written_directly(tmp_path):
    pipe_path = tmp_path / "pipe"
    os.mkfifo(pipe_path)
    with os.fdopen(os.open(pipe_path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with open_atomic_file(pipe_path) as file:
            file.write(b"new")
        assert reader.read() == b"new"
    assert pipe_path.is_fifo()


@pytest.mark.parametrize(
    ("parent_name", "error_type"), [("absent", FileNotFoundError), ("output.bin", NotADirectoryError)]
)
def test_open_error_names_requested_path(existing_path, tmp_path, parent_name, error_type):
    path = tmp_path / parent_name / "child.bin"
    with pytest.raises(error_type) as raised, open_atomic_file(path):
        pass
    assert raised.value.filename == str(path)


def test_error_about_another_file_keeps_its_filename(existing_path, tmp_path):
    input_path = tmp_path / "absent.csv"
    with pytest.raises(FileNotFoundError) as raised, open_atomic_file(existing_path):
        input_path.read_bytes()
    assert raised.value.filename == str(input_path)
