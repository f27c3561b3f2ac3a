"""A directory that belongs to a process for as long as that process is alive.

The lease is a file lock, which the kernel releases however the process exits. It therefore depends on no clock and
needs no renewal, and the files of a dead process can be deleted immediately.
"""

import fcntl
import os
import secrets
import shutil
import threading
from pathlib import Path
from typing import BinaryIO

_LOCK_FILE_NAME = ".lock"


class FileLease:
    """Owns `parent_directory/lease_id`. It is created on first use, so a process that only reads writes nothing."""

    def __init__(self, parent_directory: Path) -> None:
        self.lease_id = secrets.token_hex(8)
        self.directory = parent_directory / self.lease_id
        self._lock_file: BinaryIO | None = None
        self._thread_lock = threading.Lock()

    def acquire(self) -> Path:
        """Acquire the lease, unless it is already held, and return its directory.

        A lease whose directory was deleted, or replaced by a copy, is acquired again.
        """
        with self._thread_lock:
            if not self._is_lock_file_current():
                self._delete_expired_leases()
                self.directory.parent.mkdir(exist_ok=True)
                # Locked under a temporary name first, or another process could find it unlocked and delete it.
                directory = self.directory if self.directory.exists() else self.directory.with_name(f".{self.lease_id}")
                directory.mkdir(exist_ok=True)
                lock_file = (directory / _LOCK_FILE_NAME).open("wb")
                fcntl.flock(lock_file, fcntl.LOCK_EX)
                directory.rename(self.directory)
                self._close_lock_file()
                self._lock_file = lock_file
        return self.directory

    def release(self) -> None:
        """Delete the directory and release the lock."""
        with self._thread_lock:
            if self._lock_file is not None:
                shutil.rmtree(self.directory, ignore_errors=True)
                self._close_lock_file()

    def is_held(self, lease_id: str) -> bool:
        """Return whether a live process holds the lease `lease_id` in the same parent directory."""
        if lease_id == self.lease_id and self._lock_file is not None:
            return True
        try:
            with (self.directory.parent / lease_id / _LOCK_FILE_NAME).open("rb") as lock_file:
                fcntl.flock(lock_file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _is_lock_file_current(self) -> bool:
        """Return whether the file that this process has locked is still the one in `directory`."""
        if self._lock_file is None:
            return False
        try:
            return os.path.samestat(os.fstat(self._lock_file.fileno()), (self.directory / _LOCK_FILE_NAME).stat())
        except OSError:
            return False

    def _close_lock_file(self) -> None:
        if self._lock_file is not None:
            self._lock_file.close()
            self._lock_file = None

    def _delete_expired_leases(self) -> None:
        for directory in self.directory.parent.glob("[0-9a-f]" * len(self.lease_id)):
            if (
                directory != self.directory
                and (directory / _LOCK_FILE_NAME).exists()
                and not self.is_held(directory.name)
            ):
                shutil.rmtree(directory, ignore_errors=True)
