"""The textbook backpropagation network (Rumelhart, Hinton and Williams, 1986).

With inputs x, hidden outputs y, outputs o and targets d, the output weights w and the hidden weights v change by

    δo = (d - o) o (1 - o)        Δw = η δo y
    δy = (Σ δo w) y (1 - y)       Δv = η δy x

For regression the output units are linear. A step averages these over a batch; `batch_size=1` is the textbook rule.
Rprop and Levenberg-Marquardt take one step per epoch, so for them `batch_size` only sets the size of the buffers.
"""

import math
from dataclasses import dataclass, replace

from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.activations import Activation
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.optimizers import SGD, LevenbergMarquardt, OptimizerConfig, Rprop
from neurond_models.errors import InvalidSpecError
from neurond_models.kinds.base import DataProfile, NetworkDefinition, ParentState
from neurond_models.kinds.config import GradientConfig, reject_embedding
from neurond_models.kinds.layered.batch_scaling import (
    compute_batch_ratio,
    get_reference_batch_size,
    scale_learning_rate,
)
from neurond_models.kinds.layered.defaults import build_dense_stack, compute_epoch_count, infer_hidden_sizes
from neurond_models.kinds.layered.heads import Head, RegressionHead, SigmoidHead
from neurond_models.kinds.layered.kind import LayeredKind, TargetLoss
from neurond_models.specs import BP, Task


@dataclass(frozen=True, kw_only=True)
class BPConfig(GradientConfig):
    spec_type = BP

    task: Task
    hidden: tuple[int, ...]
    optimizer: str
    momentum: float
    target_error: float | None = None


class BPKind(LayeredKind[BP, BPConfig]):
    config_type = BPConfig

    def get_task(self, spec: BP) -> Task | None:
        return spec.task

    def resolve_spec(self, spec: BP, data: DataProfile) -> BPConfig:
        reject_embedding(spec)
        hidden = infer_hidden_sizes(data.initial_weights) if spec.hidden is None else spec.hidden
        if hidden is None:
            is_small = spec.optimizer == "lm" or data.feature_column_count + data.get_target().output_count <= 16
            hidden = (16,) if is_small else (64,)
        if spec.optimizer is None or spec.optimizer == "sgd":
            defaults = _build_sgd_defaults(spec, data, hidden)
            batch_ratio = compute_batch_ratio(defaults, spec, data.row_count)
            defaults = scale_learning_rate(defaults, batch_ratio, self.build_optimizer(defaults))
        else:
            defaults = _build_full_batch_defaults(spec, data, hidden, spec.optimizer)
        return _check_momentum(defaults.apply_options(spec))

    def resolve_update_spec(self, spec: BP, data: DataProfile, parent: ParentState[BPConfig]) -> BPConfig:
        initial = parent.initial_config
        if spec.optimizer not in (None, initial.optimizer):
            # The initial options belong to another optimizer, so use the new one's defaults.
            base_spec = BP(optimizer=spec.optimizer, hidden=initial.hidden, task=initial.task)
            base_spec = replace(base_spec, encoding=initial.encoding, seed=initial.seed)
            parent = replace(parent, initial_config=self.resolve_spec(base_spec, data), requested_spec=BP())
        config = _check_momentum(super().resolve_update_spec(spec, data, parent))
        if config.optimizer == "sgd":
            return config
        # A full-batch optimizer would reach the optimum of the new rows alone in a few steps.
        return replace(config, epochs=spec.epochs or 1)

    def build_head(self, definition: NetworkDefinition[BPConfig]) -> Head:
        target = definition.get_target()
        return SigmoidHead(target) if target.classes else RegressionHead(target)

    def build_layers(self, definition: NetworkDefinition[BPConfig], output_count: int) -> list[AnyLayer]:
        hidden = definition.config.hidden

        def build_dense(index: int, input_count: int, output_count: int) -> Dense:
            gain = 3 if index < len(hidden) else 1
            return Dense(f"layer{index}", input_count, output_count, gain / math.sqrt(input_count))

        sizes = (definition.encoder.dense_input_count, *hidden, output_count)
        return definition.encoder.one_hot_layers + build_dense_stack(sizes, Activation("sigmoid"), build_dense)

    def build_optimizer(self, config: BPConfig) -> OptimizerConfig:
        match config.optimizer:
            case "rprop":
                return Rprop(learning_rate=config.learning_rate)
            case "lm":
                return LevenbergMarquardt(learning_rate=config.learning_rate)
            case _:
                return SGD(learning_rate=config.learning_rate, momentum=config.momentum)

    def get_max_worse_checkpoints(self, config: BPConfig) -> int:
        # The full-batch optimizers overfit quickly, so they stop early unless the user set an error to reach.
        return 0 if config.optimizer == "sgd" or config.target_error else 4

    def get_target_loss(self, config: BPConfig) -> TargetLoss | None:
        return TargetLoss(config.target_error, "target_error") if config.target_error else None


def _build_sgd_defaults(spec: BP, data: DataProfile, hidden: tuple[int, ...]) -> BPConfig:
    target = data.get_target()
    batch_size = get_reference_batch_size(spec, min(data.row_count, 16 if data.row_count < 5000 else 64))
    step_count = 1_000_000 if spec.target_error else 20_000
    # The curvature of the loss grows with the output layer's fan-in, and a sigmoid that overshoots stays saturated.
    fan_in = hidden[-1] if hidden else data.feature_column_count
    return BPConfig(
        task=target.task,
        hidden=hidden,
        optimizer="sgd",
        momentum=0.9,
        learning_rate=8 / max(16, fan_in) if target.classes else 0.25 / (1 + fan_in / 4),
        batch_size=batch_size,
        epochs=max(5, compute_epoch_count(step_count, data.row_count, batch_size)),
    )


def _build_full_batch_defaults(spec: BP, data: DataProfile, hidden: tuple[int, ...], optimizer: str) -> BPConfig:
    if optimizer == "lm":
        learning_rate = 1.0
        epochs = 1000 if spec.target_error else 100
    else:
        learning_rate = 0.1
        epochs = 20_000 if spec.target_error else 500
    return BPConfig(
        task=data.get_target().task,
        hidden=hidden,
        optimizer=optimizer,
        momentum=0.0,
        learning_rate=learning_rate,
        batch_size=min(data.row_count, 256),
        epochs=epochs,
    )


def _check_momentum(config: BPConfig) -> BPConfig:
    if config.momentum and config.optimizer != "sgd":
        raise InvalidSpecError(f'momentum is an option of optimizer="sgd", not of "{config.optimizer}"')
    return config
