"""The recall layer of a Hopfield network."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, Layer, Tensor
from neurond_models.kernels.ops.hopfield import recall_pattern
from neurond_models.kernels.ops.matmul import matmul
from neurond_models.kernels.runtime.buffers import copy_to_buffer


@dataclass(frozen=True, eq=False)
class HopfieldRecall(Layer):
    """Outputs the stable state that each row of -1 and +1 converges to, followed by the energy of that state."""

    weights: Array  # (unit_count, unit_count), symmetric with a zero diagonal, from `copy_to_buffer`

    @cached_property
    def _unit_indices(self) -> Array:
        return copy_to_buffer(np.arange(len(self.weights)))

    @property
    def buffer_width(self) -> int:
        return 3 * len(self.weights)

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, None]:
        unit_count = len(self.weights)
        local_fields, flip_gains = graph.allocate_buffer(2, graph.batch_size, unit_count)
        y = graph.allocate_tensor(unit_count + 1)
        graph.forward_calls += [
            matmul(x.values, self.weights, local_fields),
            recall_pattern(x.values, self.weights, self._unit_indices, local_fields, flip_gains, y.values),
        ]
        return y, None
