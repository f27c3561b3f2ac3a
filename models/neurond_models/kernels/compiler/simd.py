"""A SIMD register as a Numba type, so that kernels are ordinary arithmetic at the vector width of the target CPU.

A `Vector` holds `LANES` float32 values. It supports + - * /, and the comparisons < > ==, which return a mask for
`where` and are false for NaN. A scalar operand is broadcast to every lane. `load` and `store` access whole vectors,
so they need rows that are padded to a multiple of `LANES` (see `runtime.buffers`).
"""

import operator
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import models, register_model

from neurond_models.kernels.compiler.intrinsics import F32, I32, I64, Emitter, TypedValue, intrinsic, register_intrinsic
from neurond_models.kernels.compiler.jit import Kernel


def _detect_vector_registers() -> tuple[int, int]:
    """Return the float32 lanes per vector register, and the number of those registers, of Numba's target CPU."""
    triple, cpu_name, features = cpu_target.target_context.codegen().magic_tuple()
    if "+avx512f" in features or cpu_name == "x86-64-v4":
        return 16, 32
    if "+avx" in features.split(",") or cpu_name == "x86-64-v3":
        return 8, 16
    if triple.startswith(("aarch64", "arm64")):
        return 4, 32
    return 4, 16


LANES, REGISTER_COUNT = _detect_vector_registers()
type Vector = Any

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127


class VectorType(types.Type):  # type: ignore[misc]
    """The Numba type of an LLVM vector."""

    def __init__(self, item_type: Any, lane_count: int) -> None:
        self.lane_count = lane_count
        self.llvm = ir.VectorType(item_type, lane_count)
        super().__init__(f"Vector({item_type}, {lane_count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, model_manager: Any, vector_type: VectorType) -> None:
        super().__init__(model_manager, vector_type, vector_type.llvm)


VECTOR = VectorType(F32, LANES)
_QUAD = VectorType(F32, 4)  # 4 lanes on every CPU
_FLOAT64_VECTOR = VectorType(ir.DoubleType(), LANES)
_MASK = VectorType(ir.IntType(1), LANES)
_LLVM_INT32_VECTOR = ir.VectorType(I32, LANES)


def emit_shuffle(emitter: Emitter, first: Any, second: Any, lane_indices: Sequence[int]) -> Any:
    """Return a vector of the lanes at `lane_indices` in the concatenation of `first` and `second`."""
    indices = ir.VectorType(I32, len(lane_indices))(list(lane_indices))
    return emitter.builder.shuffle_vector(first, second, indices)


def emit_broadcast(emitter: Emitter, scalar: Any, lane_count: int = LANES) -> Any:
    """Return a vector with `scalar` in every lane."""
    undefined = ir.VectorType(scalar.type, lane_count)(ir.Undefined)
    vector = emitter.builder.insert_element(undefined, scalar, I32(0))
    return emit_shuffle(emitter, vector, vector, [0] * lane_count)


def _find_vector_type(*argument_types: Any) -> VectorType | None:
    """Return the first type that is a vector of floats, or None."""
    for argument_type in argument_types:
        if isinstance(argument_type, VectorType) and argument_type != _MASK:
            return argument_type
    return None


def _broadcast_operands(emitter: Emitter, *operands: TypedValue) -> list[Any]:
    """Return the operands as LLVM vectors. Scalars take the type of the first vector operand, or `VECTOR`."""
    vector_type = _find_vector_type(*(operand.type for operand in operands)) or VECTOR
    item_type = types.float64 if vector_type == _FLOAT64_VECTOR else types.float32
    vectors = []
    for operand in operands:
        if isinstance(operand.type, VectorType):
            vectors.append(operand.llvm)
        else:
            vectors.append(emit_broadcast(emitter, emitter.cast(operand, item_type), vector_type.lane_count))
    return vectors


# Arithmetic and comparisons

_OPERAND_PATTERNS = ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType))


def _register_arithmetic(instruction: str, *python_operators: Any) -> None:
    def emit_arithmetic(emitter: Emitter, *operands: TypedValue) -> Any:
        return getattr(emitter.builder, instruction)(*_broadcast_operands(emitter, *operands))

    for python_operator in python_operators:
        register_intrinsic(python_operator, _find_vector_type, emit_arithmetic, _OPERAND_PATTERNS)


def _register_comparison(predicate: str, python_operator: Any) -> None:
    def infer_return_type(*operand_types: Any) -> VectorType | None:
        return _MASK if _find_vector_type(*operand_types) else None

    def emit_comparison(emitter: Emitter, *operands: TypedValue) -> Any:
        return emitter.builder.fcmp_ordered(predicate, *_broadcast_operands(emitter, *operands))

    register_intrinsic(python_operator, infer_return_type, emit_comparison, _OPERAND_PATTERNS)


