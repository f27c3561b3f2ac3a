"""The interface of a kind of network.

Training calls `assign_column_roles`, `resolve_spec`, `build_dataset` and `fit`, in that order. An update skips the
first and calls `resolve_update_spec` instead of the second. Serving calls `load_network`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Array, Columns
from neurond_models.encoding.dataset import DatasetOptions, EncodedDataset
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidSpecError
from neurond_models.features.target import Target
from neurond_models.kinds.config import Config
from neurond_models.kinds.network import Network
from neurond_models.results import Answer, ColumnInfo, Epoch, StopReason
from neurond_models.specs import Spec, Task


@dataclass(frozen=True, kw_only=True)
class DataProfile:
    """Everything that a kind's defaults may depend on."""

    row_count: int
    columns: Sequence[ColumnInfo]
    feature_column_count: int
    category_column_count: int
    frequent_level_count: int  # of all categorical columns of a table: the levels that can get an embedding
    has_ngrams: bool  # there is text, or a category whose levels are too many phrases to learn one by one
    row_shape: tuple[int, ...]  # of an array; empty for a table
    is_uint8: bool
    is_sparse: bool
    target: Target | None
    initial_weights: Mapping[str, Array]
    # Splits the rows and encodes them. The result is cached, so `resolve_spec` may also call it.
    encode: Callable[[DatasetOptions], EncodedDataset]
    resources: TrainingResources
    shared_results: dict[str, Any]  # lets a kind reuse its own work in a later training on the same rows

    def get_target(self) -> Target:
        """Return `target`, which exists for every supervised kind."""
        assert self.target is not None
        return self.target


@dataclass(frozen=True, kw_only=True)
class ParentState[C: Config]:
    """The version that an update continues."""

    config: C
    tensors: Mapping[str, Array]
    initial_config: C  # of the first training in the chain of updates
    requested_spec: Spec  # the options that the user set in that training
    total_row_count: int  # over all trainings in the chain
    initial_member_configs: tuple[C, ...] = ()  # if the first training published a mixture


@dataclass(frozen=True, kw_only=True)
class NetworkDefinition[C: Config]:
    """Everything that determines the shape of a network."""

    config: C
    encoder: FeatureEncoder
    target: Target | None
    # Regularization may depend on it. It is unknown, and irrelevant, when a version is loaded.
    rows_per_member: float = 1
    # For a mixture, the config of each member's layers and optimizer. Empty if all members use `config`.
    member_configs: tuple[C, ...] = ()

    def get_target(self) -> Target:
        """Return `target`, which exists for every supervised kind."""
        assert self.target is not None
        return self.target


@dataclass(frozen=True, kw_only=True)
class TrainingProblem[C: Config]:
    config: C
    dataset: EncodedDataset
    parent: ParentState[C] | None
    initial_weights: Mapping[str, Array]  # in the form of `get_weights`; empty if the user passed none
    deadline: float  # a time.monotonic() value
    has_replayed_rows: bool = False  # the dataset of an update includes rows that the parent has trained on
    member_configs: tuple[C, ...] = ()  # as in `NetworkDefinition`

    @property
    def definition(self) -> NetworkDefinition[C]:
        dataset = self.dataset
        rows_per_member = sum(len(fold.train_indices) for fold in dataset.folds) / len(dataset.folds)
        return NetworkDefinition(
            config=self.config,
            encoder=dataset.encoder,
            target=dataset.target,
            rows_per_member=rows_per_member,
            member_configs=self.member_configs,
        )


@dataclass(frozen=True, kw_only=True)
class FitResult:
    config: Config  # as in the problem, except for options that training selects, such as a threshold
    tensors: Mapping[str, Array]
    parameter_count: int
    history: tuple[Epoch, ...]
    stop_reason: StopReason
    # For `EncodedDataset.evaluation_indices`. Each row is predicted by the members that held it out.
    evaluation_answer: Answer
    # Further tensors, which are estimated on the validation rows. A refit on all rows therefore keeps them.
    calibration_tensors: Mapping[str, Array] = frozendict()
    # Metrics that the kind computes itself. The pipeline adds those that compare answers with labels.
    metrics: Mapping[str, float] = field(default_factory=dict)
    baseline_metrics: Mapping[str, float] = field(default_factory=dict)
    # Describes the rows behind the metrics, if the default description does not apply.
    measured_on: str = ""
    # What else the validation rows were used for, such as "early stopping".
    validation_uses: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class Kind[S: Spec, C: Config](ABC):
    """A stateless object that trains and loads one kind of network."""

    config_type: type[C]
    # Options that an update cannot change, because the meaning of the weights depends on them.
    immutable_options: ClassVar[tuple[str, ...]] = ("encoding",)
    supports_sparse_matrix: ClassVar[bool] = False

    def get_task(self, spec: S) -> Task | None:
        """Return the task that the kind or the spec requires, or None to infer it from the target."""
        return None

    def assign_column_roles(self, spec: S, roles: ColumnRoles, data: Array | Columns) -> ColumnRoles:
        """Return `roles` with any roles and types that the kind itself assigns."""
        return roles

    @abstractmethod
    def resolve_spec(self, spec: S, data: DataProfile) -> C:
        """Return the config of a first training: `spec`, with defaults that may depend on the data."""

    def resolve_update_spec(self, spec: S, data: DataProfile, parent: ParentState[C]) -> C:
        """Return the config of an update: `spec`, with the initial config's values as defaults."""
        for name, value in spec.get_set_options().items():
            if name in self.immutable_options and value != (parent_value := parent.config.get_option(name)):
                raise InvalidSpecError(
                    f"an update cannot change {name} from {parent_value!r} to {value!r}; train a new model instead"
                )
        return parent.initial_config.apply_options(spec)

    def resolve_update_member_configs(self, spec: S, config: C, parent: ParentState[C]) -> tuple[C, ...]:
        """Return the config of each member for an update with `config`, or () if the parent is not a mixture."""
        return ()

    def build_dataset(self, config: C, data: DataProfile, parent: ParentState[C] | None) -> EncodedDataset:
        return data.encode(config.dataset_options)

    @abstractmethod
    def fit(self, problem: TrainingProblem[C], resources: TrainingResources) -> FitResult: ...

    @abstractmethod
    def load_network(self, definition: NetworkDefinition[C], tensors: Mapping[str, Array]) -> Network:
        """Return the network of a version file. Raises ValueError if a tensor does not match `definition`."""
