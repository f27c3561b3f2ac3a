"""Encodes arrays and rows as messages, and decodes them.

Decoding validates every shape, length and index, because kernels do not check bounds.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

import msgspec
import numpy as np

from neurond.v1 import data_pb2
from neurond_models.cancellation import check_cancelled
from neurond_models.data import (
    UNKNOWN_DATE_ORDER,
    Array,
    Column,
    Columns,
    Data,
    Records,
    ValueFormat,
    count_rows,
    take_rows,
)
from neurond_models.errors import InvalidDataError
from neurond_models.scalars import convert_to_scalar
from neurond_models.sparse_matrix import SparseMatrix

# Small enough that a chunk stays in the CPU cache while it is copied, and is sent while the next one is encoded.
CHUNK_BYTES = 2**20

_INTEGER_DTYPE_NAMES = [f"{prefix}int{bit_count}" for prefix in ("", "u") for bit_count in (8, 16, 32, 64)]
_WIRE_DTYPES = {
    name: np.dtype(name) for name in ("float32", "float64", "bool", "datetime64[us]", *_INTEGER_DTYPE_NAMES)
}
_WIRE_DTYPE_NAMES = {dtype: name for name, dtype in _WIRE_DTYPES.items()}  # `dtype.name` takes microseconds
_LIST_FIELD_DTYPES = {"numbers": np.float64, "integers": np.int64, "booleans": np.bool, "texts": object}
_LIST_FIELDS_BY_DTYPE_KIND = {"f": "numbers", "i": "integers", "u": "integers", "b": "booleans"}
_MAX_DIMENSIONS = 8
# A library call holds the GIL until it returns, so larger inputs are converted in several calls.
_MAX_LIST_ITEMS = 2**16
_MAX_JSON_CHARACTERS = 2**22
# The exclusive limit on the product of the nonzero dimensions of an empty array.
_EMPTY_ARRAY_SIZE_LIMIT = 2**24
_FORMAT_CHOICES = {"decimal": ("", ".", ","), "date_order": ("", "dmy", "mdy", "ymd", UNKNOWN_DATE_ORDER)}
_MAX_UNIT_LENGTH = 16
_INFINITIES = frozenset({math.inf, -math.inf})


def encode_array(array: Array, raw: bool = True, out: data_pb2.Array | None = None) -> data_pb2.Array:
    """Return `array` as a message: numbers as bytes if `raw`, or else as a list, which is readable in JSON.

    Passing a field of the parent message as `out` avoids a copy.
    """
    message = data_pb2.Array() if out is None else out
    message.shape.extend(array.shape)
    dtype_kind = array.dtype.kind
    if dtype_kind in "OUT":  # objects and strings
        message.texts.extend(array.ravel().tolist())
    elif raw or dtype_kind not in _LIST_FIELDS_BY_DTYPE_KIND or (dtype_kind == "u" and array.max(initial=0) >= 2**63):
        message.dtype, array = to_wire_dtype(array)
        message.raw = array.tobytes()
    else:
        list_field = getattr(message, _LIST_FIELDS_BY_DTYPE_KIND[dtype_kind])
        items = array.ravel()
        for start in range(0, len(items), _MAX_LIST_ITEMS):
            check_cancelled()
            list_field.extend(items[start : start + _MAX_LIST_ITEMS].tolist())
    return message


def to_wire_dtype(array: Array) -> tuple[str, Array]:
    """Return the name of the closest dtype that `Array.raw` supports, and `array` converted to it."""
    if dtype_name := _WIRE_DTYPE_NAMES.get(array.dtype):
        return dtype_name, array
    if array.dtype.kind == "f":
        dtype_name = "float32" if array.itemsize <= 4 else "float64"
    elif array.dtype.kind == "M":
        dtype_name = "datetime64[us]"
    else:
        dtype_name = array.dtype.name
    if dtype_name not in _WIRE_DTYPES:
        raise InvalidDataError(f"an array must hold real numbers, booleans, dates or text, not dtype {array.dtype}")
    return dtype_name, array.astype(dtype_name)


def decode_array(message: data_pb2.Array, field_name: str = "array") -> Array:
    """Return the array in `message`: read-only for raw bytes, and of `str` objects for text.

    Error messages start with `field_name`.
    """
    raw = message.raw
    items: Array
    if message.numbers or message.integers or message.booleans or message.texts:
        list_fields = [name for name in _LIST_FIELD_DTYPES if getattr(message, name)]
        if raw or len(list_fields) > 1:
            raise InvalidDataError(f"{field_name} must set only one of raw, {', '.join(_LIST_FIELD_DTYPES)}")
        items = np.array(getattr(message, list_fields[0])[:], _LIST_FIELD_DTYPES[list_fields[0]])
    elif raw or message.dtype:
        items = _decode_raw_items(raw, message.dtype, field_name)
    else:
        items = _decode_raw_items(raw, "float64", field_name)
    return reshape_checked(items, message.shape[:], field_name)


def _decode_raw_items(raw: bytes, dtype_name: str, field_name: str) -> Array:
    if dtype_name not in _WIRE_DTYPES:
        raise InvalidDataError(f"{field_name}.dtype must be one of {', '.join(_WIRE_DTYPES)}, not {dtype_name!r}")
    dtype = _WIRE_DTYPES[dtype_name]
    if len(raw) % dtype.itemsize:
        raise InvalidDataError(
            f"{field_name} has {len(raw)} bytes, but dtype {dtype_name} needs a multiple of {dtype.itemsize}"
        )
    if dtype_name == "bool":
        # A byte other than 0 or 1 is not a valid bool, and kernels would read it as a number.
        return np.frombuffer(raw, np.uint8).astype(np.bool)
    return np.frombuffer(raw, dtype)


def reshape_checked(items: Array, shape: list[int], field_name: str) -> Array:
    """Validate an untrusted `shape`, and return the flat array `items` reshaped to it. An empty shape keeps it flat."""
    if not shape:
        return items
    if len(shape) > _MAX_DIMENSIONS:
        raise InvalidDataError(f"{field_name}.shape must have at most {_MAX_DIMENSIONS} dimensions, not {len(shape)}")
    if min(shape) < 0:
        raise InvalidDataError(f"{field_name}.shape must have no negative dimension, but is {shape}")
    if math.prod(shape) != len(items):
        raise InvalidDataError(f"{field_name} has {len(items)} items, but the shape {shape} needs {math.prod(shape)}")
    # The message size does not bound the dimensions of an empty array, and callers allocate memory from them.
    if not len(items) and (shape[0] or math.prod(filter(None, shape)) >= _EMPTY_ARRAY_SIZE_LIMIT):
        raise InvalidDataError(f"{field_name} has the shape {shape}, but no items")
    return items.reshape(shape)


def encode_data(data: Data, out: data_pb2.Data | None = None) -> data_pb2.Data:
    """Return `data` as a message. Passing a field of the parent message as `out` avoids a copy."""
    message = data_pb2.Data() if out is None else out
    if isinstance(data, np.ndarray):
        encode_array(data, out=message.array)
    elif isinstance(data, SparseMatrix):
        message.sparse_matrix.column_count = data.column_count
        encode_array(data.row_offsets, out=message.sparse_matrix.row_offsets)
        encode_array(data.column_indices, out=message.sparse_matrix.column_indices)
        encode_array(data.values, out=message.sparse_matrix.values)
    elif isinstance(data, Mapping):
        message.columns.SetInParent()
        for name, column in data.items():
            _encode_column(column, message.columns.columns.add(name=name))
    else:
        message.records = encode_records(data).decode()
    return message


def decode_data(message: data_pb2.Data, field_name: str = "data") -> Data:
    """Return the rows in `message`. A `dataset_id` is an error, because only the server can resolve it."""
    match message.WhichOneof("form"):
        case "array":
            return decode_array(message.array, field_name)
        case "records":
            return _decode_records(message.records, field_name)
        case "columns":
            return _decode_columns(message.columns, field_name)
        case "sparse_matrix":
            return _decode_sparse_matrix(message.sparse_matrix, f"{field_name}.sparse_matrix")
    raise InvalidDataError(f"{field_name} must set one of array, columns, records or sparse_matrix")


def split_data(data: Data, chunk_bytes: int = CHUNK_BYTES, max_row_count: int | None = None) -> Iterator[Data]:
    """Yield consecutive row slices of about `chunk_bytes` each, without copying. Empty data yields 1 chunk."""
    if isinstance(data, SparseMatrix):
        yield from data.split_rows(chunk_bytes, max_row_count)
        return
    row_count = count_rows(data)
    if isinstance(data, Mapping):
        # Every chunk has a message for each column, so a wide table needs larger chunks to amortize them.
        chunk_bytes *= min(1 + len(data) // 256, 16)
    rows_per_chunk = max(1, row_count * chunk_bytes // max(1, estimate_encoded_bytes(data)))
    rows_per_chunk = min(rows_per_chunk, max_row_count or rows_per_chunk)
    for start in range(0, max(row_count, 1), rows_per_chunk):
        yield take_rows(data, slice(start, start + rows_per_chunk))


def estimate_encoded_bytes(data: Data) -> int:
    """Return the approximate encoded size of `data` in bytes. For records, it is extrapolated from up to 16 rows."""
    if isinstance(data, np.ndarray | SparseMatrix):
        return data.nbytes
    if isinstance(data, Mapping):
        return sum(column.values.nbytes + sum(map(len, column.levels or ())) for column in data.values())
    sample = data[:: 1 + len(data) // 16]
    return len(encode_records(sample)) * len(data) // max(1, len(sample))


def check_column_lengths(columns: Columns, field_name: str = "data") -> None:
    """Raise `InvalidDataError` unless all columns have the same length."""
    row_count = count_rows(columns)
    for name, column in columns.items():
        if len(column) != row_count:
            raise InvalidDataError(
                f"{field_name} column {name!r} has {len(column)} rows, but the first column has {row_count}"
            )


def _encode_column(column: Column, message: data_pb2.Column) -> None:
    if column.levels is not None:
        column = column.drop_unused_levels()  # so that a chunk does not carry the levels of all chunks
        message.levels.extend(column.levels or [""])  # without any level, the codes would be decoded as numbers
    encode_array(column.values, out=message.values)
    if column.mask is not None:
        message.missing.extend(np.flatnonzero(column.mask).tolist())
    if column.value_format is not None:
        message.value_format.CopyFrom(data_pb2.ValueFormat(**asdict(column.value_format)))
    if column.is_categorical:
        message.categorical = True


def _decode_sparse_matrix(message: data_pb2.SparseMatrix, location: str) -> SparseMatrix:
    return SparseMatrix.from_arrays(
        decode_array(message.row_offsets, f"{location}.row_offsets"),
        decode_array(message.column_indices, f"{location}.column_indices"),
        decode_array(message.values, f"{location}.values"),
        message.column_count,
        location,
    )


def _decode_columns(message: data_pb2.Columns, field_name: str) -> Columns:
    columns: dict[str, Column] = {}
    for column_message in message.columns:
        location = f"{field_name} column {column_message.name!r}"
        if column_message.name in columns:
            raise InvalidDataError(f"{location} appears twice")
        column = _decode_column(column_message, location)
        if column_message.categorical or column_message.HasField("value_format"):
            value_format = _decode_value_format(column_message, location)
            column = replace(column, value_format=value_format, is_categorical=column_message.categorical)
        columns[column_message.name] = column
    check_column_lengths(columns, field_name)
    return columns


def _decode_column(message: data_pb2.Column, location: str) -> Column:
    values = decode_array(message.values, location)
    if values.ndim != 1:
        raise InvalidDataError(f"{location} must have 1 dimension, but has the shape {list(values.shape)}")
    levels = message.levels[:] or None
    if levels is not None:
        values = _decode_level_codes(values, levels, location)
    elif values.dtype == object:
        text_column = Column.from_values(message.name, values.tolist())
        values = text_column.values
        levels = list(text_column.levels or ())
    if not message.missing:
        return Column(values, levels)

    missing_indices = np.array(message.missing[:], np.int64)
    _check_index_range(missing_indices, 0, len(values), f"{location}: missing row index")
    missing_mask = np.zeros(len(values), np.bool)
    missing_mask[missing_indices] = True
    if levels is not None:
        missing_value = np.array(-1, values.dtype)
    elif values.dtype.kind in "iub":  # integers and booleans have no sentinel value
        return Column(values, mask=missing_mask)
    elif values.dtype.kind == "M":
        missing_value = np.array("NaT", values.dtype)
    else:
        missing_value = np.array(np.nan, values.dtype)
    return Column(np.where(missing_mask, missing_value, values), levels)


def _decode_value_format(column_message: data_pb2.Column, location: str) -> ValueFormat | None:
    if not column_message.HasField("value_format"):
        return None
    message = column_message.value_format
    for name, choices in _FORMAT_CHOICES.items():
        if (value := getattr(message, name)) not in choices:
            raise InvalidDataError(f"{location}: value_format.{name} must be one of {choices}, not {value!r:.80}")
    if len(message.unit) > _MAX_UNIT_LENGTH:
        raise InvalidDataError(
            f"{location}: value_format.unit must have at most {_MAX_UNIT_LENGTH} characters, not {message.unit!r:.80}"
        )
    return ValueFormat(message.decimal, message.date_order, message.unit)


def _decode_level_codes(codes: Array, levels: list[str], location: str) -> Array:
    """Validate `levels` and `codes`, and return the codes as int32."""
    if codes.size and codes.dtype.kind not in "iu":
        raise InvalidDataError(f"{location} has levels, so its values must be integers, not {codes.dtype}")
    if len(set(levels)) != len(levels):
        raise InvalidDataError(f"{location} has duplicate levels")
    _check_index_range(codes, -1, len(levels), f"{location}: level index")
    return codes.astype(np.int32, copy=False)


def _check_index_range(indices: Array, start: int, stop: int, description: str) -> None:
    if not indices.size:
        return
    for index in (int(indices.min()), int(indices.max())):
        if not start <= index < stop:
            raise InvalidDataError(f"{description} {index} is outside the range {start} to {stop - 1}")


def _convert_to_json_value(value: Any) -> Any:
    """Return a JSON-compatible value for a type that msgspec cannot encode, such as those of NumPy and pandas."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if (scalar := convert_to_scalar(value)) is not value:
        return scalar
    raise TypeError(f"a value of type {type(value).__name__} is not a number or text")


