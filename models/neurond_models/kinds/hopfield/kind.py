"""Hopfield's associative memory (1982). Its weight matrix is symmetric, with a zero diagonal."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from neurond_models import limits
from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Array, Columns, Data
from neurond_models.engine.resources import CancellationCheck, TrainingResources
from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_models.features.column_encoders import BooleanEncoder, NumberEncoder
from neurond_models.features.schema import Schema
from neurond_models.features.type_inference import infer_type
from neurond_models.kinds.base import DataProfile, FitResult, Kind, NetworkDefinition, TrainingProblem
from neurond_models.kinds.config import Config
from neurond_models.kinds.hopfield.network import HopfieldNetwork, check_binary
from neurond_models.kinds.hopfield.rules import RULES, PatternStream, estimate_capacity
from neurond_models.kinds.network import Network
from neurond_models.results import Progress
from neurond_models.specs import Hopfield
from neurond_models.version_file import get_checked_tensor

_RECALL_BATCH_SIZE = 96  # rows between checks for cancellation


@dataclass(frozen=True, kw_only=True)
class HopfieldConfig(Config):
    spec_type = Hopfield

    rule: str


class HopfieldKind(Kind[Hopfield, HopfieldConfig]):
    config_type = HopfieldConfig
    immutable_options = ()  # the version holds the patterns, so an update may store them by another rule

    def assign_column_roles(self, spec: Hopfield, roles: ColumnRoles, data: Array | Columns) -> ColumnRoles:
        if isinstance(data, np.ndarray):
            return roles
        # A column with an explicit type is never dropped, and even a constant column is a unit.
        inferred_types = {name: infer_type(column) for name, column in data.items()}
        return replace(roles, types={**inferred_types, **roles.types})

    def resolve_spec(self, spec: Hopfield, data: DataProfile) -> HopfieldConfig:
        if data.initial_weights:
            raise InvalidArgumentError("the kind hopfield does not accept `weights`")
        if data.feature_column_count < 2:
            raise InvalidDataError("a pattern needs 2 or more units: each row is a pattern, and each column a unit")
        limits.check_limit(data.feature_column_count**2, limits.MAX_PARAMETERS, "parameters in the network")
        return HopfieldConfig(rule="pseudo-inverse").apply_options(spec)

    def fit(self, problem: TrainingProblem[HopfieldConfig], resources: TrainingResources) -> FitResult:
        dataset = problem.dataset
        schema = dataset.encoder.schema
        unit_count = dataset.encoder.feature_count
        row_count = len(dataset.train_indices)
        required_bytes = unit_count * (24 * unit_count + 20 * row_count)
        resources.check_memory(required_bytes, f"{unit_count:,} units and {row_count:,} patterns")
        resources.report_progress(Progress())
        check_cancelled = resources.create_cancellation_check()

        state_values, all_patterns = _collect_patterns(problem)
        inherited_count = len(problem.parent.tensors["patterns"]) if problem.parent else 0
        stream = PatternStream(all_patterns, inherited_count + 1, problem.deadline)
        weights = RULES[problem.config.rule](stream, check_cancelled)
        np.fill_diagonal(weights, 0)
        patterns = all_patterns[: stream.stored_count]

        network = HopfieldNetwork(schema, state_values, weights)
        features = schema.build_matrix(dataset.evaluation_data.source)
        network.check_features(features)
        is_stable = _find_stable_rows(network, features, problem, check_cancelled)
        measured_on = ""
        if len(is_stable) < len(dataset.evaluation_indices):
            measured_on = f"the {len(is_stable):,} rows that were recalled within max_seconds"

        notes: tuple[str, ...]
        has_timed_out = len(patterns) < len(all_patterns)
        if has_timed_out:
            notes = (f"max_seconds was reached with {len(patterns):,} of the {len(all_patterns):,} patterns stored",)
        else:
            stable_fraction = 1 if dataset.has_validation_data else is_stable.mean()
            notes = _build_capacity_notes(problem.config.rule, len(patterns), unit_count, stable_fraction)
        pattern_count = np.array([len(patterns)])
        return FitResult(
            config=problem.config,
            tensors={"weight": weights, "states": state_values, "patterns": patterns, "count": pattern_count},
            parameter_count=unit_count * (unit_count - 1) // 2,
            history=(),
            stop_reason="max_seconds" if has_timed_out else "converged",
            evaluation_answer=network.predict(features[:1])[0],
            metrics={"stable": float(is_stable.mean()), "load": len(patterns) / unit_count},
            measured_on=measured_on,
            notes=notes,
        )

    def load_network(self, definition: NetworkDefinition[HopfieldConfig], tensors: Mapping[str, Array]) -> Network:
        schema = definition.encoder.schema
        unit_count = definition.encoder.feature_count
        state_values = tensors["states"]
        if state_values.tolist() not in ([0, 1], [-1, 1]) or math.prod(schema.shape or (unit_count,)) != unit_count:
            raise ValueError("tensor 'states' or the schema does not describe binary units")
        pattern_count = int(get_checked_tensor(tensors, "count", (1,), np.int64)[0])
        get_checked_tensor(tensors, "patterns", (pattern_count, unit_count), np.bool)
        return HopfieldNetwork(schema, state_values, get_checked_tensor(tensors, "weight", (unit_count, unit_count)))


def _collect_patterns(problem: TrainingProblem[HopfieldConfig]) -> tuple[Array, Array]:
    """Return the 2 state values, and the distinct patterns of the parent and the new rows as booleans, oldest first."""
    schema = problem.dataset.encoder.schema
    source = problem.dataset.train_data.source
    for encoder in schema.column_encoders:
        if not isinstance(encoder, NumberEncoder | BooleanEncoder):
            raise InvalidDataError(f"column {encoder.name!r} is not binary; exclude it with `ignore`")
    features = schema.build_matrix(source)
    if problem.parent:
        state_values = problem.parent.tensors["states"]
        previous_patterns = problem.parent.tensors["patterns"]
    else:
        inactive_value = -1 if (features == -1).any() else 0
        state_values = np.array([inactive_value, 1], _get_state_dtype(schema, source))
        previous_patterns = np.zeros((0, features.shape[1]), np.bool)
    check_binary(features, state_values, schema)

    patterns = np.r_[previous_patterns, features[problem.dataset.train_indices] > 0]
    packed_patterns = np.packbits(patterns, 1)
    _, first_indices = np.unique(packed_patterns.view(f"V{packed_patterns.shape[1]}"), return_index=True)
    return state_values, patterns[np.sort(first_indices)]


def _get_state_dtype(schema: Schema, source: Data) -> np.dtype:
    if isinstance(source, np.ndarray):
        return source.dtype.newbyteorder("=")
    if all(isinstance(encoder, BooleanEncoder) for encoder in schema.column_encoders):
        return np.dtype(np.bool)
    return np.result_type(*{column.values.dtype for column in schema.select_columns(source).values()})


def _find_stable_rows(
    network: HopfieldNetwork,
    features: Array,
    problem: TrainingProblem[HopfieldConfig],
    check_cancelled: CancellationCheck,
) -> Array:
    """Return whether recall leaves each evaluation row unchanged. The result is shorter if the deadline passes."""
    row_indices = problem.dataset.evaluation_indices
    masks = []
    for start in range(0, len(row_indices), _RECALL_BATCH_SIZE):
        batch = features[row_indices[start : start + _RECALL_BATCH_SIZE]]
        answer, _ = network.predict(batch)
        masks.append((answer.values.reshape(batch.shape) == batch).all(1))
        check_cancelled()
        if time.monotonic() > problem.deadline:
            break
    return np.concatenate(masks)


def _build_capacity_notes(rule: str, pattern_count: int, unit_count: int, stable_fraction: float) -> tuple[str, ...]:
    capacity = estimate_capacity(rule, unit_count)
    if pattern_count > capacity:
        return (f"over capacity: {pattern_count:,} patterns, but {unit_count:,} units recall about {capacity:,}",)
    if stable_fraction < 0.5:
        return ('most patterns are not recalled exactly even without noise; rule="pseudo-inverse" stores more',)
    return ()
