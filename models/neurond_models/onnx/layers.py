"""The ONNX equivalent of each layer's forward pass. Each function takes the input's name and returns the output's."""

from collections.abc import Sequence
from functools import singledispatch

import numpy as np

from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.activations import Activation, Softmax
from neurond_models.engine.layers.convolution import Convolution, Flatten, PadImage
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.layers.embedding import Embedding, KnotLookup
from neurond_models.engine.layers.inputs import FillMissing, OneHot
from neurond_models.errors import FailedPreconditionError
from neurond_models.onnx.graph import OnnxGraph


def export_layers(layers: Sequence[AnyLayer], graph: OnnxGraph, x: str) -> str:
    for layer in layers:
        x = _export_layer(layer, graph, x)
    return x


@singledispatch
def _export_layer(layer: object, graph: OnnxGraph, x: str) -> str:
    raise FailedPreconditionError(f"a network with a {type(layer).__name__} layer cannot be exported to ONNX")


@_export_layer.register
def _export_dense(layer: Dense, graph: OnnxGraph, x: str) -> str:
    return graph.add_node("Gemm", x, layer.weights.value[1:], layer.weights.value[0])


@_export_layer.register
def _export_activation(layer: Activation, graph: OnnxGraph, x: str) -> str:
    if layer.function == "silu":
        return graph.add_node("Mul", x, graph.add_node("Sigmoid", x))
    return graph.add_node({"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}[layer.function], x)


@_export_layer.register
def _export_softmax(layer: Softmax, graph: OnnxGraph, x: str) -> str:
    return graph.add_node("Softmax", x, axis=1)


@_export_layer.register
def _export_fill_missing(layer: FillMissing, graph: OnnxGraph, x: str) -> str:
    return graph.add_node("Where", graph.add_node("IsNaN", x), 0.0, x)


@_export_layer.register
def _export_one_hot(layer: OneHot, graph: OnnxGraph, x: str) -> str:
    widths = np.maximum(layer.level_counts, 1)
    feature_indices = np.arange(len(widths)).repeat(widths)
    level_codes = np.concatenate([np.arange(width, dtype=np.float32) for width in widths])
    x = graph.add_node("Gather", x, feature_indices, axis=1)
    indicators = graph.add_cast(graph.add_node("Equal", x, level_codes), np.float32)
    return graph.add_node("Where", layer.level_counts[feature_indices] > 0, indicators, x)


@_export_layer.register
def _export_pad_image(layer: PadImage, graph: OnnxGraph, x: str) -> str:
    layout = layer.layout
    images = graph.add_node("Reshape", x, [-1, layout.height, layout.width, layout.channel_count])
    return graph.add_node("Transpose", images, perm=[0, 3, 1, 2])  # ONNX has the channels first


@_export_layer.register
def _export_convolution(layer: Convolution, graph: OnnxGraph, x: str) -> str:
    layout = layer.input_layout
    kernel_size = layout.kernel_size
    filters = layer.filters.value.reshape(-1, kernel_size, kernel_size, layout.channel_count).transpose(0, 3, 1, 2)
    pads = [(kernel_size - 1) // 2] * 2 + [kernel_size // 2] * 2
    x = graph.add_node("Relu", graph.add_node("Conv", x, filters, layer.bias.value[0], pads=pads))
    # Pad to an even size. After the ReLU, zeros never change a maximum.
    x = graph.add_node("Pad", x, [0] * 6 + [layout.height % 2, layout.width % 2])
    return graph.add_node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])


@_export_layer.register
def _export_flatten(layer: Flatten, graph: OnnxGraph, x: str) -> str:
    return graph.add_node("Flatten", graph.add_node("Transpose", x, perm=[0, 2, 3, 1]))


@_export_layer.register
def _export_knot_lookup(layer: KnotLookup, graph: OnnxGraph, x: str) -> str:
    add_node = graph.add_node
    knot_values = layer.base_table[:, 0]
    offsets = layer.row_offsets[:-1]
    is_missing = add_node("IsNaN", x)
    z = add_node("Where", is_missing, 0.0, x)  # the median, for features that had no missing value in training
    z = add_node("Div", z, add_node("Sqrt", add_node("Add", add_node("Mul", add_node("Mul", z, z), 1 / 9), 1.0)))

    # An unrolled binary search for the last knot that is at most z.
    lower_indices = graph.add_constant(offsets)
    knots = graph.add_constant(knot_values.copy())
    max_indices = offsets + np.maximum(layer.knot_counts - 2, 0)
    for bit in reversed(range(int(layer.knot_counts.max()).bit_length())):
        candidates = add_node("Min", add_node("Add", lower_indices, 2**bit), max_indices)
        is_lower = add_node("LessOrEqual", add_node("Gather", knots, candidates), z)
        lower_indices = add_node("Where", is_lower, candidates, lower_indices)

    interval_widths = np.diff(knot_values, append=0)
    interval_widths[offsets[layer.knot_counts <= 1]] = np.inf
    distances = add_node("Sub", z, add_node("Gather", knots, lower_indices))
    fractions = add_node("Div", distances, add_node("Gather", interval_widths, lower_indices))
    fractions = add_node("Clip", fractions, 0.0, 1.0)
    positions = add_node("Add", graph.add_cast(add_node("Sub", lower_indices, offsets), np.float32), fractions)
    if layer.level_counts.any():
        # The position of a level is its code. An unseen level has the row of the rare levels.
        positions = add_node("Where", layer.level_counts > 0, add_node("Relu", x), positions)
    uses_missing_row = add_node("And", is_missing, layer.may_be_missing)
    return add_node("Where", uses_missing_row, layer.knot_counts.astype(np.float32), positions)


@_export_layer.register
def _export_embedding(layer: Embedding, graph: OnnxGraph, x: str) -> str:
    add_node = graph.add_node
    table = np.concatenate(layer.compute_feature_tables())
    integer_parts = add_node("Floor", x)
    row_indices = add_node("Add", graph.add_cast(integer_parts, np.int64), layer.lookup.row_offsets[:-1])
    slopes = add_node("Gather", np.diff(table, axis=0, append=0), row_indices)
    increments = add_node("Mul", slopes, add_node("Unsqueeze", add_node("Sub", x, integer_parts), [2]))
    return add_node("Flatten", add_node("Add", add_node("Gather", table, row_indices), increments))
