"""Copies between the memory layouts that layers use."""

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import Record, op
from neurond_models.kernels.compiler.jit import jit
from neurond_models.kernels.compiler.simd import LANES, broadcast_scalar, copy_partial_vector, load, store
from neurond_models.kernels.ops.random import draw_integer_below


@jit
def _copy_items(source: Array, source_offset: int, target: Array, target_offset: int, length: int) -> None:
    """Copy exactly `length` items between 1-D arrays."""
    vectorized_length = length - length % LANES
    for index in range(0, vectorized_length, LANES):
        store(load(source, source_offset + index), target, target_offset + index)
    if vectorized_length < length:
        remainder = length - vectorized_length
        copy_partial_vector(
            remainder, source, source_offset + vectorized_length, target, target_offset + vectorized_length
        )


@op
def copy_segments(
    start: int, stop: int, source: Array, source_offsets: Array, target: Array, target_offsets: Array, length: int
) -> None:
    """Copy `length` items from each of `source_offsets` to the matching one of `target_offsets`, in each row.

    Range: rows.
    source: (row_count, source_width)
    target: (row_count, target_width)
    source_offsets, target_offsets: (segment_count,), integers
    """
    for row in range(start, stop):
        for segment in range(len(source_offsets)):
            _copy_items(source[row], source_offsets[segment], target[row], target_offsets[segment], length)


@op
def copy_shifted_images(
    start: int,
    stop: int,
    source: Array,
    target: Array,
    scanline_offsets: Array,
    channel_count: int,
    max_shift: int,
    step_state: Record,
) -> None:
    """Copy each image, translated at random by at most `max_shift` pixels on each axis, and set the rest to 0.

    Range: rows, each of which is an image.
    source: (row_count, height * width * channel_count)
    target: (row_count, padded_image_size)
    scanline_offsets: (height,), integers; where each scanline starts in a row of `target`
    """
    height = len(scanline_offsets)
    scanline_length = source.shape[1] // height
    for row in range(start, stop):
        for column in range(0, target.shape[1], LANES):
            store(broadcast_scalar(0.0), target, row, column)
        y_shift = draw_integer_below(2 * max_shift + 1, ~step_state.key, 2 * row) - max_shift
        x_shift = draw_integer_below(2 * max_shift + 1, ~step_state.key, 2 * row + 1) - max_shift
        item_shift = x_shift * channel_count
        for y in range(max(y_shift, 0), height + min(y_shift, 0)):
            source_offset = (y - y_shift) * scanline_length + max(-item_shift, 0)
            target_offset = scanline_offsets[y] + max(item_shift, 0)
            length = max(scanline_length - abs(item_shift), 0)
            _copy_items(source[row], source_offset, target[row], target_offset, length)


@op
def copy_columns(
    start: int, stop: int, source: Array, source_columns: Array, target: Array, target_columns: Array
) -> None:
    """Compute `target[:, target_columns] = source[:, source_columns]`.

    Range: rows.
    source: (row_count, source_width), with any strides
    target: (row_count, target_width), with any strides
    source_columns, target_columns: (column_count,), integers
    """
    for index in range(len(source_columns)):
        source_column = source_columns[index]
        target_column = target_columns[index]
        for row in range(start, stop):
            target[row, target_column] = source[row, source_column]
