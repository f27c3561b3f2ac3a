"""Numba's compiler options, and the disk cache of machine code.

There are 3 ways to compile a function, by its caller: `jit` (another kernel), `compile_for_python` (the interpreter)
and `compile_for_tape` (a function pointer). Only the last 2 are cached, with their `jit` callees inlined, and they
do not accept a closure.
"""

import atexit
import hashlib
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import platformdirs
from numba.core import event

from neurond_models.kernels.compiler.inline_library import InlineCompiler

type Kernel = Callable[..., Any]

# No fastmath: sums keep their order, so that a row's result does not depend on its batch, and NaN propagates.
# `_nrt=False` disables Numba's runtime: there is no reference counting, and a kernel that allocates does not compile.
_COMMON_OPTIONS = frozendict(nogil=True, error_model="numpy", _nrt=False)
_INLINE_OPTIONS = frozendict(
    forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, pipeline_class=InlineCompiler
)
_numba_config_lock = threading.RLock()


def jit[Function: Kernel](function: Function) -> Function:
    """Mark a function to be inlined into the kernels that call it. Python must not call the result."""
    return numba.njit(function, **_INLINE_OPTIONS, **_COMMON_OPTIONS)  # type: ignore[no-any-return]


@cache
def compile_for_python(function: FunctionType, *argument_types: Any) -> Kernel:
    """Return `function` compiled for exactly these Numba types.

    A call of the result skips Numba's dispatcher, so the types of its arguments are not checked.
    """
    variant = _create_variant(function, argument_types)
    with _override_numba_cache_directory():
        dispatcher = numba.njit(variant, cache=True, no_cfunc_wrapper=True, **_COMMON_OPTIONS)
    return dispatcher.compile(argument_types)  # type: ignore[no-any-return]


def compile_for_tape(function: FunctionType, signature: Any, cache_key: object, **extra_globals: Any) -> Any:
    """Return `function` compiled as a C callback, whose `address` is a function pointer.

    `extra_globals` are added to the function's globals. Numba's cache ignores globals, so `str(cache_key)` must
    differ for each set of them, and be the same in every process.
    """
    variant = _create_variant(function, cache_key, **extra_globals)
    with _override_numba_cache_directory():
        return numba.cfunc(signature, cache=True, **_COMMON_OPTIONS)(variant)


@contextmanager
def observe_compilation(on_cache_miss: Callable[[], None]) -> Iterator[None]:
    """Call `on_cache_miss` once, just before the first kernel that the block compiles instead of loading."""

    class Listener(event.Listener):  # type: ignore[misc]
        has_notified = False

        def on_start(self, _: object) -> None:
            if not self.has_notified:
                self.has_notified = True
                on_cache_miss()

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:run_pass", Listener()):
        yield


def _create_variant(function: FunctionType, cache_key: object, **extra_globals: Any) -> FunctionType:
    """Return a copy of `function` that has a separate cache file, which Numba names after `__qualname__`.

    Variants must not share a file: processes that add to one file concurrently can overwrite each other's entries.
    """
    variant = FunctionType(function.__code__, function.__globals__ | extra_globals)
    variant.__qualname__ = f"{function.__name__}_{_compute_digest(str(cache_key).encode())}"
    return variant


def _compute_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


@contextmanager
def _override_numba_cache_directory() -> Iterator[None]:
    """Set Numba's global cache directory temporarily, so that the cache of a host program's kernels does not move."""
    with _numba_config_lock:
        previous_directory = numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(get_cache_directory())
        try:
            yield
        finally:
            numba.config.CACHE_DIR = previous_directory


@cache
def get_cache_directory() -> Path:
    """Return a writable cache directory, named after a digest of every source file under `kernels/`.

    Numba checks only the file of the cached function, so it would miss an edit to a callee in another file.
    """
    kernels_directory = Path(__file__).parents[1]
    sources = b"".join(path.read_bytes() for path in sorted(kernels_directory.rglob("*.py")))
    cache_root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("neurond")
    directory = Path(cache_root, f"kernels-{_compute_digest(sources)}")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        # Numba rejects a read-only cache directory, even one that contains every kernel.
        return _copy_to_temporary_directory(directory)
    return directory


def _copy_to_temporary_directory(directory: Path) -> Path:
    """Return a writable copy of a cache directory. The copy is deleted when the process exits."""
    temporary_directory = Path(tempfile.mkdtemp(prefix="neurond-kernels-"))
    atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
    for cache_file in directory.glob("*/*"):
        subdirectory = temporary_directory / cache_file.parent.name
        subdirectory.mkdir(exist_ok=True)
        cache_file.copy_into(subdirectory)
    return temporary_directory
