"""Convolution, ReLU and 2 x 2 max pooling, fused into one layer, forward and backward.

An image is one row of a buffer: channels last, inside a border of zeros. A *window* is the 4 pixels that are pooled
into one output pixel, a *patch* is the part of the image that the filters cover for one pixel, and a *tap* is one item
of a patch. Tables of int64 offsets describe the geometry, so one compiled kernel serves every size:

    patch_offsets    (window_count + 1, 4)   the patch of each pixel of a window, in the image; the last row is padding
    tap_offsets      (tap_count,)            each tap, from the start of its patch
    vector_offsets   (vector_count,)         the vectors that cover a patch, from its start; in whole groups
    output_offsets   (window_count,)         the first channel of each window, in the output image

Only the maximum of a window has a gradient, and only if it is positive. The backward ops iterate over a sparse list of
those gradients, which takes about 1/8 of the arithmetic of a matrix product.
"""

import numpy as np

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import op
from neurond_models.kernels.compiler.intrinsics import load_scalar
from neurond_models.kernels.compiler.jit import Kernel, jit
from neurond_models.kernels.compiler.matmul_tile import define_convolution_tile
from neurond_models.kernels.compiler.simd import (
    LANES,
    REGISTER_COUNT,
    Vector,
    broadcast_int32_bits,
    broadcast_scalar,
    fma,
    load,
    store,
    where,
)

VECTORS_PER_GROUP = 3  # vectors of a patch that the backward ops process together
SPARSE_GRADIENT_DTYPE = np.dtype([("gradient", "f4"), ("patch_offset", "i4")], align=True)


