"""The size of a `Data` message's rows, determined without decoding them. Invalid messages are left to the decoder."""

from typing import NamedTuple

from neurond.v1 import data_pb2
from neurond_models.errors import NotFoundError
from neurond_server.uploads.spool import SPARSE_ENTRY_WORKING_BYTES, measure_spool
from neurond_server.uploads.upload_directory import UploadDirectory

# The dtypes that kernels read without conversion.
_MATRIX_DTYPES = frozenset({"uint8", "float32", "float64"})
# Python objects: a dict or a list, and a value with its entry in one.
_JSON_CONTAINER_BYTES = 256
_JSON_VALUE_BYTES = 96


class DataSize(NamedTuple):
    # An upper bound.
    row_count: int
    # The memory for decoding that the request's own estimate does not cover.
    decoded_bytes: int = 0
    is_matrix: bool = False


def measure_data(message: data_pb2.Data, uploads: UploadDirectory) -> DataSize:
    """Return the size of the rows in `message`. This blocks if it refers to an upload."""
    match message.WhichOneof("form"):
        case "array":
            return DataSize(_count_array_rows(message.array), is_matrix=message.array.dtype in _MATRIX_DTYPES)
        case "columns" if message.columns.columns:
            return DataSize(_count_array_rows(message.columns.columns[0].values))
        case "sparse_matrix":
            matrix = message.sparse_matrix
            entry_bytes = _count_array_rows(matrix.values) * SPARSE_ENTRY_WORKING_BYTES
            return DataSize(max(0, _count_array_rows(matrix.row_offsets) - 1), entry_bytes)
        case "records":
            text = message.records
            return DataSize(text.count("{"), estimate_json_bytes(text))
        case "dataset_id":
            try:
                row_count, decoded_bytes, array_dtype = measure_spool(uploads.renew_upload(message.dataset_id))
            except NotFoundError:
                return DataSize(0)
            return DataSize(row_count, decoded_bytes, array_dtype in _MATRIX_DTYPES)
    return DataSize(0)


def estimate_json_bytes(text: str) -> int:
    """Return an upper estimate of the memory of the Python objects that the JSON `text` decodes to."""
    container_count = text.count("{") + text.count("[")
    # One character outside Latin-1 widens a whole string.
    text_bytes = len(text) if text.isascii() else 4 * len(text)
    return container_count * _JSON_CONTAINER_BYTES + text.count(",") * _JSON_VALUE_BYTES + text_bytes


def _count_array_rows(array: data_pb2.Array) -> int:
    item_count = len(array.numbers) + len(array.integers) + len(array.booleans) + len(array.texts)
    if not array.shape:
        return item_count or len(array.raw)
    # A shape that exceeds the contents is an invalid argument, not a large call. The test avoids a copy of `raw`.
    row_count = max(0, array.shape[0])
    return row_count if row_count <= 2**16 else min(row_count, item_count or len(array.raw))
