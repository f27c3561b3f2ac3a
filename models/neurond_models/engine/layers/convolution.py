"""The layers of a convolutional network."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import GraphBuilder, Layer, Tensor
from neurond_models.engine.layers.dense import draw_uniform
from neurond_models.engine.layers.image_layout import PaddedImageLayout
from neurond_models.engine.parameters import BlockedGradient, Parameter, ParameterGradient, WholeGradient
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.compiler.simd import LANES
from neurond_models.kernels.ops import convolution
from neurond_models.kernels.ops.copies import copy_columns, copy_segments, copy_shifted_images
from neurond_models.kernels.ops.matmul import matmul
from neurond_models.kernels.runtime.buffers import pad_to_lanes


@dataclass(frozen=True)
class _SegmentCopy:
    """Copies `length` floats from each input offset to the corresponding output offset, within each row."""

    input_offsets: Array
    output_offsets: Array
    length: int

    def bind_forward(self, x: Tensor, y: Tensor) -> KernelCall:
        return copy_segments(x.values, self.input_offsets, y.values, self.output_offsets, self.length)

    def bind_backward(self, x: Tensor, y: Tensor) -> KernelCall:
        return copy_segments(y.get_gradients(), self.output_offsets, x.get_gradients(), self.input_offsets, self.length)


@dataclass(frozen=True, eq=False)
class PadImage(Layer[_SegmentCopy]):
    """Copies images into `layout`. In training mode it translates each by up to `max_shift` pixels at random."""

    layout: PaddedImageLayout
    max_shift: int

    @property
    def buffer_width(self) -> int:
        return self.layout.size

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, _SegmentCopy]:
        layout = self.layout
        y = graph.allocate_tensor(layout.size, requires_gradient=x.requires_gradient)
        row_offsets = layout.compute_pixel_offsets()[:: layout.width].copy()
        row_length = layout.width * layout.channel_count
        copy = _SegmentCopy(np.arange(layout.height) * row_length, row_offsets, row_length)
        if self.max_shift and graph.is_training:
            call = copy_shifted_images(
                x.values, y.values, row_offsets, layout.channel_count, self.max_shift, graph.get_step_state()
            )
        else:
            call = copy.bind_forward(x, y)
        graph.forward_calls.append(call)
        return y, copy

    def build_backward(
        self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: _SegmentCopy
    ) -> Sequence[ParameterGradient]:
        graph.backward_calls.append(saved.bind_backward(x, y))
        return ()


@dataclass(frozen=True, eq=False)
class Flatten(Layer[_SegmentCopy]):
    """Copies images out of `layout`, as (height, width, channels) in row-major order."""

    layout: PaddedImageLayout

    @property
    def buffer_width(self) -> int:
        return self.layout.height * self.layout.width * self.layout.channel_count

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, _SegmentCopy]:
        y = graph.allocate_tensor(self.buffer_width, requires_gradient=x.requires_gradient)
        channel_count = self.layout.channel_count
        output_offsets = np.arange(0, self.buffer_width, channel_count)
        copy = _SegmentCopy(self.layout.compute_pixel_offsets(), output_offsets, channel_count)
        graph.forward_calls.append(copy.bind_forward(x, y))
        return y, copy

    def build_backward(
        self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: _SegmentCopy
    ) -> Sequence[ParameterGradient]:
        graph.backward_calls.append(saved.bind_backward(x, y))
        return ()


@dataclass(frozen=True)
class _ConvolutionBuffers:
    max_patch_offsets: Array  # for each output, the patch that max pooling selected
    transpose_call: KernelCall  # copies the filters to the layout of the forward kernel


@dataclass(frozen=True, eq=False)
class Convolution(Layer[_ConvolutionBuffers]):
    """y = max_pool(relu(convolve(x, filters) + bias)), with 2 x 2 pooling."""

    name: str
    input_layout: PaddedImageLayout
    output_layout: PaddedImageLayout

    @property
    def filter_count(self) -> int:
        return self.output_layout.channel_count

    @property
    def tap_count(self) -> int:
        """The number of weights in one filter."""
        return self.input_layout.kernel_size**2 * self.input_layout.channel_count

    @cached_property
    def filters(self) -> Parameter:
        return Parameter((self.filter_count, self.tap_count), {f"{self.name}.weight": np.s_[:]})

    @cached_property
    def bias(self) -> Parameter:
        return Parameter((1, self.filter_count), {f"{self.name}.bias": 0}, weight_decay_factor=0)

    @property
    def parameters(self) -> Sequence[Parameter]:
        return (self.filters, self.bias)

    @property
    def buffer_width(self) -> int:
        return self.output_layout.size

    @property
    def multiply_add_count(self) -> int:
        return self.input_layout.height * self.input_layout.width * self.tap_count * pad_to_lanes(self.filter_count)

    def initialize_parameters(self, rng: np.random.Generator) -> None:
        self.filters.value[:] = draw_uniform(rng, self.filters.shape, math.sqrt(3 / self.tap_count))

    def build_forward(self, graph: GraphBuilder, x: Tensor) -> tuple[Tensor, _ConvolutionBuffers]:
        y = graph.allocate_trainable_output(self.buffer_width, x)
        transposed_filters = graph.allocate_buffer(self.tap_count, self.filter_count)
        taps = np.arange(self.tap_count)
        transpose_call = copy_columns(graph.get_value(self.filters), taps, transposed_filters.T, taps)
        graph.refresh_calls.append(transpose_call.for_rows(0, self.filter_count))

        max_patch_offsets = graph.allocate_buffer(*y.values.shape).view(np.int32)
        graph.forward_calls.append(
            convolution.convolve_relu_pool(
                x.values,
                self.input_layout.compute_pooling_windows(),
                self.input_layout.compute_tap_offsets(),
                self.output_layout.compute_pixel_offsets(),
                transposed_filters,
                graph.get_value(self.bias)[0],
                y.values,
                max_patch_offsets,
            )
        )
        return y, _ConvolutionBuffers(max_patch_offsets, transpose_call)

    def build_backward(
        self, graph: GraphBuilder, x: Tensor, y: Tensor, saved: _ConvolutionBuffers
    ) -> Sequence[ParameterGradient]:
        # Most output gradients are zero after the ReLU, so the kernels work on a list of the others.
        pixel_offsets = self.output_layout.compute_pixel_offsets()
        entry_buffer = graph.allocate_buffer(graph.batch_size, 2 * self.filter_count * len(pixel_offsets))
        entries = entry_buffer.view(convolution.SPARSE_GRADIENT_DTYPE)
        entry_bounds = np.zeros((graph.batch_size, self.filter_count + 1), np.uint64)
        row_bias_gradients = graph.allocate_buffer(graph.batch_size, self.filter_count)
        graph.backward_calls += [
            convolution.compute_relu_gradient(y.values, pixel_offsets, y.get_gradients(), row_bias_gradients),
            convolution.collect_sparse_gradients(
                y.get_gradients(), saved.max_patch_offsets, pixel_offsets, entries, entry_bounds
            ),
        ]

        # The backward kernels lay out a filter as the SIMD vectors that cover a patch.
        taps = np.arange(self.tap_count)
        vector_offsets, tap_indices = self.input_layout.compute_patch_vectors()
        vector_shape = (self.filter_count, len(vector_offsets) * LANES)
        refresh_calls = [saved.transpose_call]
        if x.requires_gradient:
            filter_vectors = graph.allocate_buffer(*vector_shape)
            refresh_calls.append(copy_columns(graph.get_value(self.filters), taps, filter_vectors, tap_indices))
            graph.refresh_calls.append(refresh_calls[-1].for_rows(0, self.filter_count))
            graph.backward_calls.append(
                convolution.compute_input_gradient(
                    entries, entry_bounds, vector_offsets, filter_vectors, x.get_gradients()
                )
            )
        if not graph.is_training:
            return ()

        def build_filter_calls(rows: slice, gradient: Array) -> list[KernelCall]:
            gradient_vectors = graph.allocate_buffer(*vector_shape)
            gradient_call = convolution.compute_filter_gradient(
                entries, entry_bounds, vector_offsets, x.values, gradient_vectors
            )
            copy_call = copy_columns(gradient_vectors[rows], tap_indices, gradient, taps)
            return [gradient_call.for_rows(rows.start, rows.stop), copy_call.for_rows(0, len(gradient))]

        filter_gradient = BlockedGradient(
            parameter=self.filters,
            build_calls=build_filter_calls,
            build_refresh_calls=lambda rows: [call.for_rows(rows.start, rows.stop) for call in refresh_calls],
            max_block_rows=self.filter_count,
        )
        bias_buffer = graph.allocate_buffer(1, self.filter_count)
        sum_call = matmul(y.values_with_bias.T[:1], row_bias_gradients, bias_buffer)
        return [filter_gradient, WholeGradient(parameter=self.bias, buffer=bias_buffer, calls=[sum_call])]
