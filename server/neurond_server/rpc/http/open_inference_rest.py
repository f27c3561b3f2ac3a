"""The REST form of the Open Inference Protocol, with Triton's extension for binary tensors."""

from typing import Any

import msgspec
import numpy as np
from google.protobuf import json_format
from google.protobuf.message import Message

from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_server.rpc.http.call import JSON_MEDIA_TYPE, HttpCall, decode_json, encode_json
from neurond_server.rpc.http.failures import HeaderPairs, RejectedRequestError, format_header
from neurond_server.rpc.open_inference import inference_pb2 as pb
from neurond_server.rpc.open_inference import tensors
from neurond_server.rpc.router import CallFailure

type Parameters = dict[str, bool | int | float | str]

_BINARY_MEDIA_TYPE = b"application/octet-stream"
_JSON_LENGTH_HEADER = b"inference-header-content-length"
_MAX_LENGTH_DIGIT_COUNT = 10
_PARAMETER_FIELDS = frozendict({bool: "bool_param", int: "int64_param", float: "double_param", str: "string_param"})
# The JSON type of the elements, by the kind of its dtype. null is a missing value.
_ELEMENT_TYPES = frozendict[str, Any](b=list[bool], i=list[int], u=list[int], f=list[float | None], O=list[str | None])
_SHAPE_FIELD_NAMES = ("shape", "dims")


