"""The uploads of one server. Each is a directory named by its dataset ID, so every worker and trainer can read it."""

import asyncio
import contextlib
import functools
import hashlib
import os
import re
import secrets
import shutil
import time
from collections.abc import Collection, Iterable
from pathlib import Path

from neurond.protocol.data_codec import decode_data
from neurond.v1 import data_pb2
from neurond.v1.service_pb2 import TrainRequest
from neurond_models.data import Data
from neurond_models.errors import NotFoundError
from neurond_server.uploads.spool import read_spool

# The fields of `TrainRequest` that can refer to an upload.
DATA_FIELDS = ("data", "labels", "validation_data", "validation_labels")
_SINGLE_USE_PREFIX = "once-"
_DATASET_ID_PATTERN = re.compile(f"({_SINGLE_USE_PREFIX})?[0-9a-f]{{32}}")
_DATASET_ID_GLOB = "*" + "[0-9a-f]" * 32


def get_dataset_ids_by_field(request: TrainRequest) -> dict[str, str]:
    """Return the dataset ID of each field of `request` that refers to an upload."""
    return {name: dataset_id for name in DATA_FIELDS if (dataset_id := getattr(request, name).dataset_id)}


def get_dataset_ids(request: TrainRequest) -> set[str]:
    """Return the dataset IDs that `request` refers to."""
    return set(get_dataset_ids_by_field(request).values())


class UploadDirectory:
    def __init__(self, path: Path) -> None:
        self.path = path

    def create_upload(self, is_single_use: bool) -> Path:
        """Create and return an empty directory, whose name is the dataset ID.

        The ID is unguessable, so no other caller can read the upload before it is complete.
        """
        prefix = _SINGLE_USE_PREFIX if is_single_use else ""
        return self.create_directory(prefix + secrets.token_hex(16))

    def create_directory(self, name: str) -> Path:
        """Create and return a subdirectory. A store directory that has vanished is not created with it."""
        self.path.parent.mkdir(exist_ok=True)
        self.path.mkdir(exist_ok=True)
        directory = self.path / name
        directory.mkdir(0o700)
        return directory

    def renew_upload(self, dataset_id: str) -> Path:
        """Restart the expiration period of an upload, and return its directory."""
        if _DATASET_ID_PATTERN.fullmatch(dataset_id):
            directory = self.path / dataset_id
            with contextlib.suppress(FileNotFoundError):
                os.utime(directory)
                return directory
        raise NotFoundError(f"there is no upload {dataset_id!r:.100} on this server; it may have expired")

    def read_data(self, message: data_pb2.Data, field_name: str = "data") -> Data:
        """Return the rows that `message` contains, or those of the upload that it refers to."""
        if message.dataset_id:
            return read_spool(self.renew_upload(message.dataset_id))
        return decode_data(message, field_name)

    def compute_digest(self, dataset_id: str) -> str:
        """Return a SHA-256 digest of an upload's files, which is the same whenever the same rows are uploaded."""
        digest = hashlib.sha256()
        for path in sorted(self.renew_upload(dataset_id).iterdir()):
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        return digest.hexdigest()

    def delete_single_use_uploads(self, dataset_ids: Iterable[str]) -> None:
        """Delete the single-use uploads among `dataset_ids`."""
        for dataset_id in dataset_ids:
            if dataset_id.startswith(_SINGLE_USE_PREFIX) and _DATASET_ID_PATTERN.fullmatch(dataset_id):
                self.delete_upload(self.path / dataset_id)

    def delete_upload(self, directory: Path) -> None:
        """Delete an upload in a background thread, because deleting a large file would delay the call."""
        delete_directory = functools.partial(shutil.rmtree, directory, ignore_errors=True)
        asyncio.get_running_loop().run_in_executor(None, delete_directory)

    def delete_expired_uploads(self, max_idle_seconds: float, active_dataset_ids: Collection[str]) -> None:
        """Renew the uploads in `active_dataset_ids`, and delete those unused for more than `max_idle_seconds`."""
        for directory in self.path.glob(_DATASET_ID_GLOB):
            with contextlib.suppress(FileNotFoundError):
                if directory.name in active_dataset_ids:
                    os.utime(directory)
                elif time.time() - directory.stat().st_mtime > max_idle_seconds:
                    shutil.rmtree(directory, ignore_errors=True)
