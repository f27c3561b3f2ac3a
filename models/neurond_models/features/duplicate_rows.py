"""Finds duplicate rows that chance cannot explain. A held-out copy of a training row would inflate the metrics.

Rows that are equal by chance also recur in new data, so they count as independent.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array, Column
from neurond_models.features.splits import sample_rows
from neurond_models.sparse_matrix import SparseMatrix

_FIRST_BLOCK_COLUMN_COUNT = 4
_MAX_BLOCK_CELL_COUNT = 2**18
_MAX_SAMPLE_SIZE = 10_000
# Up to this many rows with a duplicate cannot affect the metrics.
_MAX_NEGLIGIBLE_ROW_COUNT = 4
# A row that makes up more than this fraction of the data is a common case, not a copy.
_MAX_COPY_FRACTION = 0.1
# A numeric column is continuous if the median gap between its values is this many times the smallest.
_MIN_CONTINUOUS_GAP_RATIO = 50
_PROJECTION_WIDTH = 16
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class _FeatureTable:
    """Reads the cells of a matrix of shape (row_count, column_count), or of a list of columns."""

    features: Array | Sequence[Column]

    def shuffle_columns(self) -> Array:
        """Return all column indices in a fixed random order, since adjacent pixels are often equal."""
        column_count = self.features.shape[1] if isinstance(self.features, np.ndarray) else len(self.features)
        return np.random.default_rng(0).permutation(column_count)

    def read_cells(self, row_indices: Array, column_indices: Array) -> Array:
        """Return float64 of shape (len(column_indices), len(row_indices)), with identical bits for equal cells."""
        cells = np.empty((len(column_indices), len(row_indices)))
        if isinstance(self.features, np.ndarray):
            cells[:] = self.features[row_indices[:, None], column_indices].T
        else:
            for column_cells, column_index in zip(cells, column_indices.tolist(), strict=True):
                column = self.features[column_index][row_indices]
                column_cells[:] = column.values
                column_cells[column.get_missing_mask()] = np.nan
        cells[np.isnan(cells)] = np.nan
        cells[cells == 0] = 0  # -0.0 has other bits.
        return cells


def find_original_rows(features: Array | Sequence[Column], y_true: Array | None, row_indices: Array) -> Array | None:
    """Return, for each of `row_indices`, the index into `row_indices` of the first row with the same values.

    Return None if chance explains the duplicates. `features` is an array or the feature columns. It and `y_true` cover
    all rows. Rows with the same features are copies only if all their labels agree.
    """
    table = _FeatureTable(features.reshape(len(features), -1) if isinstance(features, np.ndarray) else features)
    row_count = len(row_indices)
    candidates, hashes = _find_repeated_rows(table, row_indices)
    if len(candidates) <= _MAX_NEGLIGIBLE_ROW_COUNT:
        return None

    _, first_indices, set_indices, set_sizes = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    originals = candidates[first_indices][set_indices]
    is_copy_set = set_sizes <= _MAX_COPY_FRACTION * row_count
    if y_true is not None:
        is_label_different = y_true[row_indices[candidates]] != y_true[row_indices[originals]]
        is_copy_set[set_indices[is_label_different.reshape(len(candidates), -1).any(axis=1)]] = False
    is_copy = is_copy_set[set_indices]

    original_indices = np.arange(row_count)
    original_indices[candidates[is_copy]] = originals[is_copy]
    return None if _is_explained_by_chance(table, row_indices, original_indices) else original_indices


def project_sparse_rows(matrix: SparseMatrix) -> Array:
    """Return a narrow array in which 2 rows are equal if they are in `matrix`.

    Each of its columns is a randomly weighted sum of a part of the matrix's columns.
    """
    parts = []
    for chunk in matrix.split_rows(8 * _MAX_BLOCK_CELL_COUNT):
        hashes: Array = (chunk.column_indices.astype(np.uint64) + 1) * _HASH_MULTIPLIER
        hashes = (hashes ^ hashes >> 32) * _HASH_MULTIPLIER >> 32
        cell_indices = chunk.row_indices * _PROJECTION_WIDTH + (hashes % _PROJECTION_WIDTH).astype(np.int64)
        parts.append(np.bincount(cell_indices, (hashes + 1.0) * chunk.values, len(chunk) * _PROJECTION_WIDTH))
    return np.concatenate(parts).reshape(len(matrix), _PROJECTION_WIDTH)


def _find_repeated_rows(table: _FeatureTable, row_indices: Array) -> tuple[Array, Array]:
    """Return the indices into `row_indices` of the rows whose features occur more than once, and their hashes.

    Each block of columns eliminates the rows that it makes unique, so most cells of a large table are never read.
    A table with few distinct rows gives no rows: it enumerates a small population.
    """
    candidates = np.arange(len(row_indices))
    hashes = np.zeros(len(row_indices), np.uint64)
    remaining_columns = table.shuffle_columns()
    block_size = _FIRST_BLOCK_COLUMN_COUNT
    while len(remaining_columns) and len(candidates):
        hashes += _hash_rows(table, row_indices[candidates], remaining_columns[:block_size])
        remaining_columns = remaining_columns[block_size:]
        block_size *= 2

        sorted_hashes = np.sort(hashes)
        is_repeat = sorted_hashes[1:] == sorted_hashes[:-1]
        distinct_count = len(row_indices) - np.count_nonzero(is_repeat)
        if not is_repeat.any() or (not len(remaining_columns) and distinct_count <= 2 * math.sqrt(len(row_indices))):
            return candidates[:0], hashes[:0]
        # Eliminating rows is slower than sorting, so it waits until it can remove many.
        if not len(remaining_columns) or is_repeat.mean() < 0.5:
            is_repeated = np.zeros(len(hashes), np.bool)
            is_repeated[hashes.argsort()] = np.append(is_repeat, False) | np.append(False, is_repeat)
            candidates = candidates[is_repeated]
            hashes = hashes[is_repeated]
    return candidates, hashes


def _hash_rows(table: _FeatureTable, row_indices: Array, column_indices: Array) -> Array:
    """Return the sum of the hashes of each row's cells, as uint64 of shape (len(row_indices),)."""
    hashes = np.empty(len(row_indices), np.uint64)
    column_salts = (column_indices[:, None].astype(np.uint64) + 1) * _HASH_MULTIPLIER
    chunk_size = max(1, _MAX_BLOCK_CELL_COUNT // len(column_indices))
    for start in range(0, len(row_indices), chunk_size):
        row_slice = slice(start, start + chunk_size)
        bits = table.read_cells(row_indices[row_slice], column_indices).view(np.uint64)
        bits += column_salts
        for _ in range(2):
            bits ^= bits >> 32
            bits *= _HASH_MULTIPLIER
        bits ^= bits >> 32
        hashes[row_slice] = bits.sum(axis=0)
    return hashes


def _is_explained_by_chance(table: _FeatureTable, row_indices: Array, original_indices: Array) -> bool:
    """Return whether independent columns with the same distributions would give about as many rows a duplicate."""
    sample = sample_rows(np.arange(len(row_indices)), _MAX_SAMPLE_SIZE)
    sample_originals = original_indices[sample]
    actual_count = np.count_nonzero(np.bincount(original_indices)[sample_originals] > 1)
    if actual_count <= _MAX_NEGLIGIBLE_ROW_COUNT:
        return True

    sampled_copy_counts = np.bincount(sample_originals)[sample_originals]
    expected_match_counts = np.full(len(sample), float(len(row_indices)))
    for column_indices in table.shuffle_columns()[:, None]:
        (cells,) = table.read_cells(row_indices[sample], column_indices)
        values, value_indices, value_counts = np.unique(cells, return_inverse=True, return_counts=True)
        match_counts = value_counts[value_indices]
        if _is_continuous(values):
            match_counts -= sampled_copy_counts  # Its own copies do not make such a value likely.
        expected_match_counts *= match_counts / len(sample)
        expected_count = -np.expm1(-expected_match_counts).sum()
        # The factor 2 allows for correlated columns. More columns can only lower `expected_count`.
        if actual_count > 2 * expected_count + 4 * math.sqrt(expected_count) + _MAX_NEGLIGIBLE_ROW_COUNT:
            return False
    return True


def _is_continuous(sorted_values: Array) -> bool:
    gaps = np.diff(sorted_values[np.isfinite(sorted_values)])
    return bool(len(gaps) and np.median(gaps) > _MIN_CONTINUOUS_GAP_RATIO * gaps.min())
