"""Distinguishes a retry from another request with the same `request_id`."""

import hashlib
from typing import NamedTuple, Self

from neurond_server.jobs.train_request import SerializedRequest
from neurond_server.uploads.upload_directory import UploadDirectory, get_dataset_ids_by_field


class Fingerprint(NamedTuple):
    """Hexadecimal SHA-256 digests, which a job record stores joined by colons."""

    # Of the request without its uploads.
    request_digest: str
    # Of the dataset IDs, and of the rows that they refer to. Empty without uploads, and in a record that lacks them.
    dataset_id_digest: str = ""
    upload_digest: str = ""

    @classmethod
    def decode(cls, text: str) -> Self:
        return cls(*text.split(":"))

    def encode(self) -> str:
        return ":".join(filter(None, self))

    def matches(self, original: Self) -> bool:
        """Return whether this is the fingerprint of a retry of the request that has the fingerprint `original`."""
        return self.request_digest == original.request_digest and original.upload_digest in ("", self.upload_digest)


def compute_upload_fingerprint(
    request: SerializedRequest, uploads: UploadDirectory, original: Fingerprint | None
) -> Fingerprint:
    """Return the fingerprint of a request with uploads. `original` is that of the job with its ID, if there is one."""
    dataset_ids = get_dataset_ids_by_field(request.options)
    dataset_id_digest = _hash_fields(dataset_ids)
    # An upload never changes, and a single-use upload is deleted before a retry that refers to it again arrives.
    if original and original.dataset_id_digest == dataset_id_digest:
        return original._replace(request_digest=request.digest)
    upload_digests = {name: uploads.compute_digest(dataset_id) for name, dataset_id in dataset_ids.items()}
    return Fingerprint(request.digest, dataset_id_digest, _hash_fields(upload_digests))


def _hash_fields(values: dict[str, str]) -> str:
    return hashlib.sha256("\n".join(f"{name}={value}" for name, value in values.items()).encode()).hexdigest()
