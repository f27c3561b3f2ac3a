"""A backend in a directory. It survives `kill -9` and power loss, and several processes can share it."""

import contextlib
import errno
import functools
import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Concatenate

from neurond_server.system.durable_files import DISK_FULL_ERRNOS, SpaceReserve, lock_directory, sync_path
from neurond_server.system.file_lease import FileLease

_FIRST_READ_BYTES = 4096
_MODELS_PREFIX = "models/"
_RETRY_INTERVAL_SECONDS = 0.1

# The `time.monotonic()` value until which this thread waits for a lost store.
_retry_deadline = ContextVar("retry_deadline", default=0.0)


def _retry_while_lost[**P, R](
    method: Callable[Concatenate[DiskBackend, P], R],
) -> Callable[Concatenate[DiskBackend, P], R]:
    """Repeat `method` until the store returns or `_retry_deadline` passes. A failed attempt must have no effect."""

    @functools.wraps(method)
    def call_with_retries(backend: DiskBackend, /, *args: P.args, **kwargs: P.kwargs) -> R:
        while True:
            try:
                return method(backend, *args, **kwargs)
            except OSError as error:
                is_lost = isinstance(error, _StoreLostError) or backend.is_lost
                if not is_lost or time.monotonic() >= _retry_deadline.get():
                    raise
            time.sleep(_RETRY_INTERVAL_SECONDS)

    return call_with_retries


class _StoreLostError(OSError):
    pass


class DiskBackend:
    """Implements `Backend` with one file per key, using file locks and atomic renames.

    Once `models/` has existed, its absence means that the store is lost, as when it is moved or unmounted. Every method
    then raises `OSError` and creates nothing, until the directory returns.
    """

    small_read_bytes = 2**20

    def __init__(self, root: Path, lease_seconds: float = 0) -> None:
        self._lease_seconds = lease_seconds
        self._root = root.absolute()
        self._path_prefix = f"{self._root}/"
        self._lease = FileLease(self._root / "leases")
        self._reserve = SpaceReserve(self._root / "reserve")
        self._synced_directories: set[Path] = set()
        self._models_directory = self._root / _MODELS_PREFIX
        self._has_existed = self._models_directory.is_dir()

    @property
    def is_lost(self) -> bool:
        return self._has_existed and not self._models_directory.is_dir()

    def initialize(self) -> None:
        """Create the store unless it exists. If it has models, refill the space reserve."""
        self._create_store()
        if self.list_names(_MODELS_PREFIX):
            self._reserve.refill()

    @_retry_while_lost
    def get(self, key: str, max_bytes: int | None = None) -> bytes | None:
        try:
            descriptor = os.open(self._path_prefix + key, os.O_RDONLY)
        except FileNotFoundError, NotADirectoryError:
            self._check_store_exists()
            return None
        if not self._has_existed:
            self._has_existed = key.startswith(_MODELS_PREFIX)
        try:
            # Every Predict call reads a head record, and a file object would double the cost.
            content = os.pread(descriptor, _FIRST_READ_BYTES, 0)
            if len(content) < _FIRST_READ_BYTES:
                return content[:max_bytes]
            with open(descriptor, "rb", buffering=0, closefd=False) as file:
                return file.read(max_bytes)
        finally:
            os.close(descriptor)

    def compare_and_swap(self, key: str, expected: bytes | None, value: bytes) -> bool:
        # Retried separately, because a repeated swap would not recognize its own write.
        is_stored = self._replace_file(key, expected, value)
        if is_stored:
            self._sync_directory((self._root / key).parent)
        return is_stored

    @_retry_while_lost
    def _sync_directory(self, directory: Path) -> None:
        sync_path(directory)

    @_retry_while_lost
    def _replace_file(self, key: str, expected: bytes | None, value: bytes) -> bool:
        path = self._root / key
        self._create_store()
        self._create_directory(path.parent)
        # Deletions and rollbacks replace a head record, and must work on a full disk.
        may_use_reserve = expected is not None and key.startswith(_MODELS_PREFIX)
        with contextlib.ExitStack() as stack:
            if may_use_reserve:
                stack.callback(self._reserve.refill)
            try:
                temporary_path = self._lease.acquire() / secrets.token_hex(8)
                stack.callback(temporary_path.unlink, missing_ok=True)
                temporary_path.write_bytes(value)
                sync_path(temporary_path)
            except OSError as error:
                if error.errno not in DISK_FULL_ERRNOS or not may_use_reserve:
                    raise
                temporary_path = stack.enter_context(self._reserve.write_spare_file(value))
            with lock_directory(path.parent):
                if self.get(key) != expected:
                    return False
                temporary_path.replace(path)
            if temporary_path.parent != self._lease.directory:
                sync_path(path.parent)  # The new name must be durable before the spare file's old name is removed.
        return True

    @_retry_while_lost
    def list_names(self, directory: str) -> list[str]:
        try:
            names = os.listdir(self._root / directory)  # noqa: PTH208
        except FileNotFoundError, NotADirectoryError:
            self._check_store_exists()
            return []
        return [name for name in names if not name.startswith(".")]

    def list_modification_times(self, directory: str) -> dict[str, float]:
        modification_times = {}
        for name in self.list_names(directory):
            with contextlib.suppress(FileNotFoundError):
                modification_times[name] = os.stat(f"{self._path_prefix}{directory}/{name}").st_mtime  # noqa: PTH116
        return modification_times

    def delete(self, keys: Iterable[str]) -> None:
        self._check_store_exists()
        paths = [self._root / key for key in keys]
        for path in paths:
            path.unlink(missing_ok=True)
        for directory in {path.parent for path in paths}:
            if directory.exists():
                sync_path(directory)

    def map_concurrently[T, R](self, read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return map(read, items)

    def notify_change(self, model_name: str) -> None:
        """Do nothing: with this backend, every prediction reads the head record."""

    def retry_for_lease_period(self) -> contextlib.AbstractContextManager[object]:
        return _retry_deadline.set(time.monotonic() + self._lease_seconds)

    @_retry_while_lost
    def acquire_lease(self) -> str:
        self._create_store()
        self._lease.acquire()
        return self._lease.lease_id

    @_retry_while_lost
    def is_lease_held(self, lease_id: str) -> bool:
        self._check_store_exists()
        return self._lease.is_held(lease_id)

    def close(self) -> None:
        self._lease.release()

    def _check_store_exists(self) -> None:
        """Raise `OSError` if the store is lost."""
        if self.is_lost:
            raise _StoreLostError(errno.EIO, "the store directory is missing or unmounted", str(self._models_directory))

    def _create_store(self) -> None:
        """Create the store if it has never existed. Raise `OSError` if it is lost."""
        if not self._has_existed:
            self._models_directory.mkdir(parents=True, exist_ok=True)
            self._has_existed = True
        self._check_store_exists()

    def _create_directory(self, directory: Path) -> None:
        """Create `directory` and sync its ancestors.

        A file is durable only if every directory entry on its path is, including those that another process created.
        """
        if directory in self._synced_directories and directory.exists():
            return
        directory.mkdir(exist_ok=True)
        for ancestor in directory.parents:
            if os.access(ancestor, os.R_OK | os.W_OK):
                sync_path(ancestor)
        self._synced_directories.add(directory)
