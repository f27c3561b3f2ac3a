"""Conversion between Open Inference Protocol tensors and neurond's rows and answer arrays."""

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from neurond.protocol.data_codec import reshape_checked
from neurond_models.data import Array, Column, Data
from neurond_models.errors import InvalidDataError
from neurond_server.rpc.open_inference import inference_pb2 as pb
from neurond_server.uploads.data_size import DataSize


class _TensorType(NamedTuple):
    dtype: np.dtype[Any]
    # The field of `InferTensorContents` that holds the elements when they are not raw.
    contents_field: str


_TYPES_BY_DATATYPE: Mapping[str, _TensorType] = frozendict(
    BOOL=_TensorType(np.dtype(np.bool), "bool_contents"),
    INT8=_TensorType(np.dtype(np.int8), "int_contents"),
    INT16=_TensorType(np.dtype(np.int16), "int_contents"),
    INT32=_TensorType(np.dtype(np.int32), "int_contents"),
    UINT8=_TensorType(np.dtype(np.uint8), "uint_contents"),
    UINT16=_TensorType(np.dtype(np.uint16), "uint_contents"),
    UINT32=_TensorType(np.dtype(np.uint32), "uint_contents"),
    INT64=_TensorType(np.dtype(np.int64), "int64_contents"),
    UINT64=_TensorType(np.dtype(np.uint64), "uint64_contents"),
    FP16=_TensorType(np.dtype(np.float16), "fp32_contents"),
    FP32=_TensorType(np.dtype(np.float32), "fp32_contents"),
    FP64=_TensorType(np.dtype(np.float64), "fp64_contents"),
    BYTES=_TensorType(np.dtype(object), "bytes_contents"),
)
_DATATYPES_BY_DTYPE = {tensor_type.dtype: datatype for datatype, tensor_type in _TYPES_BY_DATATYPE.items()}
# In raw contents, each BYTES element follows its length, a little-endian integer of this size.
_LENGTH_PREFIX_BYTES = 4
# The memory of the Python objects for short BYTES elements, as a multiple of their raw size.
_RAW_TEXT_EXPANSION = 20
_MAX_CACHED_LAYOUTS = 1024


def get_datatype(array: Array) -> str:
    """Return the protocol's name for the element type of `array`."""
    return _DATATYPES_BY_DTYPE.get(array.dtype, "BYTES")


def decode_inputs(request: pb.ModelInferRequest, column_names: Collection[str]) -> Data:
    """Return the rows of `request`.

    Each input is 1 column, except that a single input whose name is not in `column_names` is an array of all columns.
    """
    # A slice is a list, which is several times faster to iterate over than a repeated field.
    inputs = request.inputs[:]
    raw_contents = request.raw_input_contents[:]
    if not inputs or len(raw_contents) not in (0, len(inputs)):
        raise InvalidDataError(
            f"the request has {len(inputs)} inputs and {len(raw_contents)} raw_input_contents; "
            "expected at least 1 input, and either 0 raw_input_contents or 1 per input"
        )
    if len(inputs) == 1 and inputs[0].name not in column_names:
        return _decode_tensor(inputs[0], raw_contents[0] if raw_contents else None)
    arrays: dict[str, Array] = {}
    for index, tensor in enumerate(inputs):
        if tensor.name in arrays:
            raise InvalidDataError(f"2 inputs have the same name, {tensor.name!r}")
        arrays[tensor.name] = _decode_tensor(tensor, raw_contents[index] if raw_contents else None)
    row_count = len(arrays[inputs[0].name])
    return {name: _convert_to_column(name, array, row_count) for name, array in arrays.items()}


def measure_inputs(request: pb.ModelInferRequest, request_bytes: int) -> DataSize:
    """Return the size of the rows of `request`, whose encoded size is `request_bytes`, without decoding them."""
    inputs = request.inputs
    if not inputs:
        return DataSize(0)
    # Every row takes at least 1 byte, so a larger shape is an invalid argument and not a large call.
    row_count = min(max(0, inputs[0].shape[0]), request_bytes) if inputs[0].shape else request_bytes
    has_raw_text = bool(request.raw_input_contents) and any(tensor.datatype == "BYTES" for tensor in inputs)
    is_matrix = len(inputs) == 1 and inputs[0].datatype in ("UINT8", "FP32", "FP64")
    return DataSize(row_count, _RAW_TEXT_EXPANSION * request_bytes if has_raw_text else 0, is_matrix)


