"""Splits a dataset into chunks and serializes them as UploadDataset requests."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from neurond.protocol import data_codec
from neurond.v1 import data_pb2, service_pb2
from neurond_models.data import Array, Column, Data, Table, convert_to_columns
from neurond_models.sparse_matrix import SparseMatrix

# The approximate size of a `Column` message without its name and values.
_COLUMN_OVERHEAD_BYTES = 40
# The field numbers of `UploadDatasetRequest.data.array.raw`.
_RAW_FIELD_PATH = (
    service_pb2.UploadDatasetRequest.DATA_FIELD_NUMBER,
    data_pb2.Data.ARRAY_FIELD_NUMBER,
    data_pb2.Array.RAW_FIELD_NUMBER,
)
_LENGTH_DELIMITED_WIRE_TYPE = 2


def prepare_upload(data: Data) -> Callable[[], Iterator[bytes]]:
    """Return a function that returns an iterator of the serialized requests.

    Records are converted to columns before this returns, so that each column's type is inferred from all rows.
    """
    table = (
        data
        if isinstance(data, np.ndarray | Mapping | SparseMatrix)
        else convert_to_columns(data_codec.normalize_records(data))
    )
    return lambda: map(_serialize_chunk, split_upload(table))


def split_upload(data: Table) -> Iterator[Data]:
    """Yield chunks of about `CHUNK_BYTES`.

    A table is split by column first, because a column in a chunk costs the server more than a row.
    """
    if not isinstance(data, Mapping):
        yield from data_codec.split_data(data)
        return
    group: dict[str, Column] = {}
    group_bytes = 0
    for name, column in data.items():
        column_bytes = data_codec.estimate_encoded_bytes({name: column}) + len(name) + _COLUMN_OVERHEAD_BYTES
        if group and group_bytes + column_bytes > data_codec.CHUNK_BYTES:
            yield from data_codec.split_data(group)
            group = {}
            group_bytes = 0
        group[name] = column
        group_bytes += column_bytes
    yield from data_codec.split_data(group)


def _serialize_chunk(chunk: Data) -> bytes:
    request = service_pb2.UploadDatasetRequest(once=True)
    if not isinstance(chunk, np.ndarray):
        data_codec.encode_data(chunk, request.data)
        return request.SerializeToString()
    request.data.array.shape.extend(chunk.shape)
    request.data.array.dtype, chunk = data_codec.to_wire_dtype(chunk)
    return _append_raw_field(request.SerializeToString(), chunk)


def _append_raw_field(serialized_request: bytes, array: Array) -> bytes:
    """Return the request with `data.array.raw` set to the bytes of `array`, with 1 copy where protobuf makes 4.

    A protobuf parser merges concatenated messages, so the field is appended as a second message.
    """
    header = b""
    for field_number in reversed(_RAW_FIELD_PATH):
        tag = field_number << 3 | _LENGTH_DELIMITED_WIRE_TYPE
        header = _encode_varint(tag) + _encode_varint(len(header) + array.nbytes) + header
    return b"".join((serialized_request, header, np.ascontiguousarray(array).view(np.uint8).data))


def _encode_varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)
