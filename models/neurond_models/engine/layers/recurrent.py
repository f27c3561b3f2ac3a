"""The Elman recurrent layer, unrolled over a window of time steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, Layer, Tensor
from neurond_models.engine.layers.activations import Activation
from neurond_models.engine.layers.dense import build_transposed_weights, declare_weight_gradient
from neurond_models.engine.parameters import Parameter, ParameterGradient
from neurond_models.kernels.compiler.simd import LANES
from neurond_models.kernels.ops.matmul import Epilogue, append_epilogue, matmul
from neurond_models.kernels.ops.recurrent import unroll_windows
from neurond_models.kernels.runtime.buffers import pad_to_lanes

MAX_GRADIENT_NORM = 1.0


@dataclass(frozen=True)
class _StepBuffers:
    """Each field has 1 item per time step. The arrays' second axis is the row."""

    inputs: Array  # 1, x and the previous h, concatenated
    gradients: Array
    backward_epilogues: list[Epilogue]


@dataclass(frozen=True, eq=False)
class Recurrent(Layer[_StepBuffers]):
    """Computes h = f(x @ weight + h @ recurrent + bias) for each time step from h = 0, and outputs the last h.

    A step's 1, x and h are adjacent in memory, so that a step is one matmul. The steps are stacked, so that the
    gradient over all of them is also one matmul.
    """

    name: str
    step_count: int
    series_count: int
    hidden_size: int
    function: str

    @cached_property
    def weights(self) -> Parameter:
        tensor_rows: dict[str, int | slice] = {
            f"{self.name}.bias": 0,
            f"{self.name}.weight": np.s_[1 : 1 + self.series_count],
            f"{self.name}.recurrent": np.s_[1 + self.series_count :],
        }
        shape = (1 + self.series_count + self.hidden_size, self.hidden_size)
        return Parameter(shape, tensor_rows, max_gradient_norm=MAX_GRADIENT_NORM)

    @property
    def parameters(self) -> Sequence[Parameter]:
        return (self.weights,)

    @property
    def buffer_width(self) -> int:
        return (self.step_count + 1) * (pad_to_lanes(1 + self.series_count) + pad_to_lanes(self.hidden_size))

    @property
    def multiply_add_count(self) -> int:
        return self.step_count * (self.series_count + self.hidden_size) * pad_to_lanes(self.hidden_size)

    def initialize_parameters(self, rng: np.random.Generator) -> None:
        input_bound = 0.5 / self.series_count**0.5
        recurrent_bound = 1 / self.hidden_size**0.5
        bounds = np.repeat([input_bound, recurrent_bound], [self.series_count, self.hidden_size])
        self.weights.value[1:] = rng.uniform(-1, 1, (len(bounds), self.hidden_size)) * bounds[:, None]

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, _StepBuffers]:
        state_offset = pad_to_lanes(1 + self.series_count)  # h must start on a SIMD boundary
        buffer = graph.allocate_buffer(self.step_count, graph.batch_size, state_offset + self.hidden_size)
        step_inputs = buffer[:, :, state_offset - 1 - self.series_count :]
        step_inputs[:, :, 0] = 1
        gradient_shape = (self.step_count, graph.batch_size if graph.is_training else 0, self.hidden_size)
        buffers = _StepBuffers(step_inputs, graph.allocate_buffer(*gradient_shape), backward_epilogues=[])
        y = graph.allocate_tensor(self.hidden_size)
        if graph.is_training:
            y = replace(y, gradients=buffers.gradients[-1])

        graph.forward_calls.append(unroll_windows(x.values, step_inputs[:, :, 1 : 1 + self.series_count]))
        states = [*buffer[1:, :, state_offset:], y.values]
        activation = Activation(self.function)
        for step, state in enumerate(states):
            graph.forward_calls.append(matmul(step_inputs[step], graph.get_value(self.weights), state))
            buffers.backward_epilogues.append(
                activation.build_in_place(graph, state, requires_gradient=graph.is_training)
            )
        return y, buffers

    def build_backward(
        self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: _StepBuffers
    ) -> Sequence[ParameterGradient]:
        # The slice below is not aligned, so its last SIMD vector reads up to LANES columns past its end.
        transposed, transpose_call = build_transposed_weights(graph, self.weights, extra_columns=LANES)
        recurrent_weights = transposed[:, self.series_count : self.series_count + self.hidden_size]
        for step in reversed(range(self.step_count)):
            append_epilogue(graph.backward_calls, saved.gradients[step], saved.backward_epilogues[step])
            if step > 0:
                graph.backward_calls.append(matmul(saved.gradients[step], recurrent_weights, saved.gradients[step - 1]))

        stacked_inputs = saved.inputs.reshape(-1, saved.inputs.shape[2], copy=False)
        stacked_gradients = saved.gradients.reshape(-1, self.hidden_size, copy=False)
        return [declare_weight_gradient(self.weights, stacked_inputs, stacked_gradients, transpose_call)]
