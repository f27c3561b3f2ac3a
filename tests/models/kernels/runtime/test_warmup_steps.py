import pytest
from numba import types

from neurond_models.kernels.compiler import jit
from neurond_models.kernels.runtime import warmup_steps
from neurond_models.kernels.runtime.warmup_steps import run_all_steps, run_cached_steps, run_unclaimed_steps


@pytest.fixture(autouse=True)
def use_empty_cache(monkeypatch, tmp_path):
    for module in (jit, warmup_steps):
        monkeypatch.setattr(module, "get_cache_directory", lambda: tmp_path)


def increment(number):
    return number + 1


def test_step_that_is_already_running_is_deferred():
    calls = []
    steps = {"first": lambda: calls.append("first"), "second": lambda: calls.append("second")}

    # Each call opens the lock file again, so a nested call contends for the lock as another process does.
    run_all_steps({"first": lambda: run_unclaimed_steps(steps)})
    assert calls == ["second"]

    calls.clear()
    run_all_steps({"first": lambda: run_all_steps(steps)})
    assert calls == ["second", "first"]


def test_cached_steps_stop_before_compiling():
    kernels = []
    signature = types.int64(types.int64)
    steps = {"increment": lambda: kernels.append(jit.compile_for_tape(increment, signature, cache_key=""))}

    assert not run_cached_steps(steps)
    assert not kernels

    run_all_steps(steps)
    assert run_cached_steps(steps)
    assert [kernel.ctypes(1) for kernel in kernels] == [2, 2]
