"""Startup with a kernel cache that lacks some kernels."""

import pytest

from neurond_models.kernels.compiler.jit import get_cache_directory
from neurond_models.training.warmup import warm_training_kernels
from neurond_server.trainer.launcher import start_compilers
from tests.support.servers import has_exited, wait_until

RARE_KERNEL_PATTERN = "*.solve_cholesky_*.nbi"


@pytest.fixture
def cache_directory(tmp_path):
    """A copy of the kernel cache without 1 inference kernel and 1 kernel that the default model does not use."""
    warm_training_kernels()
    directory = get_cache_directory().copy(tmp_path / get_cache_directory().name, preserve_metadata=True)
    for path in [*directory.rglob("*._run_thread_*.nbi"), *directory.rglob(RARE_KERNEL_PATTERN)]:
        path.unlink()
    return directory


def test_server_logs_compilation_and_leaves_rare_kernels_to_background_processes(start_server, cache_directory):
    server = start_server("--warm", "--threads", 1, env={"NUMBA_CACHE_DIR": str(cache_directory.parent)})

    assert not any(cache_directory.rglob(RARE_KERNEL_PATTERN))
    [trainer] = server.find_child_processes("trainer")
    compilers = trainer.children()
    assert {compiler.nice() for compiler in compilers} == {19}
    [event] = server.read_log_events("compiling kernels")
    assert event["cache"] == str(cache_directory)
    server.stop()
    wait_until(lambda: all(map(has_exited, compilers)))


def test_compiler_process_fills_cache(cache_directory, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(cache_directory.parent))
    start_compilers(1, ["other"])
    wait_until(lambda: any(cache_directory.rglob(RARE_KERNEL_PATTERN)))