def encode_outputs(model_name: str, number: int, outputs: Mapping[str, Array], raw: bool) -> pb.ModelInferResponse:
    """Return the response of version `number`."""
    layout = tuple([(name, get_datatype(array), array.shape) for name, array in outputs.items()])
    response = pb.ModelInferResponse.FromString(_serialize_empty_response(model_name, number, layout))
    if raw:
        response.raw_output_contents.extend([encode_raw_elements(array) for array in outputs.values()])
        return response
    for output, array in zip(response.outputs[:], outputs.values(), strict=True):
        elements = array.ravel().tolist()
        if output.datatype == "BYTES":
            elements = [text.encode() for text in elements]
        getattr(output.contents, _TYPES_BY_DATATYPE[output.datatype].contents_field).extend(elements)
    return response


@functools.lru_cache(_MAX_CACHED_LAYOUTS)
def _serialize_empty_response(
    model_name: str, number: int, layout: tuple[tuple[str, str, tuple[int, ...]], ...]
) -> bytes:
    """Return a response without elements. Parsing it is several times faster than setting its fields."""
    response = pb.ModelInferResponse(model_name=model_name, model_version=str(number))
    for name, datatype, shape in layout:
        response.outputs.add(name=name, datatype=datatype, shape=shape)
    return response.SerializeToString()


def encode_raw_elements(array: Array) -> bytes:
    """Return the raw contents of `array`. None becomes an empty string."""
    if get_datatype(array) != "BYTES":
        return array.tobytes()
    strings = [(text or "").encode() for text in array.ravel().tolist()]
    return b"".join([len(string).to_bytes(_LENGTH_PREFIX_BYTES, "little") + string for string in strings])


def decode_raw_elements(raw_content: bytes, datatype: str) -> Array:
    """Return the elements as a 1-D array."""
    if datatype == "BYTES":
        return _decode_strings(_split_prefixed_strings(raw_content))
    if datatype == "BOOL":
        return np.not_equal(np.frombuffer(raw_content, np.uint8), 0)
    return np.frombuffer(raw_content, _TYPES_BY_DATATYPE[datatype].dtype)


def get_dtype(datatype: str, field_name: str) -> np.dtype[Any]:
    """Return the dtype for the protocol's `datatype`. The message of an error starts with `field_name`."""
    if datatype not in _TYPES_BY_DATATYPE:
        raise InvalidDataError(
            f"{field_name}: datatype must be one of {', '.join(_TYPES_BY_DATATYPE)}, not {datatype!r}"
        )
    return _TYPES_BY_DATATYPE[datatype].dtype


def _decode_tensor(tensor: pb.ModelInferRequest.InferInputTensor, raw_content: bytes | None) -> Array:
    field_name = f"input {tensor.name!r}"
    datatype = tensor.datatype
    dtype = get_dtype(datatype, field_name)
    try:
        if raw_content is not None:
            elements = decode_raw_elements(raw_content, datatype)
        elif datatype == "BYTES":
            elements = _decode_strings(tensor.contents.bytes_contents)
        else:
            elements = np.array(getattr(tensor.contents, _TYPES_BY_DATATYPE[datatype].contents_field)[:], dtype)
    except (ValueError, OverflowError) as error:
        raise InvalidDataError(f"{field_name} does not contain valid {datatype} elements: {error}") from None
    if datatype == "FP16":
        elements = elements.astype(np.float32)
    return reshape_checked(elements, tensor.shape[:], field_name)


def _decode_strings(strings: Iterable[bytes]) -> Array:
    """An empty string becomes None, which is a missing value."""
    return np.array([string.decode() or None for string in strings], object)


def _split_prefixed_strings(raw_content: bytes) -> list[bytes]:
    strings = []
    offset = 0
    while offset < len(raw_content):
        start = offset + _LENGTH_PREFIX_BYTES
        stop = start + int.from_bytes(raw_content[offset:start], "little")
        if stop > len(raw_content):
            raise ValueError(f"the element at byte {offset} is truncated")
        strings.append(raw_content[start:stop])
        offset = stop
    return strings


def _convert_to_column(name: str, array: Array, row_count: int) -> Column:
    if array.shape not in ((row_count,), (row_count, 1)):
        raise InvalidDataError(
            f"input {name!r} must have the shape [{row_count}] or [{row_count}, 1], not {list(array.shape)}"
        )
    if array.dtype == object:
        return Column.from_values(name, array.ravel().tolist())
    return Column(array.ravel())
