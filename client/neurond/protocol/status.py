"""Converts between errors and gRPC statuses.

Any gRPC client can use the status code. The reason, which is sent in a trailer, identifies the error class.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import quote

import grpc
from grpc import StatusCode

from neurond.v1 import job_pb2
from neurond_models import errors
from neurond_models.cell_issues import CellIssues
from neurond_models.errors import NeurondError
lazy from neurond.protocol.message_converter import from_message

# The health service name that is SERVING only on a server that accepts training and other writes.
WRITE_HEALTH_SERVICE_NAME = "neurond.changes"
REASON_TRAILER = "neurond-reason"
FAILURE_TRAILER = "neurond-failure-bin"
# gRPC drops a status of more than 8 KiB, and percent-encoding triples every non-ASCII byte.
_MAX_MESSAGE_BYTES = 2000
# The budget of the percent-encoded message and the base64-encoded failure trailer. Other headers use the rest of 8 KiB.
_MAX_STATUS_BYTES = 7400
_MAX_FAILURE_BYTES = 8000
# Every printable ASCII character except "%" is sent unescaped in a status message.
UNESCAPED_STATUS_BYTES = bytes(range(0x20, 0x7F)).replace(b"%", b"")
_ELLIPSIS = "..."

# A subclass inherits its parent's code. A status without a reason maps to the first class that has its code.
_STATUS_CODES: Mapping[type[NeurondError], StatusCode] = frozendict(
    {
        NeurondError: StatusCode.INTERNAL,
        errors.InvalidArgumentError: StatusCode.INVALID_ARGUMENT,
        errors.TooLargeError: StatusCode.RESOURCE_EXHAUSTED,
        errors.BusyError: StatusCode.RESOURCE_EXHAUSTED,
        errors.DamagedVersionError: StatusCode.DATA_LOSS,
        errors.NotFoundError: StatusCode.NOT_FOUND,
        errors.AlreadyExistsError: StatusCode.ALREADY_EXISTS,
        errors.FailedPreconditionError: StatusCode.FAILED_PRECONDITION,
        errors.AbortedError: StatusCode.ABORTED,
        errors.TrainerDiedError: StatusCode.ABORTED,
        errors.CancelledError: StatusCode.CANCELLED,
        errors.DeadlineExceededError: StatusCode.DEADLINE_EXCEEDED,
        errors.UnauthenticatedError: StatusCode.UNAUTHENTICATED,
        errors.PermissionDeniedError: StatusCode.PERMISSION_DENIED,
        errors.UnavailableError: StatusCode.UNAVAILABLE,
        errors.StorageError: StatusCode.UNAVAILABLE,
    }
)


class ConnectionLostError(errors.UnavailableError):
    """gRPC or a proxy ended the call, and not the server. The server may have received the request."""


class StreamResetError(ConnectionLostError):
    """A proxy ended the call, as it does when a request exceeds its size limit."""


def to_status(error: NeurondError) -> tuple[StatusCode, str, tuple[tuple[str, str | bytes], ...]]:
    """Return the code, message and trailing metadata of `error`, which are the arguments of `context.abort`."""
    code = next(_STATUS_CODES[base_type] for base_type in type(error).__mro__ if base_type in _STATUS_CODES)
    failure = encode_failure(error)
    message = failure.message
    failure.ClearField("message")
    remaining_bytes = _MAX_STATUS_BYTES - len(quote(message, safe=UNESCAPED_STATUS_BYTES))
    _truncate_failure(failure, remaining_bytes * 3 // 4)  # base64 encodes 3 bytes as 4
    return code, message, ((REASON_TRAILER, error.reason), (FAILURE_TRAILER, failure.SerializeToString()))


def from_status(rpc_error: Any) -> NeurondError:
    """Return the error that a blocking or asyncio `grpc.RpcError` encodes."""
    code = rpc_error.code()
    message = rpc_error.details() or code.name
    trailers = dict(iter(rpc_error.trailing_metadata() or ()))
    if REASON_TRAILER in trailers:
        failure = job_pb2.Failure.FromString(trailers.get(FAILURE_TRAILER, b""))
        failure.reason = trailers[REASON_TRAILER]
        failure.message = message
        return decode_failure(failure)
    if code is StatusCode.UNAVAILABLE:
        return ConnectionLostError(message)
    if code in (StatusCode.INTERNAL, StatusCode.UNKNOWN):  # gRPC's codes for RST_STREAM and for HTTP status 413
        return StreamResetError(f"the call was reset, possibly by a proxy: {message}")
    for error_type, error_code in _STATUS_CODES.items():
        if error_code == code:
            return error_type(message)
    return NeurondError(message)


def encode_failure(error: NeurondError) -> job_pb2.Failure:
    """Return `error` as a `Failure` of at most `_MAX_FAILURE_BYTES`."""
    failure = job_pb2.Failure(reason=error.reason, message=_truncate_text(str(error)))
    if isinstance(error, errors.NotFoundError) and error.missing_model_name is not None:
        failure.missing_model_name = error.missing_model_name
    if isinstance(error, errors.TooLargeError):
        failure.suggested_row_count = error.suggested_row_count or 0
    if isinstance(error, errors.InvalidDataError) and error.cell_issues is not None:
        failure.message_prefix = _truncate_text(error.message_prefix)
        failure.cell_issues.omitted_count = error.cell_issues.omitted_count
        for issue in error.cell_issues.issues:
            failure.cell_issues.issues.add(
                row_index=issue.row_index,
                column_name=None if issue.column_name is None else _truncate_text(issue.column_name),
                reason=issue.reason,
                detail=_truncate_text(issue.detail),
                other_row_index=issue.other_row_index,
            )
        _truncate_failure(failure, _MAX_FAILURE_BYTES)
    return failure


def decode_failure(failure: job_pb2.Failure) -> NeurondError:
    """Return the error that `encode_failure` encoded."""
    error = from_reason(failure.reason, failure.message)
    if isinstance(error, errors.NotFoundError) and failure.missing_model_name:
        error.missing_model_name = failure.missing_model_name
    if isinstance(error, errors.TooLargeError):
        error.suggested_row_count = failure.suggested_row_count or None
    if isinstance(error, errors.InvalidDataError) and failure.HasField("cell_issues"):
        error.cell_issues = from_message(failure.cell_issues, CellIssues)
        error.message_prefix = failure.message_prefix
    return error


def from_reason(reason: str, message: str) -> NeurondError:
    """Return an error of the class that has `reason`. An unknown reason, from a newer server, uses the base class."""
    for error_type in _iterate_class_tree(NeurondError):
        if error_type.reason == reason:
            return error_type(message)
    error = NeurondError(message)
    error.reason = reason
    return error


@contextmanager
def manage_rpc_call(call: Any) -> Iterator[None]:
    """Convert a `grpc.RpcError` in the block to a `NeurondError`, and cancel the gRPC `call` on exit."""
    try:
        yield
    except grpc.RpcError as rpc_error:
        raise from_status(rpc_error) from None
    finally:
        call.cancel()


def _truncate_failure(failure: job_pb2.Failure, max_bytes: int) -> None:
    """Reduce `failure.cell_issues` until `failure` fits in `max_bytes`.

    Omit trailing issues first, then truncate the detail of the remaining issue, and finally clear the field.
    """
    issues = failure.cell_issues.issues
    while failure.ByteSize() > max_bytes and len(issues) > 1:
        del issues[-1]
        failure.cell_issues.omitted_count += 1
    excess_bytes = failure.ByteSize() - max_bytes
    if issues and excess_bytes > 0:
        detail_bytes = issues[0].detail.encode()[: -excess_bytes - len(_ELLIPSIS)]
        issues[0].detail = detail_bytes.decode(errors="ignore") + _ELLIPSIS
    if failure.ByteSize() > max_bytes:
        failure.ClearField("cell_issues")
        failure.ClearField("message_prefix")


def _truncate_text(text: str) -> str:
    """Return `text` with lone surrogates escaped, and truncated after `_MAX_MESSAGE_BYTES` of UTF-8."""
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) <= _MAX_MESSAGE_BYTES:
        return encoded.decode()
    return encoded[:_MAX_MESSAGE_BYTES].decode(errors="ignore") + _ELLIPSIS


def _iterate_class_tree(base_type: type[NeurondError]) -> Iterator[type[NeurondError]]:
    """Yield `base_type` and all its subclasses, parents first."""
    yield base_type
    for subclass in base_type.__subclasses__():
        yield from _iterate_class_tree(subclass)
