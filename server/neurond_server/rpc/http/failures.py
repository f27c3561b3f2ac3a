"""The HTTP status and the JSON form of a failed call."""

from collections.abc import Sequence
from typing import Any

from neurond.protocol.message_converter import from_message
from neurond_models.cell_issues import CellIssues
from neurond_server.rpc.router import CallFailure

type HeaderPairs = Sequence[tuple[bytes, bytes]]

# The mapping of the Connect protocol.
STATUSES_BY_CODE = frozendict(
    CANCELLED=499,
    INVALID_ARGUMENT=400,
    DEADLINE_EXCEEDED=504,
    NOT_FOUND=404,
    ALREADY_EXISTS=409,
    PERMISSION_DENIED=403,
    RESOURCE_EXHAUSTED=429,
    FAILED_PRECONDITION=400,
    ABORTED=409,
    UNIMPLEMENTED=501,
    INTERNAL=500,
    UNAVAILABLE=503,
    DATA_LOSS=500,
    UNAUTHENTICATED=401,
)
_HEADERS_BY_REASON = frozendict(BUSY=[(b"retry-after", b"1")], UNAUTHENTICATED=[(b"www-authenticate", b"Bearer")])


class RejectedRequestError(Exception):
    """A request that is not dispatched. `code` is also its reason, and `status` overrides the status of `code`."""

    def __init__(self, code: str, message: str, status: int | None = None, headers: HeaderPairs = ()) -> None:
        super().__init__(message)
        self.failure = CallFailure.from_code(code, message)
        self.status = status
        self.headers = headers


def build_failure_headers(failure: CallFailure) -> HeaderPairs:
    return [(b"neurond-reason", failure.reason.encode()), *_HEADERS_BY_REASON.get(failure.reason, ())]


def convert_failure(failure: CallFailure) -> dict[str, Any]:
    """Return the JSON object of `failure`. It has the fields that Connect requires, and those of `Failure`."""
    code = "canceled" if failure.code == "CANCELLED" else failure.code.lower()
    fields: dict[str, Any] = {"code": code, "message": failure.message}
    for field, value in failure.decode_details().ListFields():
        fields[field.name] = from_message(value, CellIssues) if field.name == "cell_issues" else value
    return fields


def format_header(value: bytes | None) -> str:
    """Return the value of a header for an error message."""
    return "absent" if value is None else f"{value.decode('latin-1')!r:.100}"
