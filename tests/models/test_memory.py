"""Kernels have no bounds checks, so other tests are rerun in subprocesses with a guard page next to each buffer."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from neurond_models.engine.resources import TrainingResources
from neurond_models.training.pipeline import train
from tests.models.cases import CASES
from tests.models.samples import assert_same_arrays, compute_answer_arrays
from tests.support.guard_pages import copy_with_guard_pages

MODEL_TESTS_DIRECTORY = Path(__file__).parent
PYTEST_OPTIONS = [
    "-xq",
    "--noconftest",
    "--disable-plugin-autoload",
    "-p",
    "no:cacheprovider",
    "-p",
    "tests.support.guard_pages",
]
GRADIENT_TESTS = ["kinds/test_gradients.py", "kinds/test_cnn.py::test_sgd_step_matches_finite_differences"]
ENGINE_TESTS = ["engine/test_sparse_parameters.py", "engine/test_muon.py::test_orthogonalization_matches_reference"]
REFERENCE_TESTS = [f"kinds/test_{name}.py" for name in ("competitive", "lvq", "hopfield", "elman", "bp_optimizers")]

# Each value holds the arguments of `run_pytest_with_guard_pages`.
GUARDED_RUNS = {
    "buffer_overflow": ("after", ["overruns.py::test_access_after_buffer_end"], {}),
    "buffer_underflow": ("before", ["overruns.py::test_access_before_buffer_start"], {}),
    "guard_after": ("after", ["kernels", "test_contract.py", "test_version_file.py", *ENGINE_TESTS], {}),
    "guard_before": ("before", ["kernels", "test_contract.py"], {}),
    "generic_cpu": (
        "after",
        ["kernels", *GRADIENT_TESTS, *REFERENCE_TESTS, "test_contract.py"],
        {"NUMBA_CPU_NAME": "generic"},
    ),
}


def run_pytest_with_guard_pages(guard_side, node_ids, extra_environment):
    test_paths = [MODEL_TESTS_DIRECTORY / node_id for node_id in node_ids]
    return subprocess.run(
        [sys.executable, "-m", "pytest", *PYTEST_OPTIONS, f"--guard={guard_side}", *test_paths],
        cwd=MODEL_TESTS_DIRECTORY.parents[1],
        env=os.environ | extra_environment,
        capture_output=True,
        text=True,
    )


@pytest.fixture(scope="module")
def run_futures():
    with ThreadPoolExecutor() as pool:
        yield {name: pool.submit(run_pytest_with_guard_pages, *arguments) for name, arguments in GUARDED_RUNS.items()}


@pytest.mark.parametrize("run_name", ["buffer_overflow", "buffer_underflow"])
def test_guard_pages_detect_out_of_bounds_access(run_futures, run_name):
    assert run_futures[run_name].result().returncode in (-signal.SIGSEGV, -signal.SIGBUS)


@pytest.mark.parametrize("run_name", ["guard_after", "guard_before", "generic_cpu"])
def test_kernels_access_internal_buffers_within_bounds(run_futures, run_name):
    process = run_futures[run_name].result()
    assert process.returncode == 0, process.stdout + process.stderr


@pytest.mark.parametrize("guard_side", ["after", "before"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64])
@pytest.mark.parametrize("case", [case for case, request in CASES.items() if isinstance(request.data, np.ndarray)])
def test_kernels_access_input_array_within_bounds(case, dtype, guard_side):
    data = CASES[case].data.astype(dtype)
    guarded_data = copy_with_guard_pages(data, guard_side)
    version = train(replace(CASES[case], data=guarded_data), TrainingResources())
    assert_same_arrays(compute_answer_arrays(version, guarded_data), compute_answer_arrays(version, data))
