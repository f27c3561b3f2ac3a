"""The multilayer perceptron, which is the default kind for tables.

The default for a table is an ensemble of 8 networks with learned embeddings, trained by Muon with weight averaging.
`MLPKind` defines the defaults and the layers. It inherits the head from `BaseMLPKind`, the optimizer from
`OptimizerOptionsKind`, and the training procedure from `LayeredKind`.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.layers.embedding import Embedding, KnotLookup
from neurond_models.engine.layers.sparse_input import SparseInput
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidSpecError, format_list
from neurond_models.features.column_encoders import format_value
from neurond_models.features.target import Target
from neurond_models.kinds.base import DataProfile, FitResult, NetworkDefinition, ParentState, TrainingProblem
from neurond_models.kinds.layered.batch_scaling import get_reference_batch_size
from neurond_models.kinds.layered.defaults import build_dense_stack, compute_epoch_count, infer_hidden_sizes
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.heads import CrossEntropyHead, Head, RegressionHead
from neurond_models.kinds.layered.network import EnsembleNetwork
from neurond_models.kinds.layered.optimizer_options import (
    OptimizerOptionsConfig,
    OptimizerOptionsKind,
    get_default_learning_rate,
    get_default_momentum,
    get_default_weight_decay,
    resolve_optimizer_name,
)
from neurond_models.kinds.mlp_text import build_ngram_layer, set_ngram_step_factors
from neurond_models.kinds.network import Network
from neurond_models.kinds.trends.network import TrendNetwork, Trends
from neurond_models.metrics.supervised import find_best_f1_threshold
from neurond_models.specs import MLP, Encoding, Label, Task

_MAX_EMBEDDED_NUMERIC_COLUMNS = 300
_MIN_LARGE_TABLE_ROWS = 10_000
# Muon's cost per step is cubic in the width of a layer. Below this many rows per unit, it exceeds the batch's cost.
_MIN_MUON_ROWS_PER_UNIT = 3
_NARROW_WIDTH = 32
# More classes need wider layers and more steps, for which AdamW is faster.
_MAX_MUON_CLASS_COUNT = 10
# With embeddings, a dense layer's learning rate is `learning_rate` * sqrt(_REFERENCE_INPUT_COUNT / its input count).
_REFERENCE_INPUT_COUNT = 64
EMBEDDING_LEARNING_RATE_FACTOR = 5
_SPARSE_LEARNING_RATE_FACTOR = 3
_SPARSE_INITIAL_BOUND = 0.3
# In a wider table, n-grams are a small part of the cost and usually of the signal.
_MAX_NARROW_COLUMN_COUNT = 12
_MIN_TEXT_STEPS = 300
_MIN_TEXT_EPOCHS = 3


@dataclass(frozen=True, kw_only=True)
class MLPConfig(OptimizerOptionsConfig):
    spec_type = MLP

    task: Task
    members: int
    class_weight: Literal["balanced"] | Mapping[Any, float] | None = None
    threshold: float | Literal["f1"] | None = None
    positive_class: Label | None = None
    embedding_rate: float | None = None  # None without embeddings, and in a version of an earlier release

    def __post_init__(self) -> None:
        if self.embedding_rate is not None and self.encoding != "embedding":
            raise InvalidSpecError(f'embedding_rate requires the encoding "embedding", not {self.encoding!r}')

    @property
    def member_count(self) -> int:
        return self.members


class BaseMLPKind[S: MLP, C: MLPConfig](OptimizerOptionsKind[S, C]):
    """The head, class weights and threshold, which the CNN shares."""

    def get_task(self, spec: S) -> Task | None:
        return spec.task

    def resolve_update_spec(self, spec: S, data: DataProfile, parent: ParentState[C]) -> C:
        # The parent's decision rule is inherited, because a few new rows cannot determine a better one.
        threshold = None if spec.threshold == "default" else spec.threshold
        if spec.threshold is None and not spec.class_weight:
            threshold = parent.config.threshold
        if spec.class_weight is None:
            spec = replace(spec, class_weight=parent.config.class_weight)
        config = super().resolve_update_spec(spec, data, parent)
        return replace(config, threshold=threshold, positive_class=parent.config.positive_class)

    def build_head(self, definition: NetworkDefinition[C]) -> Head:
        config = definition.config
        target = definition.get_target()
        if config.class_weight and not target.is_single_label:
            raise InvalidSpecError("class_weight requires a classification target with exactly 1 column")
        if config.threshold is not None and len(target.classes) != 2:
            raise InvalidSpecError(f"threshold requires a target with two classes, not {len(target.classes)}")
        if not target.classes:
            return RegressionHead(target, clip_to_training_range=config.encoding == "embedding")

        class_weights = _compute_class_weights(config, target)
        threshold = None
        if isinstance(config.threshold, float):
            threshold = config.threshold
        elif len(target.classes) == 2:
            negative_index = 1 - target.positive_index
            threshold = 0.5 if class_weights is None else float(class_weights[negative_index] / class_weights.sum())
        return CrossEntropyHead(target, class_weights, threshold)

    def fit(self, problem: TrainingProblem[C], resources: TrainingResources) -> FitResult:
        result = super().fit(problem, resources)
        return self._select_f1_threshold(problem, result) if problem.config.threshold == "f1" else result

    def _select_f1_threshold(self, problem: TrainingProblem[C], result: FitResult) -> FitResult:
        probabilities = result.evaluation_answer.probabilities
        assert probabilities is not None
        target = problem.definition.get_target()
        positive_probabilities = probabilities[:, target.positive_index] if target.is_binary else probabilities.ravel()
        is_positive = problem.dataset.get_evaluation_labels().ravel() == target.positive_index
        config = replace(problem.config, threshold=find_best_f1_threshold(is_positive, positive_probabilities))
        head = self.build_head(replace(problem.definition, config=config))
        return replace(
            result,
            config=config,
            evaluation_answer=head.decode_outputs(probabilities),
            validation_uses=(*result.validation_uses, "threshold selection"),
        )


class MLPKind(BaseMLPKind[MLP, MLPConfig]):
    config_type = MLPConfig
    supports_sparse_matrix = True

    def resolve_spec(self, spec: MLP, data: DataProfile) -> MLPConfig:
        if data.is_sparse:
            defaults = _build_sparse_defaults(spec, data)
        elif (spec.encoding or _select_encoding(data)) == "embedding":
            defaults = _build_text_defaults(spec, data) if data.has_ngrams else _build_embedding_defaults(spec, data)
        elif _is_short_and_wide(spec, data):
            defaults = _build_wide_defaults(spec, data)
        else:
            defaults = build_standard_defaults(spec, data)
        if (hidden := infer_hidden_sizes(data.initial_weights)) is not None:
            defaults = replace(defaults, hidden=hidden)
        return self.scale_to_batch_size(defaults, spec, data).apply_options(spec)

    def initialize_weights(
        self, ensemble: Ensemble, problem: TrainingProblem[MLPConfig], rngs: Sequence[np.random.Generator]
    ) -> None:
        super().initialize_weights(ensemble, problem, rngs)
        if ensemble.encoder.ngrams:
            set_ngram_step_factors(ensemble, problem.dataset)

    def load_network(self, definition: NetworkDefinition[MLPConfig], tensors: Mapping[str, Array]) -> Network:
        ensemble = self.load_ensemble(definition, tensors)
        trends = Trends.from_tensors(tensors, ensemble)
        return TrendNetwork(ensemble, trends) if trends else EnsembleNetwork(ensemble)

    def build_layers(self, definition: NetworkDefinition[MLPConfig], output_count: int) -> list[AnyLayer]:
        config = definition.config
        encoder = definition.encoder
        if encoder.schema.sparse_encoder:
            return _build_sparse_layers(definition, encoder.schema.sparse_encoder.input_count, output_count)
        if encoder.knot_lookup:
            return _build_embedding_layers(definition, encoder.knot_lookup, output_count)
        sizes = (encoder.dense_input_count, *config.hidden, output_count)
        return encoder.one_hot_layers + build_dense_stack(sizes, config.activation_layer)


def build_standard_defaults(spec: MLP, data: DataProfile) -> MLPConfig:
    """Return the defaults without embeddings. Some depend on the options that are set in `spec`."""
    optimizer = resolve_optimizer_name(spec)
    batch_size = get_reference_batch_size(spec, _get_default_batch_size(data.row_count))
    return MLPConfig(
        encoding="standard",
        task=data.get_target().task,
        hidden=(256, 128),
        activation="relu",
        dropout=0.0,
        members=1,
        validation=_compute_validation_fraction(spec.members or 1),
        optimizer=optimizer,
        learning_rate=get_default_learning_rate(optimizer, 0.004),
        momentum=get_default_momentum(optimizer),
        weight_decay=get_default_weight_decay(optimizer, 0.05),
        schedule="cosine",
        averaging=False,
        early_stopping=True,
        batch_size=batch_size,
        epochs=compute_epoch_count(1000 * (data.row_count / 1000) ** 0.25, data.row_count, batch_size),
    )


def _build_embedding_defaults(spec: MLP, data: DataProfile) -> MLPConfig:
    defaults = _build_elementwise_embedding_defaults(spec, data)
    classes = data.get_target().classes
    default_batch_size = 3 * _get_default_batch_size(data.row_count)
    has_many_classes = len(classes) > _MAX_MUON_CLASS_COUNT and spec.optimizer is None
    if has_many_classes or not _should_use_muon(spec, default_batch_size):
        return defaults
    # Muon needs a fifth of the steps, and fits as well with narrower layers.
    batch_size = get_reference_batch_size(spec, default_batch_size)
    return replace(
        defaults,
        optimizer="muon",
        hidden=_select_muon_hidden_sizes(data),
        activation="relu",
        learning_rate=0.0225 if classes else 0.015,
        weight_decay=0.15 if classes else 0.015,
        batch_size=batch_size,
        epochs=compute_epoch_count(400 * (data.row_count / 1000) ** 0.25, data.row_count, batch_size),
    )


def _select_muon_hidden_sizes(data: DataProfile) -> tuple[int, ...]:
    width = _NARROW_WIDTH
    if data.row_count >= _MIN_LARGE_TABLE_ROWS:
        width = 48 if data.row_count < 10 * _MIN_LARGE_TABLE_ROWS else 64
    # With many columns, the first layer has most of the cost.
    return (_NARROW_WIDTH if data.feature_column_count > 64 else width, width, width)


def _should_use_muon(spec: MLP, default_batch_size: int) -> bool:
    """Return whether `spec` selects Muon, or selects no optimizer and has no option that makes Muon slow."""
    if spec.optimizer or spec.momentum:
        return spec.optimizer == "muon"
    width = max(spec.hidden or (_NARROW_WIDTH,))
    return spec.hidden != () and (spec.batch_size or default_batch_size) >= _MIN_MUON_ROWS_PER_UNIT * width


def _build_elementwise_embedding_defaults(spec: MLP, data: DataProfile) -> MLPConfig:
    """Return the defaults with embeddings for an optimizer other than Muon."""
    standard = build_standard_defaults(spec, data)
    classes = data.get_target().classes
    # Classification gains from large, noisy steps and strong weight decay, which suppress irrelevant columns.
    # Regression needs a more precise fit.
    adam_learning_rate = 0.015 if classes else 0.005
    weight_decay = 0.15 if classes else 0.03
    return replace(
        standard,
        encoding="embedding",
        embedding_rate=EMBEDDING_LEARNING_RATE_FACTOR,
        hidden=(64, 64),
        activation="silu",
        dropout=0.1 if len(classes) == 2 else 0.0,
        members=_get_default_member_count(data.frequent_level_count),
        validation=_compute_validation_fraction(spec.members or 8),
        learning_rate=get_default_learning_rate(standard.optimizer, adam_learning_rate),
        weight_decay=get_default_weight_decay(standard.optimizer, weight_decay),
        schedule="warmup",
        averaging=True,
        epochs=compute_epoch_count(2000 * (data.row_count / 1000) ** 0.25, data.row_count, standard.batch_size),
    )


def _is_short_and_wide(spec: MLP, data: DataProfile) -> bool:
    """Return whether the data is too wide for embeddings, and has so few rows that a single network overfits."""
    is_table = not (data.initial_weights or _is_image(data))
    # An update resolves its parent's spec, in which the encoding is set.
    is_default = spec.encoding is None or spec.optimizer == "muon"
    is_short = data.row_count < _MIN_LARGE_TABLE_ROWS
    return is_table and is_default and is_short and _is_too_wide(data) and _should_use_muon(spec, 128)


def _build_wide_defaults(spec: MLP, data: DataProfile) -> MLPConfig:
    batch_size = get_reference_batch_size(spec, max(128, 2 * _get_default_batch_size(data.row_count)))
    return replace(
        build_standard_defaults(spec, data),
        optimizer="muon",
        hidden=(64, 64),
        dropout=0.2 if data.get_target().classes else 0.0,
        members=4,
        validation=0.1,
        learning_rate=0.01,
        batch_size=batch_size,
        epochs=compute_epoch_count(150 * (data.row_count / 1000) ** 0.25, data.row_count, batch_size),
    )


def _build_text_defaults(spec: MLP, data: DataProfile) -> MLPConfig:
    """Return the defaults for a table with n-grams, which cost more than other columns and overfit in fewer epochs."""
    if _count_text_columns(data) == data.feature_column_count:
        return _build_text_only_defaults(spec, data)
    is_narrow = data.feature_column_count <= _MAX_NARROW_COLUMN_COUNT
    # Muon overfits n-grams sooner than AdamW does.
    defaults = _build_elementwise_embedding_defaults(spec, data) if is_narrow else _build_embedding_defaults(spec, data)
    member_count = min(4, defaults.members) if is_narrow else defaults.members
    min_epochs = compute_epoch_count(800, data.row_count, _get_default_batch_size(data.row_count))
    epochs = min(defaults.epochs, max(min_epochs, 16 if is_narrow else 32))
    return replace(
        defaults,
        members=member_count,
        validation=_compute_validation_fraction(spec.members or member_count),
        epochs=epochs,
        learning_rate=max(defaults.learning_rate, get_default_learning_rate(defaults.optimizer, 0.01)),
    )


def _build_text_only_defaults(spec: MLP, data: DataProfile) -> MLPConfig:
    standard = build_standard_defaults(spec, data)
    step_count = max(_MIN_TEXT_STEPS, 5 * math.sqrt(data.row_count))
    if data.get_target().output_count > 8:
        step_count *= 2
    return replace(
        standard,
        encoding="embedding",
        hidden=(),
        activation="silu",
        members=4,
        validation=_compute_validation_fraction(spec.members or 4),
        learning_rate=get_default_learning_rate(standard.optimizer, 0.01),
        weight_decay=get_default_weight_decay(standard.optimizer, 0.15),
        schedule="warmup",
        averaging=True,
        epochs=max(_MIN_TEXT_EPOCHS, compute_epoch_count(step_count, data.row_count, standard.batch_size)),
    )


def _count_text_columns(data: DataProfile) -> int:
    return sum(column.role == "feature" and column.type == "text" for column in data.columns)


def _build_sparse_defaults(spec: MLP, data: DataProfile) -> MLPConfig:
    if spec.encoding == "embedding":
        raise InvalidSpecError('encoding must be "standard" or "none" for a sparse matrix, not "embedding"')
    standard = build_standard_defaults(spec, data)
    return replace(
        standard,
        hidden=(64,),
        dropout=0.2 if data.get_target().classes else 0.0,
        members=2,
        validation=_compute_validation_fraction(spec.members or 2),
        weight_decay=get_default_weight_decay(standard.optimizer, 0.15),
        learning_rate=get_default_learning_rate(standard.optimizer, 0.003),
        schedule="warmup",
        averaging=True,
        epochs=compute_epoch_count(2000 * (data.row_count / 1000) ** 0.25, data.row_count, standard.batch_size),
    )


def _build_sparse_layers(
    definition: NetworkDefinition[MLPConfig], input_count: int, output_count: int
) -> list[AnyLayer]:
    config = definition.config
    sizes = (*config.hidden, output_count)
    first_layer = SparseInput(
        "layer0",
        input_count,
        sizes[0],
        _SPARSE_INITIAL_BOUND,
        dropout=config.dropout,
        learning_rate_factor=_SPARSE_LEARNING_RATE_FACTOR,
    )
    if not config.hidden:
        return [first_layer]
    return [first_layer, config.activation_layer, *build_dense_stack(sizes, config.activation_layer, first_index=1)]


def _select_encoding(data: DataProfile) -> Encoding:
    # Only a network with embeddings reads n-grams.
    is_too_wide = _is_too_wide(data) and not _count_text_columns(data)
    return "standard" if data.initial_weights or _is_image(data) or is_too_wide else "embedding"


def _is_image(data: DataProfile) -> bool:
    return len(data.row_shape) > 1 or (data.is_uint8 and data.feature_column_count >= 32)


def _is_too_wide(data: DataProfile) -> bool:
    return data.feature_column_count - 10 * data.category_column_count > _MAX_EMBEDDED_NUMERIC_COLUMNS


def _get_default_member_count(level_count: int) -> int:
    """Return fewer members for many levels. The error then comes from the few rows per level, which they all share."""
    for max_level_count, member_count in ((30_000, 8), (60_000, 4)):
        if level_count <= max_level_count:
            return member_count
    return 2


def _compute_validation_fraction(member_count: int) -> float:
    return 1 / max(member_count, 4) if member_count > 1 else 0.1


def _get_default_batch_size(row_count: int) -> int:
    for max_row_count, batch_size in ((1500, 32), (3000, 64), (10_000, 128)):
        if row_count < max_row_count:
            return batch_size
    return 256


def _build_embedding_layers(
    definition: NetworkDefinition[MLPConfig], lookup: KnotLookup, output_count: int
) -> list[AnyLayer]:
    config = definition.config
    embedding = _build_embedding(config, lookup, definition.rows_per_member)
    input_layers: list[AnyLayer] = [embedding]
    ngram_width = 0
    if ngrams := definition.encoder.ngrams:
        is_precise = config.task == "regression" and bool(config.hidden)
        input_layers.append(build_ngram_layer(ngrams, embedding.buffer_width, config.epochs, is_precise=is_precise))
        ngram_width = ngrams.embedding_width

    def build_dense(index: int, input_count: int, output_count: int) -> Dense:
        name = f"layer{index}"
        learning_rate_factor = math.sqrt(_REFERENCE_INPUT_COUNT / input_count)
        if index == len(config.hidden):
            prior_logits = _compute_prior_logits(definition.get_target())
            # If the n-gram embeddings and the layer after them both started near 0, neither would get a gradient.
            initial_bound = 1 / math.sqrt(ngram_width) if ngram_width and not index else 0
            return Dense(name, input_count, output_count, initial_bound, learning_rate_factor, prior_logits)
        # Only one component of each feature's embedding is nonzero at first.
        fan_in = definition.encoder.feature_count + ngram_width if index == 0 else input_count
        return Dense(name, input_count, output_count, 0.75 * math.sqrt(12 / fan_in), learning_rate_factor)

    sizes = (input_layers[-1].buffer_width, *config.hidden, output_count)
    return [*input_layers, *build_dense_stack(sizes, config.activation_layer, build_dense)]


def _build_embedding(config: MLPConfig, lookup: KnotLookup, row_count: float) -> Embedding:
    # With fewer rows, stronger weight decay keeps the embeddings near their initial, linear form.
    weight_decay_factor = min(7.5, 13_000 / row_count)
    learning_rate_factor = config.embedding_rate or EMBEDDING_LEARNING_RATE_FACTOR
    if config.optimizer != "muon":
        return Embedding(lookup, learning_rate_factor, weight_decay_factor)
    return Embedding(
        lookup,
        learning_rate_factor,
        weight_decay_factor * min(1, 7000 / row_count),
        damps_large_categories=True,
        initial_knot_std=0.3 * min(1, row_count / 20_000),
    )


def _compute_prior_logits(target: Target) -> Array | float:
    """Return the initial output bias. Starting at the class frequencies saves the steps that would learn them."""
    if not target.is_single_label:
        return 0
    logits: Array = np.log(np.array(target.means) + 1e-3 / target.output_count)
    return logits - float(logits.mean())


def _compute_class_weights(config: MLPConfig, target: Target) -> Array | None:
    """Return one weight per class, or None if `class_weight` is unset."""
    if config.class_weight is None:
        return None
    if not isinstance(config.class_weight, Mapping):
        frequencies = np.array(target.means)
        return 1 / np.where(frequencies > 0, frequencies, frequencies.max())

    class_indices = {format_value(label): index for index, label in enumerate(target.classes)}
    class_indices |= {str(label): index for index, label in enumerate(target.classes)}
    weights = np.ones(target.output_count)
    for label, weight in config.class_weight.items():
        index = class_indices.get(label, class_indices.get(format_value(label)))
        if index is None:
            raise InvalidSpecError(f"class_weight names {label!r}, which is not one of {format_list(target.classes)}")
        weights[index] = weight
    return weights