_register_arithmetic("fadd", operator.add, operator.iadd)
_register_arithmetic("fsub", operator.sub, operator.isub)
_register_arithmetic("fmul", operator.mul, operator.imul)
_register_arithmetic("fdiv", operator.truediv)
_register_comparison(">", operator.gt)
_register_comparison("<", operator.lt)
_register_comparison("==", operator.eq)


def _define_math_function(llvm_name: str) -> Kernel:
    @intrinsic(_find_vector_type)
    def apply_function(emitter: Emitter, *operands: TypedValue) -> Any:
        vectors = _broadcast_operands(emitter, *operands)
        llvm_type = vectors[0].type
        return emitter.call_function(f"llvm.{llvm_name}.v{llvm_type.count}f32", llvm_type, *vectors)

    return apply_function


fma = _define_math_function("fmuladd")  # fma(a, b, c) = a * b + c
sqrt = _define_math_function("sqrt")
fabs = _define_math_function("fabs")


@intrinsic(VECTOR)
def shift_into_exponent(emitter: Emitter, vector: TypedValue) -> Any:
    """Shift each float's lowest bits into its exponent field, and so return 2 ** (those bits - 127)."""
    builder = emitter.builder
    bits = builder.bitcast(vector.llvm, _LLVM_INT32_VECTOR)
    return builder.bitcast(builder.shl(bits, _LLVM_INT32_VECTOR([_MANTISSA_BITS] * LANES)), VECTOR.llvm)


@intrinsic(VECTOR)
def extract_exponent(emitter: Emitter, vector: TypedValue) -> Any:
    """Return floor(log2(x)) for each lane x, which must be positive."""
    builder = emitter.builder
    bits = builder.bitcast(vector.llvm, _LLVM_INT32_VECTOR)
    biased_exponent = builder.lshr(bits, _LLVM_INT32_VECTOR([_MANTISSA_BITS] * LANES))
    return builder.sitofp(builder.sub(biased_exponent, _LLVM_INT32_VECTOR([_EXPONENT_BIAS] * LANES)), VECTOR.llvm)


# Broadcasts and masks


@intrinsic(VECTOR)
def broadcast_scalar(emitter: Emitter, scalar: TypedValue) -> Any:
    """Return a vector with `scalar`, converted to float32, in every lane."""
    return emit_broadcast(emitter, emitter.cast(scalar, types.float32))


@intrinsic(VECTOR)
def broadcast_lane(emitter: Emitter, vector: TypedValue, lane_index: TypedValue) -> Any:
    """Return a vector with lane `lane_index` of `vector` in every lane."""
    return emit_broadcast(emitter, emitter.builder.extract_element(vector.llvm, lane_index.llvm))


@intrinsic(_QUAD)
def broadcast_quad(emitter: Emitter, scalar: TypedValue) -> Any:
    """Return a vector of 4 lanes with `scalar`, converted to float32, in each."""
    return emit_broadcast(emitter, emitter.cast(scalar, types.float32), _QUAD.lane_count)


@intrinsic(VECTOR)
def broadcast_int32_bits(emitter: Emitter, integer: TypedValue) -> Any:
    """Return a vector with the bits of an int32 in every lane. Use it only in `where`, or `store` it as int32."""
    return emit_broadcast(emitter, emitter.builder.bitcast(emitter.cast(integer, types.int32), F32))


@intrinsic(lambda *argument_types: _find_vector_type(*argument_types) or VECTOR)
def where(emitter: Emitter, mask: TypedValue, if_true: TypedValue, if_false: TypedValue) -> Any:
    """Select each lane from `if_true` or `if_false`, like `np.where`."""
    return emitter.builder.select(mask.llvm, *_broadcast_operands(emitter, if_true, if_false))


def _emit_lane_comparison(emitter: Emitter, predicate: str, integer: TypedValue) -> Any:
    lane_indices = _LLVM_INT32_VECTOR(list(range(LANES)))
    integers = emit_broadcast(emitter, emitter.cast(integer, types.int32))
    return emitter.builder.icmp_signed(predicate, lane_indices, integers)


@intrinsic(_MASK)
def mask_first_lanes(emitter: Emitter, lane_count: TypedValue) -> Any:
    """Return a mask that is true in the lanes whose index is less than `lane_count`."""
    return _emit_lane_comparison(emitter, "<", lane_count)


@intrinsic(_MASK)
def mask_one_lane(emitter: Emitter, lane_index: TypedValue) -> Any:
    """Return a mask that is true only in lane `lane_index`, or in no lane if that is out of range."""
    return _emit_lane_comparison(emitter, "==", lane_index)


# Loads and stores


def _define_load(vector_type: VectorType) -> Kernel:
    @intrinsic(vector_type)
    def load_vector(emitter: Emitter, array: TypedValue, *indices: TypedValue) -> Any:
        return emitter.builder.load(emitter.get_item_pointer(array, indices, vector_type.llvm), align=4)

    return load_vector


