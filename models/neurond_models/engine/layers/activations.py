"""Activation functions and dropout. These layers modify their input in place."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, Layer, Tensor
from neurond_models.engine.parameters import ParameterGradient
from neurond_models.kernels.compiler.matmul_tile import MASK, MULTIPLY, RECTIFY
from neurond_models.kernels.ops import losses
from neurond_models.kernels.ops.activations import ACTIVATIONS, apply_activation
from neurond_models.kernels.ops.matmul import Epilogue, append_epilogue
from neurond_models.kernels.runtime.buffers import copy_to_buffer

_DROPOUT_MASK_LENGTH = 8192


@dataclass(frozen=True, eq=False)
class Activation(Layer[Epilogue]):
    """Applies `function`, and in training mode inverted dropout.

    The forward pass is fused into the previous layer's matmul, and the backward pass into the next layer's.
    """

    function: str
    dropout: float = 0

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, Epilogue]:
        return x, self.build_in_place(graph, x.values, requires_gradient=x.requires_gradient)

    def build_backward(self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: Epilogue) -> Sequence[ParameterGradient]:
        append_epilogue(graph.backward_calls, x.get_gradients(), saved)
        return ()

    def build_in_place(self, graph: GraphBuilder, values: Array, *, requires_gradient: bool) -> Epilogue:
        """Append the forward pass on `values`. Return the epilogue that multiplies gradients by the derivatives."""
        has_dropout = self.dropout and graph.is_training and requires_gradient
        if self.function == "relu" and not has_dropout:
            append_epilogue(graph.forward_calls, values, Epilogue(operation=RECTIFY))
            return Epilogue(operation=MASK, operand=values)

        derivatives = graph.allocate_buffer(graph.batch_size if requires_gradient else 0, values.shape[1])
        layer_index = len(graph.nodes)
        dropout_mask = np.empty(0, np.float32)
        random_key = np.zeros(1, np.int64)
        if has_dropout:
            step_state = graph.get_step_state()
            rng = np.random.default_rng([abs(int(step_state["seed"])), layer_index])
            dropout_mask = self._draw_dropout_mask(rng, _DROPOUT_MASK_LENGTH + values.shape[1])
            random_key = step_state["key"].reshape(1)
        activation_index = ACTIVATIONS.index(self.function)
        call = apply_activation(activation_index, values, derivatives, dropout_mask, random_key, layer_index)
        append_epilogue(graph.forward_calls, values, Epilogue(block_call=call))
        return Epilogue(operation=MULTIPLY, operand=derivatives)

    def _draw_dropout_mask(self, rng: np.random.Generator, length: int) -> Array:
        is_retained = rng.permutation(length) >= self.dropout * length
        return copy_to_buffer(np.where(is_retained, 1 / (1 - self.dropout), 0))


class Softmax(Layer):
    """For inference only. In training, the softmax is part of the loss."""

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, None]:
        logit_offsets = graph.allocate_buffer(x.values.shape[1])
        graph.forward_calls.append(losses.apply_softmax(x.values, logit_offsets))
        return x, None
