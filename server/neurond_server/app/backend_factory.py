"""Opens the store backend that the settings select."""

import contextlib
import functools
import importlib.util
import os
import re
from pathlib import Path

from neurond_server.app.runtime_resources import RuntimeResources
from neurond_server.settings import Settings, SettingsError
from neurond_server.store.backend import Backend
from neurond_server.store.disk import DiskBackend
from neurond_server.system import change_notifications
lazy from neurond_server.store.s3 import S3Backend

_ENDPOINT_URL_PATTERN = re.compile(r"https?://[\w.:\[\]-]+(/\S*)?", re.ASCII)


def open_backend(settings: Settings, resources: RuntimeResources) -> Backend:
    """Return the backend. Raise `SettingsError` if the store cannot be read."""
    if not settings.uses_s3:
        return _open_directory(settings)
    if importlib.util.find_spec("obstore") is None:
        raise SettingsError("an S3 store requires the package obstore: pip install 'neurond[s3]'")
    _normalize_aws_variables()
    notify_workers = functools.partial(change_notifications.notify_workers, resources.private_directory)
    try:
        backend = S3Backend(settings.store, settings.lease_seconds, notify_workers)
        backend.list_names("leases")
    except OSError as error:
        raise SettingsError(
            f"cannot read {settings.store}: {error.strerror}. Check the bucket name, AWS_ENDPOINT_URL, AWS_REGION, "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        ) from None
    return backend


def verify_write_access(settings: Settings, backend: Backend) -> None:
    """Raise `SettingsError` at startup if a server that is meant to train cannot write to its S3 bucket."""
    if not settings.uses_s3 or settings.read_only or settings.private:
        return
    try:
        backend.acquire_lease()
    except OSError as error:
        raise SettingsError(
            f"cannot write to {settings.store}: {error.strerror}. To serve predictions only, pass --read-only"
        ) from None


def _open_directory(settings: Settings) -> DiskBackend:
    directory = Path(settings.store)
    backend = DiskBackend(directory, settings.lease_seconds)
    if not settings.read_only:
        with contextlib.suppress(OSError):  # A store without write permission can still be served.
            backend.initialize()
    elif not directory.is_dir():
        raise SettingsError(f"--store {directory} does not exist, and a --read-only replica does not create it")
    return backend


def _normalize_aws_variables() -> None:
    """Strip the `AWS_*` environment variables, remove the empty ones, and validate the others.

    obstore panics on a secret with a trailing newline, as `echo` writes it, and on an endpoint that is not a URL.
    The errors do not quote the value, which may be a secret.
    """
    names = [name for name in os.environ if name.startswith("AWS_")]
    for name in names:
        value = os.environ.pop(name).strip()
        if not value:
            continue
        if not value.isprintable():
            raise SettingsError(f"{name} must not contain a newline or another control character")
        if name.startswith("AWS_ENDPOINT") and not _ENDPOINT_URL_PATTERN.fullmatch(value):
            raise SettingsError(f"{name} must be a URL such as https://host:9000 or http://host:9000")
        os.environ[name] = value