_encode_json = msgspec.json.Encoder(enc_hook=_convert_to_json_value, decimal_format="number").encode
_decode_json = msgspec.json.Decoder(list[dict[str, Any]]).decode
_split_json_list = msgspec.json.Decoder(list[msgspec.Raw]).decode
_decode_json_object = msgspec.json.Decoder(dict[str, Any]).decode


def encode_records(records: Records) -> bytes:
    """Return `records` as a JSON list in UTF-8."""
    try:
        json_bytes = _encode_json(records)
    except (TypeError, ValueError) as error:
        raise InvalidDataError(f"the records cannot be sent as JSON: {error}") from None
    if b"null" in json_bytes:  # infinity is encoded as null too, and would be decoded as a missing value
        _reject_infinite_values(records)
    return json_bytes


def normalize_records(records: Records) -> Records:
    """Return `records` as a server would decode them, with only JSON types as values."""
    return _decode_records(encode_records(records), "data")


def _reject_infinite_values(records: Records) -> None:
    for row_index, record in enumerate(records):
        if not isinstance(record, Mapping):
            continue
        for name, value in record.items():
            if isinstance(value, float | np.floating) and value in _INFINITIES:
                raise InvalidDataError.from_cell(row_index, name, "INVALID_VALUE", f"{value} is not a finite number")


def _decode_records(json_text: str | bytes, field_name: str) -> Records:
    try:
        if len(json_text) <= _MAX_JSON_CHARACTERS:
            return _decode_json(json_text)
        records = []
        for record_text in _split_json_list(json_text):
            check_cancelled()
            records.append(_decode_json_object(record_text))
        return records
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidDataError(f"{field_name}.records must be a JSON list of objects: {error}") from None
