"""The memory layout of an image inside one row of a tensor, and the offset tables of the convolution kernels."""

import math
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.kernels.compiler.simd import LANES
from neurond_models.kernels.ops.convolution import VECTORS_PER_GROUP
from neurond_models.kernels.runtime.buffers import pad_to_lanes


@dataclass(frozen=True)
class PaddedImageLayout:
    """Channels last, inside the border of zeros that "same" padding needs. Offsets and strides count floats.

    A patch is the kernel_size x kernel_size x channel_count window that one output pixel reads.
    """

    height: int
    width: int
    channel_count: int
    pixel_stride: int
    kernel_size: int  # of the convolution that reads the image

    @property
    def row_stride(self) -> int:
        return (self.width + self.kernel_size - 1) * self.pixel_stride

    @property
    def size(self) -> int:
        """Includes one extra SIMD vector, because the last patch is read in whole vectors."""
        return (self.height + self.kernel_size - 1) * self.row_stride + LANES

    def compute_pixel_offsets(self) -> Array:
        """Return the offset of each pixel in row-major order, shape (height * width,)."""
        border = (self.kernel_size - 1) // 2
        return self._compute_offsets(border + np.arange(self.height), border + np.arange(self.width))

    def compute_tap_offsets(self) -> Array:
        """Return the offset of each element of a patch from the patch's start."""
        span = np.arange(self.kernel_size)
        return (self._compute_offsets(span, span)[:, None] + np.arange(self.channel_count)).ravel()

    def compute_pooling_windows(self) -> Array:
        """Return the offsets of the 4 patches under each pooled pixel, shape (pooled_pixel_count + 1, 4).

        An odd last row or column is pooled with itself. The last entry is repeated as padding for the kernel.
        """
        rows = np.arange(self.height + self.height % 2).clip(0, self.height - 1)
        columns = np.arange(self.width + self.width % 2).clip(0, self.width - 1)
        corners = [self._compute_offsets(rows[row::2], columns[column::2]) for row in (0, 1) for column in (0, 1)]
        windows = np.stack(corners, 1)
        return np.concatenate([windows, windows[-1:]])

    def compute_patch_vectors(self) -> tuple[Array, Array]:
        """Return the offsets of SIMD vectors that cover a patch, and each tap's index in their concatenation."""
        tap_offsets = self.compute_tap_offsets()
        starts = [0]
        while (next_tap := tap_offsets.searchsorted(starts[-1] + LANES)) < len(tap_offsets):
            starts.append(tap_offsets[next_tap])
        # Column-major order keeps the stores of adjacent pixels from stalling each other.
        order = sorted(
            range(len(starts)), key=lambda index: (starts[index] % self.pixel_stride, starts[index] % self.row_stride)
        )
        padding = order[-1:] * (-len(order) % VECTORS_PER_GROUP)
        vector_offsets = np.take(starts, order + padding)
        tap_vectors = np.argsort(order)[np.searchsorted(starts, tap_offsets, "right") - 1]
        return vector_offsets, tap_vectors * LANES + tap_offsets - vector_offsets[tap_vectors]

    def create_pooled_layout(self, channel_count: int, kernel_size: int) -> PaddedImageLayout:
        """Return the layout after 2 x 2 pooling. `kernel_size` is that of the next convolution."""
        pixel_stride = pad_to_lanes(channel_count)
        if pixel_stride % 64 == 0:
            pixel_stride += 16  # otherwise one channel maps to only a few cache sets
        height = math.ceil(self.height / 2)
        width = math.ceil(self.width / 2)
        return PaddedImageLayout(height, width, channel_count, pixel_stride, kernel_size)

    def _compute_offsets(self, rows: Array, columns: Array) -> Array:
        offsets: Array = rows[:, None] * self.row_stride + columns * self.pixel_stride
        return offsets.ravel()
