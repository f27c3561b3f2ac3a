"""Intrinsics: functions that Python cannot express, defined by the LLVM instructions that replace each call.

    @intrinsic(types.int64)
    def double(emitter, number):                # runs at compile time; `number` is a `TypedValue`
        return emitter.builder.add(number.llvm, number.llvm)

A kernel calls it as `double(number)`, without the emitter. The public `numba.extending.intrinsic` produces the same
machine code, but Numba then makes about 5% more Python calls to compile a kernel.
"""

import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from neurond_models.kernels.compiler.jit import Kernel

# LLVM types. Calling one creates a constant: I64(1).
F32 = ir.FloatType()
I8 = ir.IntType(8)
I32 = ir.IntType(32)
I64 = ir.IntType(64)
BYTE_POINTER = I8.as_pointer()

_IS_X86 = platform.machine() in ("x86_64", "AMD64")
_MXCSR_FLUSH_DENORMALS = 0x8040  # the flush-to-zero and denormals-are-zero bits


@dataclass(frozen=True)
class TypedValue:
    """An argument of an intrinsic at compile time: its Numba type and its LLVM value."""

    type: Any
    llvm: Any


@dataclass(frozen=True)
class Emitter:
    """Numba's target context, and the llvmlite builder that appends instructions at the call site."""

    context: Any
    builder: Any

    def cast(self, value: TypedValue, numba_type: Any) -> Any:
        return self.context.cast(self.builder, value.llvm, value.type, numba_type)

    def call_function(self, name: str, return_type: Any, *arguments: Any) -> Any:
        """Declare the LLVM function `name`, emit a call of it, and return the result."""
        function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, arguments)

    def prefetch(self, pointer: Any, *, for_writing: bool = False) -> None:
        # The constants select the highest locality and the data cache.
        self.call_function("llvm.prefetch.p0", ir.VoidType(), pointer, I32(int(for_writing)), I32(3), I32(1))

    def unpack_array(self, array: TypedValue) -> Any:
        """Return the array's struct, whose fields include `data`, `shape` and `strides`."""
        return self.context.make_array(array.type)(self.context, self.builder, array.llvm)

    def get_item_pointer(self, array: TypedValue, indices: Sequence[TypedValue], pointee_type: Any) -> Any:
        """Return a pointer to `array[*indices]`. The last axis must be contiguous, and no index may be negative."""
        fields = self.unpack_array(array)
        *outer_indices, last_index = (self.cast(index, types.intp) for index in indices)
        pointer = self.builder.bitcast(self.builder.gep(fields.data, [last_index]), BYTE_POINTER)
        strides = cgutils.unpack_tuple(self.builder, fields.strides)
        for index, stride in zip(outer_indices, strides, strict=False):
            pointer = self.builder.gep(pointer, [self.builder.mul(index, stride)])
        return self.builder.bitcast(pointer, pointee_type.as_pointer())


def register_intrinsic(
    function: Any, infer_return_type: Callable[..., Any], emit: Kernel, argument_patterns: Sequence[Sequence[Any]]
) -> None:
    """Make Numba compile each call of `function` by running `emit(emitter, *arguments)`.

    `infer_return_type` takes the Numba types of the arguments, and returns None if it does not support them.
    `argument_patterns` lists the sequences of argument types that `emit` implements.
    """

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, argument_types: Sequence[Any], keyword_types: object) -> Any:
            return_type = infer_return_type(*argument_types)
            return None if return_type is None else return_type(*argument_types)

    def lower_call(context: Any, builder: Any, signature: Any, llvm_arguments: Sequence[Any]) -> Any:
        arguments = map(TypedValue, signature.args, llvm_arguments, strict=True)
        result = emit(Emitter(context, builder), *arguments)
        return context.get_dummy_value() if signature.return_type == types.void else result

    infer_global(function, types.Function(Template))
    for pattern in argument_patterns:
        lower_builtin(function, *pattern)(lower_call)


