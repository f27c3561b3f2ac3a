"""The fully connected layer."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, Layer, Tensor
from neurond_models.engine.parameters import BlockedGradient, Parameter, ParameterGradient
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.compiler.simd import LANES
from neurond_models.kernels.ops.matmul import matmul, transpose
from neurond_models.kernels.runtime.buffers import pad_to_lanes

# Weights are updated one block of rows at a time, while the block's gradient is still in the CPU cache.
_BLOCK_FLOATS = 8192
_BLOCK_ROW_MULTIPLE = 48  # divisible by the height of every matmul tile and by LANES


@dataclass(frozen=True, eq=False)
class Dense(Layer):
    """y = x @ weight + bias. Row 0 of `weights` is the bias."""

    name: str
    input_count: int
    output_count: int
    initial_bound: float  # the weights start uniform in ±initial_bound
    learning_rate_factor: float = 1
    initial_bias: Array | float = 0

    @cached_property
    def weights(self) -> Parameter:
        tensor_rows: dict[str, int | slice] = {f"{self.name}.weight": np.s_[1:], f"{self.name}.bias": 0}
        return Parameter((1 + self.input_count, self.output_count), tensor_rows, self.learning_rate_factor)

    @property
    def parameters(self) -> Sequence[Parameter]:
        return (self.weights,)

    @property
    def buffer_width(self) -> int:
        return self.output_count

    @property
    def multiply_add_count(self) -> int:
        return self.input_count * pad_to_lanes(self.output_count)

    def initialize_parameters(self, rng: np.random.Generator) -> None:
        self.weights.value[0] = self.initial_bias
        self.weights.value[1:] = draw_uniform(rng, (self.input_count, self.output_count), self.initial_bound)

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, None]:
        y = graph.allocate_trainable_output(self.output_count, x)
        graph.forward_calls.append(matmul(x.values_with_bias, graph.get_value(self.weights), y.values))
        return y, None

    def build_backward(self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: None) -> Sequence[ParameterGradient]:
        transpose_call = None
        if x.requires_gradient:
            transposed, transpose_call = build_transposed_weights(graph, self.weights)
            graph.backward_calls.append(matmul(y.get_gradients(), transposed, x.get_gradients()))
        return [declare_weight_gradient(self.weights, x.values_with_bias, y.get_gradients(), transpose_call)]


def compute_glorot_bound(input_count: int, output_count: int) -> float:
    """Return the bound of Glorot (Xavier) uniform initialization."""
    return math.sqrt(6 / (input_count + output_count))


def draw_uniform(rng: np.random.Generator, shape: tuple[int, int], bound: float) -> Array:
    """Return float32 values that are uniform in ±bound."""
    return (rng.random(shape, np.float32) - 0.5) * (2 * bound)


def build_transposed_weights(
    graph: GraphBuilder, weights: Parameter, extra_columns: int = 0
) -> tuple[Array, KernelCall]:
    """Return a buffer for the transpose of `weights` without its bias row, and the call that recomputes it.

    The buffer has shape (output_count, input_count + extra_columns).
    """
    input_count = weights.shape[0] - 1
    output_count = weights.shape[1]
    transposed = graph.allocate_buffer(pad_to_lanes(output_count), input_count + extra_columns)
    transpose_call = transpose(weights.padded_value[1:], transposed).for_rows(0, input_count)
    graph.refresh_calls.append(transpose_call)
    return transposed[:output_count], transpose_call


def declare_weight_gradient(
    weights: Parameter, inputs_with_bias: Array, output_gradients: Array, transpose_call: KernelCall | None
) -> BlockedGradient:
    """Return the gradient inputs_with_biasᵀ @ output_gradients of a weight matrix whose row 0 is the bias."""

    def build_calls(rows: slice, gradient: Array) -> list[KernelCall]:
        return [matmul(inputs_with_bias.T[rows], output_gradients, gradient)]

    def build_refresh_calls(rows: slice) -> list[KernelCall]:
        if transpose_call is None:
            return []
        return [transpose_call.for_rows(max(rows.start - 1, 0), rows.stop - 1)]

    floats_per_multiple = _BLOCK_ROW_MULTIPLE * pad_to_lanes(weights.shape[1])
    return BlockedGradient(
        parameter=weights,
        build_calls=build_calls,
        build_refresh_calls=build_refresh_calls,
        max_block_rows=_BLOCK_ROW_MULTIPLE * max(1, _BLOCK_FLOATS // floats_per_multiple),
        row_alignment=LANES,
        has_bias_row=True,
    )
