"""The inputs of a version that was trained on a sparse matrix: which columns it uses, and how it scales them."""

from collections.abc import Iterator
from functools import cached_property

import msgspec
import numpy as np

from neurond_models import limits
from neurond_models.data import Array, Data, get_default_column_name
from neurond_models.errors import InvalidDataError
from neurond_models.features.column_encoders import MIN_ROWS_FOR_RARE_LEVELS
from neurond_models.sparse_matrix import SparseMatrix

_MAX_INPUT_COUNT = 2**17
_MIN_COLUMN_FREQUENCY = 2
# Columns keep their relative scales, which may be weights such as TF-IDF, up to this factor from the median.
_MAX_SCALE_RATIO = 3
_MAX_SCALED_VALUE = 1e15  # so that no sum in the network overflows
_CHUNK_BYTES = 2**22


class SparseEncoder(msgspec.Struct, dict=True):
    """Selects and scales columns. They are not centered, so zeros stay zeros. The fields are stored in version files.

    Attributes:
        column_count: The number of columns of the training matrix.
        column_bytes: The ascending indices of the columns that are inputs, as little-endian int32.
        multiplier_bytes: The factor of each input, as little-endian float32.
    """

    column_count: int
    column_bytes: bytes = msgspec.field(name="columns")
    multiplier_bytes: bytes = msgspec.field(name="multipliers")

    @classmethod
    def fit(cls, matrix: SparseMatrix, row_indices: Array, *, standardize: bool) -> SparseEncoder:
        """Return an encoder for the most frequent columns in the rows `row_indices`."""
        _check_magnitude(matrix)
        if len(row_indices) < len(matrix):
            matrix = matrix[row_indices]
        columns, row_counts = np.unique(matrix.column_indices[np.abs(matrix.values) > 0], return_counts=True)
        if not len(columns):
            raise InvalidDataError("the sparse matrix has no nonzero value to learn from")
        min_count = _MIN_COLUMN_FREQUENCY if len(matrix) >= MIN_ROWS_FOR_RARE_LEVELS else 1
        input_count = min(_MAX_INPUT_COUNT, int(np.count_nonzero(row_counts >= min(min_count, int(row_counts.max())))))
        selected = np.sort((-row_counts).argsort(kind="stable")[:input_count])
        multipliers = np.ones(input_count, "<f4")
        encoder = cls(matrix.column_count, columns[selected].astype("<i4").tobytes(), multipliers.tobytes())
        if not standardize:
            return encoder

        sums_of_squares = np.zeros(input_count)
        for chunk in encoder._iterate_encoded_chunks(matrix):
            sums_of_squares += np.bincount(chunk.column_indices, chunk.values.astype(np.float64) ** 2, input_count)
        scales = np.sqrt(sums_of_squares / row_counts[selected])
        relative_scales = (scales / np.median(scales)).clip(1 / _MAX_SCALE_RATIO, _MAX_SCALE_RATIO)
        # The rows get a mean squared norm of 1.
        row_norm = np.sqrt((relative_scales**2 * row_counts[selected]).sum() / len(matrix))
        multipliers[:] = np.minimum(relative_scales / scales / row_norm, limits.MAX_MAGNITUDE)
        return cls(encoder.column_count, encoder.column_bytes, multipliers.tobytes())

    @cached_property
    def columns(self) -> Array:
        return np.frombuffer(self.column_bytes, "<i4")

    @cached_property
    def multipliers(self) -> Array:
        return np.frombuffer(self.multiplier_bytes, "<f4")

    @property
    def input_count(self) -> int:
        return len(self.columns)

    def validate(self) -> None:
        """Raise ValueError unless the stored fields are consistent."""
        bounded_columns = np.r_[-1, self.columns, min(self.column_count, limits.MAX_SPARSE_COLUMNS)]
        is_ascending = (bounded_columns[1:] > bounded_columns[:-1]).all()
        if not (is_ascending and 0 < self.input_count == len(self.multipliers) and np.isfinite(self.multipliers).all()):
            raise ValueError("the columns of the sparse matrix are invalid")

    def convert_to_matrix(self, data: Data) -> SparseMatrix:
        """Return a sparse matrix, or a numeric array, as a sparse matrix. It must have the training matrix's width."""
        is_numeric_array = isinstance(data, np.ndarray) and data.dtype.kind in "biuf"
        if not (is_numeric_array or isinstance(data, SparseMatrix)):
            raise InvalidDataError(
                "the model was trained on a sparse matrix, so the data must be a sparse matrix or a numeric array "
                f"with {self.column_count:,} columns, not a table or records"
            )
        assert isinstance(data, np.ndarray | SparseMatrix)
        if data.shape[1:] != (self.column_count,):
            raise InvalidDataError(
                f"the model takes {self.column_count:,} columns, as a matrix shaped (rows, {self.column_count}), "
                f"not {data.shape}"
            )
        if not len(data):
            raise InvalidDataError("the data has no rows")
        return SparseMatrix.from_dense(data) if isinstance(data, np.ndarray) else data

    def encode_rows(self, data: Data) -> SparseMatrix:
        """Return the scaled inputs, which have `input_count` columns. NaN, which is a missing value, becomes 0."""
        matrix = self.convert_to_matrix(data)
        _check_magnitude(matrix)
        return SparseMatrix.concatenate(list(self._iterate_encoded_chunks(matrix)))

    def _iterate_encoded_chunks(self, matrix: SparseMatrix) -> Iterator[SparseMatrix]:
        for chunk in matrix.split_rows(_CHUNK_BYTES):
            input_indices = self.columns[:-1].searchsorted(chunk.column_indices).astype(np.int32)
            is_input = (self.columns[input_indices] == chunk.column_indices) & (np.abs(chunk.values) > 0)
            with np.errstate(over="ignore"):
                values = (chunk.values * self.multipliers[input_indices]).clip(-_MAX_SCALED_VALUE, _MAX_SCALED_VALUE)
            yield SparseMatrix(chunk.row_offsets, input_indices, values, self.input_count).select_entries(is_input)


def _check_magnitude(matrix: SparseMatrix) -> None:
    is_too_large = np.abs(matrix.values) > limits.MAX_MAGNITUDE
    if is_too_large.any():
        entry = is_too_large.argmax()
        raise InvalidDataError.from_cell(
            matrix.row_offsets.searchsorted(entry, "right") - 1,
            get_default_column_name(matrix.column_indices[entry]),
            "OUT_OF_RANGE",
            f"{matrix.values[entry]:g} is outside the range ±{limits.MAX_MAGNITUDE:g}",
        )
