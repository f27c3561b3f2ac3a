"""Single layers of linear units: the perceptron and ADALINE. Both start from zero weights."""

import math
from dataclasses import dataclass

import numpy as np

from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.optimizers import SGD, OptimizerConfig
from neurond_models.kernels.linalg import run_power_iteration
from neurond_models.kinds.base import DataProfile, NetworkDefinition
from neurond_models.kinds.config import GradientConfig, reject_embedding
from neurond_models.kinds.layered.defaults import compute_epoch_count, resolve_dataset_options
from neurond_models.kinds.layered.heads import Head, LinearHead, PerceptronHead, RegressionHead
from neurond_models.kinds.layered.kind import LayeredKind, TargetLoss
from neurond_models.specs import Adaline, GradientSpec, Perceptron, Task

_MAX_SAMPLE_VALUES = 2**22
_POWER_ITERATIONS = 12


@dataclass(frozen=True, kw_only=True)
class PerceptronConfig(GradientConfig):
    spec_type = Perceptron


@dataclass(frozen=True, kw_only=True)
class AdalineConfig(GradientConfig):
    spec_type = Adaline

    task: Task


class _LinearKind[S: GradientSpec, C: GradientConfig](LayeredKind[S, C]):
    compares_averaged_weights = True

    def build_layers(self, definition: NetworkDefinition[C], output_count: int) -> list[AnyLayer]:
        encoder = definition.encoder
        return [*encoder.one_hot_layers, Dense("layer0", encoder.dense_input_count, output_count, initial_bound=0)]


class PerceptronKind(_LinearKind[Perceptron, PerceptronConfig]):
    """Rosenblatt, 1958:  w += η Σ y x  over the misclassified rows of a batch.

    It has converged after an epoch without errors. If the classes are not linearly separable the weights never
    converge, and their average is usually more accurate.
    """

    config_type = PerceptronConfig

    def get_task(self, spec: Perceptron) -> Task:
        return "classification"

    def resolve_spec(self, spec: Perceptron, data: DataProfile) -> PerceptronConfig:
        reject_embedding(spec)
        batch_size = spec.batch_size or min(64, max(1, data.row_count // 32))
        epochs = min(1000, max(5, compute_epoch_count(10_000, data.row_count, batch_size)))
        return PerceptronConfig(learning_rate=1.0, batch_size=batch_size, epochs=epochs).apply_options(spec)

    def build_head(self, definition: NetworkDefinition[PerceptronConfig]) -> Head:
        return PerceptronHead(definition.get_target())

    def build_optimizer(self, config: PerceptronConfig) -> OptimizerConfig:
        return SGD(learning_rate=config.learning_rate, sum_over_batch=True, average_weights=True)

    def get_target_loss(self, config: PerceptronConfig) -> TargetLoss:
        return TargetLoss(0, "converged", "the perceptron did not converge: the classes may not be linearly separable")


class AdalineKind(_LinearKind[Adaline, AdalineConfig]):
    """Widrow and Hoff, 1960:  w += η (d - f(x)) x,  averaged over a batch.

    At a constant learning rate the weights fluctuate around the least-squares solution, and their average converges.
    """

    config_type = AdalineConfig

    def get_task(self, spec: Adaline) -> Task | None:
        return spec.task

    def resolve_spec(self, spec: Adaline, data: DataProfile) -> AdalineConfig:
        reject_embedding(spec)
        batch_size = spec.batch_size or min(64, data.row_count)
        learning_rate = spec.learning_rate
        if learning_rate is None:
            learning_rate = _compute_stable_learning_rate(data.encode(resolve_dataset_options(spec)), batch_size)
        return AdalineConfig(
            task=data.get_target().task,
            learning_rate=learning_rate,
            batch_size=batch_size,
            epochs=max(10, compute_epoch_count(30_000, data.row_count, batch_size)),
        ).apply_options(spec)

    def build_head(self, definition: NetworkDefinition[AdalineConfig]) -> Head:
        target = definition.get_target()
        return LinearHead(target) if target.classes else RegressionHead(target)

    def build_optimizer(self, config: AdalineConfig) -> OptimizerConfig:
        return SGD(learning_rate=config.learning_rate, average_weights=True)


def _compute_stable_learning_rate(dataset: EncodedDataset, batch_size: int) -> float:
    """Return half the learning rate at which SGD would diverge, along the dominant eigenvector or the longest row."""
    train_indices = dataset.train_indices
    stride = math.ceil(len(train_indices) * dataset.encoder.dense_input_count / _MAX_SAMPLE_VALUES)
    row_indices = train_indices[::stride]
    inputs = np.c_[np.ones(len(row_indices)), dataset.read_dense_inputs(row_indices)]
    if dataset.train_data.row_weights is not None:
        inputs *= np.sqrt(dataset.train_data.row_weights[row_indices])[:, None]

    initial_vector = np.random.default_rng(0).standard_normal(inputs.shape[1])
    _, eigenvalue = run_power_iteration(inputs, initial_vector, _POWER_ITERATIONS)
    max_squared_norm = np.einsum("rc,rc->r", inputs, inputs).max()
    return float(1 / (eigenvalue / len(inputs) + max_squared_norm / min(batch_size, len(train_indices))))
