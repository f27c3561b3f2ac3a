"""The parameters of an inference request. One that the server would ignore is an error."""

from collections.abc import Mapping

from neurond_models.errors import InvalidArgumentError
from neurond_server.rpc.open_inference import inference_pb2 as pb

_NUMBER_FIELDS = ("double_param", "int64_param", "uint64_param")
# Each maps a parameter's name to the fields of `InferParameter` that may hold its value.
_REQUEST_PARAMETERS = frozendict(
    strict=("bool_param",),
    threshold=_NUMBER_FIELDS,
    interval=_NUMBER_FIELDS,
    # Triton's C++ client adds this to every request. It concerns only response streams.
    triton_enable_empty_final_response=("bool_param",),
)
# KServe's client adds this to a raw input. It repeats the length of the input's `raw_input_contents`.
_INPUT_PARAMETERS = frozendict(binary_data_size=_NUMBER_FIELDS)


def decode_parameters(request: pb.ModelInferRequest) -> dict[str, float]:
    """Return the request's own parameters. Raise `InvalidArgumentError` if it or a tensor has an unsupported one."""
    for tensor in request.inputs[:]:
        if tensor.parameters:
            _decode_values(tensor.parameters, _INPUT_PARAMETERS, f"input {tensor.name!r:.100}")
    for output in request.outputs[:]:
        if output.parameters:
            _decode_values(output.parameters, {}, f"output {output.name!r:.100}")
    parameters = request.parameters
    return _decode_values(parameters, _REQUEST_PARAMETERS, "the request") if parameters else {}


def _decode_values(
    parameters: Mapping[str, pb.InferParameter], fields_by_name: Mapping[str, tuple[str, ...]], owner: str
) -> dict[str, float]:
    values = {}
    for name in parameters:
        if name not in fields_by_name:
            expected_names = " or ".join(fields_by_name) or "no parameters"
            raise InvalidArgumentError(
                f"{owner} has the unsupported parameter {name!r:.100}; expected {expected_names}"
            )
        value_field = parameters[name].WhichOneof("parameter_choice")
        if value_field is None or value_field not in fields_by_name[name]:
            raise InvalidArgumentError(
                f"the parameter {name!r} must be a {' or '.join(fields_by_name[name])}, not {value_field or 'empty'}"
            )
        values[name] = getattr(parameters[name], value_field)
    return values
