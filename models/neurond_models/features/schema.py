"""The input columns of a version, and the conversion of any form of data to a feature matrix."""

import contextlib
import math
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec
import numpy as np

from neurond_models.cancellation import check_cancelled
from neurond_models.column_matching import find_columns, select_by_name
from neurond_models.data import (
    Array,
    Column,
    Columns,
    Data,
    Records,
    convert_to_columns,
    count_rows,
    densify,
    get_default_column_name,
)
from neurond_models.errors import InvalidDataError
from neurond_models.features import pixel_scale
from neurond_models.features.column_encoders import AnyColumnEncoder, NumberEncoder
from neurond_models.features.sparse_encoder import SparseEncoder
from neurond_models.sparse_matrix import Features, SparseFeatures, SparseMatrix

# The dtypes that kernels read without conversion.
_NATIVE_DTYPES = frozenset(map(np.dtype, (np.uint8, np.float32, np.float64)))
_CHUNK_CELL_COUNT = 2**18
_MIN_TABLE_CHUNK_ROW_COUNT = 256


class TimeDefault(msgspec.Struct):
    """The features of a row whose time column, `name`, is absent or missing. The fields are stored in version files."""

    name: str
    features: tuple[float, ...]


class Schema(msgspec.Struct, dict=True):
    """The input columns of a version. The fields are stored in version files.

    Attributes:
        column_encoders: One encoder for each input column. Each produces one or more features.
        shape: The shape of one row if the version was trained on an array, otherwise empty.
        array_width: The column count of the training array if some of its columns were not inputs, otherwise 0.
        time_default: Set if the time column is an input. It is the only input that the data may lack.
        pixel_range: The values of black and white, if the rows are images that `convert_pixels` applies to.
        sparse_encoder: Set if the version was trained on a sparse matrix. It then has no `column_encoders`.
    """

    column_encoders: tuple[AnyColumnEncoder, ...] = msgspec.field(name="coders")
    shape: tuple[int, ...] = ()
    array_width: int = 0
    time_default: TimeDefault | None = None
    pixel_range: tuple[float, float] | None = None
    sparse_encoder: SparseEncoder | None = msgspec.field(default=None, name="sparse")

    @cached_property
    def column_names(self) -> list[str]:
        return [encoder.name for encoder in self.column_encoders]

    @cached_property
    def required_column_names(self) -> list[str]:
        return [name for name in self.column_names if not self.time_default or name != self.time_default.name]

    @cached_property
    def time_feature_slice(self) -> slice:
        """The features of the time column. Raises ValueError if `time_default` names no input."""
        assert self.time_default is not None
        column_index = self.column_names.index(self.time_default.name)
        return slice(*self.source_column_indices.searchsorted([column_index, column_index + 1]).tolist())

    @cached_property
    def feature_names(self) -> list[str]:
        return [name for encoder in self.column_encoders for name in encoder.feature_names]

    @cached_property
    def source_column_indices(self) -> Array:
        """The index of the column that each feature comes from, shape (feature_count,)."""
        feature_counts = [len(encoder.feature_names) for encoder in self.column_encoders]
        return np.repeat(np.arange(len(self.column_encoders)), np.array(feature_counts, np.int64))

    @cached_property
    def level_counts(self) -> Array:
        """The number of codes of each feature, or 0 for a numeric feature, shape (feature_count,)."""
        column_level_counts = np.array([encoder.level_count for encoder in self.column_encoders], np.int64)
        return column_level_counts[self.source_column_indices]

    @cached_property
    def chunk_row_count(self) -> int:
        """The number of rows that `iterate_chunks` yields at a time."""
        min_row_count = 1 if self.shape else _MIN_TABLE_CHUNK_ROW_COUNT
        return max(min_row_count, _CHUNK_CELL_COUNT // max(1, len(self.feature_names)))

    @cached_property
    def is_all_numeric(self) -> bool:
        return not self.time_default and all(isinstance(encoder, NumberEncoder) for encoder in self.column_encoders)

    @cached_property
    def _get_cells(self) -> Callable[[Mapping[str, Any]], tuple[Any, ...]]:
        """Returns the cells of a record, and the first again, because `itemgetter` gives no tuple for 1 name."""
        return itemgetter(*self.column_names, self.column_names[0])

    @cached_property
    def _value_encoders(self) -> list[Callable[[Any], Sequence[float]]]:
        return [encoder.encode_value for encoder in self.column_encoders]

    @cached_property
    def _numeric_row_format(self) -> struct.Struct:
        return struct.Struct(f"{len(self.column_encoders)}d")

    @classmethod
    def from_array_shape(cls, shape: tuple[int, ...]) -> Schema:
        """Return the schema of a numeric array whose rows have `shape`."""
        encoders = tuple(NumberEncoder(get_default_column_name(index)) for index in range(math.prod(shape)))
        return cls(encoders, shape)

    def is_numeric_array(self, data: Data) -> bool:
        """Return whether `data` is an array whose values are already the features."""
        return isinstance(data, np.ndarray) and self.is_all_numeric and data.dtype.kind in "biuf"

    def name_array_columns[Form: Data](self, data: Form) -> Form | Columns:
        """Return an array with `array_width` columns, or without the time column, as named columns.

        Any other `data` is returned unchanged.
        """
        if not isinstance(data, np.ndarray):
            return data
        column_count = math.prod(data.shape[1:])
        if data.ndim > 1 and column_count == self.array_width:
            return convert_to_columns(data)
        if self.time_default and data.ndim and data.size and column_count == len(self.required_column_names):
            return dict(zip(self.required_column_names, convert_to_columns(data).values(), strict=True))
        return data

    def build_features(self, data: Data) -> Features:
        """Return what the network takes: the result of `build_matrix`, and any sparse inputs."""
        if self.sparse_encoder is None:
            return self.build_matrix(data)
        sparse = self.sparse_encoder.encode_rows(data)
        return SparseFeatures(np.empty((len(sparse), 0), np.float32), sparse)

    def build_zero_row(self) -> Features:
        """Return features of 1 row that are all 0."""
        dense = np.zeros((1, len(self.feature_names)))
        if self.sparse_encoder is None:
            return dense
        sparse = replace(SparseMatrix.from_dense(np.zeros((1, 1))), column_count=self.sparse_encoder.input_count)
        return SparseFeatures(dense, sparse)

    def build_matrix(self, data: Data) -> Array:
        """Return the features as a C-contiguous uint8, float32 or float64 array of shape (row_count, feature_count).

        An array that already has this form is not copied.
        """
        if isinstance(data, np.ndarray):
            if not data.size:
                raise InvalidDataError("the data is empty")
            if data.ndim != 2 or data.shape[1] != len(self.column_encoders):
                named_data = self.name_array_columns(data)
                if named_data is not data:
                    return self._concatenate_chunks(named_data)
                data = self._flatten_rows(data)
            data = self.convert_pixels(data)
            if self.is_all_numeric and data.dtype in _NATIVE_DTYPES and data.flags.c_contiguous:
                return data
            if self.is_numeric_array(data):
                return np.ascontiguousarray(data, data.dtype if data.dtype in _NATIVE_DTYPES else np.float64)
        elif isinstance(data, SparseMatrix):
            return self.build_matrix(data.to_dense())
        elif not count_rows(data):
            raise InvalidDataError("the data has no rows")
        elif not isinstance(data, Mapping):
            return self.convert_pixels(self._encode_records(data))
        return self.convert_pixels(self._concatenate_chunks(data))

    def convert_pixels(self, rows: Array) -> Array:
        """Return `rows` in the version's pixel range, if it has one."""
        return rows if self.pixel_range is None else pixel_scale.convert_pixels(rows, self.pixel_range)

    def iterate_chunks(self, data: Data) -> Iterator[Array]:
        """Yield the rows of `build_matrix(data)`, `chunk_row_count` at a time, to bound the memory in use."""
        chunk_size = self.chunk_row_count
        if isinstance(data, np.ndarray) and self.is_numeric_array(data):
            for start in range(0, len(data), chunk_size):
                yield self.build_matrix(data[start : start + chunk_size])
            return
        columns = self.select_columns(data)
        encoded_columns = [encoder.encode_column(columns[encoder.name]) for encoder in self.column_encoders]
        for start in range(0, len(columns[self.column_names[0]]), chunk_size):
            row_slice = slice(start, start + chunk_size)
            blocks = [
                table[row_slice].T if codes is None else table.take(codes[row_slice], 0).T
                for table, codes in encoded_columns
            ]
            yield self._fill_missing_times(np.ascontiguousarray(np.concatenate(blocks, dtype=np.float64).T))

    def select_columns(self, data: Data) -> Columns:
        """Return the input columns of `data`, keyed by `column_names`. An array's columns are matched by index."""
        data = self.name_array_columns(densify(data))
        if isinstance(data, np.ndarray):
            columns = convert_to_columns(self._flatten_rows(data))
            return dict(zip(self.column_names, columns.values(), strict=False))
        if isinstance(data, Mapping):
            if self._lacks_time_column(data):
                data = self._add_time_column(data, Column(np.full(count_rows(data), np.nan)))
            return dict(zip(self.column_names, select_by_name(data, self.column_names), strict=True))
        records = [
            dict(zip(self.column_names, self._select_cells(row_index, record), strict=True))
            for row_index, record in enumerate(data)
        ]
        return convert_to_columns(records)

    def _concatenate_chunks(self, data: Data) -> Array:
        row_count = count_rows(data)
        chunks = self.iterate_chunks(data)
        first_chunk = next(chunks)
        if len(first_chunk) == row_count:
            return first_chunk
        matrix = np.empty((row_count, len(self.feature_names)))
        start = 0
        for chunk in chain([first_chunk], chunks):
            check_cancelled()
            matrix[start : start + len(chunk)] = chunk
            start += len(chunk)
        return matrix

    def _flatten_rows(self, array: Array) -> Array:
        """Return `array` with shape (row_count, column_count). Its rows must be flat or have `shape`."""
        column_count = len(self.column_encoders)
        actual_sizes = [size for size in array.shape[1:] if size != 1]
        expected_sizes = [size for size in self.shape if size != 1]
        has_valid_axes = array.ndim > 0 and (len(actual_sizes) <= 1 or actual_sizes == expected_sizes)
        if not has_valid_axes or math.prod(array.shape[1:]) != column_count:
            row_shape = ", ".join(map(str, self.shape or (column_count,)))
            raise InvalidDataError(
                f"the model takes {column_count} columns, as an array shaped (rows, {row_shape}), not {array.shape}"
            )
        return array.reshape(len(array), column_count)

    def _select_cells(self, row_index: int, record: Mapping[str, Any]) -> Sequence[Any]:
        try:
            return self._get_cells(record)[:-1]  # fast path: every name matches exactly
        except KeyError:
            if self._lacks_time_column(record):
                record = self._add_time_column(record, None)
            return select_by_name(record, self.column_names, row_index=row_index)

    def _encode_records(self, records: Records) -> Array:
        chunk_size = self.chunk_row_count
        if len(records) <= chunk_size:
            return self._encode_record_chunk(records, 0)
        matrix = np.empty((len(records), len(self.feature_names)))
        for start in range(0, len(records), chunk_size):
            check_cancelled()
            matrix[start : start + chunk_size] = self._encode_record_chunk(records[start : start + chunk_size], start)
        return matrix

    def _encode_record_chunk(self, records: Records, first_row_index: int) -> Array:
        if self.is_all_numeric:
            # Text, missing values and inexact names raise these errors, and need the general loop.
            with contextlib.suppress(KeyError, struct.error):
                return self._pack_numeric_records(records)
        features: list[float] = []
        value_encoders = self._value_encoders
        for row_index, record in enumerate(records, first_row_index):
            for encode_value, value in zip(value_encoders, self._select_cells(row_index, record), strict=True):
                try:
                    features += encode_value(value)
                except ValueError, TypeError, OverflowError:
                    encoder = self.column_encoders[value_encoders.index(encode_value)]
                    raise encoder.build_error(row_index, value) from None
        matrix = np.array(features, np.float64).reshape(len(records), len(self.feature_names))
        return self._fill_missing_times(matrix) if self.time_default else matrix

    def _pack_numeric_records(self, records: Records) -> Array:
        row_format = self._numeric_row_format
        matrix = np.empty((len(records), len(self.column_encoders)))
        for row_index, record in enumerate(records):
            row_format.pack_into(matrix, row_index * row_format.size, *self._get_cells(record)[:-1])
        return matrix

    def _lacks_time_column(self, table: Mapping[str, Any]) -> bool:
        return self.time_default is not None and self.time_default.name not in find_columns(table, self.column_names)

    def _add_time_column[Value](self, table: Mapping[str, Value], value: Value) -> dict[str, Value]:
        assert self.time_default is not None
        return {**table, self.time_default.name: value}

    def _fill_missing_times(self, matrix: Array) -> Array:
        """Return `matrix`, with `time_default` written in place where the time is missing."""
        if self.time_default:
            time_features = matrix[:, self.time_feature_slice]
            np.copyto(time_features, self.time_default.features, where=np.isnan(time_features))
        return matrix
