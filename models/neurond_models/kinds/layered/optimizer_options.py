"""Shared by the kinds whose spec offers a choice of optimizer, schedule and regularization: MLP, CNN, autoencoder."""

from dataclasses import dataclass, replace

from neurond_models.engine.layers.activations import Activation
from neurond_models.engine.muon import Muon
from neurond_models.engine.optimizers import SGD, Adam, OptimizerConfig
from neurond_models.kinds.base import DataProfile, ParentState
from neurond_models.kinds.config import GradientConfig
from neurond_models.kinds.layered.batch_scaling import compute_batch_ratio, scale_learning_rate
from neurond_models.kinds.layered.kind import LayeredKind
from neurond_models.specs import OptimizerSpec, Schedule

_ADAM_BETA2 = frozendict(adam=0.999, adamw=0.95, muon=0.95)
_SGD_LEARNING_RATES = frozendict(sgd=0.05, momentum=0.01)


@dataclass(frozen=True, kw_only=True)
class OptimizerOptionsConfig(GradientConfig):
    hidden: tuple[int, ...]
    activation: str
    dropout: float
    optimizer: str
    momentum: float
    schedule: Schedule
    weight_decay: float
    averaging: bool
    early_stopping: bool

    @property
    def activation_layer(self) -> Activation:
        return Activation(self.activation, self.dropout)


class OptimizerOptionsKind[S: OptimizerSpec, C: OptimizerOptionsConfig](LayeredKind[S, C]):
    def build_optimizer(self, config: C) -> OptimizerConfig:
        optimizer: OptimizerConfig
        if config.optimizer in _ADAM_BETA2:
            beta2 = _ADAM_BETA2[config.optimizer]
            optimizer_type = Muon if config.optimizer == "muon" else Adam
            optimizer = optimizer_type(learning_rate=config.learning_rate, beta1=config.momentum, beta2=beta2)
        else:
            optimizer = SGD(learning_rate=config.learning_rate, momentum=config.momentum)
        return replace(
            optimizer, weight_decay=config.weight_decay, schedule=config.schedule, average_weights=config.averaging
        )

    def scale_to_batch_size(self, defaults: C, spec: S, data: DataProfile) -> C:
        """Return `defaults` with the optimizer's settings adapted to a smaller `spec.batch_size`."""
        batch_ratio = compute_batch_ratio(defaults, spec, data.row_count)
        if batch_ratio == 1:
            return defaults
        scaled = scale_learning_rate(defaults, batch_ratio, self.build_optimizer(defaults))
        # The decay per step is learning_rate * weight_decay, and it must be proportional to the rows per step.
        weight_decay = defaults.weight_decay * batch_ratio * defaults.learning_rate / scaled.learning_rate
        # "adamw" averages squared gradients over about 20 steps, which are too few rows to include the rare, large
        # gradients. "adam" differs from it only in averaging over 1,000 steps.
        optimizer = "adam" if defaults.optimizer == "adamw" else defaults.optimizer
        return replace(scaled, weight_decay=weight_decay, optimizer=optimizer)

    def get_max_worse_checkpoints(self, config: C) -> int:
        if not config.early_stopping:
            return 0
        return 2 if config.averaging else 4  # the validation loss is noisier without averaging

    def resolve_update_spec(self, spec: S, data: DataProfile, parent: ParentState[C]) -> C:
        initial = parent.initial_config
        if spec.optimizer not in (None, initial.optimizer):
            # The initial learning rate and momentum belong to another optimizer, so use the new one's defaults.
            batch_size = parent.requested_spec.get_set_options().get("batch_size")
            base_spec = type(spec)(optimizer=spec.optimizer, encoding=initial.encoding, batch_size=batch_size)
            defaults = self.resolve_spec(base_spec, data)
            initial = replace(initial, learning_rate=defaults.learning_rate, momentum=defaults.momentum)
            parent = replace(parent, initial_config=initial, requested_spec=type(spec)())
        return super().resolve_update_spec(spec, data, parent)


def resolve_optimizer_name(spec: OptimizerSpec) -> str:
    return spec.optimizer or ("momentum" if spec.momentum else "adamw")


def get_default_learning_rate(optimizer_name: str, adam_learning_rate: float) -> float:
    return _SGD_LEARNING_RATES.get(optimizer_name, adam_learning_rate)


def get_default_weight_decay(optimizer_name: str, adamw_weight_decay: float) -> float:
    return adamw_weight_decay if optimizer_name in ("adamw", "muon") else 0.0


def get_default_momentum(optimizer_name: str) -> float:
    return 0.0 if optimizer_name == "sgd" else 0.9
