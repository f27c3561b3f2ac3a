"""Metrics of the predicted rows. A rise in missing or unseen values is the first sign of data drift."""

from collections.abc import Mapping, Sequence

import numpy as np

from neurond_models.column_matching import select_by_name
from neurond_models.data import Data, count_rows
from neurond_models.errors import NeurondError
from neurond_models.results import Answer
from neurond_models.sparse_matrix import SparseMatrix
from neurond_server import metrics
from neurond_server.serving.version_cache import LoadedVersion
lazy from neurond_models.features.column_encoders import UNSEEN_LEVEL_CODE
lazy from neurond_models.features.schema import Schema


def record_predictions(
    loaded: LoadedVersion, inputs: Sequence[Data], outcomes: Sequence[Answer | NeurondError], seconds: float
) -> None:
    """Record 1 batch that took `seconds`. An input whose outcome is an error is not counted."""
    schema = loaded.version.schema
    row_count = 0
    missing_count = 0
    unseen_count = 0
    for data, outcome in zip(inputs, outcomes, strict=True):
        if isinstance(outcome, NeurondError):
            continue
        row_count += count_rows(data)
        missing_count += _count_missing_values(schema, data)
        if outcome.warnings:  # An unseen level always causes a warning.
            unseen_count += _count_unseen_levels(schema, data)
    metrics.recorder.record_batch(
        loaded.name,
        seconds,
        rows=row_count,
        cells=row_count * (schema.sparse_encoder.column_count if schema.sparse_encoder else len(schema.column_names)),
        missing=missing_count,
        unseen=unseen_count,
    )


def _count_missing_values(schema: Schema, data: Data) -> int:
    if isinstance(data, SparseMatrix):
        data = data.values
    if isinstance(data, np.ndarray) and data.dtype != object:
        return int(np.count_nonzero(np.isnan(data)))
    if isinstance(data, np.ndarray | Mapping):
        columns = schema.select_columns(data).values()
        return sum(int(np.count_nonzero(column.get_missing_mask())) for column in columns)
    names = schema.required_column_names
    return sum(select_by_name(record, names).count(None) for record in data if None in record.values())


def _count_unseen_levels(schema: Schema, data: Data) -> int:
    level_codes = schema.build_matrix(data)[:, schema.level_counts > 0]
    return int(np.count_nonzero(level_codes == UNSEEN_LEVEL_CODE))
