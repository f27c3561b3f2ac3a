"""The exceptions that a caller can handle. The server and the SDK raise the same classes."""

lazy from collections.abc import Sequence
lazy from typing import SupportsIndex

lazy from neurond_models.cell_issues import CellIssue, CellIssueReason, CellIssues


class NeurondError(Exception):
    """The base class of all neurond errors.

    Attributes:
        reason: A stable identifier for programs, such as "INVALID_DATA". The message is for people and may change.
    """

    reason = "INTERNAL"


class InvalidArgumentError(NeurondError, ValueError):
    """The request is invalid, regardless of the server's state."""

    reason = "INVALID_ARGUMENT"


class InvalidSpecError(InvalidArgumentError):
    """An option of the spec is out of range or incompatible with the data."""

    reason = "INVALID_SPEC"


class InvalidDataError(InvalidArgumentError):
    """The rows or labels are invalid.

    Attributes:
        cell_issues: The cells that caused the error, or None if no specific cell did.
        message_prefix: If `cell_issues` is set, the part of the message that precedes their text.
    """

    reason = "INVALID_DATA"
    cell_issues: CellIssues | None = None
    message_prefix = ""

    @classmethod
    def from_cell(
        cls, row_index: SupportsIndex, column_name: str | None, reason: CellIssueReason, detail: str
    ) -> InvalidDataError:
        """Return an error with one `CellIssue`. `row_index` may be a NumPy integer."""
        return cls.from_issues(CellIssues((CellIssue(int(row_index), column_name, reason, detail),)))

    @classmethod
    def from_issues(
        cls, cell_issues: CellIssues, message_prefix: str = "", *, file_rows: bool = False
    ) -> InvalidDataError:
        """Return an error whose message is formatted from `cell_issues`; see `CellIssue.format_message`."""
        error = cls(message_prefix + "; ".join(cell_issues.format_messages(file_rows=file_rows)))
        error.cell_issues = cell_issues
        error.message_prefix = message_prefix
        return error

    def add_prefix(self, prefix: str) -> InvalidDataError:
        """Return a copy whose message starts with `prefix`."""
        error = InvalidDataError(f"{prefix}{self}")
        if self.cell_issues is not None:
            error.cell_issues = self.cell_issues
            error.message_prefix = prefix + self.message_prefix
        return error

    def shift_rows(self, row_offset: int) -> InvalidDataError:
        """Return the error with `row_offset` added to every row index."""
        if self.cell_issues is None:
            return self
        return self.from_issues(self.cell_issues.shift_rows(row_offset), self.message_prefix)


class DivergedError(InvalidArgumentError):
    """Training diverged: the loss or the weights became infinite or NaN."""

    reason = "DIVERGED"


class TooLargeError(NeurondError):
    """A request, dataset or network exceeds a documented size limit.

    Attributes:
        suggested_row_count: If a prediction has too many rows for 1 call, a row count that fits. Otherwise None.
    """

    reason = "TOO_LARGE"
    suggested_row_count: int | None = None


class DamagedVersionError(NeurondError):
    """A version file is corrupt, or has a format that this release cannot read."""

    reason = "DAMAGED_VERSION"


class NotFoundError(NeurondError, LookupError):
    """The model, version, alias, job or upload does not exist.

    Attributes:
        missing_model_name: The model's name if the model itself does not exist, otherwise None.
    """

    reason = "NOT_FOUND"
    missing_model_name: str | None = None

    @classmethod
    def from_model_name(cls, model_name: str) -> NotFoundError:
        """Return the error for a model that has no versions."""
        error = cls(f"there is no model named {model_name!r}")
        error.missing_model_name = model_name
        return error


class AlreadyExistsError(NeurondError):
    """The request ID was already used by a different request."""

    reason = "ALREADY_EXISTS"


class FailedPreconditionError(NeurondError):
    """The request is valid, but the current state does not allow it, as when deleting the live version."""

    reason = "FAILED_PRECONDITION"


class ReadOnlyError(FailedPreconditionError):
    """A write request was sent to a read-only replica."""

    reason = "READ_ONLY"


class AbortedError(NeurondError):
    """A concurrent change conflicted with the request, as when an update's parent is no longer live. Retry it."""

    reason = "ABORTED"


class CancelledError(NeurondError):
    """The job or call was canceled."""

    reason = "CANCELLED"


class DeadlineExceededError(NeurondError, TimeoutError):
    """The call did not finish within its timeout."""

    reason = "DEADLINE_EXCEEDED"


class BusyError(NeurondError):
    """The server has reached its limit on concurrent calls or queued jobs. Retry later."""

    reason = "BUSY"


class StorageError(NeurondError):
    """The store or the upload directory is full, read-only or unreachable."""

    reason = "STORAGE"


class TrainerDiedError(NeurondError):
    """The trainer process that ran the job was killed or crashed."""

    reason = "TRAINER_DIED"


class UnauthenticatedError(NeurondError):
    """The token is missing or invalid."""

    reason = "UNAUTHENTICATED"


class PermissionDeniedError(NeurondError):
    """The token does not grant permission for this call."""

    reason = "PERMISSION_DENIED"


class UnavailableError(NeurondError):
    """The server is unreachable or shutting down."""

    reason = "UNAVAILABLE"


class JobInterruptedError(UnavailableError):
    """The server that accepted the job stopped before the job finished."""

    reason = "INTERRUPTED"


def format_list(items: Sequence[object], max_count: int = 20) -> str:
    """Return the first `max_count` items as text for an error message, followed by the number of other items."""
    text = ", ".join(f"{item!r:.60}" for item in items[:max_count]) or "none"
    return text if len(items) <= max_count else f"{text} and {len(items) - max_count:,} more"
