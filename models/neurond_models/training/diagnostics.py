"""The text that accompanies a version's metrics: which rows they were measured on, notes, and warnings."""

from collections.abc import Sequence

import numpy as np

from neurond_models.cell_issues import format_warnings, redact_warnings
from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Table, take_rows
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.features.splits import MIN_ROWS_FOR_VALIDATION, merge_indices, sample_rows
from neurond_models.features.type_inference import detect_leaking_features
from neurond_models.kinds.registry import get_kind
from neurond_models.specs import Spec
from neurond_models.training.request import TrainingRequest
from neurond_models.training.source_data import SourceData

_MAX_SAMPLE_VALUES = 50_000


def describe_evaluation_rows(dataset: EncodedDataset, roles: ColumnRoles) -> str:
    count = f"{len(dataset.evaluation_indices):,}"
    if dataset.has_validation_data:
        return f"{count} rows of validation_data"
    if not dataset.has_validation_rows:
        return f"{count} training rows"
    description = f"{count} held-out rows"
    if roles.time:
        return f"{description}, the latest by {roles.time!r}"
    if roles.group:
        description += f", in whole groups of {' and '.join(map(repr, roles.group))}"
    if len(dataset.folds) > 1:
        description += " (out-of-fold predictions)"
    return description


def describe_validation_uses(uses: Sequence[str]) -> str:
    """Return a clause that follows `describe_evaluation_rows`. Such uses make the metrics slightly optimistic."""
    if not uses:
        return ""
    names = uses[0] if len(uses) == 1 else f"{', '.join(uses[:-1])} and {uses[-1]}"
    return f", also used for {names}"


def build_dataset_notes(source: SourceData, dataset: EncodedDataset) -> tuple[str, ...]:
    notes = source.labeled.notes
    if source.row_count < MIN_ROWS_FOR_VALIDATION and dataset.target and not dataset.has_validation_rows:
        notes += (
            f"no rows were held out, as there are fewer than {MIN_ROWS_FOR_VALIDATION}, so the metrics are optimistic",
        )
    return notes


def build_first_training_notes(
    request: TrainingRequest, spec: Spec, source: SourceData, dataset: EncodedDataset
) -> tuple[str, ...]:
    notes = list(build_dataset_notes(source, dataset))
    notes += [f"column {column.name!r} was ignored: {column.note}" for column in source.columns if column.note]
    target = source.target
    if target and len(target.classes) > 2 and not isinstance(target.classes[0], str):
        implied_task = source.roles.get_implied_task(target.names, [column.name for column in source.columns])
        if not (request.classes or get_kind(spec).get_task(spec) or implied_task):
            notes.append(
                f"the target's {len(target.classes)} distinct integers were treated as classes; "
                'set task="regression" to predict a number'
            )
    return tuple(notes)


def build_out_of_distribution_warnings(encoder: FeatureEncoder, rows: Table) -> tuple[str, ...]:
    """Return warnings for an update's first rows, because the encoder cannot learn new levels or ranges."""
    if not encoder.feature_count:
        return ()
    sample = take_rows(rows, slice(max(1, _MAX_SAMPLE_VALUES // encoder.feature_count)))
    cell_issues = encoder.find_cell_issues(encoder.schema.build_matrix(sample), sample)
    return redact_warnings(format_warnings(cell_issues))  # the version stores them


def build_leakage_warnings(source: SourceData, dataset: EncodedDataset) -> tuple[str, ...]:
    """Return a warning for each column of a table that by itself nearly determines the target."""
    labeled = source.labeled
    schema = dataset.encoder.schema
    if labeled.y_true is None or isinstance(labeled.features, np.ndarray) or len(schema.column_names) <= 1:
        return ()
    sample_size = min(2000, max(300, _MAX_SAMPLE_VALUES // len(schema.feature_names)))
    row_indices = sample_rows(merge_indices([fold.train_indices for fold in dataset.folds]), sample_size)
    features = schema.build_matrix(take_rows(labeled.features, row_indices))
    is_leaking = detect_leaking_features(features, labeled.y_true[row_indices])
    return tuple(
        f"column {schema.column_names[index]!r} alone nearly determines the target (possible leakage); "
        "add it to `ignore` unless it is known at prediction time"
        for index in np.unique(schema.source_column_indices[is_leaking])
        if source.feature_columns[index].role != "time"
    )
