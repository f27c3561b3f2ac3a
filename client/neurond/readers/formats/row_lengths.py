"""Distinguishes rows that omit their trailing empty cells from rows that are truncated or ragged."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from typing import NamedTuple

from neurond_models.errors import InvalidDataError

_MIN_OMITTING_ROW_COUNT = 3
# More than a footer can have.
_RECENT_ROW_COUNT = 1000


class _Line(NamedTuple):
    row_index: int
    number: int
    cells: Sequence[str]


def count_used_cells(row: Sequence[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    stop = len(row)
    while stop and not row[stop - 1].strip():
        stop -= 1
    return stop


class RowLengthValidator:
    """Collects the rows that do not have `column_count` cells. They are validated last, since notes have any length.

    The first rows of the file have no value after `used_column_count` columns, and most of them have none after
    `required_count` columns, so any row can end there.
    """

    def __init__(self, column_count: int, used_column_count: int, required_count: int, separator: str) -> None:
        self._column_count = column_count
        self._used_column_count = used_column_count
        self._required_count = required_count
        self._separator = separator
        self._first_line_by_length: dict[int, _Line] = {}
        self._row_count_by_length = Counter[int]()
        self._recent_lines = deque[_Line](maxlen=_RECENT_ROW_COUNT)

    def add_row(self, row_index: int, line_number: int, row: Sequence[str]) -> None:
        used_count = count_used_cells(row)
        is_short = len(row) < self._column_count
        if used_count == 0 or (len(row) >= self._required_count if is_short else used_count <= self._used_column_count):
            return
        line = _Line(row_index, line_number, row)
        self._first_line_by_length.setdefault(len(row), line)
        self._row_count_by_length[len(row)] += 1
        self._recent_lines.append(line)

    def validate_rows(self, row_count: int) -> None:
        """Raise InvalidDataError if one of the first `row_count` rows is too long, or is short as an exception."""
        row_counts = self._row_count_by_length - Counter(
            len(line.cells) for line in self._recent_lines if line.row_index >= row_count
        )
        invalid_lengths = {length for length in row_counts if length > self._column_count}
        short_lengths = row_counts.keys() - invalid_lengths
        short_row_count = sum(row_counts[length] for length in short_lengths)
        # A program that omits empty cells does so in many rows. Between spaces, any cell can be the empty one.
        if self._separator == " " or short_row_count < max(_MIN_OMITTING_ROW_COUNT, math.sqrt(row_count) / 2):
            invalid_lengths |= short_lengths
        elif short_lengths and row_counts[min(short_lengths)] == 1:
            invalid_lengths.add(min(short_lengths))  # It lacks a cell that every other row has.
        if invalid_lengths:
            line = min(self._first_line_by_length[length] for length in invalid_lengths)
            cell_count = "1 cell" if len(line.cells) == 1 else f"{len(line.cells)} cells"
            raise InvalidDataError(
                f"line {line.number} has {cell_count}, expected {self._column_count}: "
                f"{self._separator.join(line.cells)[:80]!r}. Correct the line, or set the spelling option separator"
            )
