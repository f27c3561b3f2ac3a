"""Atomic file writes."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO


@contextmanager
def open_atomic_file(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a temporary binary file that is synced to disk and renamed to `path` when the block exits normally.

    If the block raises, `path` is unchanged. An existing file keeps its permissions, and a symbolic link is followed.
    A device or pipe, such as /dev/null, cannot be replaced and is written directly.
    """
    requested_path = Path(path)
    if requested_path.exists() and not requested_path.is_file():
        with requested_path.open("wb") as device:
            yield device
        return

    destination_path = requested_path.resolve()
    temporary_path = destination_path.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        file = temporary_path.open("xb")
        try:
            with file:
                if destination_path.exists():
                    temporary_path.chmod(stat.S_IMODE(destination_path.stat().st_mode))
                yield file
                file.flush()
                os.fsync(file)
            temporary_path.replace(destination_path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        # The caller does not know the temporary file. Errors about other files, raised by the block, keep their names.
        if str(error.filename) == str(temporary_path):
            error.filename = os.fspath(path)
        raise
