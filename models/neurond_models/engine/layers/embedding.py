"""Learned embeddings for the features of a table.

All features share one embedding table. A categorical feature has one table row per level. A numeric feature has one
row per knot (a quantile of its training values) and interpolates between them, and one more row for a missing value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, Layer, Tensor
from neurond_models.engine.parameters import Parameter, ParameterGradient, SparseGradient, WholeGradient
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.compiler.matmul_tile import MULTIPLY
from neurond_models.kernels.ops import embedding
from neurond_models.kernels.ops.embedding import EMBEDDING_WIDTH
from neurond_models.kernels.ops.matmul import Epilogue, append_epilogue
from neurond_models.kernels.ops.optimizers import ADAM_EPSILON
from neurond_models.kernels.runtime.tape import execute_calls

# A category with more levels is large. Its levels have few rows each, which cannot undo a random start.
_MAX_SMALL_CATEGORY_LEVELS = 100
_SMALL_CATEGORY_INITIAL_STD = 0.3
_LARGE_CATEGORY_INITIAL_STD = 0.03
# Adam's epsilon for a damped category, times the batch size. It exceeds the gradient of a typical single row.
_DAMPED_EPSILON = 0.25
# The approximate cost of a table row in a sparse update, relative to its cost in an update of all rows.
_SPARSE_ROW_COST = 4


@dataclass(frozen=True, eq=False)
class KnotLookup(Layer):
    """Replaces each scaled feature, in place, with its fractional position among that feature's table rows."""

    knots: list[Array]  # per feature: increasing, after soft clipping; empty for a categorical feature
    level_counts: Array  # per feature; 0 for a numeric feature
    may_be_missing: Array  # per feature

    @cached_property
    def knot_counts(self) -> Array:
        return np.array([len(knots) for knots in self.knots], np.int64)

    @cached_property
    def row_offsets(self) -> Array:
        """The first table row of each feature, followed by the total number of rows."""
        row_counts = np.where(self.level_counts, self.level_counts, self.knot_counts + 1)
        return np.cumsum(np.r_[0, row_counts])

    @cached_property
    def base_table(self) -> Array:
        """The constant part of the table: (z, 0, 0, 0) at knot z, (0, 1, 0, 0) for a missing value, 0 for a level."""
        table = np.zeros((self.row_offsets[-1] + 1, EMBEDDING_WIDTH), np.float32)
        for offset, knots in zip(self.row_offsets, self.knots, strict=False):
            if len(knots):
                table[offset : offset + len(knots), 0] = knots
                table[offset + len(knots), 1] = 1
        return table

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, None]:
        # If training had no missing value in a feature, a missing value is treated as the median.
        medians = [np.interp(0, knots, np.arange(len(knots))) if len(knots) else 0 for knots in self.knots]
        missing_positions = np.where(self.may_be_missing, self.knot_counts, medians).astype(np.float32)
        graph.forward_calls.append(
            embedding.compute_table_positions(
                x.values, self.row_offsets, self.knot_counts, self.base_table[:, 0], missing_positions
            )
        )
        return x, None


@dataclass(frozen=True)
class _Table:
    """The embedding table of one graph, flattened. `build_calls` derive both buffers from the parameters."""

    lookup: KnotLookup
    values: Array
    unscaled_values: Array
    build_calls: list[KernelCall]
    # If the table has only the rows of one batch: the row of `Embedding.offsets` for each of them.
    row_indices: Array | None = None


