"""Trainable parameters, and the ways in which a layer declares their gradients to the solver."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.partition import Partition
from neurond_models.kernels.compiler.binding import KernelCall
from neurond_models.kernels.runtime.buffers import allocate_zeros, pad_to_lanes


@dataclass(eq=False)
class Parameter:
    """A float32 matrix of trainable values.

    Buffers are allocated on first use, so that the size of a network can be checked before its memory is allocated.
    """

    shape: tuple[int, int]
    # The rows of each tensor in a version file, such as {"layer0.bias": 0, "layer0.weight": slice(1, None)}.
    tensor_rows: Mapping[str, int | slice]
    learning_rate_factor: float = 1
    weight_decay_factor: float = 1
    max_gradient_norm: float | None = None
    # If false, a version omits the optimizer's state of this parameter, and an update starts it from 0.
    stores_moments: bool = True
    _moments: Array | None = field(default=None, init=False)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def padded_value(self) -> Array:
        """`value` followed by rows of zeros, so that the rows after the bias can be transposed in SIMD blocks."""
        row_count, column_count = self.shape
        return allocate_zeros(1 + pad_to_lanes(row_count - 1), column_count)

    @cached_property
    def value(self) -> Array:
        return self.padded_value[: self.shape[0]]

    @cached_property
    def average(self) -> Array:
        """The running average of `value` during training."""
        return allocate_zeros(*self.shape)

    @cached_property
    def epoch_gradient(self) -> Array:
        """The sum of this epoch's gradients so far, for an optimizer that takes 1 step per epoch."""
        return allocate_zeros(*self.shape)

    def get_moments(self, moment_count: int) -> Array:
        """Return the optimizer's state, shape (moment_count, *shape). The first call allocates it."""
        if self._moments is None:
            self._moments = allocate_zeros(moment_count, *self.shape)
        return self._moments


@dataclass(frozen=True, kw_only=True)
class WholeGradient:
    """A gradient that one thread computes for the whole parameter."""

    parameter: Parameter
    buffer: Array  # holds the gradient after `calls` have run
    calls: Sequence[KernelCall]
    # Recompute the buffers that are derived from the parameter, after an optimizer step.
    refresh_calls: Sequence[KernelCall] = ()


@dataclass(frozen=True, kw_only=True)
class BlockedGradient:
    """A gradient that can be computed for any block of the parameter's rows, so that threads can share the work."""

    parameter: Parameter
    # Given the parameter's rows and a buffer with as many rows, returns the calls that write the gradient to it.
    build_calls: Callable[[slice, Array], Sequence[KernelCall]]
    # Given the parameter's rows, returns the calls that recompute the buffers derived from them.
    build_refresh_calls: Callable[[slice], Sequence[KernelCall]]
    max_block_rows: int
    row_alignment: int = 1
    # If true, row 0 is added to the first block, and does not count toward alignment or block size.
    has_bias_row: bool = False

    def iterate_blocks(self, partition: Partition) -> Iterator[slice]:
        """Yield the blocks of the parameter's rows that belong to `partition`."""
        offset = 1 if self.has_bias_row else 0
        start, stop = partition.get_range(self.parameter.shape[0] - offset, self.row_alignment)
        for block_start in range(start, stop, self.max_block_rows):
            block_stop = min(block_start + self.max_block_rows, stop)
            yield slice(block_start + offset if block_start else 0, block_stop + offset)


@dataclass(frozen=True, kw_only=True)
class SparseGradient:
    """A gradient that is 0 except in the rows that the batch selects, as `kernels.ops.sparse_rows` describes.

    The layer writes `row_indices` and `slot_count` in `GraphBuilder.batch_calls`. Only the selected rows of the
    parameter are up to date during a step.
    """

    parameter: Parameter
    row_indices: Array
    slot_count: Array
    buffer: Array  # (slot_capacity, row_width); holds the gradient after `calls` have run
    calls: Sequence[KernelCall]
    # Recompute the buffers that are derived from the selected rows, before the forward pass.
    refresh_calls: Sequence[KernelCall] = ()
    # If true, Adam's second moment of a row changes only in the steps that select it. Otherwise a rarely selected row
    # loses its history, and moves equally far for a small gradient as for a large one.
    keeps_second_moment: bool = False
    # The factor of each row's steps under Adam, as float32, or empty if all are 1.
    step_factors: Array = field(default_factory=lambda: np.zeros(0, np.float32))

    def view_as_rows(self, values: Array) -> Array:
        """Return a view of a buffer that has the parameter's shape, with the rows that `row_indices` refers to."""
        return values.reshape(-1, self.buffer.shape[1], copy=False)


type ParameterGradient = WholeGradient | BlockedGradient | SparseGradient
