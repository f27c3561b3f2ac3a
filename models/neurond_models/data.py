"""The in-memory forms of a dataset: an array, typed columns, a sparse matrix, or records."""

import math
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurond_models import limits
from neurond_models.errors import InvalidDataError
from neurond_models.scalars import SCALAR_TYPES, convert_to_scalar, format_scalar
from neurond_models.sparse_matrix import SparseMatrix

type Array = NDArray[Any]
type Columns = Mapping[str, Column]
type Records = Sequence[Mapping[str, Any]]
type Table = Array | Columns | SparseMatrix
type Data = Table | Records

UNKNOWN_DATE_ORDER = "unknown"
_MAX_EXACT_FLOAT_INTEGER = 2**53


@dataclass(frozen=True, slots=True)
class ValueFormat:
    """How the numbers or dates of a column are written as text. `ColumnInfo` documents the fields."""

    decimal: str = ""
    date_order: str = ""
    unit: str = ""

    @property
    def is_plain(self) -> bool:
        """Whether this is also the format of a column that was never text."""
        return self.decimal != "," and self.date_order in ("", UNKNOWN_DATE_ORDER) and not self.unit


PLAIN_FORMAT = ValueFormat()


@dataclass(frozen=True, slots=True)
class Column:
    """One column of a table.

    Attributes:
        values: Shape (row_count,). Floats, integers, booleans or `datetime64[us]`; for text, int32 indices into
            `levels`. NaN, NaT and the index -1 are missing values.
        levels: The distinct strings of a text column, otherwise None.
        mask: Shape (row_count,), True where a value is missing. Integers and booleans need it, having no sentinel.
        value_format: The format of the text that `values` were parsed from, or None.
        is_categorical: Whether the source declares the column as a category, whatever its values look like.
    """

    values: Array
    levels: Sequence[str] | None = None
    mask: NDArray[np.bool] | None = None
    value_format: ValueFormat | None = None
    is_categorical: bool = False

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row_indices: slice | Array) -> Column:
        mask = None if self.mask is None else self.mask[row_indices]
        return Column(self.values[row_indices], self.levels, mask, self.value_format, self.is_categorical)

    def get_missing_mask(self) -> NDArray[np.bool]:
        """Return whether each value is missing, shape (row_count,)."""
        is_missing = self.values < 0 if self.levels is not None else np.isnan(self.values)
        return is_missing if self.mask is None else is_missing | self.mask

    def drop_unused_levels(self) -> Column:
        """Return the column with only the levels that its rows use."""
        levels = self.levels
        if levels is None:
            return self
        # Counting is linear in the number of levels, so sorting is faster if levels far outnumber rows.
        if len(levels) <= 16 * len(self):
            used_codes = np.flatnonzero(np.bincount(self.values + 1, minlength=1)[1:])
        else:
            used_codes = np.unique(self.values[self.values >= 0])
        if len(used_codes) == len(levels):
            return self
        new_codes = np.empty(len(levels) + 1, np.int32)
        new_codes[used_codes] = np.arange(len(used_codes))
        new_codes[-1] = -1  # the missing code, -1, indexes the extra last entry
        return replace(self, values=new_codes[self.values], levels=[levels[code] for code in used_codes.tolist()])

    @classmethod
    def from_values(cls, name: str, cells: Sequence[Any]) -> Column:
        """Return a typed column of Python values. None and NaN are missing, and mixed types become text."""
        if not SCALAR_TYPES.issuperset(map(type, cells)):
            cells = list(map(convert_to_scalar, cells))
            _check_scalars(name, cells)
        is_missing = np.array([cell is None or cell != cell for cell in cells], np.bool)
        present_cells = [cell for cell, missing in zip(cells, is_missing.tolist(), strict=True) if not missing]
        cell_types = set(map(type, present_cells))

        if dtype := _find_exact_dtype(present_cells, cell_types):
            values: Array = np.zeros(len(cells), dtype)
            values[~is_missing] = np.array(present_cells, dtype)
            return cls(values, mask=is_missing if is_missing.any() else None)
        if cell_types <= {int, float} and cell_types != {int}:
            with suppress(OverflowError):
                return cls(np.array(cells, np.float64))

        texts = present_cells if cell_types == {str} else map(format_scalar, present_cells)
        level_codes: dict[str, int] = {}
        codes = np.full(len(cells), -1, np.int32)
        codes[~is_missing] = [level_codes.setdefault(text, len(level_codes)) for text in texts]
        return cls(codes, list(level_codes))


