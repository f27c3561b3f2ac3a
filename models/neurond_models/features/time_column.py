"""The time column as an optional feature: a row that lacks it is treated as being from the latest training time."""

from collections.abc import Sequence

import msgspec
import numpy as np

from neurond_models.data import Array, Data
from neurond_models.features.column_encoders import DateEncoder
from neurond_models.features.schema import Schema, TimeDefault
from neurond_models.results import ColumnInfo


def find_time_feature(columns: Sequence[ColumnInfo]) -> ColumnInfo | None:
    """Return the time column if a supervised model can use it as a feature."""
    return next((column for column in columns if column.role == "time" and column.type in ("date", "number")), None)


def fit_time_default(schema: Schema, name: str, rows: Data, row_indices: Array) -> Schema:
    """Return `schema` with the latest time of column `name` as its default, unless its default is already later."""
    encoder = schema.column_encoders[schema.column_names.index(name)]
    features = encoder.encode_rows(schema.select_columns(rows)[name])[row_indices].astype(np.float64)
    features = features[~np.isnan(features[:, 0])]
    if not len(features) or (schema.time_default and schema.time_default.features[0] >= features[:, 0].max()):
        return schema
    default = features[features[:, 0].argmax()].copy()
    if isinstance(encoder, DateEncoder):
        # The latest row's weekday and hour may be atypical, such as Sunday at 23:00.
        default[-2:] = np.quantile(features[:, -2:], 0.5, axis=0, method="lower")
    return msgspec.structs.replace(schema, time_default=TimeDefault(name, tuple(default.tolist())))