def _define_panel_kernel(windows_per_tile: int, vectors_per_tile: int) -> Kernel:
    """Return a kernel that computes `vectors_per_tile` vectors of channels of one image, and returns their width."""
    convolve_tile = define_convolution_tile(windows_per_tile, vectors_per_tile)

    @jit
    def convolve_panel(
        image: Array,
        offset_tables: tuple[Array, Array, Array],
        filters: Array,
        bias: Array,
        output: Array,
        argmax_offsets: Array,
        first_channel: int,
    ) -> int:
        patch_offsets, tap_offsets, output_offsets = offset_tables
        for first_window in range(0, len(output_offsets), windows_per_tile):
            sums = convolve_tile(image, patch_offsets[first_window:], tap_offsets, filters, first_channel)
            for index in range(windows_per_tile * vectors_per_tile):
                # A tile that extends past the last window repeats it.
                window = min(first_window + index // vectors_per_tile, len(output_offsets) - 1)
                channel = first_channel + index % vectors_per_tile * LANES
                maximum, argmax_offset = _find_window_maximum(sums[index], patch_offsets, window)
                value = maximum + load(bias, channel)
                offset = load_scalar(output_offsets, window) + channel
                store(where(value < 0.0, 0.0, value), output, offset)
                store(argmax_offset, argmax_offsets, offset)
        return vectors_per_tile * LANES

    return convolve_panel


# The sums, one row of the filters and one item of the image must fit in the registers.
_convolve_wide_panel = _define_panel_kernel(windows_per_tile=2 if REGISTER_COUNT == 32 else 1, vectors_per_tile=2)
_convolve_narrow_panel = _define_panel_kernel(windows_per_tile=2, vectors_per_tile=1)


@jit
def _find_window_maximum(sums: tuple[Vector, ...], patch_offsets: Array, window: int) -> tuple[Vector, Vector]:
    """Return the maximum of the 4 sums in each lane, and the int32 patch offset of the first pixel that has it."""
    maximum = sums[0]
    argmax_offset = broadcast_int32_bits(load_scalar(patch_offsets, window, 0))
    for pixel in range(1, 4):
        is_greater = sums[pixel] > maximum
        maximum = where(is_greater, sums[pixel], maximum)
        patch_offset = broadcast_int32_bits(load_scalar(patch_offsets, window, pixel))
        argmax_offset = where(is_greater, patch_offset, argmax_offset)
    return maximum, argmax_offset


@op
def convolve_relu_pool(
    start: int,
    stop: int,
    images: Array,
    patch_offsets: Array,
    tap_offsets: Array,
    output_offsets: Array,
    filters: Array,
    bias: Array,
    outputs: Array,
    argmax_offsets: Array,
) -> None:
    """Compute `outputs = max_pool(relu(convolve(images, filters) + bias))`.

    Range: rows, each of which is an image.
    images: (row_count, input_size)
    filters: (tap_count, channel_count)
    bias: (channel_count,)
    outputs: (row_count, output_size)
    argmax_offsets: (row_count, output_size), int32; receives the offset of the patch that produced each output
    """
    for row in range(start, stop):
        channel = 0
        offset_tables = (patch_offsets, tap_offsets, output_offsets)
        while len(bias) - channel > LANES:
            channel += _convolve_wide_panel(
                images[row], offset_tables, filters, bias, outputs[row], argmax_offsets[row], channel
            )
        if channel < len(bias):
            _convolve_narrow_panel(
                images[row], offset_tables, filters, bias, outputs[row], argmax_offsets[row], channel
            )


@op
def compute_relu_gradient(
    start: int, stop: int, outputs: Array, output_offsets: Array, gradients: Array, bias_gradients: Array
) -> None:
    """Backpropagate `gradients` through the ReLU in place, and write their sum over each image to `bias_gradients`.

    Range: rows, each of which is an image.
    outputs, gradients: (row_count, output_size)
    bias_gradients: (row_count, channel_count)
    """
    for row in range(start, stop):
        for channel in range(0, bias_gradients.shape[1], LANES):
            total = broadcast_scalar(0.0)
            for window in range(len(output_offsets)):
                offset = load_scalar(output_offsets, window) + channel
                gradient = where(load(outputs, row, offset) > 0.0, load(gradients, row, offset), 0.0)
                store(gradient, gradients, row, offset)
                total += gradient
            store(total, bias_gradients, row, channel)


@op
def collect_sparse_gradients(
    start: int,
    stop: int,
    gradients: Array,
    argmax_offsets: Array,
    output_offsets: Array,
    sparse_gradients: Array,
    channel_bounds: Array,
) -> None:
    """List the nonzero gradients of each image with their patch offsets, grouped by channel.

    The entries of channel c are `sparse_gradients[row, channel_bounds[row, c] : channel_bounds[row, c + 1]]`.

    Range: rows, each of which is an image.
    gradients: (row_count, output_size)
    argmax_offsets: (row_count, output_size), int32
    sparse_gradients: (row_count, channel_count * window_count), SPARSE_GRADIENT_DTYPE
    channel_bounds: (row_count, channel_count + 1), uint64; column 0 must be 0
    """
    for row in range(start, stop):
        entry_count = np.uint64(0)  # unsigned, so that Numba emits no check for a negative index
        entries = sparse_gradients[row]
        for channel in range(channel_bounds.shape[1] - 1):
            for window in range(len(output_offsets)):
                offset = load_scalar(output_offsets, window) + channel
                entry = entries[entry_count]
                gradient = load_scalar(gradients, row, offset)
                patch_offset = load_scalar(argmax_offsets, row, offset)
                entry.gradient = gradient
                entry.patch_offset = patch_offset
                # Branchless, because the zeros are unpredictable: the next entry overwrites one that is not counted.
                entry_count += np.uint64(entry.gradient != 0)
            channel_bounds[row, channel + 1] = entry_count


@jit
def _load_group(matrix: Array, row: int, first_vector: int) -> tuple[Vector, Vector, Vector]:
    """Return VECTORS_PER_GROUP consecutive vectors of a row."""
    return (
        load(matrix, row, first_vector * LANES),
        load(matrix, row, (first_vector + 1) * LANES),
        load(matrix, row, (first_vector + 2) * LANES),
    )


@op
def compute_input_gradient(
    start: int,
    stop: int,
    sparse_gradients: Array,
    channel_bounds: Array,
    vector_offsets: Array,
    filters: Array,
    image_gradients: Array,
) -> None:
    """Write the gradient with respect to the input images, from the output of `collect_sparse_gradients`.

    Range: rows, each of which is an image.
    filters: (channel_count, vector_count * LANES); a vector per item of `vector_offsets`, 0 where a lane has no tap
    image_gradients: (row_count, input_size)
    """
    for row in range(start, stop):
        image_gradient = image_gradients[row]
        entries = sparse_gradients[row]
        for offset in range(0, len(image_gradient), LANES):
            store(broadcast_scalar(0.0), image_gradient, offset)
        for first_vector in range(0, len(vector_offsets), VECTORS_PER_GROUP):
            offsets = (vector_offsets[first_vector], vector_offsets[first_vector + 1], vector_offsets[first_vector + 2])
            for channel in range(len(filters)):
                weights = _load_group(filters, channel, first_vector)
                for entry_index in range(channel_bounds[row, channel], channel_bounds[row, channel + 1]):
                    gradient = entries[entry_index].gradient
                    patch_offset = entries[entry_index].patch_offset
                    for index in range(VECTORS_PER_GROUP):
                        offset = patch_offset + offsets[index]
                        store(fma(weights[index], gradient, load(image_gradient, offset)), image_gradient, offset)


@op
def compute_filter_gradient(
    start: int,
    stop: int,
    sparse_gradients: Array,
    channel_bounds: Array,
    vector_offsets: Array,
    images: Array,
    filter_gradient: Array,
) -> None:
    """Write the gradient with respect to the filters, summed over all images, from `collect_sparse_gradients`' output.

    Range: output channels.
    images: (row_count, input_size)
    filter_gradient: (channel_count, vector_count * LANES); the layout of `filters` in `compute_input_gradient`
    """
    for channel in range(start, stop):
        for column in range(0, filter_gradient.shape[1], LANES):
            store(broadcast_scalar(0.0), filter_gradient, channel, column)
    for row in range(len(images)):
        image = images[row]
        entries = sparse_gradients[row]
        for first_vector in range(0, len(vector_offsets), VECTORS_PER_GROUP):
            offsets = (vector_offsets[first_vector], vector_offsets[first_vector + 1], vector_offsets[first_vector + 2])
            for channel in range(start, stop):
                sum0, sum1, sum2 = _load_group(filter_gradient, channel, first_vector)
                for entry_index in range(channel_bounds[row, channel], channel_bounds[row, channel + 1]):
                    gradient = entries[entry_index].gradient
                    patch_offset = entries[entry_index].patch_offset
                    sum0 = fma(load(image, patch_offset + offsets[0]), gradient, sum0)
                    sum1 = fma(load(image, patch_offset + offsets[1]), gradient, sum1)
                    sum2 = fma(load(image, patch_offset + offsets[2]), gradient, sum2)
                sums = (sum0, sum1, sum2)
                for index in range(VECTORS_PER_GROUP):
                    store(sums[index], filter_gradient, channel, (first_vector + index) * LANES)
