"""Compiles, or loads from the cache, every kernel that training needs, by training tiny models."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from neurond_models.column_roles import ColumnRoles
from neurond_models.engine.resources import TrainingResources
from neurond_models.kernels.runtime.warmup_steps import WarmupSteps, run_all_steps, run_cached_steps
from neurond_models.sparse_matrix import SparseMatrix
from neurond_models.specs import BP, CNN, LVQ, MLP, SOM, Adaline, Autoencoder, Elman, Forecaster, Hopfield, Perceptron
from neurond_models.training.pipeline import train
from neurond_models.training.request import TrainingRequest
from neurond_models.versions.warmup import INFERENCE_STEPS


@cache
def warm_training_kernels() -> None:
    """Compile or load every kernel."""
    warm_default_kernels()
    run_all_steps(OTHER_STEPS)


@cache
def warm_default_kernels() -> None:
    """Compile or load the kernels that train the default model without text, and all inference kernels."""
    run_all_steps({**DEFAULT_STEPS, **INFERENCE_STEPS})


def load_other_kernels() -> bool:
    """Load the kernels that `warm_default_kernels` omits, but compile none. Return whether all were in the cache."""
    return run_cached_steps(OTHER_STEPS)


def _iterate_default_requests() -> Iterator[TrainingRequest]:
    rows = np.array([[0, 1], [1, 0], [2, 2]])
    classes = np.arange(3)
    ensemble_spec = MLP(task="classification", epochs=1, members=2, dropout=0.1)
    yield TrainingRequest(data=rows.astype(np.float32), labels=classes, spec=ensemble_spec)
    yield TrainingRequest(data=rows.astype(np.float64), labels=classes / 3, spec=MLP(epochs=1, encoding="standard"))


def _iterate_other_requests() -> Iterator[TrainingRequest]:
    rows = np.array([[0, 1], [1, 0], [2, 2]])
    images = rows[:, None].repeat(2, 1)
    classes = np.arange(3)
    multilabel_targets = np.array([[0, 1], [1, 1], [0, 0]])
    category_roles = ColumnRoles(types={"x0": "category"})

    yield TrainingRequest(data=rows, labels=multilabel_targets, spec=MLP(epochs=1, encoding="standard"))
    for optimizer in ("adamw", "sgd"):
        spec = MLP(epochs=1, members=1, optimizer=optimizer)
        yield TrainingRequest(data=SparseMatrix.from_dense(rows), labels=classes, spec=spec)
    yield TrainingRequest(data=rows, spec=Autoencoder(epochs=1, optimizer="muon"))
    # With more levels than a batch has rows, the embeddings are a sparse parameter.
    sparse_spec = MLP(epochs=1, members=1, batch_size=1)
    yield TrainingRequest(data=np.c_[:9], labels=classes.repeat(3), roles=category_roles, spec=sparse_spec)
    for shift in (0, 1):
        yield TrainingRequest(data=images, labels=classes, spec=CNN(epochs=1, channels=(1, 1), shift=shift))
    yield TrainingRequest(data=rows.astype(np.uint8), labels=classes, spec=Perceptron(epochs=1))
    yield TrainingRequest(data=rows.astype(np.float64), labels=classes % 2, spec=Perceptron(epochs=1))
    yield TrainingRequest(data=rows, labels=classes / 3, roles=category_roles, spec=BP(epochs=1))
    yield TrainingRequest(data=rows, labels=classes / 3, spec=Adaline(epochs=1))
    yield TrainingRequest(data=rows, spec=SOM(grid=(1, 2), epochs=1))
    yield TrainingRequest(data=rows, labels=classes, spec=LVQ(epochs=1))
    yield TrainingRequest(data=rows, labels=classes, spec=BP(optimizer="rprop", epochs=1))
    yield TrainingRequest(data=rows, labels=classes, spec=BP(optimizer="lm", epochs=1))
    yield TrainingRequest(data=multilabel_targets, spec=Hopfield(rule="storkey"))
    yield TrainingRequest(data=np.arange(3.0), spec=Elman(epochs=1))
    yield TrainingRequest(data=np.arange(3.0), spec=Forecaster(epochs=1, members=1))


def _create_steps(group_name: str, requests: Iterator[TrainingRequest]) -> WarmupSteps:
    return {f"{group_name}-{index}": partial(_train_request, request) for index, request in enumerate(requests)}


def _train_request(request: TrainingRequest) -> None:
    train(request, TrainingResources())


DEFAULT_STEPS = _create_steps("default", _iterate_default_requests())
OTHER_STEPS = _create_steps("other", _iterate_other_requests())