@dataclass(frozen=True, eq=False)
class Embedding(Layer[_Table]):
    """Looks up the positions from `KnotLookup` in the table scales * (base_table + offsets).

    If the features have many more levels than a batch has rows, `offsets` is trained as a sparse parameter.

    Adam moves a rare level by a full step whenever it occurs, however small its error is. With
    `damps_large_categories`, the step is instead proportional to the gradient, as it is with a large epsilon.
    """

    lookup: KnotLookup
    learning_rate_factor: float
    weight_decay_factor: float
    damps_large_categories: bool = False
    initial_knot_std: float = 0  # a random start makes the members of an ensemble differ more

    @cached_property
    def offsets(self) -> Parameter:
        shape = (1, self.lookup.base_table.size)
        return Parameter(shape, {"embedding.learned": 0}, self.learning_rate_factor, self.weight_decay_factor)

    @cached_property
    def scales(self) -> Parameter:
        """One value per feature."""
        return Parameter((1, len(self.lookup.knots)), {"embedding.scales": 0}, self.learning_rate_factor)

    @property
    def parameters(self) -> Sequence[Parameter]:
        return (self.offsets, self.scales)

    @property
    def buffer_width(self) -> int:
        return EMBEDDING_WIDTH * len(self.lookup.knots)

    def initialize_parameters(self, rng: np.random.Generator) -> None:
        self.scales.value[:] = 1
        table = self.offsets.value[0].reshape(-1, EMBEDDING_WIDTH)
        lookup = self.lookup
        for offset, knot_count, level_count in zip(
            lookup.row_offsets, lookup.knot_counts, lookup.level_counts, strict=False
        ):
            if not level_count:
                table[offset : offset + knot_count] = rng.normal(
                    0, self.initial_knot_std, (knot_count, EMBEDDING_WIDTH)
                )
                continue
            level_rows = table[offset + 1 : offset + level_count]  # the first row is for rare and unseen levels
            is_large = level_count > _MAX_SMALL_CATEGORY_LEVELS
            std = _LARGE_CATEGORY_INITIAL_STD if is_large else _SMALL_CATEGORY_INITIAL_STD
            level_rows[...] = rng.normal(0, std, level_rows.shape)

    def compute_feature_tables(self) -> list[Array]:
        """Return the table rows of each feature, each of shape (row_count, EMBEDDING_WIDTH)."""
        table = self._allocate_table(GraphBuilder(batch_size=0), self.lookup, self.offsets.value[0])
        execute_calls(*table.build_calls)
        return np.split(table.values.reshape(-1, EMBEDDING_WIDTH)[:-1], self.lookup.row_offsets[1:-1])

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, _Table]:
        y = graph.allocate_trainable_output(self.buffer_width, x)
        batch_lookup = replace(self.lookup, level_counts=np.minimum(self.lookup.level_counts, graph.batch_size))
        if graph.is_training and self.lookup.row_offsets[-1] > _SPARSE_ROW_COST * batch_lookup.row_offsets[-1]:
            table = self._allocate_batch_table(graph, batch_lookup, x.values)
        else:
            table = self._allocate_table(graph, self.lookup, graph.get_value(self.offsets)[0])
            graph.refresh_calls += table.build_calls
        graph.forward_calls.append(
            embedding.look_up_embeddings(x.values, table.lookup.row_offsets, table.values, y.values)
        )
        return y, table

    def build_backward(self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: _Table) -> Sequence[ParameterGradient]:
        lookup = saved.lookup
        if self.damps_large_categories:
            self._scale_large_category_gradients(graph, y.get_gradients())
        offset_gradient = graph.allocate_buffer(1, len(saved.values))
        scale_gradient = graph.allocate_buffer(*self.scales.shape)
        scatter_call = embedding.scatter_gradients(x.values, lookup.row_offsets, y.get_gradients(), offset_gradient[0])
        table_gradient_call = embedding.compute_table_gradient(
            lookup.row_offsets,
            lookup.knot_counts,
            self.scales.value[0],
            saved.unscaled_values,
            offset_gradient[0],
            scale_gradient[0],
        )
        # These two calls compute both gradients. The table is rebuilt after both parameters have been updated.
        calls = [scatter_call.for_rows(0, graph.batch_size), table_gradient_call.for_rows(0, len(lookup.knots))]
        if saved.row_indices is None:
            return [
                WholeGradient(parameter=self.offsets, buffer=offset_gradient, calls=calls),
                WholeGradient(parameter=self.scales, buffer=scale_gradient, calls=[], refresh_calls=saved.build_calls),
            ]
        sparse_gradient = SparseGradient(
            parameter=self.offsets,
            row_indices=saved.row_indices,
            slot_count=np.array([len(saved.row_indices)], np.int64),
            buffer=offset_gradient.reshape(-1, EMBEDDING_WIDTH, copy=False),
            calls=calls,
            refresh_calls=saved.build_calls,
        )
        return [sparse_gradient, WholeGradient(parameter=self.scales, buffer=scale_gradient, calls=[])]

    def _scale_large_category_gradients(self, graph: GraphBuilder, gradients: Array) -> None:
        """In Adam, dividing a gradient by a factor is equivalent to multiplying epsilon by it."""
        is_large = (self.lookup.level_counts > _MAX_SMALL_CATEGORY_LEVELS).repeat(EMBEDDING_WIDTH)
        if is_large.any():
            factors = graph.allocate_buffer(*gradients.shape)
            factors[:] = np.where(is_large, ADAM_EPSILON * graph.batch_size / _DAMPED_EPSILON, 1)
            append_epilogue(graph.backward_calls, gradients, Epilogue(operation=MULTIPLY, operand=factors))

    def _allocate_table(self, graph: GraphBuilder, lookup: KnotLookup, offsets: Array) -> _Table:
        unscaled_values, values = graph.allocate_buffer(2, lookup.base_table.size)
        build_call = embedding.build_table(
            lookup.row_offsets,
            lookup.knot_counts,
            lookup.base_table.ravel(),
            offsets,
            graph.get_value(self.scales)[0],
            unscaled_values,
            values,
        )
        return _Table(lookup, values, unscaled_values, [build_call.for_rows(0, len(lookup.knots))])

    def _allocate_batch_table(self, graph: GraphBuilder, batch_lookup: KnotLookup, positions: Array) -> _Table:
        """Return a table that has only the batch's levels of the larger features, and make `positions` refer to it."""
        row_offsets = self.lookup.row_offsets
        batch_row_offsets = batch_lookup.row_offsets
        # These are final for the features that have all their rows in the batch's table.
        shifts = (row_offsets - batch_row_offsets)[:-1].repeat(np.diff(batch_row_offsets))
        row_indices = (np.arange(len(shifts)) + shifts).astype(np.int32)
        slots = np.zeros(row_offsets[-1], np.int32)
        graph.move_forward_calls_to_batch_calls()
        graph.batch_calls.append(embedding.select_levels(positions, row_offsets, batch_row_offsets, slots, row_indices))

        offsets = graph.allocate_buffer(batch_lookup.base_table.size)
        copy_call = embedding.copy_selected_rows(row_indices, self.offsets.value[0], offsets)
        table = self._allocate_table(graph, batch_lookup, offsets)
        build_calls = [copy_call.for_rows(0, len(row_indices)), *table.build_calls]
        return replace(table, build_calls=build_calls, row_indices=row_indices)
