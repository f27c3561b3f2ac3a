"""Validation, serialization and hashing of a `TrainRequest`."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from neurond.protocol.message_converter import decode_spec
from neurond.v1.data_pb2 import Array
from neurond.v1.service_pb2 import PROMOTE_IF_BETTER, Promote, TrainRequest
from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_models.references import check_name, parse_reference
from neurond_server.store.jobs import check_job_id
from neurond_server.uploads.upload_directory import DATA_FIELDS, get_dataset_ids_by_field

_MAX_RECONNECT_SECONDS = 3600
_LARGE_FIELDS = (*DATA_FIELDS, "weights")


@dataclass(frozen=True)
class SerializedRequest:
    # The file of the request for the trainer, so that the rows of a queued job wait on disk.
    path: Path
    # The request without its inline rows and the values of its weights.
    options: TrainRequest
    # Equal for a request and its retry. It is empty if there is no `request_id`.
    digest: str


def validate_request(request: TrainRequest) -> None:
    """Raise the errors that can be detected before a job is created. The trainer validates the rows."""
    check_name(request.name)
    decode_spec(request.spec)
    check_reconnect_seconds(request.reconnect_seconds)
    if request.request_id:
        check_job_id(request.request_id, "request_id")
    if request.parent:
        parse_reference(request.parent)
    if not request.data.WhichOneof("form"):
        raise InvalidDataError("data must have one of the fields array, columns, records and dataset_id")
    if request.group and request.group_columns:
        raise InvalidArgumentError("group and group_columns are mutually exclusive; list all columns in group_columns")
    if request.HasField("max_seconds") and not request.max_seconds > 0:
        raise InvalidArgumentError(f"max_seconds must be greater than 0, not {request.max_seconds}")
    if request.promote not in Promote.values():
        raise InvalidArgumentError(f"promote must be one of {', '.join(Promote.keys())}, not {request.promote}")
    if request.promote == PROMOTE_IF_BETTER and not request.HasField("validation_data"):
        raise InvalidArgumentError("promote=if_better requires validation_data, on which the versions are compared")


def check_reconnect_seconds(seconds: int) -> None:
    if seconds > _MAX_RECONNECT_SECONDS:
        raise InvalidArgumentError(f"reconnect_seconds must be at most {_MAX_RECONNECT_SECONDS}, not {seconds}")


def serialize_request(request: TrainRequest, path: Path) -> SerializedRequest:
    """Serialize `request` once, for both its digest and the file `path`. This blocks.

    The digest is the SHA-256 of the request without the fields that may differ in a retry: `background`,
    `reconnect_seconds`, and the data fields that have a `dataset_id`. Changing this definition would reject retries of
    stored jobs.
    """
    excluded_fields = TrainRequest(background=request.background, reconnect_seconds=request.reconnect_seconds)
    for name in get_dataset_ids_by_field(request):
        getattr(excluded_fields, name).CopyFrom(getattr(request, name))

    # Clear the fields in place and restore them, because a copy of the request would copy its rows.
    for field, _ in excluded_fields.ListFields():
        request.ClearField(field.name)
    hashed_bytes = request.SerializeToString(deterministic=True)
    request.MergeFrom(excluded_fields)

    options = TrainRequest(
        **{field.name: value for field, value in request.ListFields() if field.name not in _LARGE_FIELDS},
        weights=dict.fromkeys(request.weights, Array()),
    )
    options.MergeFrom(excluded_fields)
    # Protobuf parses concatenated messages as their merge. The trainer does not use `background`.
    excluded_fields.ClearField("background")
    with path.open("wb") as file:
        file.writelines([hashed_bytes, excluded_fields.SerializeToString()])
    return SerializedRequest(
        path=path,
        options=options,
        digest=hashlib.sha256(hashed_bytes).hexdigest() if request.request_id else "",
    )
