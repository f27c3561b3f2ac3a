"""The matrix product and the transpose. `compiler.matmul_tile` emits their inner loops."""

import math
from dataclasses import dataclass, replace

import numpy as np

from neurond_models.data import Array
from neurond_models.kernels.compiler.binding import KernelCall, op
from neurond_models.kernels.compiler.intrinsics import invoke
from neurond_models.kernels.compiler.matmul_tile import IDENTITY, multiply_panel, transpose_block
from neurond_models.kernels.compiler.simd import LANES

# A block of b's rows, one panel wide, stays in the L1 cache, and a block of a's rows stays in the L2 cache.
# Copying the blocks to contiguous memory (packing) gains nothing, because `allocate_zeros` selects the strides.
_MAX_INNER_BLOCK = 256
_ROW_BLOCK = 72  # divisible by the height of every tile
_MAX_LAST_ROW_BLOCK = 96
_MAX_CACHED_BYTES = 2**17  # smaller matrices need no prefetch


@dataclass(frozen=True, kw_only=True)
class Epilogue:
    """What `matmul` does to its result before that leaves the CPU's registers or cache."""

    operation: int = IDENTITY  # one of the epilogues in `compiler.matmul_tile`; runs on each tile's registers
    operand: Array | None = None  # of `operation`
    # Runs on each finished block of rows. It is for functions that need more registers than a tile leaves free.
    block_call: KernelCall | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class _PlainProductCall(KernelCall):
    """A product without an epilogue. It keeps its matrices, so that `append_epilogue` can bind them again."""

    matrices: tuple[Array, Array, Array]


def matmul(a: Array, b: Array, c: Array) -> KernelCall:
    """Return a call that computes `c = a @ b`.

    Each item of `c` is summed in the same order, regardless of the tile, the block and the thread that compute it.

    Range: rows of `a` and `c`; initially all of them.
    a: (m, k), with any strides and no need for padding
    b: (k, n)
    c: (m, n)
    """
    if a.shape[1] != len(b) or c.shape != (len(a), b.shape[1]):
        raise ValueError(
            f"cannot multiply a of shape {a.shape} by b of shape {b.shape} into c of shape {c.shape}: "
            "expected shapes (m, k), (k, n) and (m, n)"
        )
    call = _bind_product(a, b, c, Epilogue())
    return _PlainProductCall(
        call.function_address, call.packed_arguments, call.arguments, 0, len(c), matrices=(a, b, c)
    )


def append_epilogue(calls: list[KernelCall], values: Array, epilogue: Epilogue) -> None:
    """Make `calls` end by applying `epilogue` to `values`, in place.

    If the last call is a plain `matmul` into `values`, the epilogue is fused into it.
    """
    previous_call = calls[-1] if calls else None
    if isinstance(previous_call, _PlainProductCall):
        a, b, c = previous_call.matrices
        if c.__array_interface__ == values.__array_interface__:
            calls[-1] = _bind_product(a, b, c, epilogue)
            return
    # Adding an empty product leaves only the epilogue.
    calls.append(_bind_product(values[:, :0], values[:0], values, epilogue, accumulates=True))


def _bind_product(a: Array, b: Array, c: Array, epilogue: Epilogue, *, accumulates: bool = False) -> KernelCall:
    """Return a call that computes `c = epilogue(a @ b)`, or `c = epilogue(c + a @ b)` if `accumulates`."""
    prefetches = a.nbytes + b.nbytes + c.nbytes > _MAX_CACHED_BYTES
    operand = c if epilogue.operand is None else epilogue.operand
    block_count = max(1, math.ceil(len(b) / _MAX_INNER_BLOCK))
    calls = []
    for index in range(block_count):
        inner = slice(len(b) * index // block_count, len(b) * (index + 1) // block_count)
        # A later block continues the sums in c, so blocking does not change their order.
        starts_from_c = accumulates or index > 0
        operation = epilogue.operation if index == block_count - 1 else IDENTITY
        calls.append(_multiply_matrices(a[:, inner], b[inner], c, starts_from_c, operation, operand, prefetches))
    if epilogue.block_call:
        calls.append(epilogue.block_call)
    if len(calls) == 1 and len(c) <= _MAX_LAST_ROW_BLOCK:
        return calls[0].for_rows(0, len(c))
    addresses = np.array([(call.function_address, call.packed_arguments.ctypes.data) for call in calls], np.int64)
    # The reference to `calls` keeps their addresses valid.
    return replace(_execute_in_row_blocks(addresses), arguments=(addresses, calls), stop=len(c))


@op
def _execute_in_row_blocks(start: int, stop: int, addresses: Array) -> None:
    """Execute all calls on one block of rows before the next block.

    Range: rows.
    addresses: (call_count, 2), int64; of each call's function and packed arguments
    """
    while start < stop:
        block_stop = stop if stop - start <= _MAX_LAST_ROW_BLOCK else start + _ROW_BLOCK
        for index in range(len(addresses)):
            invoke(addresses[index, 0], addresses[index, 1], start, block_stop)
        start = block_stop


@op
def _multiply_matrices(
    start: int,
    stop: int,
    a: Array,
    b: Array,
    c: Array,
    accumulates: int,
    epilogue: int,
    operand: Array,
    prefetches: int,
) -> None:
    """Run `multiply_panel` on all columns of `c`, with the range and the shapes that `matmul` describes."""
    column = 0
    while column < c.shape[1]:
        column += multiply_panel(start, stop, column, a, b, c, accumulates != 0, epilogue, operand, prefetches != 0)


@op
def transpose(start: int, stop: int, source: Array, target: Array) -> None:
    """Compute `target = source.T`, in blocks of LANES x LANES items.

    Range: rows of `source`; `start` must be a multiple of LANES.
    source: (m, n), with memory padded to a multiple of LANES on both axes
    target: (n, m), padded in the same way
    """
    for row in range(start, stop, LANES):
        for column in range(0, source.shape[1], LANES):
            transpose_block(source, target, row, column)