def _find_exact_dtype(cells: Sequence[Any], cell_types: set[type]) -> type | None:
    """Return the dtype for booleans or integers, including those among floats that float64 would round."""
    if cell_types == {bool}:
        return np.bool
    if int not in cell_types or not cell_types <= {int, float}:
        return None
    minimum = min(cells)
    maximum = max(cells)
    if float in cell_types and (max(-minimum, maximum) <= _MAX_EXACT_FLOAT_INTEGER or any(cell % 1 for cell in cells)):
        return None
    if minimum >= -(2**63) and maximum < 2**63:
        return np.int64
    return np.uint64 if minimum >= 0 and maximum < 2**64 else None


def _check_scalars(column_name: str, cells: Sequence[Any]) -> None:
    for row_index, cell in enumerate(cells):
        if cell is not None and not isinstance(cell, str | int | float):
            detail = f"a {type(cell).__name__} is not a number or text"
            raise InvalidDataError.from_cell(row_index, column_name, "INVALID_VALUE", detail)


def get_default_column_name(column_index: int | str) -> str:
    """Return the name of a column that has no header, such as a column of an array."""
    return f"x{column_index}"


def normalize_text(text: str) -> str:
    """Return `text` in Unicode form NFC, with no-break spaces replaced by spaces."""
    return text if text.isascii() else unicodedata.normalize("NFC", text).replace("\xa0", " ")


def normalize_name(name: str) -> str:
    """Return the key by which column names are compared: normalized, stripped and case-folded."""
    return normalize_text(name).strip().casefold()


def drop_nested_values(records: Records, is_unused: Callable[[str], bool]) -> Records:
    """Return `records` with None for each list or dict whose key is unused, since only used values must be scalars."""
    return [
        {key: None if isinstance(cell, list | dict) and is_unused(key) else cell for key, cell in record.items()}
        for record in records
    ]


def get_record_keys(records: Records) -> list[str]:
    """Return every key that occurs in `records`, in order of first occurrence."""
    return list(dict.fromkeys(key for record in records for key in record))


def count_rows(data: Data) -> int:
    # A test for an abstract class is slow, and every prediction counts its rows.
    if not isinstance(data, (np.ndarray, list)) and isinstance(data, Mapping):
        return len(next(iter(data.values()), ()))
    return len(data)


def take_rows(data: Data, row_indices: slice | Array) -> Data:
    """Return the selected rows, in the same form as `data`. For records, `row_indices` must be a slice."""
    if isinstance(data, Mapping):
        return {name: column[row_indices] for name, column in data.items()}
    return data[row_indices]  # type: ignore[index]


def densify(data: Data) -> Array | Columns | Records:
    """Return a sparse matrix as an array, for a version or an argument that takes only dense values."""
    return data.to_dense() if isinstance(data, SparseMatrix) else data


def convert_to_columns(data: Data) -> Columns:
    """Return `data` as columns. A key that a record lacks is a missing value in that row."""
    data = densify(data)
    if isinstance(data, Mapping):
        return data
    if isinstance(data, np.ndarray):
        return _convert_array_to_columns(data)
    keys = get_record_keys(data)
    absent_key_count = len(keys) * len(data) - sum(map(len, data))
    limits.check_limit(absent_key_count, limits.MAX_ABSENT_KEYS, "keys that records lack")
    return {key: Column.from_values(key, [record.get(key) for record in data]) for key in keys}


def _convert_array_to_columns(array: Array) -> Columns:
    if not array.size:
        return {}
    has_python_values = array.dtype.kind in "OUT"
    columns = {}
    for column_index, values in enumerate(array.reshape(len(array), math.prod(array.shape[1:])).T):
        name = get_default_column_name(column_index)
        columns[name] = Column.from_values(name, values.tolist()) if has_python_values else Column(values)
    return columns
