"""Locates the header and the first data row in a grid of cells, which can have titles, metadata and units above."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise, takewhile
from typing import Literal

from neurond.readers.options import ReadOptions
from neurond_models import missing_values
from neurond_models.data import get_default_column_name, normalize_name
from neurond_models.values.dates import DATE_LIKE_PATTERN
from neurond_models.values.numbers import NUMBER_LIKE_PATTERN

# The sample has at least the minimum, and more rows up to the maximum if they are short, like comments.
MIN_SAMPLE_ROW_COUNT = 60
MAX_SAMPLE_ROW_COUNT = 500
_PROFILE_CELL_COUNT = 2000
_MIN_PROFILE_ROW_COUNT = 8
_BOOLEANS = ("true", "false")
_YEAR_PATTERN = re.compile(r"(18|19|20)\d\d")
_UNIT_PATTERN = re.compile(
    r"units?:?|[(\[\uff08].+[)\]\uff09]|[%‰°$€£¥].{0,8}|\w{1,6}/\w{2,6}|[kcm]?[mg][23²³]?|ha|[kmg]wh?|usd|eur|gbp"
    r"|(in )?(percent|thousand|million|billion|tonne|ton|dollar|euro|person|year|day|hour|number|count)s?",
    re.IGNORECASE,
)
# A censored value such as <0.1, or a code such as V57.
_VALUE_LIKE_PATTERN = re.compile(r"[<>≤≥~]=? ?[.,]?\d[\d.,]*|[A-Z]\d{2,4}(\.\d+)?")
# The cells of a last header row that has no labels: an underline, or the name of Eurostat's row dimension.
_HEADER_END_PATTERN = re.compile(r"-[-+]*|([A-Z_\d]+ \((Labels|Codes)\))+")

type Row = Sequence[str]
# Booleans count as numbers. A quantity has a word after its number, like "12 kg" or the unit "1000 t".
type CellKind = Literal["missing", "text", "number", "quantity", "date"]
_CELL_KINDS: tuple[CellKind, ...] = ("missing", "text", "number", "quantity", "date")  # The first wins a tie.
_VALUE_KINDS: tuple[CellKind, ...] = ("number", "quantity", "date")


@dataclass(frozen=True)
class Layout:
    """The position and the columns of a table.

    Attributes:
        data_start: The index of the first data row.
        names: The column names, or None if there is no header.
        column_kinds: The kind of most cells of each column.
        sample_rows: The first data rows, with stripped cells.
        text_feature_indices: The indices of the columns that the version reads as free text.
    """

    data_start: int
    names: Sequence[str] | None
    column_kinds: Sequence[CellKind]
    sample_rows: Sequence[Row]
    text_feature_indices: Collection[int]

    @cached_property
    def full_rows(self) -> list[Row]:
        """The sample rows that fill most of the columns that have values. Notes rarely do."""
        used_count = len(self.column_kinds) - self.column_kinds.count("missing")
        return [row for row in self.sample_rows if 2 * (len(row) - row.count("")) > used_count]


def detect_layout(rows: Sequence[Row], options: ReadOptions, *, is_space_separated: bool = False) -> Layout:
    """Return the layout of a table from its first rows, of which at least 1 must be nonempty."""
    sample = _RowSample([list(map(str.strip, row)) for row in rows], options.spelling.missing or ())
    header_index = None
    if options.spelling.header is not False:
        header_index = sample.find_header_by_names(options.known_names)
        if header_index is None:
            header_index = sample.find_header_by_kinds(is_space_separated)
        if header_index is None and options.spelling.header:
            header_index = sample.first_dense_index

    if header_index is None:
        names = None
        data_start = sample.first_data_index
    else:
        string_indices = _find_features(sample.rows[header_index], options, ("category", "text"))
        data_start = sample.find_header_stop(header_index, string_indices, options.purpose == "prediction")
        names = sample.merge_header_rows(header_index, data_start, options.known_names)

    skipped_indices = [index for index in range(data_start) if index != header_index and any(sample.rows[index])]
    if skipped_indices:
        options.report_note(f"skipped {format_row_count(len(skipped_indices))} of titles or units above the data")
        while data_start < len(rows) and not any(sample.rows[data_start]):
            data_start += 1  # In such a layout, a blank row is spacing and not a row of missing values.
    elif names is None:
        data_start = next((index for index in range(data_start) if len(rows[index]) > 1), data_start)
    text_feature_indices = _find_features(names or (), options, ("text",))
    return Layout(data_start, names, sample.column_kinds, sample.rows[data_start:], text_feature_indices)


def _find_features(header: Row, options: ReadOptions, column_types: Collection[str]) -> set[int]:
    """Return the indices of the names in `header` that are features of the version with one of `column_types`."""
    columns = (column for column in options.required_columns if column.role == "feature")
    names = {normalize_name(column.name) for column in columns if column.type in column_types}
    return {index for index, name in enumerate(header) if names and normalize_name(name) in names}


def format_row_count(row_count: int) -> str:
    return "1 row" if row_count == 1 else f"{row_count} rows"


def classify_cell(cell: str) -> CellKind:
    """Return what the stripped `cell` looks like."""
    if cell.replace(".", "", 1).isdecimal():  # The usual case needs no pattern.
        return "number"
    if cell.lower() in missing_values.VALUE_MISSING_MARKERS:
        return "missing"
    if DATE_LIKE_PATTERN.match(cell):
        return "date"
    if NUMBER_LIKE_PATTERN.fullmatch(cell):
        return "quantity" if " " in cell and any(map(str.isalpha, cell)) else "number"
    return "number" if cell.lower() in _BOOLEANS else "text"


def count_values(cells: Sequence[str]) -> int:
    """Return the number of `cells` that look like numbers, dates or booleans."""
    return sum(classify_cell(cell) in _VALUE_KINDS for cell in cells)


def count_values_and_labels(cell_kinds: Iterable[CellKind], column_kinds: Sequence[CellKind]) -> tuple[int, int]:
    """Return how many of a row's cells in value columns have their column's kind, and how many have another."""
    matches = [
        cell_kind == column_kind or (cell_kind, column_kind) == ("number", "quantity")
        for cell_kind, column_kind in zip(cell_kinds, column_kinds, strict=False)
        if column_kind in _VALUE_KINDS and cell_kind != "missing"
    ]
    return matches.count(True), matches.count(False)


class _RowSample:
    """The first rows of a table. A row is dense if it has more than half the typical number of nonempty cells.

    A value column is one of numbers, dates or booleans. A label row has other text in most value columns.
    """

    def __init__(self, rows: Sequence[Row], missing_markers: Collection[str]) -> None:
        self.rows = rows
        self._classify_cell = cache(
            (lambda cell: "missing" if cell in missing_markers else classify_cell(cell))
            if missing_markers
            else classify_cell
        )
        self._cell_counts = [len(row) - row.count("") for row in rows]
        # Rows of 1 cell, such as comments and footnotes, can outnumber the data rows.
        counts = sorted(count for count in self._cell_counts if count > 1)
        typical_count = counts[len(counts) // 2] if len(counts) > 1 else 1
        self._is_dense = [2 * count > typical_count for count in self._cell_counts]
        self.first_dense_index = self._is_dense.index(True)

    def find_header_by_names(self, known_names: Collection[str]) -> int | None:
        """Return the index of the row that contains the most of `known_names`, or None if no row has enough."""
        if not known_names:
            return None
        best_index = None
        best_score = (0, 0)
        for row_index, row in enumerate(self.rows):
            if best_index is not None and row_index > max(best_index + 2, self.first_data_index):
                break
            if not self._can_be_header(row_index):
                continue
            match_count = len({name for name in map(normalize_name, row) if name in known_names})
            cell_count = self._cell_counts[row_index]
            score = (match_count, cell_count)
            if 2 * match_count > min(len(known_names), cell_count) and score > best_score:
                best_index = row_index
                best_score = score
        return best_index

    def find_header_by_kinds(self, is_space_separated: bool) -> int | None:
        """Return the index of the row with the most distinct cells in the block above the data, or None."""
        if not self._value_column_indices:
            # In a table of only text, the first row is a header unless one of its cells recurs in the same column.
            header_index = self.first_dense_index
            indices = [index for index, cell in enumerate(self.rows[header_index]) if cell]
            return None if any(self._recurs_below(header_index, index) for index in indices) else header_index
        last_index = next(filter(self._can_be_header, reversed(range(self.first_data_index))), None)
        if last_index is None:
            return self.first_data_index if self._is_numbered_header(self.first_data_index) else None
        block_indices = takewhile(self._continues_header, reversed(range(last_index)))
        candidate_indices = sorted([*filter(self._can_be_header, block_indices), last_index])
        # Separators split a sentence too. With spaces, it can have as many distinct cells as the header.
        max_length = max(len(self.rows[last_index]), len(self.rows[self.first_data_index]))
        candidate_indices = [index for index in candidate_indices if len(self.rows[index]) <= max_length]
        if is_space_separated:
            candidate_indices.reverse()
        return max(candidate_indices, key=lambda index: len(set(self.rows[index]) - {""}))

    def find_header_stop(self, header_index: int, string_indices: Collection[int], is_prediction: bool) -> int:
        """Return the index after the header and the rows that continue it, such as units or an underline.

        Words are valid values in the columns `string_indices`, even if most cells there are numbers.
        """
        stop = header_index + 1
        indices = [index for index in range(stop, self.first_data_index) if self._cell_counts[index]]
        if any(self._is_label_row(index, string_indices) for index in indices):
            stop = indices[-1] + 1
        row = self.rows[stop] if stop < len(self.rows) and len(self.rows[header_index]) > 1 else ()
        # A single dash is the unit of a plain number, but also a missing value.
        if set(row) == {"-"} and (is_prediction or any("-" in other for other in self.rows[stop + 1 :])):
            return stop
        return stop + 1 if _HEADER_END_PATTERN.fullmatch("".join(row)) else stop

    def merge_header_rows(self, header_index: int, header_stop: int, known_names: Collection[str]) -> list[str]:
        """Return the column names. Where the header is blank, as under a merged cell, an adjacent row has the name."""
        names = list(self.rows[header_index])
        adjacent_indices = [header_index + 1] if header_index + 1 < header_stop else []
        if header_index and self._cell_counts[header_index - 1] > 1:
            adjacent_indices.append(header_index - 1)
        for row_index in adjacent_indices:
            for index, cell in enumerate(self.rows[row_index][: len(names)]):
                name = normalize_name(names[index] or get_default_column_name(index))
                if name in known_names or cell in names or self._classify_cell(cell) == "missing":
                    continue
                if not names[index] or normalize_name(cell) in known_names:
                    names[index] = cell
        return [unicodedata.normalize("NFC", name) for name in names]

    @cached_property
    def column_kinds(self) -> list[CellKind]:
        """The most common kind in each column. Rows with many values have more weight, since they are data."""
        dense_rows = [row for row, is_dense in zip(self.rows, self._is_dense, strict=True) if is_dense]
        column_count = max(map(len, dense_rows))
        votes = [dict.fromkeys(_CELL_KINDS, 0) for _ in range(column_count)]
        row_count = max(_MIN_PROFILE_ROW_COUNT, _PROFILE_CELL_COUNT // column_count)
        for row in dense_rows[1:][-row_count:] or dense_rows:
            kinds = list(map(self._classify_cell, row))
            weight = 1 + sum(map(kinds.count, _VALUE_KINDS))
            for column_votes, kind in zip(votes, kinds, strict=False):
                column_votes[kind] += weight
        return [max(_CELL_KINDS, key=(column_votes | {"missing": 0}).__getitem__) for column_votes in votes]

    @cached_property
    def first_data_index(self) -> int:
        """The index of the first row of the run of data rows that contains the first row without any label."""
        if not self._value_column_indices:
            return self.first_dense_index
        indices = range(len(self.rows))
        start = next(filter(self._is_complete_data_row, indices), None)
        if start is None:
            return next(filter(self._can_be_data_row, indices), self.first_dense_index)
        for index in reversed(range(start)):
            if self._can_be_data_row(index):
                start = index
            elif self._cell_counts[index]:
                break
        return start

    @cached_property
    def _value_column_indices(self) -> list[int]:
        return [index for index, kind in enumerate(self.column_kinds) if kind in _VALUE_KINDS]

    def _compare_to_columns(self, row_index: int) -> tuple[int, int]:
        row = self.rows[row_index]
        value_count, label_count = count_values_and_labels(map(self._classify_cell, row), self.column_kinds)
        return (0, value_count + label_count) if self._has_year_names(row_index) else (value_count, label_count)

    def _is_complete_data_row(self, row_index: int) -> bool:
        """Return whether the row has values and no label, and is not a line of metadata above a label row."""
        value_count, label_count = self._compare_to_columns(row_index)
        if not value_count or label_count or not self._is_dense[row_index]:
            return False
        next_index = next((index for index in range(row_index + 1, len(self.rows)) if self._cell_counts[index]), None)
        if next_index is None:
            return True
        # Metadata such as "Year,2024" precedes a label row, and has fewer cells or continues a block of label rows.
        is_sparser = self._cell_counts[row_index] < self._cell_counts[next_index]
        continues_labels = row_index > 1 and self._is_label_row(row_index - 1) and self._is_label_row(row_index - 2)
        return not (self._is_label_row(next_index) and (is_sparser or continues_labels))

    def _can_be_data_row(self, row_index: int) -> bool:
        """Return whether the row is data, although it can have missing or invalid cells."""
        row = self.rows[row_index]
        value_count, label_count = self._compare_to_columns(row_index)
        if label_count:
            if self._count_recurring_categories(row_index) > 1:
                return True
            first_index = self._value_column_indices[0]
            starts_with_value = self._classify_cell(row[first_index]) == self.column_kinds[first_index]
            return value_count > 0 and (starts_with_value if first_index == 0 else value_count >= label_count)
        has_all_columns = len(row) > self._value_column_indices[-1]
        return has_all_columns and (value_count > 0 or self._is_dense[row_index])

    def _is_label_row(self, row_index: int, string_indices: Collection[int] = ()) -> bool:
        """Return whether the row describes the columns, as opposed to being a data row with an invalid cell."""
        row = self.rows[row_index]
        value_count, label_count = self._compare_to_columns(row_index)
        if value_count or not label_count:
            return False
        indices = [index for index in self._value_column_indices if index < len(row) and row[index]]
        labels = [row[index] for index in indices]
        has_categories = self._count_recurring_categories(row_index) > 0
        unit_cells = [row[index] for index in indices if index not in string_indices]
        if any(map(_UNIT_PATTERN.fullmatch, unit_cells if has_categories else [row[0], *unit_cells])):
            return True
        # A key followed by 1 repeated word, such as "Korea,x,x", is a row of suppressed values.
        is_suppressed = len(set(labels)) == 1 and {self.column_kinds[0], *map(self._classify_cell, row)} == {"text"}
        if has_categories or is_suppressed or any(map(_VALUE_LIKE_PATTERN.fullmatch, labels)):
            return False
        # A word is data if its column has words among the values too, such as codes or "x" for a suppressed value.
        word_indices = self._mixed_column_indices.union(string_indices)
        if all(index in word_indices or self._recurs_below(row_index, index) for index in indices):
            return False
        return label_count > 1 or (not row[0] and self._cell_counts[row_index] == 1)

    @cached_property
    def _mixed_column_indices(self) -> set[int]:
        """The columns that have several words in the second half of the rows with values."""
        indices = [index for index in range(len(self.rows)) if self._compare_to_columns(index)[0]]
        rows = self.rows[indices[len(indices) // 2] : indices[-1]] if indices else []
        word_counts = Counter(
            index for row in rows for index, cell in enumerate(row) if self._classify_cell(cell) == "text"
        )
        return {index for index, word_count in word_counts.items() if word_count > 1}

    def _count_recurring_categories(self, row_index: int) -> int:
        """Return the number of the row's cells in text columns that recur below, or 0 unless over 2 in 3 do."""
        cells = zip(self.rows[row_index], self.column_kinds, strict=False)
        indices = [index for index, (cell, kind) in enumerate(cells) if kind == self._classify_cell(cell) == "text"]
        recurring_count = sum(self._recurs_below(row_index, index) for index in indices)
        return recurring_count if 3 * recurring_count > 2 * len(indices) else 0

    def _can_be_header(self, row_index: int) -> bool:
        """Return whether the row is dense, or is near the data and names a later column. Others are titles."""
        if self._is_dense[row_index]:
            return True
        return any(self.rows[row_index][1:]) and 0 < self.first_data_index - row_index <= 2

    def _continues_header(self, row_index: int) -> bool:
        """Return whether the row belongs to the same block as the row below it."""
        return self._cell_counts[row_index] > 0 and not self.rows[row_index][0].startswith("#")

    def _recurs_below(self, row_index: int, column_index: int) -> bool:
        cell = self.rows[row_index][column_index]
        return any(cell in row[column_index : column_index + 1] for row in self.rows[row_index + 1 :])

    def _has_year_names(self, row_index: int) -> bool:
        """Return whether the row has ordered years after a label, above values that are not years."""
        row = self.rows[row_index]
        values = (cell for cell in row[1:] if self._classify_cell(cell) in _VALUE_KINDS)
        years = list(takewhile(_YEAR_PATTERN.fullmatch, values))
        if len(years) < 2 or len(years) != count_values(row):
            return False
        previous_names = set(self.rows[row_index - 1] if row_index else ()) - {""}
        if row[0] and len(previous_names) >= self._cell_counts[row_index]:
            return False  # The columns already have names.
        later_values = [cell for row in self.rows[row_index + 1 :][:20] for cell in row[1:] if count_values([cell])]
        year_count = len(list(filter(_YEAR_PATTERN.fullmatch, later_values)))
        return len({left < right for left, right in pairwise(years)}) == 1 and 4 * year_count < len(later_values)

    def _is_numbered_header(self, row_index: int) -> bool:
        """Return whether the row is the header 0, 1, 2, ... that pandas writes for unnamed columns."""
        numbers = [cell for cell in self.rows[row_index] if cell.isdigit()]
        later_rows = self.rows[row_index + 1 :]
        if not later_rows or numbers != [str(index) for index in range(len(numbers))]:
            return False
        # A short sequence can be data, unless the later rows have fractions.
        return len(numbers) > 4 or (len(numbers) > 2 and any("." in cell for row in later_rows for cell in row))
