"""A backend in an S3 bucket. Conditional puts let several machines share it."""

import contextlib
import errno
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from neurond_server.store.s3_requests import (
    REQUEST_TIMEOUT_SECONDS,
    S3RequestError,
    build_client,
    extend_retries,
    send_request,
)

_MIN_UPLOAD_BYTES_PER_SECOND = 2**20
_MAX_CONCURRENT_READS = 32
# This metadata attribute holds a random ID for each of an object's latest puts, newest first. It is a stored format.
_WRITE_IDS_ATTRIBUTE = "marks"
_MAX_WRITE_IDS = 100  # S3 limits metadata to 2 KB
_RENEWALS_PER_LEASE_PERIOD = 3
_CLOSE_TIMEOUT_SECONDS = 0.5


class _S3Object(NamedTuple):
    content: bytes
    etag: str
    write_ids: list[str]
    modification_time: float


class S3Backend:
    """Implements `Backend` with one object per key. A lease expires `lease_seconds` after its last renewal."""

    small_read_bytes = 2**16

    def __init__(
        self, url: str, lease_seconds: float, on_change: Callable[[str], None] = lambda model_name: None
    ) -> None:
        self._url = url
        self._client = build_client(url, REQUEST_TIMEOUT_SECONDS)
        self._on_change = on_change
        self._read_executor = ThreadPoolExecutor(_MAX_CONCURRENT_READS, "read")
        self._lease_id = secrets.token_hex(8)
        self._lease_seconds = lease_seconds
        self._lease_lock = threading.Lock()
        self._renewal_thread: threading.Thread | None = None
        self._closed = threading.Event()

    def get(self, key: str, max_bytes: int | None = None) -> bytes | None:
        s3_object = self._fetch_object(key, max_bytes)
        return s3_object.content if s3_object else None

    def compare_and_swap(self, key: str, expected: bytes | None, value: bytes) -> bool:
        if expected is None:
            return self._put_conditionally(key, None, value)
        previous = self._fetch_object(key)
        if previous is None or previous.content != expected:
            return False
        return self._put_conditionally(key, previous, value)

    def list_names(self, directory: str) -> list[str]:
        listing = send_request(directory, lambda: self._client.list_with_delimiter(directory))
        object_paths = [metadata["path"] for metadata in listing["objects"]]
        return [_get_base_name(path) for path in (*listing["common_prefixes"], *object_paths)]

    def list_modification_times(self, directory: str) -> dict[str, float]:
        listing = send_request(directory, lambda: self._client.list_with_delimiter(directory))
        return {
            _get_base_name(metadata["path"]): metadata["last_modified"].timestamp() for metadata in listing["objects"]
        }

    def delete(self, keys: Iterable[str]) -> None:
        deleted_keys = list(keys)
        if not deleted_keys:
            return
        try:
            send_request(deleted_keys[0], lambda: self._client.delete(deleted_keys))
        except S3RequestError as error:
            if not error.is_denied:
                raise
            message = f"the delete was denied ({error.strerror}); the credentials need the permission s3:DeleteObject"
            raise OSError(errno.EACCES, message, error.filename) from None

    def map_concurrently[T, R](self, read: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        return self._read_executor.map(read, items, buffersize=2 * _MAX_CONCURRENT_READS)

    def notify_change(self, model_name: str) -> None:
        self._on_change(model_name)

    def retry_for_lease_period(self) -> contextlib.AbstractContextManager[object]:
        return extend_retries(self._lease_seconds)

    def acquire_lease(self) -> str:
        with self._lease_lock:
            if self._renewal_thread is None:
                self._write_lease()
                self._check_conditional_put_support()
                with contextlib.suppress(PermissionError):  # an expired lease blocks nothing
                    self._delete_expired_leases()
                self._renewal_thread = threading.Thread(target=self._run_renewal_loop, name="lease", daemon=True)
                self._renewal_thread.start()
        return self._lease_id

    def is_lease_held(self, lease_id: str) -> bool:
        if lease_id == self._lease_id:
            return True
        lease_object = self._fetch_object(_build_lease_key(lease_id))
        return lease_object is not None and not self._has_expired(lease_object.modification_time)

    def close(self) -> None:
        self._closed.set()
        if self._renewal_thread:
            self._renewal_thread.join(_CLOSE_TIMEOUT_SECONDS)  # if S3 is unreachable, the lease expires anyway

    def _fetch_object(self, key: str, max_bytes: int | None = None) -> _S3Object | None:
        def send_get() -> _S3Object:
            response = self._client.get(key, options={"range": (0, max_bytes)} if max_bytes else {})
            metadata = response.meta
            write_ids = response.attributes.get(_WRITE_IDS_ATTRIBUTE, "").split()
            content = bytes(response.bytes())
            return _S3Object(content, metadata["e_tag"] or "", write_ids, metadata["last_modified"].timestamp())

        try:
            return send_request(key, send_get)
        except S3RequestError as error:
            # Not any 404: a missing bucket or a proxy's error page must not be mistaken for a deleted model.
            if error.s3_code == "NoSuchKey":
                return None
            if error.s3_code == "InvalidRange":  # an empty object satisfies no byte range
                return self._fetch_object(key)
            raise

    def _put_conditionally(self, key: str, previous: _S3Object | None, value: bytes) -> bool:
        """Replace `previous`, or create the object if it is None. Return whether the write was applied.

        A put can be applied although its response is lost, and its retry then fails the precondition. After an
        error, only the write IDs show the outcome.
        """
        write_ids = [secrets.token_hex(6)]
        mode: Any = "create"
        if previous:
            write_ids += previous.write_ids[: _MAX_WRITE_IDS - 1]
            mode = {"e_tag": previous.etag}
        attributes = {_WRITE_IDS_ATTRIBUTE: " ".join(write_ids)}

        # The read timeout also covers the time that it takes to send the request body.
        upload_seconds = len(value) // _MIN_UPLOAD_BYTES_PER_SECOND
        client = build_client(self._url, REQUEST_TIMEOUT_SECONDS + upload_seconds) if upload_seconds else self._client
        try:
            send_request(key, lambda: client.put(key, value, mode=mode, attributes=attributes))
        except S3RequestError:
            current = self._fetch_object(key, max_bytes=1)
            current_etag = current.etag if current else None
            previous_etag = previous.etag if previous else None
            if current_etag == previous_etag:
                raise
            return _was_write_applied(write_ids, current.write_ids if current else [], key)
        return True

    def _check_conditional_put_support(self) -> None:
        """Raise `OSError` if the object store ignores preconditions: servers would overwrite each other's changes."""
        for failing_mode in ("create", {"e_tag": '"stale"'}):
            try:
                self._write_lease(failing_mode)
            except S3RequestError as error:
                if error.s3_code != "PreconditionFailed":
                    raise
            else:
                raise OSError(
                    errno.ENOTSUP, "the object store does not support conditional puts (If-Match and If-None-Match)"
                )

    def _run_renewal_loop(self) -> None:
        while not self._closed.wait(self._lease_seconds / _RENEWALS_PER_LEASE_PERIOD):
            with contextlib.suppress(OSError), self.retry_for_lease_period():
                self._write_lease()
        with contextlib.suppress(OSError):
            self.delete([_build_lease_key(self._lease_id)])

    def _write_lease(self, mode: Any = "overwrite") -> None:
        key = _build_lease_key(self._lease_id)
        send_request(key, lambda: self._client.put(key, b"held", mode=mode))

    def _delete_expired_leases(self) -> None:
        renewal_times = self.list_modification_times("leases")
        expired_ids = [lease_id for lease_id, renewal_time in renewal_times.items() if self._has_expired(renewal_time)]
        self.delete(map(_build_lease_key, expired_ids))

    def _has_expired(self, renewal_time: float) -> bool:
        return time.time() - renewal_time > self._lease_seconds


def _was_write_applied(sent_write_ids: list[str], stored_write_ids: list[str], key: str) -> bool:
    """Return whether the put that sent `sent_write_ids` is in the history of an object that has `stored_write_ids`.

    Raise `OSError` if so many later puts were applied that the history no longer reaches back to it.
    """
    if len(stored_write_ids) == _MAX_WRITE_IDS and set(sent_write_ids).isdisjoint(stored_write_ids):
        raise OSError(errno.EIO, "the object store's response was lost, and the write may have been applied", key)
    return sent_write_ids[0] in stored_write_ids


def _build_lease_key(lease_id: str) -> str:
    return f"leases/{lease_id}"


def _get_base_name(path: str) -> str:
    return path.rpartition("/")[2]
