"""`@op` and `KernelCall`: kernels that are bound to their arguments once, in Python, and then run without Python.

Every op is compiled to a C function with the same signature, so that one loop can call any sequence of them:

    void entry_point(int64 *packed_arguments, int64 start, int64 stop)

The entry point rebuilds the arguments from `packed_arguments` and runs the op's body, which is inlined into it.

    argument              int64 values                    type in the body
    array                 data address, shape, strides    array with any strides
    0-d structured array  data address                    record, with the fields as attributes
    int                   the value                       int64
    float                 the bits of its float32         float32

Each op is compiled separately and on first use, so a network compiles only the ops of its layers.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, wraps
from itertools import count, islice
from typing import Any, Concatenate

import numba
import numpy as np
from numba import types
from numba.np.arrayobj import populate_array

from neurond_models.data import Array
from neurond_models.kernels.compiler.intrinsics import F32, I32, I64, Emitter, TypedValue, intrinsic
from neurond_models.kernels.compiler.jit import Kernel, compile_for_tape, jit

type Record = Any
# Identifies an argument's Numba type, and is cheaper to compute: (dtype, ndim) for an array, else `float` or `int`.
type _TypeKey = tuple[np.dtype[Any], int] | type

_ENTRY_POINT_SIGNATURE = types.void(types.CPointer(types.int64), types.intp, types.intp)


@dataclass(frozen=True, slots=True)
class KernelCall:
    """A compiled op, its arguments, and the range to process. `runtime.tape` executes it.

    The range is empty until `for_rows` sets it. Arrays are bound by address, so each execution reads their current
    contents; scalars are bound by value.
    """

    function_address: int
    packed_arguments: Array
    arguments: tuple[Any, ...]  # keeps alive the memory that `packed_arguments` points to
    start: int = 0
    stop: int = 0

    def for_rows(self, start: int, stop: int) -> KernelCall:
        """Return a copy with this range. The op's docstring says which axis the range indexes."""
        return KernelCall(self.function_address, self.packed_arguments, self.arguments, start, stop)


def op[**Arguments](body: Callable[Concatenate[int, int, Arguments], None]) -> Callable[Arguments, KernelCall]:
    """Turn `body(start, stop, *arguments)` into a function that takes `*arguments` and returns a `KernelCall`.

    The arguments are positional. The disk cache identifies an op by its `__module__`, its `__name__` and its argument
    types, so the name must be unique in its module. Only an edit under `kernels/` invalidates that cache, so every
    op must be defined there.
    """
    compiled_body = jit(body)

    @cache
    def compile_entry_point(type_keys: tuple[_TypeKey, ...]) -> Any:
        argument_types = types.Tuple([_to_numba_type(type_key) for type_key in type_keys])
        return compile_for_tape(
            _run_op,  # type: ignore[arg-type]
            _ENTRY_POINT_SIGNATURE,
            cache_key=(body.__module__, body.__name__, type_keys),
            _op_body=compiled_body,
            _unpack_arguments=_define_unpacker(argument_types),
        )

    @wraps(body)
    def bind_arguments(*arguments: Any) -> KernelCall:
        packed_arguments = np.array([word for argument in arguments for word in _pack_argument(argument)], np.int64)
        entry_point = compile_entry_point(tuple(map(_get_type_key, arguments)))
        return KernelCall(entry_point.address, packed_arguments, arguments)

    return bind_arguments  # type: ignore[return-value]


# Declared only: `compile_for_tape` defines them in each op's copy of `_run_op`.
_op_body: Kernel
_unpack_arguments: Kernel


def _run_op(packed_arguments: Any, start: int, stop: int) -> None:
    """Unpack the arguments and run the body. This is the template of every op's entry point."""
    _op_body(start, stop, *_unpack_arguments(packed_arguments))  # noqa: F821


def _get_type_key(argument: Any) -> _TypeKey:
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.ndim
    return float if isinstance(argument, float) else int


def _to_numba_type(type_key: _TypeKey) -> Any:
    if not isinstance(type_key, tuple):
        return types.float32 if type_key is float else types.int64
    dtype, axis_count = type_key
    item_type = numba.from_dtype(dtype)
    return types.Array(item_type, axis_count, "A") if axis_count else item_type


def _pack_argument(argument: Any) -> Sequence[int]:
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data, *argument.shape, *argument.strides
    if isinstance(argument, float):
        return struct.unpack("i", struct.pack("f", argument))
    return [argument]


def _define_unpacker(argument_types: Any) -> Kernel:
    """Return an intrinsic that converts a pointer to packed arguments into a tuple of `argument_types`."""

    @intrinsic(argument_types)
    def unpack_arguments(emitter: Emitter, packed_arguments: TypedValue) -> Any:
        builder = emitter.builder
        # Lazy: a load is emitted only when an argument consumes the word.
        words = (builder.load(builder.gep(packed_arguments.llvm, [I64(index)])) for index in count())
        arguments = [_emit_unpack_argument(emitter, argument_type, words) for argument_type in argument_types]
        return emitter.context.make_tuple(builder, argument_types, arguments)

    return unpack_arguments


def _emit_unpack_argument(emitter: Emitter, argument_type: Any, words: Iterator[Any]) -> Any:
    """Consume one argument's int64 `words` and return its LLVM value. This is the inverse of `_pack_argument`."""
    context = emitter.context
    builder = emitter.builder
    first_word = next(words)
    if isinstance(argument_type, types.Array):
        array = context.make_array(argument_type)(context, builder)
        shape = list(islice(words, argument_type.ndim))
        strides = list(islice(words, argument_type.ndim))
        item_size = context.get_abi_sizeof(context.get_data_type(argument_type.dtype))
        data = builder.inttoptr(first_word, array.data.type)
        return populate_array(array, data, shape, strides, item_size, meminfo=None)._getvalue()
    if isinstance(argument_type, types.Record):
        return builder.inttoptr(first_word, context.get_value_type(argument_type))
    if argument_type == types.float32:
        return builder.bitcast(builder.trunc(first_word, I32), F32)
    return first_word
