"""A layer whose outputs combine basis vectors that are part of its input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import (
    AnyLayer,
    GraphBuilder,
    Layer,
    Tensor,
    collect_parameters,
    count_buffer_floats,
    count_multiply_adds,
)
from neurond_models.engine.parameters import Parameter, ParameterGradient
from neurond_models.kernels.ops.bases import add_basis_terms, project_onto_bases


@dataclass(frozen=True, eq=False)
class BasisExpansion(Layer[Tensor]):
    """Computes blocks of outputs, each of which is `offsets + coefficients @ bases`.

    An input row is `feature_count` features followed by the bases, each of `block_width` values. `layers` map the
    features to the offsets of all blocks, followed by the coefficients of all blocks. One coefficient serves a whole
    block, so it takes far fewer rows to learn than the weights of a dense layer from the bases would.
    """

    layers: Sequence[AnyLayer]
    feature_count: int
    block_width: int
    basis_counts: tuple[int, ...]  # for each block, the number of leading bases that it combines

    @property
    def parameters(self) -> Sequence[Parameter]:
        return collect_parameters(self.layers)

    @property
    def buffer_width(self) -> int:
        return count_buffer_floats(self.layers)

    @property
    def multiply_add_count(self) -> int:
        return count_multiply_adds(self.layers) + sum(self.basis_counts) * self.block_width

    def initialize_parameters(self, rng: np.random.Generator) -> None:
        for layer in self.layers:
            layer.initialize_parameters(rng)

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, Tensor]:
        terms = graph.build_forward(self.layers, _select_leading_columns(x, self.feature_count))
        for block, coefficients in self._iterate_blocks(terms.values):
            graph.forward_calls.append(add_basis_terms(coefficients, self._get_bases(x), block))
        return _select_leading_columns(terms, len(self.basis_counts) * self.block_width), terms

    def build_backward(self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: Tensor) -> Sequence[ParameterGradient]:
        # `y.gradients` is a view of the offsets' gradients, and `layers` have their own nodes in the graph.
        for block, coefficients in self._iterate_blocks(saved.get_gradients()):
            graph.backward_calls.append(project_onto_bases(block, self._get_bases(x), coefficients))
        return ()

    def _get_bases(self, x: Tensor) -> Array:
        return x.values[:, self.feature_count :].reshape(len(x.values), -1, self.block_width, copy=False)

    def _iterate_blocks(self, terms: Array) -> Iterator[tuple[Array, Array]]:
        """Yield views of the offsets and of the coefficients of each block."""
        block_count = len(self.basis_counts)
        parts = np.hsplit(terms, np.cumsum([self.block_width] * block_count + list(self.basis_counts)))
        yield from zip(parts[:block_count], parts[block_count:-1], strict=True)


def _select_leading_columns(tensor: Tensor, count: int) -> Tensor:
    gradients = None if tensor.gradients is None else tensor.gradients[:, :count]
    return Tensor(tensor.values[:, :count], tensor.values_with_bias[:, : 1 + count], gradients)
