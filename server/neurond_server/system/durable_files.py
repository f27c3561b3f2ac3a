"""File operations that survive power loss, and preallocated files that allow them on a full disk."""

import contextlib
import errno
import fcntl
import os
import sys
from collections.abc import Iterator
from pathlib import Path

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)
_SPARE_FILE_COUNT = 8
_SPARE_FILE_BYTES = 2**15


def sync_path(path: Path) -> None:
    """Flush a file or a directory to the drive."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        if sys.platform == "darwin":  # on macOS, fsync does not flush the drive's cache
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
        else:
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Exclude the other threads and processes that lock `directory`."""
    with (directory / ".lock").open("ab") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        yield


class SpaceReserve:
    """Spare files that serve as temporary files on a full disk.

    A spare file is overwritten in place. If it were deleted to free space, another process could take that space first.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._spare_paths = [directory / str(index) for index in range(_SPARE_FILE_COUNT)]

    def refill(self) -> None:
        """Allocate the missing spare files, as far as free space and permissions allow."""
        with contextlib.suppress(OSError):
            self._directory.mkdir(exist_ok=True)
            with lock_directory(self._directory):
                for path in self._spare_paths:
                    with path.open("ab") as file:
                        file.write(bytes(max(0, _SPARE_FILE_BYTES - file.tell())))

    @contextlib.contextmanager
    def write_spare_file(self, content: bytes) -> Iterator[Path]:
        """Yield a file that holds `content`, for the caller to rename. Raise `OSError` if the reserve is too small."""
        self._directory.mkdir(exist_ok=True)
        with lock_directory(self._directory):
            yield self._overwrite_spare_file(content)
            # After a power loss, the old name must not refer to the renamed file.
            sync_path(self._directory)

    def _overwrite_spare_file(self, content: bytes) -> Path:
        for path in filter(Path.exists, self._spare_paths):
            try:
                with path.open("r+b") as file:
                    file.write(content)
                    file.truncate()
                sync_path(path)
                return path
            except OSError as error:
                if error.errno not in DISK_FULL_ERRNOS:
                    raise
                path.unlink()  # Its blocks let the next file grow.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._directory))
