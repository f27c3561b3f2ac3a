"""Generalized learning vector quantization (Sato and Yamada, 1996).

With d⁺ and d⁻ the squared distances from a row to the nearest prototype of its own class and of any other class, Adam
minimizes  sigmoid(β (d⁺ - d⁻) / (d⁺ + d⁻)),  which moves the first prototype toward the row and the second away.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.prototypes import ClassDistance, create_prototypes
from neurond_models.engine.optimizers import Adam, OptimizerConfig
from neurond_models.errors import InvalidDataError, InvalidSpecError
from neurond_models.kinds.base import DataProfile, NetworkDefinition, TrainingProblem
from neurond_models.kinds.config import GradientConfig, reject_embedding
from neurond_models.kinds.layered.batch_scaling import (
    compute_batch_ratio,
    get_reference_batch_size,
    scale_learning_rate,
)
from neurond_models.kinds.layered.defaults import compute_epoch_count, resolve_dataset_options
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.heads import DistanceHead, Head
from neurond_models.kinds.layered.kind import LayeredKind
from neurond_models.kinds.layered.network import EnsembleNetwork
from neurond_models.kinds.network import Network
from neurond_models.kinds.prototypes.initialization import import_prototypes
from neurond_models.specs import LVQ, Task
from neurond_models.version_file import get_checked_tensor

_RELATIVE_LEARNING_RATE = 0.03  # multiplied by the standard deviation of the inputs
_MAX_SAMPLE_ROWS = 1000
_INITIALIZED_CLASSES_KEY = "placed"


@dataclass(frozen=True, kw_only=True)
class LVQConfig(GradientConfig):
    spec_type = LVQ

    prototypes: int  # per class


class _LVQEnsemble(Ensemble):
    """Also stores which classes have prototypes."""

    def to_tensors(self) -> dict[str, Array]:
        return super().to_tensors() | {_INITIALIZED_CLASSES_KEY: _get_layer(self).is_class_initialized}

    def load_tensors(self, tensors: Mapping[str, Array]) -> None:
        super().load_tensors(tensors)
        mask = _get_layer(self).is_class_initialized
        mask[:] = get_checked_tensor(tensors, _INITIALIZED_CLASSES_KEY, mask.shape, np.bool)


class LVQKind(LayeredKind[LVQ, LVQConfig]):
    config_type = LVQConfig
    immutable_options = ("encoding", "prototypes")
    ensemble_type = _LVQEnsemble

    def get_task(self, spec: LVQ) -> Task:
        return "classification"

    def resolve_spec(self, spec: LVQ, data: DataProfile) -> LVQConfig:
        reject_embedding(spec)
        row_count = data.row_count
        class_count = data.get_target().output_count
        initial_count = len(np.atleast_1d(data.initial_weights.get("prototypes", ()))) // class_count
        prototypes = spec.prototypes or initial_count or min(20, max(1, math.isqrt(row_count // class_count // 2)))
        if prototypes > 1 and prototypes * class_count > row_count:
            raise InvalidSpecError(
                f"prototypes={prototypes} for each of {class_count:,} classes is more than the {row_count:,} rows"
            )
        batch_size = get_reference_batch_size(spec, min(128, max(16, row_count // 64)))
        defaults = LVQConfig(
            prototypes=prototypes,
            learning_rate=spec.learning_rate or _compute_learning_rate(data.encode(resolve_dataset_options(spec))),
            batch_size=batch_size,
            epochs=max(5, compute_epoch_count(1000 * (row_count / 1000) ** 0.5, row_count, batch_size)),
        )
        batch_ratio = compute_batch_ratio(defaults, spec, data.row_count)
        return scale_learning_rate(defaults, batch_ratio, self.build_optimizer(defaults)).apply_options(spec)

    def build_head(self, definition: NetworkDefinition[LVQConfig]) -> Head:
        target = definition.get_target()
        if not target.is_single_label:
            raise InvalidDataError("the kind lvq requires a classification target with exactly 1 column")
        return DistanceHead(target)

    def build_layers(self, definition: NetworkDefinition[LVQConfig], output_count: int) -> list[AnyLayer]:
        encoder = definition.encoder
        prototypes = create_prototypes(definition.config.prototypes * output_count, encoder.dense_input_count)
        return [*encoder.one_hot_layers, ClassDistance(prototypes, np.zeros(output_count, np.bool))]

    def build_optimizer(self, config: LVQConfig) -> OptimizerConfig:
        return Adam(learning_rate=config.learning_rate, beta1=0.9, beta2=0.99, schedule="linear")

    def initialize_weights(
        self, ensemble: Ensemble, problem: TrainingProblem[LVQConfig], rngs: Sequence[np.random.Generator]
    ) -> None:
        layer = _get_layer(ensemble)
        if problem.parent:
            ensemble.load_tensors(problem.parent.tensors)
        elif problem.initial_weights:
            # Users list the prototypes class by class, while the layer interleaves the classes.
            prototypes = import_prototypes(problem.initial_weights, ensemble.encoder, layer.unit_count)
            by_class = prototypes.reshape(layer.class_count, problem.config.prototypes, -1)
            layer.prototypes.value[...] = by_class.swapaxes(0, 1).reshape(layer.unit_count, -1)
            layer.is_class_initialized[:] = True
        _initialize_new_classes(layer, problem.dataset, rngs[0])

    def load_network(self, definition: NetworkDefinition[LVQConfig], tensors: Mapping[str, Array]) -> Network:
        return LVQNetwork(self.load_ensemble(definition, tensors))


class LVQNetwork(EnsembleNetwork):
    def export_weights(self) -> dict[str, Array]:
        """Return the prototypes class by class, with their labels."""
        layer = _get_layer(self.ensemble)
        encoder = self.ensemble.encoder
        shift, multiplier = encoder.get_dense_input_scaling()
        units = np.arange(layer.unit_count).reshape(-1, layer.class_count).T[layer.is_class_initialized].ravel()
        return {
            "prototypes": layer.prototypes.value[units] / multiplier + shift,
            "labels": self.ensemble.head.target.class_labels[units % layer.class_count],
            "scale": multiplier,
            **encoder.export_weights(),
        }


def _get_layer(ensemble: Ensemble) -> ClassDistance:
    layer = ensemble.members[0][-1]
    assert isinstance(layer, ClassDistance)
    return layer


def _compute_learning_rate(dataset: EncodedDataset) -> float:
    sample = dataset.sample_dense_inputs(_MAX_SAMPLE_ROWS, np.random.default_rng(0))
    return _RELATIVE_LEARNING_RATE * (math.sqrt(sample.var(0, np.float64).mean()) or 1)


def _initialize_new_classes(layer: ClassDistance, dataset: EncodedDataset, rng: np.random.Generator) -> None:
    """Put the prototypes of each class that occurs for the first time on random rows of that class."""
    row_indices = rng.permutation(dataset.train_indices)
    y_true = dataset.train_data.get_y_true()[row_indices]
    class_sizes = np.bincount(y_true, minlength=layer.class_count)
    new_classes = np.flatnonzero((class_sizes > 0) & ~layer.is_class_initialized)
    if not new_classes.size:
        return
    indices_by_class = row_indices[y_true.argsort(kind="stable")]
    class_offsets = class_sizes.cumsum() - class_sizes
    ranks = np.arange(layer.unit_count // layer.class_count)[:, None]
    selected_indices = indices_by_class[class_offsets[new_classes] + ranks % class_sizes[new_classes]]
    units = ranks * layer.class_count + new_classes
    layer.prototypes.value[units.ravel()] = dataset.read_dense_inputs(selected_indices.ravel())
    layer.is_class_initialized[new_classes] = True
