"""Reads and validates the contents of a version file. Kernels check no bounds, so nothing in the file is trusted."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import msgspec
import numpy as np

from neurond_models import version_file
from neurond_models.data import Array
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.errors import DamagedVersionError
from neurond_models.features.schema import Schema
from neurond_models.features.target import Target
from neurond_models.kinds.base import NetworkDefinition, ParentState
from neurond_models.kinds.intervals.model import IntervalModel, IntervalPredictor
from neurond_models.kinds.layered.network import EnsembleNetwork
from neurond_models.kinds.network import Network
from neurond_models.kinds.registry import get_kind
from neurond_models.results import Summary, expand_image_columns
from neurond_models.sparse_matrix import SPARSE_COLUMN_NAME

_METADATA_KEY = "setup"


class VersionMetadata(msgspec.Struct):
    """What a version holds besides its summary and its weights. It can be large, so it is stored as a tensor."""

    schema: Schema
    target: Target | None
    # `ParentState` documents these three.
    initial_spec: dict[str, Any] = msgspec.field(name="first")
    requested_spec: dict[str, Any] = msgspec.field(name="asked")
    total_row_count: int = msgspec.field(name="rows")

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array]) -> VersionMetadata:
        return msgspec.json.decode(tensors[_METADATA_KEY].tobytes(), type=cls)

    def to_tensors(self) -> dict[str, Array]:
        return {_METADATA_KEY: np.frombuffer(msgspec.json.encode(self), np.uint8)}

    def validate(self, summary: Summary) -> None:
        """Raise ValueError unless the metadata is consistent with itself and with `summary`."""
        schema = self.schema
        target = self.target
        if any(
            column.shape and (column.shape != schema.shape or len(column.shades) != 2) for column in summary.columns
        ):
            raise ValueError("the image shape in the summary differs from the schema")
        if schema.shape and (min(schema.shape) < 1 or math.prod(schema.shape) != len(schema.column_names)):
            raise ValueError("the schema's shape does not match its column count")
        # The limit keeps a corrupt image shape from expanding to any number of columns.
        columns = islice(expand_image_columns(summary.columns), len(summary.columns) + len(schema.column_names))
        feature_roles = ("feature", "time") if schema.time_default else ("feature",)
        feature_names = [column.name for column in columns if column.role in feature_roles]
        expected_names = schema.column_names
        if schema.sparse_encoder:
            schema.sparse_encoder.validate()
            expected_names = [SPARSE_COLUMN_NAME, *expected_names]
            if len(expected_names) > 1 or not get_kind(summary.spec).supports_sparse_matrix:
                raise ValueError("the sparse matrix does not match the kind and the columns")
        if not feature_names or feature_names != expected_names:
            raise ValueError("the columns in the summary differ from the schema")
        if schema.time_default:
            time_features = schema.time_default.features
            if len(time_features) != len(schema.feature_names[schema.time_feature_slice]):
                raise ValueError("the default time does not match the features of the time column")
        if summary.classes != (target.classes if target else ()):
            raise ValueError("the classes in the summary differ from the target")
        if summary.spec.supervised != (target is not None):
            raise ValueError(f"the target does not match the kind {summary.spec.kind}")
        if target:
            if get_kind(summary.spec).get_task(summary.spec) not in (None, target.task):
                raise ValueError("the target does not match the spec's task")
            target.validate()
            if summary.positive_class != target.positive_class:
                raise ValueError("the positive class in the summary differs from the target")


@dataclass(frozen=True)
class LoadedNetwork:
    network: Network
    encoder: FeatureEncoder
    target: Target | None
    intervals: IntervalPredictor | None = None


def load_for_inference(summary: Summary, file_bytes: bytes) -> LoadedNetwork:
    """Return the network with its first workspaces built. Raises DamagedVersionError if the file is inconsistent."""
    loaded, _ = parse_version_file(summary, file_bytes)
    with convert_format_errors():
        for predictor in loaded.network.predictors:
            predictor.preallocate_workspace()
    return loaded


def parse_version_file(summary: Summary, file_bytes: bytes) -> tuple[LoadedNetwork, ParentState[Any]]:
    """Return the validated network and the state that an update continues from, without building kernel calls."""
    kind = get_kind(summary.spec)
    with convert_format_errors():
        tensors = version_file.read_tensors(file_bytes)
        metadata = VersionMetadata.from_tensors(tensors)
        metadata.validate(summary)
        config = kind.config_type.from_spec(summary.spec)
        encoder = FeatureEncoder.from_tensors(metadata.schema, tensors, config.dataset_options.encoding)
        parent_state = _build_parent_state(summary, metadata, tensors)
        definition = NetworkDefinition(
            config=config, encoder=encoder, target=metadata.target, member_configs=parent_state.initial_member_configs
        )
        network = kind.load_network(definition, tensors)
        intervals = _load_intervals(network, tensors)
    return LoadedNetwork(network, encoder, metadata.target, intervals), parent_state


def _load_intervals(network: Network, tensors: Mapping[str, Array]) -> IntervalPredictor | None:
    if not isinstance(network, EnsembleNetwork):
        return None
    model = IntervalModel.from_tensors(tensors, network.ensemble)
    return IntervalPredictor(model, network.ensemble) if model else None


def _build_parent_state(summary: Summary, metadata: VersionMetadata, tensors: Mapping[str, Array]) -> ParentState[Any]:
    kind = get_kind(summary.spec)
    initial_spec = version_file.spec_from_json(metadata.initial_spec)
    requested_spec = version_file.spec_from_json(metadata.requested_spec)
    if not type(summary.spec) is type(initial_spec) is type(requested_spec):
        raise ValueError("the initial spec is of another kind")
    if summary.member_specs:
        if len(summary.member_specs) != summary.spec.get_set_options().get("members"):
            raise ValueError("the number of member specs differs from the spec's members")
        if any(type(spec) is not type(summary.spec) for spec in summary.member_specs):
            raise ValueError("a member's spec is of another kind")
    # The options that determine tensor shapes come from the spec against which the tensors were checked.
    mutable_options = {
        name: value for name, value in initial_spec.get_set_options().items() if name not in kind.immutable_options
    }
    return ParentState(
        config=kind.config_type.from_spec(summary.spec),
        tensors=tensors,
        initial_config=kind.config_type.from_spec(replace(summary.spec, **mutable_options)),
        requested_spec=requested_spec,
        total_row_count=max(1, metadata.total_row_count),
        initial_member_configs=tuple(map(kind.config_type.from_spec, summary.member_specs)),
    )


@contextmanager
def convert_format_errors() -> Iterator[None]:
    """Raise DamagedVersionError for the errors that reading an inconsistent file causes."""
    try:
        yield
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedVersionError(f"the version file's contents do not match its summary: {error}") from None
