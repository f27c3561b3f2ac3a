"""The check runs in a new process, where no kernel has been loaded yet."""

import contextlib
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from numba.core import event

from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import FailedPreconditionError
from neurond_models.specs import MLP
from neurond_models.training.pipeline import train
from neurond_models.training.warmup import warm_default_kernels, warm_training_kernels
from tests.models.cases import CASES, CHURN_DATASET, MULTITHREADED_CASES, SPEND_DATASET, X, Y
from tests.models.samples import build_request, compute_answer_arrays, train_version

REPOSITORY_ROOT = Path(__file__).parents[3]


def train_and_call_version_methods(request):
    data = request.data
    version = train(request, TrainingResources(thread_count=2))
    compute_answer_arrays(version, data)
    version.get_weights()
    train_version(data, request.labels, parent=version)
    with contextlib.suppress(FailedPreconditionError):
        version.evaluate(data, request.labels)
        version.explain(data[:1] if isinstance(data, np.ndarray) else data)


def build_dtype_variants(request):
    if not isinstance(request.data, np.ndarray):
        return [request]
    return [replace(request, data=request.data.astype(dtype)) for dtype in ("u1", "i8", "f4", "f8")]


def assert_default_warmup_loads_default_kernels():
    warm_default_kernels()
    tables = [table | {"ignore": [*table["ignore"], "remark"]} for table in (CHURN_DATASET, SPEND_DATASET)]
    for dataset in (*tables, {"data": X.astype(np.float64), "labels": Y}):
        with event.install_recorder("numba:compiler_lock") as recorder:
            train(build_request(**dataset, spec=MLP()), TrainingResources(thread_count=2))
        assert not recorder.buffer, "the default model requires a kernel that warm_default_kernels() does not load"


def assert_warmup_loads_all_kernels():
    # Numba acquires this lock to compile a kernel, and also to load one from its cache.
    with event.install_recorder("numba:compiler_lock") as recorder:
        warm_training_kernels()
    assert recorder.buffer
    for case, request in [*CASES.items(), *MULTITHREADED_CASES.items()]:
        for variant in build_dtype_variants(request):
            with event.install_recorder("numba:compiler_lock") as recorder:
                train_and_call_version_methods(variant)
            assert not recorder.buffer, f"{case} requires a kernel that warm_training_kernels() does not load"


def test_no_kernel_is_compiled_or_loaded_after_warmup():
    subprocess.run([sys.executable, "-m", "tests.models.training.test_warmup"], cwd=REPOSITORY_ROOT, check=True)


if __name__ == "__main__":
    assert_default_warmup_loads_default_kernels()
    assert_warmup_loads_all_kernels()
