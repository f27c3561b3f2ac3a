"""One column of an upload, in a file that is appended to and later memory-mapped."""

import itertools
import math
import mmap
from io import FileIO
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from neurond_models.data import Array, Column, ValueFormat

# Bounds the temporary memory that rewriting or backfilling a column needs.
ROWS_PER_BLOCK = 2**18
_MASK_SUFFIX = ".mask"
# Linux backs a larger write with one large block of free pages, which a virtual machine has often returned to its
# host. Reclaiming those pages made an upload 5 times slower.
_MAX_WRITE_BYTES = 2**16
# The memory that a dictionary needs per entry, in addition to the text.
_LEVEL_OVERHEAD_BYTES = 100
_NUMERIC_KINDS = frozenset("iuf")


class ColumnMetadata(msgspec.Struct):
    """What is needed to interpret a column file."""

    dtype: str
    # For a text column, the distinct strings. The file then holds int32 indices into them, with -1 for missing.
    levels: list[str] | None
    # Whether a second file has 1 byte per row that marks missing values.
    has_mask: bool
    value_format: ValueFormat | None = None
    is_categorical: bool = False


class ColumnWriter:
    """Appends chunks to a column file, widening its type to the one that it would have if it had come in 1 chunk."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._dtype: np.dtype[Any] = np.dtype(np.float64)
        self._level_codes: dict[str, int] | None = None  # None unless this is a text column
        self._has_mask = False
        self._is_type_known = False
        self._value_format: ValueFormat | None = None
        self._is_categorical = False
        self.length = 0
        # The estimated memory of the levels.
        self.text_bytes = 0

    @property
    def file_bytes(self) -> int:
        return self.length * self._dtype.itemsize

    @property
    def _is_text(self) -> bool:
        return self._level_codes is not None

    def build_metadata(self) -> ColumnMetadata:
        levels = None if self._level_codes is None else list(self._level_codes)
        return ColumnMetadata(self._dtype.str, levels, self._has_mask, self._value_format, self._is_categorical)

    def append(self, chunk: Column) -> None:
        self._value_format = self._value_format or chunk.value_format
        self._is_categorical |= chunk.is_categorical
        if not _is_untyped(chunk):
            self._widen_type(chunk)
            self._is_type_known = True
        self._write_chunk(chunk)

    def _widen_type(self, chunk: Column) -> None:
        """Convert the file, if necessary, to a type that can also represent `chunk`."""
        chunk_dtype = chunk.values.dtype
        is_chunk_text = chunk.levels is not None
        if not self._is_type_known:
            self._convert_file(chunk_dtype, is_text=is_chunk_text)
        elif not (is_chunk_text or self._is_text) and {self._dtype.kind, chunk_dtype.kind} <= _NUMERIC_KINDS:
            self._convert_file(np.result_type(self._dtype, chunk_dtype), is_text=False)
        elif is_chunk_text or self._dtype != chunk_dtype:
            self._convert_file(np.dtype(np.int32), is_text=True)

    def _convert_file(self, dtype: np.dtype[Any], *, is_text: bool) -> None:
        if dtype == self._dtype and is_text == self._is_text:
            return
        previous = Column(np.empty(0))
        if self.length:
            previous = map_column(self._path, self.build_metadata())  # the mapping outlives the file
            Path(self._path).unlink()
        if self._has_mask:
            Path(self._path + _MASK_SUFFIX).unlink()
        self._dtype = dtype
        self._level_codes = {} if is_text else None
        self._has_mask = False
        self.length = 0
        for start in range(0, len(previous), ROWS_PER_BLOCK):
            self._write_chunk(previous[start : start + ROWS_PER_BLOCK])

    def _write_chunk(self, chunk: Column) -> None:
        if self._level_codes is None:
            chunk = _cast_column(chunk, self._dtype)
        else:
            chunk = self._encode_levels(chunk, self._level_codes)
        remaining = np.ascontiguousarray(chunk.values).view(np.uint8).data
        with FileIO(self._path, "a") as file:
            while remaining:
                written_bytes = file.write(remaining[:_MAX_WRITE_BYTES])
                remaining = remaining[written_bytes:]
        if chunk.mask is not None:
            self._has_mask = True
        if self._has_mask:
            with Path(self._path + _MASK_SUFFIX).open("ab") as mask_file:
                mask_file.truncate(self.length)  # pads a new mask with zeros for the earlier rows
                mask_file.write(bytes(len(chunk)) if chunk.mask is None else chunk.mask.tobytes())
        self.length += len(chunk)

    def _encode_levels(self, chunk: Column, level_codes: dict[str, int]) -> Column:
        """Return the code of each value of `chunk`, adding its new levels to `level_codes`."""
        if chunk.levels is None:
            chunk = _convert_to_text(chunk)
        levels = chunk.levels or ()
        new_levels = [level for level in levels if level not in level_codes]
        self.text_bytes += sum(map(len, new_levels)) + _LEVEL_OVERHEAD_BYTES * len(new_levels)
        level_codes.update(zip(new_levels, itertools.count(len(level_codes))))
        # The last element maps the missing-value code, -1, to itself.
        code_mapping = np.array([*map(level_codes.__getitem__, levels), -1], np.int32)
        return Column(code_mapping[chunk.values])


def map_column(path: str, metadata: ColumnMetadata) -> Column:
    """Return the column in the file `path`, memory-mapped and read-only."""
    values = _map_array(path, metadata.dtype)
    mask = _map_array(path + _MASK_SUFFIX, "bool") if metadata.has_mask else None
    return Column(values, metadata.levels, mask, metadata.value_format, metadata.is_categorical)


def _map_array(path: str, dtype: str) -> Array:
    with FileIO(path) as file:
        # Without `trackfd=False`, a table with thousands of columns would hold a file descriptor for each.
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, trackfd=False), dtype)


def _is_untyped(chunk: Column) -> bool:
    """Return whether `chunk` is float64 and all NaN, which is how missing values of any column type arrive."""
    values = chunk.values
    return values.dtype == np.float64 and math.isnan(values[0]) and bool(np.isnan(values).all())


def _convert_to_text(column: Column) -> Column:
    is_present = ~column.get_missing_mask()
    distinct_values, present_codes = np.unique(column.values[is_present], return_inverse=True)
    codes = np.full(len(column), -1, np.int32)
    codes[is_present] = present_codes
    return Column(codes, list(map(str, distinct_values.tolist())))


def _cast_column(column: Column, dtype: np.dtype[Any]) -> Column:
    """Return `column` as `dtype`, with its missing values as NaN, NaT or, for integers and booleans, a mask."""
    if column.values.dtype == dtype:
        return column
    is_missing = column.get_missing_mask()
    values = np.zeros(len(column), dtype)
    values[~is_missing] = column.values[~is_missing].astype(dtype)
    if dtype.kind in "iub":
        return Column(values, mask=is_missing if is_missing.any() else None)
    values[is_missing] = "NaT" if dtype.kind == "M" else np.nan
    return Column(values)
