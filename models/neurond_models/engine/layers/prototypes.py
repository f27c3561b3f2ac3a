"""Layers that compare each row with prototypes: points in the input space, one per unit."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neurond_models import limits
from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, Layer, Tensor
from neurond_models.engine.parameters import Parameter, ParameterGradient, WholeGradient
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.compiler.simd import LANES
from neurond_models.kernels.ops import prototypes as prototype_ops
from neurond_models.kernels.ops.matmul import matmul, transpose
from neurond_models.kernels.runtime.buffers import copy_to_buffer, pad_to_lanes


def create_prototypes(unit_count: int, input_count: int) -> Parameter:
    limits.check_limit(unit_count, limits.MAX_UNITS, "units in the network")
    return Parameter((unit_count, input_count), {"prototypes": np.s_[:]})


@dataclass(frozen=True)
class PrototypeScores:
    scores: Array  # (batch_size, unit_count); the nearest prototype has the highest score
    center: Array  # (1, input_count), the mean of the prototypes
    refresh_calls: list[KernelCall]  # must run after the prototypes change


@dataclass(frozen=True, eq=False)
class PrototypeLayer[Saved](Layer[Saved]):
    prototypes: Parameter

    @property
    def unit_count(self) -> int:
        return self.prototypes.shape[0]

    @property
    def input_count(self) -> int:
        return self.prototypes.shape[1]

    @property
    def parameters(self) -> Sequence[Parameter]:
        return (self.prototypes,)

    @property
    def buffer_width(self) -> int:
        return pad_to_lanes(self.unit_count)

    @property
    def multiply_add_count(self) -> int:
        return (4 + self.input_count) * pad_to_lanes(self.unit_count)

    def _build_scores(self, graph: GraphBuilder, x: Tensor) -> PrototypeScores:
        """Append one matmul that scores every unit; `kernels.ops.prototypes` derives the formula."""
        padded_count = pad_to_lanes(self.unit_count)
        weights = graph.allocate_buffer(1 + pad_to_lanes(self.input_count), padded_count)
        weights[0] = -np.inf  # the bias of the padding units, so that none is ever nearest
        center = graph.allocate_buffer(1, self.input_count)
        centered_prototypes = graph.allocate_buffer(padded_count, self.input_count)
        refresh_calls = [
            prototype_ops.center_prototypes(self.prototypes.value, center, centered_prototypes, weights[0]),
            transpose(centered_prototypes, weights[1:]).for_rows(0, self.unit_count),
        ]
        graph.refresh_calls += refresh_calls
        scores = graph.allocate_buffer(graph.batch_size, padded_count + LANES)
        graph.forward_calls.append(
            matmul(x.values_with_bias, weights[: 1 + self.input_count], scores[:, :padded_count])
        )
        return PrototypeScores(scores[:, : self.unit_count], center, refresh_calls)


class NearestUnits(NamedTuple):
    """The decoded outputs of `NearestPrototype`. Each array has shape (row_count,)."""

    distances: Array
    units: Array
    second_nearest_units: Array | None


@dataclass(frozen=True, eq=False)
class NearestPrototype(PrototypeLayer[PrototypeScores]):
    """Finds each row's nearest unit and the distance to it. `CentroidSolver` trains it, without gradients."""

    include_second_nearest: bool = False

    @property
    def output_count(self) -> int:
        return 3 if self.include_second_nearest else 2

    def decode_outputs(self, outputs: Array) -> NearestUnits:
        second_nearest_units = None
        if self.include_second_nearest:
            second_nearest_units = outputs[:, prototype_ops.SECOND_NEAREST].astype(np.int64)
        distances = outputs[:, prototype_ops.DISTANCE].copy()
        return NearestUnits(distances, outputs[:, prototype_ops.NEAREST].astype(np.int64), second_nearest_units)

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, PrototypeScores]:
        scores = self._build_scores(graph, x)
        y = graph.allocate_trainable_output(self.output_count, x)
        unit_indices = copy_to_buffer(np.arange(self.unit_count))
        graph.forward_calls.append(
            prototype_ops.find_nearest_prototypes(
                scores.scores, unit_indices, x.values, self.prototypes.value, y.values
            )
        )
        return y, scores


@dataclass(frozen=True)
class _ClassDistanceBuffers:
    nearest_ranks: Array  # (batch_size, class_count): which of the class's prototypes is nearest
    refresh_calls: list[KernelCall]


@dataclass(frozen=True, eq=False)
class ClassDistance(PrototypeLayer[_ClassDistanceBuffers]):
    """Outputs the negative squared distance to each class's nearest prototype. Unit i has class i % class_count."""

    # (class_count,). A class that has had no training row is never predicted.
    is_class_initialized: Array

    @property
    def class_count(self) -> int:
        return len(self.is_class_initialized)

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, _ClassDistanceBuffers]:
        scores = self._build_scores(graph, x)
        y = graph.allocate_trainable_output(self.class_count, x)
        nearest_ranks = graph.allocate_buffer(graph.batch_size, self.class_count)
        class_mask = copy_to_buffer(self.is_class_initialized)
        graph.forward_calls.append(
            prototype_ops.compute_class_distances(
                scores.scores, x.values, scores.center, class_mask, y.values, nearest_ranks
            )
        )
        return y, _ClassDistanceBuffers(nearest_ranks, scores.refresh_calls)

    def build_backward(
        self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: _ClassDistanceBuffers
    ) -> Sequence[ParameterGradient]:
        gradient = graph.allocate_buffer(*self.prototypes.shape)
        call = prototype_ops.compute_prototype_gradient(
            x.values, y.get_gradients(), saved.nearest_ranks, self.prototypes.value, gradient
        )
        return [
            WholeGradient(
                parameter=self.prototypes,
                buffer=gradient,
                calls=[call.for_rows(0, graph.batch_size)],
                refresh_calls=saved.refresh_calls,
            )
        ]
