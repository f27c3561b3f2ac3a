"""One test for each assumption about a private API of Numba or llvmlite. Run them first after upgrading either."""

import ast
import re
from pathlib import Path

import numba
import numpy as np
import pytest
from llvmlite import binding as llvm
from numba import types
from numba.core.registry import cpu_target

from neurond_models import kernels
from neurond_models.kernels.compiler import jit
from neurond_models.kernels.compiler.binding import op
from neurond_models.kernels.compiler.intrinsics import intrinsic
from neurond_models.kernels.compiler.jit import compile_for_python, compile_for_tape, get_cache_directory
from neurond_models.kernels.compiler.matmul_tile import define_convolution_tile
from neurond_models.kernels.compiler.simd import broadcast_scalar, extract_first_lane
from neurond_models.kernels.runtime.tape import execute_calls

INJECTED_VALUE = 0


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    """Compile into an empty cache. An edit to a kernel in this file would not invalidate the shared one."""
    monkeypatch.setattr(jit, get_cache_directory.__name__, lambda: tmp_path)
    return tmp_path


@intrinsic(types.int64)
def subtract_last(emitter, first, *others):
    return emitter.builder.sub(first.llvm, others[-1].llvm)


def get_injected_value():
    return INJECTED_VALUE


def test_magic_tuple_describes_the_target_cpu():
    triple, cpu_name, features = cpu_target.target_context.codegen().magic_tuple()
    assert triple == llvm.get_process_triple()
    assert cpu_name == (numba.config.CPU_NAME or llvm.get_host_cpu_name())
    assert all(feature.startswith(("+", "-")) for feature in features.split(",") if feature)


def test_nrt_option_rejects_a_kernel_that_allocates():
    def allocate_array(size):
        return np.zeros(size)[0]

    with pytest.raises(numba.TypingError, match="Only accept returning of array passed into the function"):
        compile_for_python(allocate_array, types.int64)


def test_forceinline_option_marks_a_jit_function_as_always_inlined():
    increment = jit.jit(lambda number: number + 1)
    increment.compile((types.int64,))
    assert "alwaysinline" in increment.inspect_llvm((types.int64,))


def test_dispatcher_compile_returns_a_function_that_skips_dispatch():
    def double(number):
        return 2 * number

    compiled = compile_for_python(double, types.int64)
    assert compiled(21) == 42
    assert not hasattr(compiled, "overloads")


def test_cache_dir_setting_redirects_the_cache_and_is_restored(cache_directory):
    previous_setting = numba.config.CACHE_DIR
    compile_for_tape(get_injected_value, types.int64(), "key")
    assert len(list(cache_directory.glob("*/*.nbi"))) == 1
    assert previous_setting == numba.config.CACHE_DIR


def test_qualname_gives_each_variant_a_separate_cache_file_and_its_own_globals(cache_directory):
    for expected_cache_hits in (0, 1):
        for value in (1, 2):
            variant = compile_for_tape(get_injected_value, types.int64(), value, INJECTED_VALUE=value)
            assert variant.ctypes() == value
            assert variant.cache_hits == expected_cache_hits
    assert len(list(cache_directory.glob("*/*.nbi"))) == 2


def test_typing_template_passes_variadic_arguments_to_an_intrinsic():
    def call_intrinsic(a, b):
        return subtract_last(a, b) * subtract_last(a, a, b)

    assert compile_for_python(call_intrinsic, types.int64, types.int64)(5, 2) == 9


def test_typing_template_extends_operators_to_vectors_and_leaves_scalars_unchanged():
    def add_to_vector(number):
        return extract_first_lane(broadcast_scalar(number) + (number + 1.0))

    assert compile_for_python(add_to_vector, types.float64)(2.0) == 5.0


def test_populate_array_rebuilds_strided_arrays_beside_records_and_scalars():
    @op
    def transform(start, stop, source, record, factor, addend, target):
        for row in range(start, stop):
            for column in range(source.shape[1]):
                target[row, column] = source[row, column] * factor + addend + record.offset

    source = np.arange(24, dtype=np.int16).reshape(4, 6).T[::-2]
    record = np.array((7, 100.0), np.dtype([("unused", "i4"), ("offset", "f8")], align=True))
    actual = np.zeros(source.shape)
    execute_calls(transform(source, record, -0.5, -3, actual).for_rows(0, len(source)))
    np.testing.assert_array_equal(actual, source * -0.5 - 3 + 100)


def test_self_referential_metadata_disables_unrolling_of_the_tile_loop():
    convolve_tile = define_convolution_tile(window_count=1, vector_count=1)

    @jit.jit
    def convolve(image, patch_offsets, tap_offsets, filters):
        return convolve_tile(image, patch_offsets, tap_offsets, filters, 0)

    signature = (types.float32[:], types.int64[:, :], types.int64[:], types.float32[:, :])
    convolve.compile(signature)
    optimized_ir = convolve.inspect_llvm(signature)
    assert '"llvm.loop.unroll.disable"' in optimized_ir
    # 1 multiply-add for each of the window's 4 pixels. An unrolled loop would repeat them.
    assert len(re.findall(r"call .*@llvm\.fmuladd", optimized_ir)) == 4


def test_only_the_compiler_package_imports_numba_internals():
    kernels_directory = Path(kernels.__file__).parent
    imported_names = set()
    for path in kernels_directory.rglob("*.py"):
        if path.parent.name == "compiler":
            continue
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported_names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                imported_names.update(f"{node.module}.{alias.name}" for alias in node.names)
    actual = {name for name in imported_names if name.startswith(("numba", "llvmlite"))}
    assert actual == {"numba", "numba.types"}
