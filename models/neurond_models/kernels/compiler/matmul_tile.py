"""The inner loops of the matrix product, the convolution and the transpose, emitted as LLVM instructions.

A *tile* is a block of c = a @ b, a few rows by a few vectors, whose sums stay in registers for the whole inner
dimension. A *panel* is a column of tiles. The loops over a tile's rows and vectors run in Python, at compile time,
so the machine code has them unrolled. Every tile shape adds a sum's products in the order of the inner index.
An *epilogue* transforms a tile's sums before they are stored.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from neurond_models.kernels.compiler.intrinsics import BYTE_POINTER, F32, I8, I64, Emitter, TypedValue, intrinsic
from neurond_models.kernels.compiler.jit import Kernel
from neurond_models.kernels.compiler.simd import LANES, REGISTER_COUNT, VECTOR, emit_broadcast, emit_shuffle

# (row count, vector count), widest first. The sums, one row of b and one item of a must fit in the registers.
_TILE_SHAPES = ((6, 4), (8, 2), (8, 1)) if REGISTER_COUNT == 32 else ((6, 2), (8, 1))
_PREFETCH_DISTANCE = 12  # iterations of the inner loop
_FLOAT_BYTES = 4
_VECTORS_PER_CACHE_LINE = 16 // LANES
_POOL_SIZE = 4  # pixels in a 2 x 2 pooling window

# The epilogues. Those from MASK on read `operand`, which has the shape of c.
IDENTITY = 0
RECTIFY = 1  # max(sum, 0)
MASK = 2  # the sum where operand > 0, else 0
MULTIPLY = 3  # sum * operand


@dataclass(frozen=True)
class _Product:
    """The arguments of `multiply_panel` that all its tiles share."""

    a: TypedValue
    b: TypedValue
    c: TypedValue
    accumulates: TypedValue  # boolean
    epilogue: TypedValue
    operand: TypedValue
    prefetches: TypedValue  # boolean; prefetching slows down a product whose matrices are already in the cache


@intrinsic(types.intp)
def multiply_panel(
    emitter: Emitter, start: TypedValue, stop: TypedValue, column: TypedValue, *arguments: TypedValue
) -> Any:
    """Compute rows `start` to `stop` of the widest panel of c that fits from `column`. Return its width.

    `arguments` are the fields of `_Product`. The result is epilogue(a @ b), or epilogue(c + a @ b) if `accumulates`.
    The epilogue is selected at run time, so that the tiles are compiled only once.
    """
    product = _Product(*arguments)
    builder = emitter.builder
    remaining_columns = builder.sub(builder.extract_value(emitter.unpack_array(product.c).shape, 1), column.llvm)
    width_pointer = cgutils.alloca_once(builder, I64)
    row_pointer = cgutils.alloca_once_value(builder, start.llvm)
    exit_block = builder.append_basic_block()
    for max_row_count, vector_count in _TILE_SHAPES:
        with builder.if_then(builder.icmp_signed(">", remaining_columns, I64((vector_count - 1) * LANES))):
            builder.store(I64(vector_count * LANES), width_pointer)
            loop_block = builder.append_basic_block()
            builder.branch(loop_block)
            builder.position_at_end(loop_block)
            first_row = builder.load(row_pointer)
            remaining_rows = builder.sub(stop.llvm, first_row)
            # 7 or 8 rows are faster as 2 tiles of 4 rows than as a tile of 6 and a remainder.
            prefers_short_tiles = builder.and_(
                builder.icmp_signed(">", remaining_rows, I64(max_row_count)),
                builder.icmp_signed("<=", remaining_rows, I64(8)),
            )
            for row_count, min_remaining_rows in ((max_row_count, 5), (4, 2), (1, 1)):
                is_selected = builder.icmp_signed(">=", remaining_rows, I64(min_remaining_rows))
                if row_count == max_row_count:
                    is_selected = builder.and_(is_selected, builder.not_(prefers_short_tiles))
                with builder.if_then(is_selected):
                    # Rows after the last repeat it, so one tile serves several row counts.
                    rows = [builder.add(first_row, I64(row_offset)) for row_offset in range(row_count)]
                    last_row = builder.sub(stop.llvm, I64(1))
                    for index in range(min_remaining_rows, row_count):
                        rows[index] = emitter.call_function("llvm.smin.i64", I64, rows[index], last_row)
                    _emit_tile(emitter, product, rows, column.llvm, vector_count)
                    builder.store(builder.add(first_row, I64(row_count)), row_pointer)
                    builder.branch(loop_block)
            builder.branch(exit_block)
    builder.unreachable()
    builder.position_at_end(exit_block)
    return builder.load(width_pointer)


def _emit_tile(emitter: Emitter, product: _Product, rows: Sequence[Any], column: Any, vector_count: int) -> None:
    """Compute and store one tile of c. All loads from c precede all stores, so `rows` may have duplicates."""
    builder = emitter.builder
    accumulators = _allocate_accumulators(emitter, len(rows), vector_count)

    def iterate_tile(matrix: TypedValue) -> Iterator[tuple[Any, Any]]:
        """Yield each accumulator, and a pointer to the matching vector of `matrix`."""
        fields = emitter.unpack_array(matrix)
        column_offsets = _emit_column_offsets(emitter, column, vector_count)
        for row, row_accumulators in zip(rows, accumulators, strict=True):
            row_offset = builder.mul(row, builder.extract_value(fields.strides, 0))
            for column_offset, accumulator in zip(column_offsets, row_accumulators, strict=True):
                yield accumulator, _offset_pointer(emitter, fields.data, VECTOR.llvm, row_offset, column_offset)

    def prefetch_later_panel(matrix: TypedValue, *, for_writing: bool = False) -> None:
        for _, pointer in islice(iterate_tile(matrix), 0, None, min(vector_count, _VECTORS_PER_CACHE_LINE)):
            later_pointer = _offset_pointer(emitter, pointer, I8, I64(2 * vector_count * LANES * _FLOAT_BYTES))
            emitter.prefetch(later_pointer, for_writing=for_writing)

    with builder.if_then(product.accumulates.llvm):
        for accumulator, pointer in iterate_tile(product.c):
            builder.store(builder.load(pointer, align=4), accumulator)

    a_fields = emitter.unpack_array(product.a)
    row_stride, column_stride = cgutils.unpack_tuple(builder, a_fields.strides)
    row_pointers = [_offset_pointer(emitter, a_fields.data, F32, builder.mul(row, row_stride)) for row in rows]
    emit_sums = partial(
        _emit_tile_sums,
        emitter,
        row_pointers,
        partial(builder.mul, column_stride),
        product.b,
        column,
        accumulators,
    )
    if len(rows) == 1:
        emit_sums()
    else:
        with builder.if_else(product.prefetches.llvm) as (prefetching_branch, plain_branch):
            with prefetching_branch:
                prefetch_later_panel(product.c, for_writing=True)
                with builder.if_then(builder.icmp_signed(">=", product.epilogue.llvm, I64(MASK))):
                    prefetch_later_panel(product.operand)
                emit_sums(prefetches_a=True, prefetches_b=True)
            with plain_branch:
                emit_sums()

    for epilogue in (RECTIFY, MASK, MULTIPLY):
        with builder.if_then(builder.icmp_signed("==", product.epilogue.llvm, I64(epilogue))):
            for accumulator, pointer in iterate_tile(product.operand):
                builder.store(_emit_epilogue(emitter, epilogue, builder.load(accumulator), pointer), accumulator)
    for accumulator, pointer in iterate_tile(product.c):
        builder.store(builder.load(accumulator), pointer, align=4)


def _emit_epilogue(emitter: Emitter, epilogue: int, sums: Any, operand_pointer: Any) -> Any:
    builder = emitter.builder
    zeros = VECTOR.llvm(None)
    if epilogue == RECTIFY:
        return builder.select(builder.fcmp_ordered("<", sums, zeros), zeros, sums)  # NaN propagates
    operand = builder.load(operand_pointer, align=4)
    if epilogue == MASK:
        return builder.select(builder.fcmp_ordered(">", operand, zeros), sums, zeros)
    return builder.fmul(sums, operand)


def _allocate_accumulators(emitter: Emitter, row_count: int, vector_count: int) -> list[list[Any]]:
    """Return pointers to vectors of zeros, as [row][vector]. LLVM promotes these stack slots to registers."""
    return [
        [cgutils.alloca_once_value(emitter.builder, VECTOR.llvm(None)) for _ in range(vector_count)]
        for _ in range(row_count)
    ]


def _emit_tile_sums(
    emitter: Emitter,
    row_pointers: Sequence[Any],
    emit_item_offset: Callable[[Any], Any],
    b: TypedValue,
    column: Any,
    accumulators: Sequence[Sequence[Any]],
    *,
    prefetches_a: bool = False,
    prefetches_b: bool = False,
) -> None:
    """Multiply rows by the columns of b from `column`, and add the products to `accumulators[row][vector]`.

    Item i of a row is `emit_item_offset(i)` bytes after the row's pointer.
    """
    builder = emitter.builder
    b_fields = emitter.unpack_array(b)
    column_offsets = _emit_column_offsets(emitter, column, len(accumulators[0]))
    b_row_stride = builder.extract_value(b_fields.strides, 0)
    with cgutils.for_range(builder, builder.extract_value(b_fields.shape, 0)) as loop:
        loop_body = builder.block
        b_row_offset = builder.mul(loop.index, b_row_stride)
        item_offset = emit_item_offset(loop.index)
        b_vectors = [
            builder.load(_offset_pointer(emitter, b_fields.data, VECTOR.llvm, column_offset, b_row_offset), align=4)
            for column_offset in column_offsets
        ]
        if prefetches_a:
            # The CPU's own prefetcher does not follow the long stride of a transposed a.
            later_offset = emit_item_offset(builder.add(loop.index, I64(_PREFETCH_DISTANCE)))
            emitter.prefetch(_offset_pointer(emitter, row_pointers[-1], I8, later_offset))
        if prefetches_b and len(column_offsets) > 1:
            for column_offset in column_offsets[::_VECTORS_PER_CACHE_LINE]:
                lookahead = builder.mul(b_row_stride, I64(_PREFETCH_DISTANCE))
                emitter.prefetch(_offset_pointer(emitter, b_fields.data, I8, column_offset, b_row_offset, lookahead))
        for row_pointer, row_accumulators in zip(row_pointers, accumulators, strict=True):
            a_item = emit_broadcast(emitter, builder.load(_offset_pointer(emitter, row_pointer, F32, item_offset)))
            for b_vector, accumulator in zip(b_vectors, row_accumulators, strict=True):
                total = builder.load(accumulator)
                total = emitter.call_function(f"llvm.fmuladd.v{LANES}f32", VECTOR.llvm, a_item, b_vector, total)
                builder.store(total, accumulator)
    # Unrolled, the loop needs more registers than the CPU has, and its sums spill to the stack.
    _disable_unrolling(emitter, loop_body)


def _disable_unrolling(emitter: Emitter, loop_body: Any) -> None:
    # LLVM requires a loop's metadata node to refer to itself, which llvmlite's `add_metadata` cannot express.
    module = emitter.builder.module
    loop_metadata = ir.MDValue(module, [], str(len(module.metadata)))
    loop_metadata.operands = (loop_metadata, module.add_metadata(["llvm.loop.unroll.disable"]))
    loop_body.terminator.set_metadata("llvm.loop", loop_metadata)


def _emit_column_offsets(emitter: Emitter, column: Any, vector_count: int) -> list[Any]:
    """Return the byte offsets, in a row, of `vector_count` consecutive vectors from `column`."""
    builder = emitter.builder
    return [builder.mul(builder.add(column, I64(index * LANES)), I64(_FLOAT_BYTES)) for index in range(vector_count)]


def _offset_pointer(emitter: Emitter, pointer: Any, pointee_type: Any, *byte_offsets: Any) -> Any:
    """Return `pointer` plus the sum of `byte_offsets`, as a pointer to `pointee_type`."""
    pointer = emitter.builder.bitcast(pointer, BYTE_POINTER)
    for byte_offset in byte_offsets:
        pointer = emitter.builder.gep(pointer, [byte_offset])
    return emitter.builder.bitcast(pointer, pointee_type.as_pointer())


def define_convolution_tile(window_count: int, vector_count: int) -> Kernel:
    """Return an intrinsic that convolves `window_count` pooling windows with `vector_count` vectors of filters.

    The tile's rows are the patches of the windows' pixels, read in place through the offset tables that
    `ops.convolution` describes. Item `window * vector_count + vector` of the result is a tuple of 4 vectors, 1 for
    each pixel of that window.
    """
    window_sums_type = types.UniTuple(VECTOR, _POOL_SIZE)
    tile_type = types.UniTuple(window_sums_type, window_count * vector_count)

    @intrinsic(tile_type)
    def convolve_tile(
        emitter: Emitter,
        image: TypedValue,
        patch_offsets: TypedValue,
        tap_offsets: TypedValue,
        filters: TypedValue,
        first_channel: TypedValue,
    ) -> Any:
        builder = emitter.builder

        def load_offset(table: TypedValue, *indices: Any) -> Any:
            typed_indices = [TypedValue(types.intp, index) for index in indices]
            return builder.load(emitter.get_item_pointer(table, typed_indices, I64))

        def emit_tap_offset(tap: Any) -> Any:
            return builder.mul(load_offset(tap_offsets, tap), I64(_FLOAT_BYTES))

        offsets = [
            load_offset(patch_offsets, I64(window), I64(pixel))
            for window in range(window_count)
            for pixel in range(_POOL_SIZE)
        ]
        patch_pointers = [emitter.get_item_pointer(image, [TypedValue(types.intp, offset)], F32) for offset in offsets]
        sums = _allocate_accumulators(emitter, len(patch_pointers), vector_count)
        _emit_tile_sums(emitter, patch_pointers, emit_tap_offset, filters, first_channel.llvm, sums, prefetches_b=True)
        tile = []
        for window in range(window_count):
            for vector in range(vector_count):
                window_sums = [builder.load(sums[window * _POOL_SIZE + pixel][vector]) for pixel in range(_POOL_SIZE)]
                tile.append(emitter.context.make_tuple(builder, window_sums_type, window_sums))
        return emitter.context.make_tuple(builder, tile_type, tile)

    return convolve_tile


@intrinsic()
def transpose_block(
    emitter: Emitter, source: TypedValue, target: TypedValue, row: TypedValue, column: TypedValue
) -> None:
    """Write the transpose of the LANES x LANES block at `source[row, column]` to `target[column, row]`."""
    builder = emitter.builder

    def get_row_pointer(matrix: TypedValue, first_row: TypedValue, row_offset: int, first_column: TypedValue) -> Any:
        row_index = TypedValue(first_row.type, builder.add(first_row.llvm, I64(row_offset)))
        return emitter.get_item_pointer(matrix, [row_index, first_column], VECTOR.llvm)

    vectors = [builder.load(get_row_pointer(source, row, offset, column), align=4) for offset in range(LANES)]
    for bit_index in range(LANES.bit_length() - 1):
        vectors = _swap_index_bit(emitter, vectors, 1 << bit_index)
    for offset, vector in enumerate(vectors):
        builder.store(vector, get_row_pointer(target, column, offset, row), align=4)


def _swap_index_bit(emitter: Emitter, vectors: Sequence[Any], bit: int) -> list[Any]:
    """Return the block in which `bit` of each item's row index is exchanged with `bit` of its lane index."""
    swapped_vectors = []
    for row in range(LANES):
        lane_indices = []
        for lane in range(LANES):
            source_lane = (lane & ~bit) | (row & bit)
            # A shuffle numbers the lanes of its second operand from LANES.
            lane_indices.append(source_lane + LANES if lane & bit else source_lane)
        swapped_vectors.append(emit_shuffle(emitter, vectors[row & ~bit], vectors[row | bit], lane_indices))
    return swapped_vectors
