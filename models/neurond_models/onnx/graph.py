"""Builds an ONNX graph one node at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike

from neurond_models.data import Array
from neurond_models.errors import TooLargeError

# Old enough for runtimes that were released several years ago.
_OPSET_VERSION = 18
ML_DOMAIN = "ai.onnx.ml"
_ML_OPSET_VERSION = 3
_IR_VERSION = 8
_MAX_FILE_BYTES = 2_000_000_000
# Inputs are named after columns, so they must avoid the names of the outputs and the prefix of all other values.
_OUTPUT_NAMES = ("values", "probabilities", "scores", "codes")
_INTERNAL_PREFIX = "neurond/"


class OnnxGraph:
    """Values are identified by name. The first axis of each input and output is the rows."""

    def __init__(self) -> None:
        self._inputs: dict[str, onnx.ValueInfoProto] = {}
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []

    def add_input(self, name: str, row_shape: Sequence[int], dtype: DTypeLike) -> str:
        """Return the input's name: `name`, with the prefix "input_" if that is taken. Strings have the dtype object."""
        while name in _OUTPUT_NAMES or name in self._inputs or name.startswith(_INTERNAL_PREFIX):
            name = f"input_{name}"
        self._inputs[name] = _build_value_info(name, row_shape, dtype)
        return name

    def add_optional_input(self, name: str, default: Array) -> str:
        """Add a vector input that is `default` unless the caller passes it, and return its name."""
        name = self.add_input(name, (), default.dtype)
        self._inputs[name].type.tensor_type.shape.dim[0].dim_param = "rows_or_1"
        self._constants.append(onnx.numpy_helper.from_array(default, name))
        return name

    def add_node(self, operator: str, *inputs: str | ArrayLike, **attributes: Any) -> str:
        """Return the name of the node's output. Inputs that are not names become constants, with floats as float32."""
        input_names = [value if isinstance(value, str) else self.add_constant(_to_float32(value)) for value in inputs]
        output_name = f"{_INTERNAL_PREFIX}{operator.lower()}{len(self._nodes)}"
        self._nodes.append(onnx.helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def add_cast(self, value: str, dtype: DTypeLike) -> str:
        return self.add_node("Cast", value, to=_get_element_type(dtype))

    def add_constant(self, array: Array) -> str:
        name = f"{_INTERNAL_PREFIX}constant{len(self._constants)}"
        self._constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def add_output(self, name: str, value: str, row_shape: Sequence[int], dtype: DTypeLike = np.float32) -> None:
        reshaped = self.add_node("Reshape", value, np.array([-1, *row_shape]))
        self._nodes.append(onnx.helper.make_node("Identity", [reshaped], [name]))
        self._outputs.append(_build_value_info(name, row_shape, dtype))

    def to_bytes(self, metadata: Mapping[str, str]) -> bytes:
        if sum(len(constant.raw_data) for constant in self._constants) > _MAX_FILE_BYTES:
            raise TooLargeError("the weights exceed the 2 GB that one ONNX file can hold")
        opsets = [onnx.helper.make_opsetid("", _OPSET_VERSION)]
        if any(node.domain == ML_DOMAIN for node in self._nodes):
            opsets.append(onnx.helper.make_opsetid(ML_DOMAIN, _ML_OPSET_VERSION))
        inputs = list(self._inputs.values())
        model = onnx.helper.make_model(
            onnx.helper.make_graph(self._nodes, "neurond", inputs, self._outputs, self._constants),
            producer_name="neurond",
            ir_version=_IR_VERSION,
            opset_imports=opsets,
        )
        onnx.helper.set_model_props(model, dict(metadata))
        return model.SerializeToString()


def _to_float32(values: ArrayLike) -> Array:
    """Return `values` as an array, converted to float32 if it is floating-point."""
    array = np.asarray(values)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def _get_element_type(dtype: DTypeLike) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _build_value_info(name: str, row_shape: Sequence[int], dtype: DTypeLike) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, _get_element_type(dtype), ["rows", *row_shape])
