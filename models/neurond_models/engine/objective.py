"""The loss of a training run, and the sources from which a batch's inputs and targets are read."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, Tensor
from neurond_models.engine.transforms import InputScaling
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.compiler.jit import Kernel
from neurond_models.kernels.ops import inputs
from neurond_models.kernels.runtime.buffers import copy_to_buffer
from neurond_models.sparse_matrix import Features, SparseMatrix, combine_features


class BatchSource(Protocol):
    def build_read(self, graph: GraphBuilder, batch_indices: Array, destination: Array) -> None:
        """Append the forward calls that write the rows `batch_indices` of the dataset to `destination`."""


@dataclass(frozen=True)
class ScaledMatrix:
    """A dataset's rows, which are scaled as they are read."""

    values: Array  # (row_count, feature_count) of uint8, uint16, float32 or float64
    scaling: InputScaling
    sparse_values: SparseMatrix | None = None  # for a `SparseInput` layer; they are not scaled

    @property
    def rows(self) -> Features:
        """The rows in the form that `Predictor` takes."""
        return combine_features(self.values, self.sparse_values)

    def build_read(self, graph: GraphBuilder, batch_indices: Array, destination: Array) -> None:
        graph.forward_calls.append(self.bind_gather(batch_indices, destination))

    def bind_gather(self, batch_indices: Array, destination: Array, columns: slice = np.s_[:]) -> KernelCall:
        """Return the call that writes the scaled `values[batch_indices, columns]` to `destination[:, columns]`."""
        scaling = copy_to_buffer(self.scaling.affine_rows[:, columns])
        return inputs.gather_rows(self.values[:, columns], batch_indices, scaling, destination[:, columns])


@dataclass(frozen=True)
class ClassTargets:
    """One-hot targets: 1 for a row's class and `negative_value` for the others. A single output is class 1."""

    class_indices: Array  # (row_count,)
    negative_value: float = 0.0

    def build_read(self, graph: GraphBuilder, batch_indices: Array, destination: Array) -> None:
        first_class = 1 if destination.shape[1] == 1 else 0
        graph.forward_calls.append(
            inputs.encode_class_targets(
                self.class_indices, batch_indices, first_class, self.negative_value, destination
            )
        )


@dataclass(frozen=True)
class Objective:
    loss: Kernel  # an op from `kernels.ops.losses`
    targets: BatchSource | None
    row_weights: Array | None = None  # (row_count,)
    logit_offsets: Array | None = None  # (output_count,), added to the outputs inside the loss

    def build_loss(self, graph: GraphBuilder, batch_indices: Array, outputs: Tensor, row_losses: Array) -> None:
        """Append the forward calls that add to `row_losses` and write `outputs.gradients`."""
        targets = graph.allocate_buffer(*outputs.values.shape)
        if self.targets:
            self.targets.build_read(graph, batch_indices, targets)
        logit_offsets = graph.allocate_buffer(outputs.values.shape[1])
        if self.logit_offsets is not None:
            logit_offsets[:] = self.logit_offsets
        row_weights = np.empty(0, np.float32) if self.row_weights is None else self.row_weights
        graph.forward_calls.append(
            self.loss(
                outputs.values,
                targets,
                logit_offsets,
                outputs.get_gradients(),
                row_losses,
                batch_indices,
                row_weights,
                graph.get_step_state(),
            )
        )