# Each takes (array, *indices), and returns the vector that starts at `array[*indices]`.
load = _define_load(VECTOR)
load_quad = _define_load(_QUAD)
load_float64 = _define_load(_FLOAT64_VECTOR)


@intrinsic()
def store(emitter: Emitter, vector: TypedValue, array: TypedValue, *indices: TypedValue) -> None:
    """Write a vector of any type to the memory that starts at `array[*indices]`."""
    # Without the fence, LLVM stores only the lanes that a `where` changed, which is 10 times as slow on AMD's AVX2.
    llvm_type = vector.type.llvm
    fence_name = f"llvm.arithmetic.fence.v{llvm_type.count}{llvm_type.element.intrinsic_name}"
    fenced_vector = emitter.call_function(fence_name, llvm_type, vector.llvm)
    emitter.builder.store(fenced_vector, emitter.get_item_pointer(array, indices, llvm_type), align=4)


def _emit_partial_load(
    emitter: Emitter, item_count: TypedValue, array: TypedValue, indices: Sequence[TypedValue]
) -> Any:
    """Load at most `item_count` items of an unpadded array, with 0 in the other lanes. Convert integers to float32."""
    builder = emitter.builder
    llvm_type = ir.VectorType(emitter.context.get_data_type(array.type.dtype), LANES)
    pointer = emitter.get_item_pointer(array, indices, llvm_type)
    result_pointer = cgutils.alloca_once(builder, llvm_type)
    is_full_vector = builder.icmp_signed(">=", item_count.llvm, I64(LANES))
    with builder.if_else(is_full_vector, likely=True) as (full_branch, partial_branch):
        with full_branch:
            builder.store(builder.load(pointer, align=1), result_pointer)
        with partial_branch:
            function_name = f"llvm.masked.load.v{LANES}{llvm_type.element.intrinsic_name}.p0"
            mask = mask_first_lanes(emitter, item_count)
            items = emitter.call_function(function_name, llvm_type, pointer, I32(1), mask, llvm_type(None))
            builder.store(items, result_pointer)
    result = builder.load(result_pointer)
    if array.type.dtype in (types.uint8, types.uint16):
        return builder.uitofp(result, VECTOR.llvm)
    return result


@intrinsic(_FLOAT64_VECTOR)
def load_partial_as_float64(emitter: Emitter, item_count: TypedValue, array: TypedValue, *indices: TypedValue) -> Any:
    """Return at most `item_count` items of an unpadded array as a vector of float64."""
    return emitter.builder.fpext(_emit_partial_load(emitter, item_count, array, indices), _FLOAT64_VECTOR.llvm)


@intrinsic(VECTOR)
def load_partial_and_subtract(
    emitter: Emitter, shift: TypedValue, item_count: TypedValue, array: TypedValue, *indices: TypedValue
) -> Any:
    """Return at most `item_count` items of an unpadded array, minus the vector `shift`, as float32.

    A float64 is rounded only after the subtraction, so a float32 value gives the same result in either dtype.
    """
    builder = emitter.builder
    items = _emit_partial_load(emitter, item_count, array, indices)
    return builder.fptrunc(builder.fsub(items, builder.fpext(shift.llvm, items.type)), VECTOR.llvm)


@intrinsic()
def copy_partial_vector(
    emitter: Emitter,
    item_count: TypedValue,
    source: TypedValue,
    source_offset: TypedValue,
    target: TypedValue,
    target_offset: TypedValue,
) -> None:
    """Copy `item_count` <= LANES items between 1-D arrays, and access no other item."""
    items = _emit_partial_load(emitter, item_count, source, [source_offset])
    pointer = emitter.get_item_pointer(target, [target_offset], VECTOR.llvm)
    mask = mask_first_lanes(emitter, item_count)
    emitter.call_function(f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), items, pointer, I32(1), mask)


# Reductions


def _define_reduction(combine: Kernel) -> Kernel:
    @intrinsic(_find_vector_type)
    def reduce_lanes(emitter: Emitter, vector: TypedValue) -> Any:
        result = vector.llvm
        lane_count = vector.type.lane_count
        # A butterfly: each round combines the pairs of lanes whose indices differ in one bit.
        for bit_index in range(lane_count.bit_length() - 1):
            partner_lanes = [lane ^ (1 << bit_index) for lane in range(lane_count)]
            result = combine(emitter.builder, result, emit_shuffle(emitter, result, result, partner_lanes))
        return result

    return reduce_lanes


# Each returns a vector with the result in every lane.
reduce_sum = _define_reduction(lambda builder, a, b: builder.fadd(a, b))
reduce_max = _define_reduction(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic(types.float32)
def extract_first_lane(emitter: Emitter, vector: TypedValue) -> Any:
    return emitter.builder.extract_element(vector.llvm, I32(0))
