"""Sparse matrices in compressed sparse row (CSR) form, without a dependency on SciPy."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from neurond_models import limits
from neurond_models.errors import InvalidDataError

# The name of the 1 entry that represents a sparse matrix among the columns of a version.
SPARSE_COLUMN_NAME = "sparse_matrix"
_ROW_BYTES = 8
_ENTRY_BYTES = 8


@dataclass(frozen=True, slots=True)
class SparseMatrix:
    """A matrix that stores only some entries. All others are 0. A row has at most 1 entry per column.

    Attributes:
        row_offsets: Shape (row_count + 1,), starting at 0. Row r has the entries row_offsets[r] to row_offsets[r + 1].
        column_indices: Shape (entry_count,).
        values: Shape (entry_count,).
        column_count: The number of columns.
    """

    row_offsets: NDArray[np.int64]
    column_indices: NDArray[np.int32]
    values: NDArray[np.float32]
    column_count: int

    @classmethod
    def from_arrays(
        cls,
        row_offsets: NDArray[Any],
        column_indices: NDArray[Any],
        values: NDArray[Any],
        column_count: int,
        location: str = "the sparse matrix",
        *,
        is_sorted: bool = True,
    ) -> SparseMatrix:
        """Return a matrix of untrusted arrays. If one is invalid, the InvalidDataError names `location`.

        With `is_sorted`, the column indices of each row must ascend.
        """
        if column_count < 1:
            raise InvalidDataError(f"{location} must have at least 1 column, not {column_count}")
        limits.check_limit(column_count, limits.MAX_SPARSE_COLUMNS, "columns of a sparse matrix")
        for name, array, dtype_kinds in (
            ("row_offsets", row_offsets, "iu"),
            ("column_indices", column_indices, "iu"),
            ("values", values, "biuf"),
        ):
            if array.ndim != 1 or (array.size and array.dtype.kind not in dtype_kinds):
                expected = "integers" if dtype_kinds == "iu" else "real numbers"
                raise InvalidDataError(
                    f"{location}: {name} must be {expected} in 1 dimension, not {array.dtype} of shape {array.shape}"
                )
        entry_count = len(values)
        if len(column_indices) != entry_count:
            raise InvalidDataError(f"{location} has {len(column_indices)} column_indices for {entry_count} values")
        has_valid_ends = len(row_offsets) and row_offsets[0] == 0 and row_offsets[-1] == entry_count
        if not has_valid_ends or (row_offsets[1:] < row_offsets[:-1]).any():
            raise InvalidDataError(f"{location}: row_offsets must ascend from 0 to the number of values, {entry_count}")
        for index in (column_indices.min(initial=0), column_indices.max(initial=0)):
            if not 0 <= index < column_count:
                raise InvalidDataError(f"{location}: column index {index} is outside the range 0 to {column_count - 1}")

        row_offsets = row_offsets.astype(np.int64, copy=False)
        is_ordered = np.ones(entry_count + 1, np.bool)
        np.greater(column_indices[1:], column_indices[:-1], out=is_ordered[1:entry_count])
        is_ordered[row_offsets] = True
        if is_sorted and not is_ordered.all():
            row_index = row_offsets.searchsorted(is_ordered.argmin()) - 1
            raise InvalidDataError.from_cell(
                row_index, None, "INVALID_VALUE", f"the column_indices of {location} must ascend strictly within a row"
            )
        return cls(row_offsets, column_indices.astype(np.int32, copy=False), _to_float32(values), column_count)

    @classmethod
    def from_dense(cls, array: NDArray[Any]) -> SparseMatrix:
        """Return the nonzero values of a numeric 2-D array."""
        row_indices, column_indices = array.nonzero()
        row_offsets = row_indices.searchsorted(np.arange(len(array) + 1))
        values = _to_float32(array[row_indices, column_indices])
        return cls(row_offsets, column_indices.astype(np.int32), values, array.shape[1])

    @classmethod
    def concatenate(cls, matrices: Sequence[SparseMatrix]) -> SparseMatrix:
        """Return the rows of all `matrices`, which must have the same columns."""
        if len(matrices) == 1:
            return matrices[0]
        return cls(
            compute_row_offsets(np.concatenate([matrix.row_lengths for matrix in matrices])),
            np.concatenate([matrix.column_indices for matrix in matrices]),
            np.concatenate([matrix.values for matrix in matrices]),
            matrices[0].column_count,
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.column_count

    @property
    def nbytes(self) -> int:
        return _ROW_BYTES * len(self) + _ENTRY_BYTES * len(self.values)

    @property
    def row_indices(self) -> NDArray[np.int64]:
        """The row of each entry."""
        return np.arange(len(self)).repeat(self.row_lengths)

    @property
    def row_lengths(self) -> NDArray[np.int64]:
        """The number of entries in each row."""
        return self.row_offsets[1:] - self.row_offsets[:-1]

    def __len__(self) -> int:
        return len(self.row_offsets) - 1

    def __getitem__(self, row_indices: slice | NDArray[Any]) -> SparseMatrix:
        """Return the selected rows. Consecutive rows that a slice selects are not copied."""
        starts = self.row_offsets[:-1][row_indices]
        row_lengths = self.row_offsets[1:][row_indices] - starts
        row_offsets = compute_row_offsets(row_lengths)
        entries: slice | NDArray[Any]
        if isinstance(row_indices, slice) and row_indices.step is None and len(starts):
            entries = slice(starts[0], starts[0] + row_offsets[-1])
        else:
            entries = np.arange(row_offsets[-1]) + (starts - row_offsets[:-1]).repeat(row_lengths)
        return SparseMatrix(row_offsets, self.column_indices[entries], self.values[entries], self.column_count)

    def select_entries(self, mask: NDArray[np.bool], column_count: int | None = None) -> SparseMatrix:
        """Return a matrix with the same rows that has only the entries in `mask`."""
        entries = np.flatnonzero(mask)
        return SparseMatrix(
            entries.searchsorted(self.row_offsets),
            self.column_indices[entries],
            self.values[entries],
            self.column_count if column_count is None else column_count,
        )

    def split_rows(self, max_bytes: int, max_row_count: int | None = None) -> Iterator[SparseMatrix]:
        """Yield at least 1 slice of consecutive rows, without copying. Only a single row can exceed `max_bytes`."""
        if self.nbytes <= max_bytes and len(self) <= (max_row_count or len(self)):
            yield self
            return
        byte_offsets = _ENTRY_BYTES * self.row_offsets + _ROW_BYTES * np.arange(len(self) + 1)
        start = 0
        while start < len(self):
            stop = int(byte_offsets.searchsorted(byte_offsets[start] + max_bytes, "right")) - 1
            stop = max(start + 1, min(stop, start + (max_row_count or len(self))))
            yield self[start:stop]
            start = stop

    def to_dense(self) -> NDArray[np.float32]:
        """Return the matrix as an array. Raises TooLargeError if that would be far larger."""
        zero_count = len(self) * self.column_count - len(self.values)
        limits.check_limit(zero_count, limits.MAX_ABSENT_KEYS, "zeros of a sparse matrix where an array is required")
        array = np.zeros(self.shape, np.float32)
        array[self.row_indices, self.column_indices] = self.values
        return array

    def copy_rows(self, start: int, target: SparseMatrix) -> int:
        """Copy as many rows from index `start` as fit in the buffers of `target`, and return their number."""
        first_entry = self.row_offsets[start]
        row_offsets = self.row_offsets[start : start + len(target) + 1] - first_entry
        row_count = int(row_offsets.searchsorted(len(target.values), "right")) - 1
        if not row_count:
            raise ValueError(f"row {start} has {row_offsets[1]} entries, expected at most {len(target.values)}")
        entry_count = row_offsets[row_count]
        target.row_offsets[: len(row_offsets)] = row_offsets
        target.column_indices[:entry_count] = self.column_indices[first_entry : first_entry + entry_count]
        target.values[:entry_count] = self.values[first_entry : first_entry + entry_count]
        return row_count


@dataclass(frozen=True, slots=True)
class SparseFeatures:
    """The features of a network that has a sparse input layer. Both parts have the same rows."""

    dense: NDArray[Any]  # (row_count, feature_count); it may have no columns
    sparse: SparseMatrix

    @property
    def nbytes(self) -> int:
        return self.dense.nbytes + self.sparse.nbytes

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, row_indices: slice | NDArray[Any]) -> SparseFeatures:
        return SparseFeatures(self.dense[row_indices], self.sparse[row_indices])


@dataclass(frozen=True, slots=True)
class TextFeatures:
    """`SparseFeatures` whose sparse part is computed on demand, because it is many times larger than the text."""

    dense: NDArray[Any]
    texts: NDArray[np.object_]  # (row_count, text_column_count)
    encode_chunks: Callable[[NDArray[np.object_]], Iterator[SparseMatrix]]

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, row_indices: slice | NDArray[Any]) -> TextFeatures:
        return TextFeatures(self.dense[row_indices], self.texts[row_indices], self.encode_chunks)

    def iterate_chunks(self) -> Iterator[tuple[slice, SparseFeatures]]:
        """Yield consecutive ranges of rows, and their features."""
        start = 0
        for sparse in self.encode_chunks(self.texts):
            rows = slice(start, start + len(sparse))
            yield rows, SparseFeatures(self.dense[rows], sparse)
            start = rows.stop


type Features = NDArray[Any] | SparseFeatures | TextFeatures


def get_dense_features(features: Features) -> NDArray[Any]:
    return features if isinstance(features, np.ndarray) else features.dense


def combine_features(dense: NDArray[Any], sparse: SparseMatrix | None) -> Features:
    return dense if sparse is None else SparseFeatures(dense, sparse)


def concatenate_features(parts: Sequence[Features]) -> Features:
    """Return the rows of all `parts`, which must have the same type."""
    dense = np.concatenate([get_dense_features(part) for part in parts])
    if text_parts := [part for part in parts if isinstance(part, TextFeatures)]:
        return replace(text_parts[0], dense=dense, texts=np.concatenate([part.texts for part in text_parts]))
    matrices = [part.sparse for part in parts if isinstance(part, SparseFeatures)]
    return SparseFeatures(dense, SparseMatrix.concatenate(matrices)) if matrices else dense


def count_values_per_row(features: Features) -> int:
    """Return the mean number of stored values in a row, and at least 1."""
    if isinstance(features, SparseFeatures):
        return int(features.dense.shape[1]) + len(features.sparse.values) // len(features) + 1
    return int(get_dense_features(features).shape[1])


def compute_row_offsets(row_lengths: NDArray[Any]) -> NDArray[np.int64]:
    """Return the `row_offsets` of a matrix whose rows have these numbers of entries."""
    return np.cumulative_sum(row_lengths, dtype=np.int64, include_initial=True)


def _to_float32(values: NDArray[Any]) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):  # the encoder rejects an infinite value, and names its cell
        return values.astype(np.float32, copy=False)
