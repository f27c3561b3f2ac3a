"""Structured descriptions of invalid or unusual cells. Errors and warnings carry them and format them as text."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

MAX_LISTED_ISSUES = 20

# Matches a warning that quotes a cell. The groups are the text before and after the value.
_QUOTING_WARNING_PATTERN = re.compile(
    r"""(row \d+, column (?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"): ).*"""
    r"( was not seen in training| is far outside the range seen in training)",
    re.DOTALL,
)

type CellIssueReason = Literal[
    "DUPLICATE_TIME",
    "INVALID_VALUE",
    "MISSING_COLUMN",
    "MISSING_VALUE",
    "NOT_A_RECORD",
    "OUT_OF_RANGE",
    "TIME_GAP",
    "UNKNOWN_CLASS",
    "UNSEEN_CATEGORY",
]


@dataclass(frozen=True, slots=True)
class CellIssue:
    """A problem with one cell, or with an entire row if `column_name` is None.

    Attributes:
        row_index: The index of the row, starting at 0.
        column_name: The name of the column, or None for an entire row.
        reason: A stable identifier for programs.
        detail: A description for display. It never contains a row index.
        other_row_index: The index of a second row that the problem involves, or None. It is formatted as the subject
            of `detail`.
    """

    row_index: int
    column_name: str | None
    reason: CellIssueReason
    detail: str
    other_row_index: int | None = None

    def shift_rows(self, row_offset: int) -> CellIssue:
        """Return a copy with `row_offset` added to both row indices."""
        other_row_index = None if self.other_row_index is None else self.other_row_index + row_offset
        return replace(self, row_index=self.row_index + row_offset, other_row_index=other_row_index)

    def map_rows(self, row_indices: Sequence[int]) -> CellIssue:
        """Return a copy in which each row index i is replaced by `row_indices[i]`."""
        other_row_index = None if self.other_row_index is None else row_indices[self.other_row_index]
        return replace(self, row_index=row_indices[self.row_index], other_row_index=other_row_index)

    def format_message(self, *, file_rows: bool = False) -> str:
        """Return the issue as text. Row index 0 is "row 0", or "data row 1" with `file_rows`."""
        # Released SDKs parse these formats, so they must not change.
        location = _format_row(self.row_index, file_rows)
        if self.reason == "MISSING_COLUMN":
            return f"{location} {self.detail}"
        if self.column_name is not None:
            location += f", column {self.column_name!r}"
        if self.other_row_index is None:
            return f"{location}: {self.detail}"
        return f"{location}: {_format_row(self.other_row_index, file_rows)} {self.detail}"


@dataclass(frozen=True, slots=True)
class CellIssues:
    """The cell issues of one call.

    Attributes:
        issues: The first issues, at most 20.
        omitted_count: The number of issues that are not in `issues`.
    """

    issues: tuple[CellIssue, ...] = ()
    omitted_count: int = 0

    def shift_rows(self, row_offset: int) -> CellIssues:
        """Return a copy with `row_offset` added to every row index."""
        return CellIssues(tuple(issue.shift_rows(row_offset) for issue in self.issues), self.omitted_count)

    def map_rows(self, row_indices: Sequence[int]) -> CellIssues:
        """Return a copy in which each row index i is replaced by `row_indices[i]`."""
        return CellIssues(tuple(issue.map_rows(row_indices) for issue in self.issues), self.omitted_count)

    def format_messages(self, *, file_rows: bool = False) -> tuple[str, ...]:
        """Return one message for each issue, then one for `omitted_count` unless it is 0."""
        messages = [issue.format_message(file_rows=file_rows) for issue in self.issues]
        if self.omitted_count:
            messages.append(f"and {self.omitted_count:,} more such cells")  # Released SDKs parse this format.
        return tuple(messages)


def merge_cell_issues(batches: Iterable[CellIssues | None]) -> CellIssues | None:
    """Concatenate `batches` and list only the first `MAX_LISTED_ISSUES`. Return None if there are no issues."""
    issues: list[CellIssue] = []
    total_count = 0
    for batch in batches:
        if batch is not None:
            issues += batch.issues
            total_count += len(batch.issues) + batch.omitted_count
    if total_count == 0:
        return None
    listed_issues = tuple(issues[:MAX_LISTED_ISSUES])
    return CellIssues(listed_issues, total_count - len(listed_issues))


def format_warnings(cell_issues: CellIssues | None, *, file_rows: bool = False) -> tuple[str, ...]:
    """Return the `warnings` of a result that has `cell_issues`."""
    return () if cell_issues is None else cell_issues.format_messages(file_rows=file_rows)


def redact_warnings(warnings: Iterable[str]) -> tuple[str, ...]:
    """Return `warnings` without the values of the cells that they refer to."""
    return tuple(
        f"{match[1]}the value{match[2]}" if (match := _QUOTING_WARNING_PATTERN.fullmatch(warning)) else warning
        for warning in warnings
    )


def _format_row(row_index: int, file_rows: bool) -> str:
    return f"data row {row_index + 1}" if file_rows else f"row {row_index}"
