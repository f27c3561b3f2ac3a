"""The check runs in a new process, where no kernel has been loaded yet."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from numba.core import event
from scipy import sparse

from neurond.readers.formats.sparse_matrices import convert_scipy_matrix
from neurond_models.errors import FailedPreconditionError
from neurond_models.versions.version import Version
from neurond_models.versions.warmup import warm_inference_kernels
from tests.models.samples import compute_answer_arrays

TESTS_DIRECTORY = Path(__file__).parents[2]


def call_serving_methods(path):
    version = Version.from_bytes(path.read_bytes())
    document = json.loads(path.with_suffix(".json").read_text())
    inputs = [document["rows"]]
    if "dtype" in document:
        inputs = [np.array(document["rows"], dtype) for dtype in (np.uint8, np.float32, np.float64)]
    version.get_weights()
    for rows in inputs:
        values = compute_answer_arrays(version, rows)["values"]
        labels = values if version.summary.spec.supervised else None
        for method, arguments in ((version.evaluate, ()), (version.explain, (False,)), (version.explain, (True,))):
            with contextlib.suppress(FailedPreconditionError):
                method(rows, labels, *arguments)


def load_other_versions():
    """Load the versions of optional features, which binds their forward ops, and predict a sparse matrix."""
    for path in TESTS_DIRECTORY.glob("data/golden/*/*.safetensors"):
        Version.from_bytes(path.read_bytes()).get_weights()
    directory = TESTS_DIRECTORY / "data/golden/sparse-matrix"
    rows = convert_scipy_matrix(sparse.load_npz(directory / "rows.npz"))
    Version.from_bytes((directory / "model.safetensors").read_bytes()).predict(rows)


def check_warmup():
    warm_inference_kernels()
    paths = sorted(TESTS_DIRECTORY.glob("data/golden/versions/*.safetensors"))
    assert paths
    for path in paths:
        # Numba takes this lock to compile a kernel, and also to load one from its cache.
        with event.install_recorder("numba:compiler_lock") as recorder:
            call_serving_methods(path)
        assert not recorder.buffer, f"{path.stem} needs a kernel that warm_inference_kernels does not load"
    with event.install_recorder("numba:compiler_lock") as recorder:
        load_other_versions()
    assert not recorder.buffer, "an optional feature needs a kernel that warm_inference_kernels does not load"


def test_serving_loads_no_kernel_after_warmup():
    subprocess.run(
        [sys.executable, "-m", "tests.models.versions.test_inference_warmup"], cwd=TESTS_DIRECTORY.parent, check=True
    )


if __name__ == "__main__":
    check_warmup()
