"""A table as its source stores it, before text is parsed into numbers or dates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import NoneType
from typing import Any

import pyarrow as pa

from neurond_models.scalars import convert_to_scalar, format_scalar

_BATCH_CELL_COUNT = 500_000
# From this many rows per batch, the fixed cost of parsing a column no longer dominates.
LONG_BATCH_ROW_COUNT = 2000
_MAX_MERGED_BATCH_COUNT = 16


@dataclass(frozen=True, kw_only=True)
class RawTable:
    """An opened source.

    Attributes:
        names: The column names, which can be empty or repeated.
        read_batches: Yields tables whose columns follow `names`. Each call starts at the first row.
        has_header: Whether `names` comes from the source.
        separator: The field separator of a delimited file.
        is_typed: Whether the source distinguishes text from numbers, so that the label "1" is text.
    """

    names: Sequence[str]
    read_batches: Callable[[], Iterator[pa.Table]]
    has_header: bool = True
    separator: str = ""
    is_typed: bool = False


def compute_batch_row_count(column_count: int) -> int:
    return max(1, _BATCH_CELL_COUNT // max(1, column_count))


def build_table(columns: Sequence[Any]) -> pa.Table:
    """Return a table whose columns are named by index, because the names in a source can be empty or repeated."""
    return pa.table(list(columns), names=[str(index) for index in range(len(columns))])


def split_table(table: pa.Table) -> Iterator[pa.Table]:
    batch_row_count = compute_batch_row_count(table.num_columns)
    for start in range(0, table.num_rows, batch_row_count):
        yield table.slice(start, batch_row_count)


def concatenate_batches(batches: Sequence[pa.Table]) -> pa.Table:
    """Return the batches as 1 table. A column with incompatible types across batches, as in JSON, becomes text."""
    if len(batches) == 1:
        return batches[0]
    columns = []
    for column_index in range(batches[0].num_columns):
        chunks = [batch.select([column_index]) for batch in batches]
        try:
            columns.append(pa.concat_tables(chunks, promote_options="permissive").column(0))
        except pa.ArrowException:
            text_chunks = [_build_text_array(chunk.column(0).to_pylist()) for chunk in chunks]
            columns.append(pa.chunked_array(text_chunks))
    return build_table(columns)


def merge_short_batches(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Yield longer batches for a wide table, because the fixed cost of parsing a column equals about 1,000 cells."""
    pending_batches: list[pa.Table] = []
    for batch in batches:
        pending_batches.append(batch)
        max_row_count = _MAX_MERGED_BATCH_COUNT * compute_batch_row_count(batch.num_columns)
        if sum(map(len, pending_batches)) >= min(LONG_BATCH_ROW_COUNT, max_row_count):
            yield concatenate_batches(pending_batches)
            pending_batches = []
    if pending_batches:
        yield concatenate_batches(pending_batches)


def build_array(cells: Sequence[Any]) -> pa.Array:
    """Return Python values as an array of their common type, or as text if they have none."""
    cell_types = set(map(type, cells)) - {NoneType}
    # Arrow would coerce other mixtures. For example, an integer among dates would become a date.
    if len(cell_types) <= 1 or cell_types == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(cells, from_pandas=True)
        if cell_types == {int}:
            with suppress(pa.ArrowException, OverflowError):
                return pa.array(cells, pa.uint64())
    scalars = list(map(convert_to_scalar, cells))
    return _build_text_array(scalars) if set(map(type, scalars)) - {NoneType} == cell_types else build_array(scalars)


def _build_text_array(cells: Sequence[Any]) -> pa.Array:
    """Return the cells as strings, with null for None and NaN."""
    return pa.array([None if cell is None or cell != cell else format_scalar(cell) for cell in cells], pa.string())
