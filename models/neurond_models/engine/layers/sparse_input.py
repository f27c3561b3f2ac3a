"""The first layer of a network whose inputs are sparse, such as n-grams or one-hot columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, Layer, Tensor
from neurond_models.engine.layers.dense import draw_uniform
from neurond_models.engine.parameters import Parameter, ParameterGradient, SparseGradient, WholeGradient
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.ops import sparse_input
from neurond_models.kernels.ops.copies import copy_segments
from neurond_models.kernels.runtime.buffers import pad_to_lanes
from neurond_models.sparse_matrix import SparseMatrix

_TYPICAL_ENTRIES_PER_ROW = 100


@dataclass(frozen=True, eq=False)
class SparseInput(Layer[SparseMatrix]):
    """y = [sparse inputs @ weight + bias, x]: the first `output_count` columns are computed, and `x` follows them.

    The sparse inputs are `SparseFeatures.sparse`. A training step accesses only the rows of `weight` that they select.
    """

    name: str
    input_count: int
    output_count: int
    initial_bound: float  # the weights start uniform in ±initial_bound
    dense_input_count: int = 0  # the width of x
    dropout: float = 0  # the fraction of the sparse entries that a training step omits
    learning_rate_factor: float = 1
    weight_decay_factor: float = 1
    stores_moments: bool = True  # of `weight`

    @cached_property
    def weights(self) -> Parameter:
        shape = (self.input_count, self.output_count)
        return Parameter(
            shape,
            {f"{self.name}.weight": np.s_[:]},
            self.learning_rate_factor,
            self.weight_decay_factor,
            stores_moments=self.stores_moments,
        )

    @cached_property
    def bias(self) -> Parameter:
        return Parameter((1, self.output_count), {f"{self.name}.bias": 0})

    @cached_property
    def step_factors(self) -> Array:
        """The factor of Adam's steps for each sparse input. A kind may overwrite them before training."""
        return np.ones(self.input_count, np.float32)

    @property
    def parameters(self) -> Sequence[Parameter]:
        return (self.weights, self.bias)

    @property
    def buffer_width(self) -> int:
        return self.output_count + self.dense_input_count

    @property
    def multiply_add_count(self) -> int:
        return min(self.input_count, _TYPICAL_ENTRIES_PER_ROW) * pad_to_lanes(self.output_count)

    def initialize_parameters(self, rng: np.random.Generator) -> None:
        self.weights.value[...] = draw_uniform(rng, self.weights.shape, self.initial_bound)

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, SparseMatrix]:
        if x.values.shape[1] != self.dense_input_count:
            raise ValueError(f"the input has {x.values.shape[1]} dense columns, expected {self.dense_input_count}")
        batch = graph.get_sparse_inputs(self.input_count)
        if graph.is_training:
            batch = self._build_gather(graph, batch)
        y = graph.allocate_trainable_output(self.buffer_width, x)
        graph.forward_calls.append(
            sparse_input.multiply_sparse_rows(
                batch.row_offsets,
                batch.column_indices,
                batch.values,
                graph.get_value(self.weights),
                graph.get_value(self.bias)[0],
                y.values[:, : self.output_count],
            )
        )
        if self.dense_input_count:
            # This must follow the product, whose padding overlaps these columns.
            graph.forward_calls.append(self._bind_copy(x.values, y.values[:, self.output_count :]))
        return y, batch

    def build_backward(
        self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: SparseMatrix
    ) -> Sequence[ParameterGradient]:
        if x.requires_gradient:
            graph.backward_calls.append(self._bind_copy(y.get_gradients()[:, self.output_count :], x.get_gradients()))
        slots = np.zeros(self.input_count, np.int32)
        entry_slots = np.zeros_like(saved.column_indices)
        row_indices = np.zeros(min(self.input_count, len(entry_slots)), np.int32)
        slot_count = np.zeros(1, np.int64)
        weight_gradient = graph.allocate_buffer(len(row_indices), self.output_count)
        bias_gradient = graph.allocate_buffer(*self.bias.shape)
        graph.batch_calls.append(
            sparse_input.select_weight_rows(
                saved.row_offsets, saved.column_indices, slots, entry_slots, row_indices, slot_count
            )
        )
        gradient_call = sparse_input.compute_sparse_gradient(
            saved.row_offsets,
            entry_slots,
            saved.values,
            slot_count,
            y.get_gradients()[:, : self.output_count],
            weight_gradient,
            bias_gradient[0],
        )
        return [
            SparseGradient(
                parameter=self.weights,
                row_indices=row_indices,
                slot_count=slot_count,
                buffer=weight_gradient,
                calls=[gradient_call],
                keeps_second_moment=True,
                step_factors=self.step_factors,
            ),
            WholeGradient(parameter=self.bias, buffer=bias_gradient, calls=[]),
        ]

    def _build_gather(self, graph: GraphBuilder, dataset: SparseMatrix) -> SparseMatrix:
        """Return the buffers to which each training step copies its rows of `dataset`."""
        entry_capacity = int(np.sort(dataset.row_lengths)[-graph.batch_size :].sum())
        batch = graph.allocate_sparse_rows(self.input_count, entry_capacity)
        graph.batch_calls.append(
            sparse_input.gather_sparse_rows(
                dataset.row_offsets,
                dataset.column_indices,
                dataset.values,
                graph.batch_indices,
                float(self.dropout),
                graph.get_step_state(),
                batch.row_offsets,
                batch.column_indices,
                batch.values,
            )
        )
        return batch

    def _bind_copy(self, source: Array, target: Array) -> KernelCall:
        offsets = np.zeros(1, np.int64)
        return copy_segments(source, offsets, target, offsets, self.dense_input_count)