def intrinsic(return_type: Any = types.void) -> Callable[[Kernel], Kernel]:
    """Return a decorator that defines an intrinsic.

    `return_type` is a Numba type, or a function that computes it from the Numba types of the arguments.
    """

    def infer_return_type(*argument_types: Any) -> Any:
        return return_type if isinstance(return_type, types.Type) else return_type(*argument_types)

    def decorate(emit: Kernel) -> Kernel:
        register_intrinsic(emit, infer_return_type, emit, [[types.VarArg(types.Any)]])
        return emit

    return decorate


@intrinsic(lambda array_type, *index_types: array_type.dtype)
def load_scalar(emitter: Emitter, array: TypedValue, *indices: TypedValue) -> Any:
    """Return `array[*indices]`, for a hot loop. The last axis must be contiguous, and no index may be negative."""
    item_type = emitter.context.get_data_type(array.type.dtype)
    return emitter.builder.load(emitter.get_item_pointer(array, indices, item_type))


@intrinsic()
def prefetch(emitter: Emitter, matrix: TypedValue, row: TypedValue, byte_offset: TypedValue) -> None:
    """Start loading the cache line at `byte_offset` in a row. An invalid address causes no segmentation fault."""
    row_pointer = emitter.get_item_pointer(matrix, [row, TypedValue(types.intp, I64(0))], I8)
    emitter.prefetch(emitter.builder.gep(row_pointer, [byte_offset.llvm]))


@intrinsic()
def invoke(emitter: Emitter, function_address: TypedValue, *arguments: TypedValue) -> None:
    """Call the compiled op at `function_address` with 3 integers: its packed arguments' address, start and stop."""
    function_type = ir.FunctionType(ir.VoidType(), [I64] * 3)
    function = emitter.builder.inttoptr(function_address.llvm, function_type.as_pointer())
    emitter.builder.call(function, [emitter.cast(argument, types.int64) for argument in arguments])


@intrinsic(types.int32)
def flush_denormals(emitter: Emitter) -> Any:
    """Make this thread treat denormals, which are very slow on x86, as 0. Return the previous floating-point mode."""
    builder = emitter.builder
    mode_pointer = cgutils.alloca_once_value(builder, I32(0))
    if _IS_X86:
        emitter.call_function("llvm.x86.sse.stmxcsr", ir.VoidType(), builder.bitcast(mode_pointer, BYTE_POINTER))
    previous_mode = builder.load(mode_pointer)
    set_float_mode(emitter, TypedValue(types.int32, builder.or_(previous_mode, I32(_MXCSR_FLUSH_DENORMALS))))
    return previous_mode


@intrinsic()
def set_float_mode(emitter: Emitter, mode: TypedValue) -> None:
    """Set this thread's floating-point mode to a value that `flush_denormals` returned."""
    if _IS_X86:
        builder = emitter.builder
        mode_pointer = cgutils.alloca_once_value(builder, mode.llvm)
        emitter.call_function("llvm.x86.sse.ldmxcsr", ir.VoidType(), builder.bitcast(mode_pointer, BYTE_POINTER))


@intrinsic(types.int64)
def atomic_load(emitter: Emitter, array: TypedValue, *indices: TypedValue) -> Any:
    return emitter.builder.load_atomic(emitter.get_item_pointer(array, indices, I64), "acquire", 8)


def _define_atomic_update(operation: str) -> Kernel:
    @intrinsic(types.int64)
    def update_item(emitter: Emitter, value: TypedValue, array: TypedValue, *indices: TypedValue) -> Any:
        pointer = emitter.get_item_pointer(array, indices, I64)
        return emitter.builder.atomic_rmw(operation, pointer, emitter.cast(value, types.int64), "acq_rel")

    return update_item


# Each takes (value, array, *indices), updates that item of an int64 array, and returns the item's previous value.
atomic_add = _define_atomic_update("add")
atomic_max = _define_atomic_update("max")
atomic_exchange = _define_atomic_update("xchg")

yield_cpu = types.ExternalFunction("sched_yield", types.intc())
sleep_microseconds = types.ExternalFunction("usleep", types.intc(types.uintc))
