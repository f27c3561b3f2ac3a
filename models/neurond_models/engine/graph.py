"""The layer interface, and the builder that turns layers into kernel calls on preallocated buffers.

Building a graph computes nothing. It produces lists of kernel calls, which a solver or a predictor runs for each batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.parameters import Parameter, ParameterGradient
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.compiler.simd import LANES
from neurond_models.kernels.runtime.buffers import allocate_zeros
from neurond_models.sparse_matrix import SparseMatrix

_MIN_INFERENCE_ENTRY_CAPACITY = 2**14


@dataclass(frozen=True)
class Tensor:
    """The activations of one batch between two layers."""

    values: Array  # (batch_size, width)
    # A column of ones followed by `values`. It makes a bias one more row of a weight matrix.
    values_with_bias: Array
    # The gradient of the loss with respect to `values`, or None if no layer needs it.
    gradients: Array | None

    @property
    def requires_gradient(self) -> bool:
        return self.gradients is not None

    def get_gradients(self) -> Array:
        """Return `gradients`, which must exist."""
        assert self.gradients is not None
        return self.gradients


class Layer[Saved = None](ABC):
    """An immutable description of a layer. All buffers except the parameters belong to a graph.

    `Saved` is the type of what `build_forward` passes to `build_backward`.
    """

    @property
    def parameters(self) -> Sequence[Parameter]:
        return ()

    @property
    def buffer_width(self) -> int:
        """The number of floats that the layer allocates per row."""
        return 0

    @property
    def multiply_add_count(self) -> int:
        """The cost of the forward pass per row."""
        return 0

    def initialize_parameters(self, rng: np.random.Generator) -> None:  # noqa: B027
        """Set the parameters that do not start at zero."""

    @abstractmethod
    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, Saved]:
        """Append the forward calls to `graph`. Return the output, and the buffers that the backward pass needs."""

    def build_backward(self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: Saved) -> Sequence[ParameterGradient]:
        """Append the calls that compute `x.gradients`, if it exists, and return the gradients of the parameters.

        It is called only if `y` requires a gradient.
        """
        raise NotImplementedError(f"{type(self).__name__} has no backward pass")


type AnyLayer = Layer[Any]


@dataclass(frozen=True)
class Node:
    """One layer in one graph."""

    layer: AnyLayer
    input: Tensor
    output: Tensor
    saved: Any


@dataclass
class GraphBuilder:
    """Collects the calls of a network. Each forward and backward call treats the rows of a batch independently."""

    batch_size: int
    mode: Literal["inference", "training"] = "inference"
    # The record of `kernels.ops.step_state`. Required in training mode.
    step_state: Array | None = None
    use_averaged_parameters: bool = False
    # In training mode, the dataset's sparse inputs, of which a step reads the rows `batch_indices`. In inference mode,
    # the buffers to which the caller copies a batch. None if there are no sparse inputs.
    sparse_inputs: SparseMatrix | None = None
    batch_indices: Array = field(default_factory=lambda: np.zeros(0, np.int32))

    nodes: list[Node] = field(default_factory=list)
    # Compute the buffers that are derived from the parameters, such as transposed weights.
    refresh_calls: list[KernelCall] = field(default_factory=list)
    # In training mode, these run on 1 thread before the forward calls, and each of them processes the whole batch.
    batch_calls: list[KernelCall] = field(default_factory=list)
    forward_calls: list[KernelCall] = field(default_factory=list)
    backward_calls: list[KernelCall] = field(default_factory=list)
    allocated_bytes: int = 0

    @property
    def is_training(self) -> bool:
        return self.mode == "training"

    def get_step_state(self) -> Array:
        assert self.step_state is not None
        return self.step_state

    def get_value(self, parameter: Parameter) -> Array:
        """Return the buffer from which this graph reads `parameter`."""
        return parameter.average if self.use_averaged_parameters else parameter.value

    def get_sparse_inputs(self, column_count: int) -> SparseMatrix:
        """Return `sparse_inputs`. In inference mode, the first call allocates them, with room for any single row."""
        if self.sparse_inputs is None and not self.is_training:
            entry_capacity = max(column_count, _MIN_INFERENCE_ENTRY_CAPACITY)
            self.sparse_inputs = self.allocate_sparse_rows(column_count, entry_capacity)
        if self.sparse_inputs is None or self.sparse_inputs.column_count != column_count:
            raise ValueError(f"the layers require sparse inputs with {column_count} columns")
        return self.sparse_inputs

    def move_forward_calls_to_batch_calls(self) -> None:
        """Run the forward calls so far before the next item of `batch_calls`, which can then read their results."""
        self.batch_calls += [call.for_rows(0, self.batch_size) for call in self.forward_calls]
        self.forward_calls.clear()

    def allocate_sparse_rows(self, column_count: int, entry_capacity: int) -> SparseMatrix:
        """Return a matrix of `batch_size` empty rows, whose buffers have room for `entry_capacity` entries."""
        column_indices = np.zeros(entry_capacity, np.int32)
        self.allocated_bytes += 2 * column_indices.nbytes
        row_offsets = np.zeros(self.batch_size + 1, np.int64)
        return SparseMatrix(row_offsets, column_indices, np.zeros(entry_capacity, np.float32), column_count)

    def allocate_buffer(self, *shape: int) -> Array:
        """Return a float32 buffer of zeros, and add its size to `allocated_bytes`."""
        buffer = allocate_zeros(*shape)
        self.allocated_bytes += len(buffer) * buffer.strides[0]
        return buffer

    def allocate_tensor(self, width: int, *, requires_gradient: bool = False) -> Tensor:
        buffer = self.allocate_buffer(self.batch_size, LANES + width)
        buffer[:, LANES - 1] = 1
        gradients = self.allocate_buffer(self.batch_size, width) if requires_gradient else None
        return Tensor(buffer[:, LANES:], buffer[:, LANES - 1 :], gradients)

    def allocate_trainable_output(self, width: int, x: Tensor) -> Tensor:
        """Return the output of a layer that has parameters and the input `x`."""
        return self.allocate_tensor(width, requires_gradient=self.is_training or x.requires_gradient)

    def build_forward(self, layers: Iterable[AnyLayer], x: Tensor) -> Tensor:
        """Append the forward calls of `layers`, and return the output of the last one."""
        for layer in layers:
            y, saved = layer.build_forward(self, x)
            self.nodes.append(Node(layer, x, y, saved))
            x = y
        return x

    def build_backward(self) -> list[ParameterGradient]:
        """Append the backward calls of all layers, and return their parameters' gradients in forward order."""
        gradients: list[ParameterGradient] = []
        for node in reversed(self.nodes):
            if node.output.requires_gradient:
                gradients[:0] = node.layer.build_backward(self, node.input, node.output, node.saved)
        return gradients


def collect_parameters(layers: Iterable[AnyLayer]) -> list[Parameter]:
    return [parameter for layer in layers for parameter in layer.parameters]


def count_multiply_adds(layers: Iterable[AnyLayer]) -> int:
    """Return the cost of the forward pass per row."""
    return sum(layer.multiply_add_count for layer in layers)


def count_buffer_floats(layers: Iterable[AnyLayer]) -> int:
    """Return the number of floats that `layers` allocate per row."""
    return sum(layer.buffer_width for layer in layers)
