"""The input of a training run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Array, Data
from neurond_models.results import Label
from neurond_models.specs import Spec
from neurond_models.training.live_version import LiveVersion
from neurond_models.versions.version import Version


@dataclass(frozen=True, kw_only=True)
class TrainingRequest:
    """`TrainRequest` in service.proto documents the fields that have no comment here, and those of `roles`."""

    data: Data
    labels: Data | None = None
    roles: ColumnRoles = field(default_factory=ColumnRoles)
    validation_data: Data | None = None
    validation_labels: Data | None = None
    classes: Sequence[Label] = ()
    spec: Spec | None = None
    weights: Mapping[str, Array] = frozendict()
    max_seconds: float | None = None
    # The version that an update continues, and its reference.
    parent: Version | None = None
    parent_reference: str = ""
    parent_replay_file: bytes | None = None
    replay: bool = True
    # None if the model has no live version, or if that is damaged.
    live_version: LiveVersion | None = None
    # True if `validation_data` decides whether the result is promoted. Training must then not use it.
    validation_is_test_set: bool = False
