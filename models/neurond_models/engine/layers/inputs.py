"""Layers without parameters that turn scaled features into dense inputs."""

from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, Layer, Tensor
from neurond_models.kernels.ops import inputs


class FillMissing(Layer):
    """Replaces NaN with 0 in place, which after scaling is the feature's mean."""

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, None]:
        graph.forward_calls.append(inputs.fill_missing(x.values))
        return x, None


@dataclass(frozen=True, eq=False)
class OneHot(Layer):
    """One-hot encodes the categorical features, and copies the numeric ones."""

    level_counts: Array  # per feature; 0 for a numeric feature

    @property
    def buffer_width(self) -> int:
        return int(np.maximum(self.level_counts, 1).sum())

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, None]:
        y = graph.allocate_tensor(self.buffer_width)
        graph.forward_calls.append(inputs.encode_one_hot(x.values, self.level_counts, y.values))
        return y, None