class InferInput(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    shape: list[int]
    datatype: str
    parameters: Parameters | None = None
    data: list[Any] | None = None


class InferOutput(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    parameters: Parameters | None = None


# Other keys are allowed, because KServe's client repeats the model's name.
class InferRequest(msgspec.Struct):
    inputs: list[InferInput]
    id: str | None = None
    parameters: Parameters | None = None
    outputs: list[InferOutput] | None = None


_decode_infer_request = msgspec.json.Decoder(InferRequest).decode


class MetadataCall(HttpCall):
    """A call without a body."""

    def encode_response(self, response: Any) -> bytes:
        return encode_json(_convert_message(response))

    def convert_failure(self, failure: CallFailure) -> dict[str, Any]:
        return {"error": failure.message} | super().convert_failure(failure)


class ServerMetadataCall(MetadataCall):
    def encode_response(self, response: pb.ServerMetadataResponse) -> bytes:
        response.extensions.append("binary_tensor_data")
        return super().encode_response(response)


class ConfigCall(MetadataCall):
    def encode_response(self, response: pb.ModelConfigResponse) -> bytes:
        return super().encode_response(response.config)


class ReadyCall(MetadataCall):
    async def send_response(self, response: pb.ServerReadyResponse | pb.ModelReadyResponse) -> None:
        fields: dict[str, Any] = {"ready": response.ready}
        if name := self.endpoint.path_parameters.get("name"):
            fields["name"] = name
        await self.send_json(200 if response.ready else 503, fields)


class InferCall(MetadataCall):
    # Triton's client sends no content type. A browser's POST always has an Origin header, which is checked.
    media_types = (JSON_MEDIA_TYPE, _BINARY_MEDIA_TYPE, b"")

    _request_json_bytes: int | None = None
    _response_json_bytes: int | None = None

    def read_headers(self) -> None:
        super().read_headers()
        length = self.headers.get(_JSON_LENGTH_HEADER)
        if length is not None:
            if not length.isdigit() or len(length) > _MAX_LENGTH_DIGIT_COUNT:
                raise RejectedRequestError(
                    "INVALID_ARGUMENT",
                    f"{_JSON_LENGTH_HEADER.decode()} must be a number of bytes, not {format_header(length)}",
                )
            self._request_json_bytes = int(length)

    def select_parsed_json(self, message_type: type[Message], payload: bytes) -> bytes:
        return payload[: self._request_json_bytes]

    def parse_request(self, message_type: Any, payload: bytes) -> Any:
        json_bytes = self.select_parsed_json(message_type, payload)
        body = decode_json(_decode_infer_request, json_bytes)
        path_parameters = self.endpoint.path_parameters
        request = pb.ModelInferRequest(
            model_name=path_parameters["name"], model_version=path_parameters.get("version"), id=body.id
        )
        try:
            _add_inputs(body.inputs, memoryview(payload)[len(json_bytes) :], request)
            self._add_outputs(body, request)
        except InvalidArgumentError:
            raise
        except ValueError as error:  # Protobuf rejects an integer that exceeds 64 bits.
            raise InvalidArgumentError(f"a shape or a parameter is invalid: {error}") from None
        return request

    def encode_response(self, response: pb.ModelInferResponse) -> bytes:
        outputs = []
        binary_parts = []
        for tensor, content in zip(response.outputs, response.raw_output_contents, strict=True):
            output: dict[str, Any] = {"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape[:]}
            if self._binary_outputs.get(tensor.name, self._is_binary_default):
                output["parameters"] = {"binary_data_size": len(content)}
                binary_parts.append(content)
            else:
                output["data"] = tensors.decode_raw_elements(content, tensor.datatype).tolist()
            outputs.append(output)
        fields = {"model_name": response.model_name, "model_version": response.model_version, "id": response.id}
        parameters = {name: parameter.string_param for name, parameter in response.parameters.items()}
        json_bytes = encode_json({**fields, "parameters": parameters, "outputs": outputs})
        if binary_parts:
            self._response_json_bytes = len(json_bytes)
        return b"".join([json_bytes, *binary_parts])

    def get_content_headers(self) -> HeaderPairs:
        if self._response_json_bytes is None:
            return super().get_content_headers()
        return [(b"content-type", _BINARY_MEDIA_TYPE), (_JSON_LENGTH_HEADER, b"%d" % self._response_json_bytes)]

    def _add_outputs(self, body: InferRequest, request: pb.ModelInferRequest) -> None:
        """Add the outputs and the parameters, except those that select binary outputs."""
        parameters = body.parameters or {}
        self._is_binary_default = bool(parameters.pop("binary_data_output", False))
        self._binary_outputs = {}
        _write_parameters(parameters, request)
        for output in body.outputs or ():
            parameters = output.parameters or {}
            self._binary_outputs[output.name] = bool(parameters.pop("binary_data", self._is_binary_default))
            _write_parameters(parameters, request.outputs.add(name=output.name))


def _add_inputs(inputs: list[InferInput], binary_data: memoryview, request: pb.ModelInferRequest) -> None:
    for tensor in inputs:
        parameters = tensor.parameters or {}
        size_bytes = parameters.pop("binary_data_size", None)
        if size_bytes is None:
            request.raw_input_contents.append(_encode_json_elements(tensor))
        elif type(size_bytes) is int and 0 <= size_bytes <= len(binary_data) and tensor.data is None:
            request.raw_input_contents.append(bytes(binary_data[:size_bytes]))
            binary_data = binary_data[size_bytes:]
        else:
            raise InvalidDataError(
                f"input {tensor.name!r:.100} must have either data or a binary_data_size from 0 to "
                f"{len(binary_data)}, the remaining size of the body, not {size_bytes!r:.100}"
            )
        _write_parameters(
            parameters, request.inputs.add(name=tensor.name, datatype=tensor.datatype, shape=tensor.shape)
        )
    if binary_data:
        raise InvalidDataError(f"the body has {len(binary_data)} bytes that no input's binary_data_size covers")


def _encode_json_elements(tensor: InferInput) -> bytes:
    """Return the raw form of `tensor.data`, which may be flat or nested."""
    field_name = f"input {tensor.name!r:.100}"
    dtype = tensors.get_dtype(tensor.datatype, field_name)
    if tensor.data is None:
        raise InvalidDataError(f"{field_name} must have data, or the parameter binary_data_size")
    try:
        elements = tensor.data
        if elements and isinstance(elements[0], list):
            nested = np.array(elements, object)
            if list(nested.shape) != tensor.shape:
                raise ValueError(f"they have the shape {list(nested.shape)}, not {tensor.shape}")
            elements = nested.ravel().tolist()
        elements = msgspec.convert(elements, _ELEMENT_TYPES[dtype.kind])
        with np.errstate(over="raise"):
            return tensors.encode_raw_elements(np.array(elements, dtype))
    except (ValueError, OverflowError, FloatingPointError) as error:
        raise InvalidDataError(f"{field_name} does not contain valid {tensor.datatype} elements: {error}") from None


def _write_parameters(parameters: Parameters, message: Any) -> None:
    for name, value in parameters.items():
        setattr(message.parameters[name], _PARAMETER_FIELDS[type(value)], value)


def _convert_message(message: Message) -> dict[str, Any]:
    """Return protobuf's JSON form, but with the numbers of a shape as numbers instead of strings."""
    fields = json_format.MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )
    for field, value in message.ListFields():
        if field.name in _SHAPE_FIELD_NAMES:
            fields[field.name] = value[:]
        elif field.message_type is not None:
            fields[field.name] = [_convert_message(item) for item in value]
    return fields
