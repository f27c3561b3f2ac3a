"""Locates the end of a table's data: before any totals, footnotes, sources and blank padding."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neurond.readers.formats.header_detection import (
    Layout,
    Row,
    classify_cell,
    count_values_and_labels,
    format_row_count,
)
from neurond.readers.options import ReadOptions
from neurond_models.data import Array
from neurond_models.values.numbers import parse_number

# A footer has at most this many nonblank rows.
_MAX_FOOTER_ROW_COUNT = 500
_MIN_TOTAL_FRACTION = 0.98  # Published values are rounded.
_TOTALS_LABEL_PATTERN = re.compile(r"((grand )?totals?|sum|summe|gesamt|totale|totaal|итого|合计|总计|合計):?", re.I)
# A cell that introduces a source, whatever else the row contains.
_SOURCE_LABEL_PATTERN = re.compile(
    r"^(((data )?sources?|quellen?|fuentes?|fontes?|bron|источник) ?:|资料来源|数据来源|©)", re.IGNORECASE
)
_NOTE_LABEL_PATTERN = re.compile(
    rf"{_SOURCE_LABEL_PATTERN.pattern}|^(((foot)?notes?|notas?) ?:|注[:\uff1a]|\D{{2,80}}[:\uff1a]$)", re.IGNORECASE
)
_WORD_PATTERN = re.compile(r"[^\W\d]{2}")
# A footnote marker, a rule, a colon, a URL or a sentence. A name such as "Isle of Man" has no long lowercase word.
_PROSE_PATTERN = re.compile(
    r"^([*#†‡※©¹²³]|[(\[]?\w{1,2}[)\]/] |[_=-]{3}|\(\d+ rows|https?://)|\D: | = |[\uff1a。]|^(foot)?notes?$|^sources?$"
    r"|^(?=.*((?-i: [a-zà-ÿа-я]{4})|\.$)).*[^\W\d]{2}\W? [^\W\d]{1,30}\W? \W?[^\W\d]{2}|[\u3040-\u9fff]{10}",
    re.IGNORECASE,
)


def find_data_stop(
    nonblank_indices: Array, get_row: Callable[[int], Row], layout: Layout, options: ReadOptions
) -> int | None:
    """Return the index after the last data row, or None if no totals or notes follow the data.

    Args:
        nonblank_indices: The ascending indices of the rows that have a nonempty cell.
        get_row: Returns the stripped cells of the row with an index.
        layout: The layout of the table.
        options: The options of the read. The skipped rows are reported to them.
    """
    indices: list[int] = nonblank_indices[-_MAX_FOOTER_ROW_COUNT:].tolist()
    data_row_count = len(indices)
    # The first row is always data. After the last row with values, the footer starts at the first note.
    for offset in reversed(range(1, len(indices))):
        row = get_row(indices[offset])
        follows_blank_row = indices[offset] > indices[offset - 1] + 1
        if _is_data_row(row, layout, follows_blank_row=follows_blank_row):
            break
        if _is_note(row, layout, follows_blank_row=follows_blank_row):
            data_row_count = offset
    if note_count := len(indices) - data_row_count:
        options.report_note(f"skipped {format_row_count(note_count)} of notes below the data")

    if data_row_count > 2 and _is_totals_row(indices[:data_row_count], get_row, options):
        options.report_note("skipped the row of totals below the data")
        data_row_count -= 1
    return indices[data_row_count - 1] + 1 if data_row_count < len(indices) else None


def drop_footer(batches: Iterable[pa.Table], layout: Layout, options: ReadOptions) -> Iterator[tuple[pa.Table, Array]]:
    """Yield each batch of strings and its mask of nonblank rows, without the footer and the padding after the data."""
    pending_batches: deque[tuple[pa.Table, Array]] = deque()
    nonblank_count = 0
    for batch in batches:
        is_nonblank = find_nonblank_rows(batch)
        pending_batches.append((batch, is_nonblank))
        nonblank_count += is_nonblank.sum()
        while nonblank_count - pending_batches[0][1].sum() >= _MAX_FOOTER_ROW_COUNT:
            nonblank_count -= pending_batches[0][1].sum()
            yield pending_batches.popleft()
    if not pending_batches:
        return

    last_batches, masks = zip(*pending_batches, strict=True)
    tail = pa.concat_tables(last_batches)
    columns = tail.columns
    is_nonblank = np.concatenate(masks)
    nonblank_indices = np.flatnonzero(is_nonblank)
    get_row = cache(lambda index: [(column[index].as_py() or "").strip() for column in columns])
    stop = find_data_stop(nonblank_indices, get_row, layout, options)
    if stop is None:
        # Blank rows at the end are padding. In a table of 1 column only empty lines are, and "" is a missing value.
        row_indices = np.flatnonzero(columns[0].is_valid()) if len(columns) == 1 else nonblank_indices
        stop = int(row_indices.max(initial=-1)) + 1
    yield tail.slice(0, stop), is_nonblank[:stop]


def find_nonblank_rows(table: pa.Table) -> Array:
    """Return whether each row of strings has a cell other than whitespace, shape (row_count,)."""
    is_nonblank = np.zeros(len(table), np.bool)
    for column in table.itercolumns():
        is_nonblank |= np.asarray(pc.binary_length(pc.utf8_trim_whitespace(column))) > 0  # A null becomes NaN.
        if is_nonblank.all():
            break
    return is_nonblank


def _is_data_row(row: Row, layout: Layout, *, follows_blank_row: bool) -> bool:
    """Return whether the row has more values than other text in the value columns, or fills a table of only text."""
    # A data row can start with "Note: ..." too, but it fills its other columns.
    is_sparse = 2 * row.count("") >= len(row) or (len(row) == 2 and not _count_occurrences(row, 1, layout))
    pattern = _NOTE_LABEL_PATTERN if is_sparse or follows_blank_row else _SOURCE_LABEL_PATTERN
    if _matches_unlike_column(pattern, row, 0, layout):
        return False
    if set(layout.column_kinds) <= {"text", "missing"}:
        return len(row) - row.count("") >= min(2, layout.column_kinds.count("text"))
    value_count, label_count = count_values_and_labels(map(classify_cell, row), layout.column_kinds)
    return value_count > label_count


def _is_note(row: Row, layout: Layout, *, follows_blank_row: bool) -> bool:
    """Return whether a row without values is a note, and not a data row whose values are missing or invalid."""
    if _matches_unlike_column(_NOTE_LABEL_PATTERN, row, 0, layout):
        return True
    column_kinds = dict(enumerate(layout.column_kinds))
    first_index, *other_indices = (index for index, cell in enumerate(row) if cell)
    # A note has 1 cell, unless its other cells are words where the data rows have values.
    if any(column_kinds.get(index) == "text" or classify_cell(row[index]) == "missing" for index in other_indices):
        return False
    if _count_occurrences(row, first_index, layout):  # The cell is a category.
        return False
    is_prose_expected = first_index in layout.text_feature_indices and not follows_blank_row
    if not is_prose_expected and _matches_unlike_column(_PROSE_PATTERN, row, first_index, layout):
        return True
    if not _WORD_PATTERN.search("".join(row)) or classify_cell(row[first_index]) == "missing" or len(row) == 1:
        return False
    return follows_blank_row or (first_index == 0 and not other_indices and column_kinds[0] in ("number", "date"))


def _count_occurrences(row: Row, column_index: int, layout: Layout) -> int:
    """Return how many other rows of the sample have the same cell as `row` in a column, and have further cells."""
    cell = row[column_index : column_index + 1]
    return sum(other[column_index : column_index + 1] == cell and other != row for other in layout.full_rows)


def _matches_unlike_column(pattern: re.Pattern[str], row: Row, column_index: int, layout: Layout) -> bool:
    """Return whether a cell matches `pattern`, and is unlike the cells that data rows have in its column."""
    cell = row[column_index]
    if not pattern.search(cell):
        return False
    cells = [other[column_index] for other in layout.full_rows if column_index < len(other)]
    similar_cells = [other for other in cells if other != cell and pattern.search(other)]
    return 10 * len(similar_cells) <= len(cells) or len(cell) > 2 * max(map(len, similar_cells))


def _is_totals_row(row_indices: Sequence[int], get_row: Callable[[int], Row], options: ReadOptions) -> bool:
    """Return whether the last row has a label such as "Total" that no other row has, and otherwise only numbers."""
    (label_index, label), *cells = ((index, cell) for index, cell in enumerate(get_row(row_indices[-1])) if cell)
    if not _TOTALS_LABEL_PATTERN.fullmatch(label) or {classify_cell(cell) for _, cell in cells} != {"number"}:
        return False
    rows = list(map(get_row, row_indices[:-1]))
    if any(row[label_index] == label for row in rows):
        return False
    # A missing prediction is worse than an extra one, so a number must also be as large as its column's sum.
    return options.purpose != "prediction" or any(
        _parse_amount(cell) >= _MIN_TOTAL_FRACTION * sum(_parse_amount(row[index]) for row in rows) > 0
        for index, cell in cells
    )


def _parse_amount(cell: str) -> float:
    return parse_number(cell, ".") or parse_number(cell, ",") or 0
