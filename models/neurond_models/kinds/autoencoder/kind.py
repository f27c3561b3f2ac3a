"""The autoencoder: dense layers that reconstruct their inputs through a narrow, linear code layer.

It is initialized as principal component analysis, which is the optimal linear autoencoder, and learns the residual.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import AnyLayer
from neurond_models.errors import InvalidSpecError
from neurond_models.kinds.autoencoder.network import AutoencoderNetwork, ReconstructionHead
from neurond_models.kinds.autoencoder.pca_initialization import can_initialize_with_pca, initialize_with_pca
from neurond_models.kinds.base import DataProfile, NetworkDefinition, TrainingProblem
from neurond_models.kinds.config import reject_embedding
from neurond_models.kinds.layered.batch_scaling import get_reference_batch_size
from neurond_models.kinds.layered.defaults import build_dense_stack, compute_epoch_count, infer_hidden_sizes
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.heads import Head
from neurond_models.kinds.layered.optimizer_options import (
    OptimizerOptionsConfig,
    OptimizerOptionsKind,
    get_default_learning_rate,
    get_default_momentum,
    get_default_weight_decay,
    resolve_optimizer_name,
)
from neurond_models.kinds.network import Network
from neurond_models.results import build_code_columns
from neurond_models.specs import Autoencoder


@dataclass(frozen=True, kw_only=True)
class AutoencoderConfig(OptimizerOptionsConfig):
    spec_type = Autoencoder

    code_size: int


class AutoencoderKind(OptimizerOptionsKind[Autoencoder, AutoencoderConfig]):
    config_type = AutoencoderConfig
    immutable_options = ("encoding", "hidden", "activation", "code_size")

    def resolve_spec(self, spec: Autoencoder, data: DataProfile) -> AutoencoderConfig:
        reject_embedding(spec)
        column_count = data.feature_column_count
        if sizes := infer_hidden_sizes(data.initial_weights):
            code_size = sizes[len(sizes) // 2]
            hidden = sizes[: len(sizes) // 2]
        else:
            code_size = spec.code_size or min(32, round(math.sqrt(column_count)))
            hidden = (2 * code_size + min(256, max(32, 4 * column_count)),)

        optimizer = resolve_optimizer_name(spec)
        learning_rate = get_default_learning_rate(optimizer, 0.002)
        if optimizer in ("sgd", "momentum"):
            learning_rate /= column_count  # the gradient is a sum over the outputs, and only Adam normalizes it
        batch_size = get_reference_batch_size(spec, 32 if data.row_count < 30_000 else 128)
        defaults = AutoencoderConfig(
            code_size=code_size,
            hidden=hidden,
            activation="relu",
            dropout=0.0,
            validation=0.1,
            optimizer=optimizer,
            learning_rate=learning_rate,
            momentum=get_default_momentum(optimizer),
            weight_decay=get_default_weight_decay(optimizer, 0.1),
            schedule="cosine",
            averaging=False,
            early_stopping=False,
            batch_size=batch_size,
            epochs=compute_epoch_count(1500 * (data.row_count / 1000) ** 0.5, data.row_count, batch_size),
        )
        return self.scale_to_batch_size(defaults, spec, data).apply_options(spec)

    def build_head(self, definition: NetworkDefinition[AutoencoderConfig]) -> Head:
        return ReconstructionHead.from_encoder(definition.encoder)

    def build_layers(self, definition: NetworkDefinition[AutoencoderConfig], output_count: int) -> list[AnyLayer]:
        config = definition.config
        if definition.encoder.knot_lookup:
            raise InvalidSpecError('an autoencoder does not support encoding="embedding"')
        sizes = (output_count, *config.hidden, config.code_size)
        encoder_layers = build_dense_stack(sizes, config.activation_layer)
        decoder_layers = build_dense_stack(sizes[::-1], config.activation_layer, first_index=len(sizes) - 1)
        return definition.encoder.one_hot_layers + encoder_layers + decoder_layers

    def initialize_weights(
        self, ensemble: Ensemble, problem: TrainingProblem[AutoencoderConfig], rngs: Sequence[np.random.Generator]
    ) -> None:
        super().initialize_weights(ensemble, problem, rngs)
        if problem.parent or problem.initial_weights:
            return
        config = problem.config
        if can_initialize_with_pca(ensemble.head.output_count, config.hidden, config.code_size, config.activation):
            initialize_with_pca(ensemble.members[0], problem.dataset, config.code_size, rngs[0])

    def load_network(self, definition: NetworkDefinition[AutoencoderConfig], tensors: Mapping[str, Array]) -> Network:
        code_names = [column.name for column in build_code_columns(definition.config.to_spec())]
        return AutoencoderNetwork(self.load_ensemble(definition, tensors), code_names)
