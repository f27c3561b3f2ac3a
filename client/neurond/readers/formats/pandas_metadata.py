"""Applies the metadata that pandas stores in a Parquet file or an Arrow table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from neurond.readers.options import ReadOptions
from neurond.readers.raw_table import build_table
from neurond_models.data import Array, normalize_name

_UNNAMED_INDEX_PREFIX = "__index_level_"
# A period is stored as the number of such NumPy units since 1970.
_PERIOD_UNITS = {"period[Y-DEC]": "Y", "period[M]": "M", "period[D]": "D", "period[h]": "h", "period[min]": "m"}


def select_data_columns(schema: pa.Schema, options: ReadOptions) -> list[int]:
    """Return the column indices without those of a pandas index, unless it is referred to or orders a series."""
    index_names = (schema.pandas_metadata or {}).get("index_columns", [])

    def is_data(field: pa.Field) -> bool:
        if normalize_name(field.name) in options.known_names:
            return True
        if field.name.startswith(_UNNAMED_INDEX_PREFIX):
            return options.is_series and pa.types.is_temporal(field.type)
        return options.is_series or field.name not in index_names

    return [index for index, field in enumerate(schema) if is_data(field)]


def name_time_index(names: Sequence[str], options: ReadOptions) -> list[str]:
    """Return the `names` of `select_data_columns`, in which an unnamed pandas index has the time column's name."""
    is_free = options.is_series and options.time_index_name not in names
    return [options.time_index_name if is_free and name.startswith(_UNNAMED_INDEX_PREFIX) else name for name in names]


def restore_pandas_types(batch: pa.RecordBatch | pa.Table, schema: pa.Schema) -> pa.Table:
    """Return `batch` with the categories and periods that its data frame had. Parquet stores only their values."""
    entries = {entry.get("field_name"): entry for entry in (schema.pandas_metadata or {}).get("columns", [])}
    columns = []
    for name, column in zip(batch.column_names, batch.columns, strict=True):
        entry = entries.get(name, {})
        numpy_type = entry.get("numpy_type")
        if numpy_type in _PERIOD_UNITS or numpy_type == "period[Q-DEC]":
            ordinals = column.cast(pa.int64())
            column = _format_periods(np.asarray(ordinals.fill_null(0)), np.asarray(ordinals.is_null()), numpy_type)
        columns.append(column.dictionary_encode() if entry.get("pandas_type") == "categorical" else column)
    return build_table(columns)


def _format_periods(ordinals: Array, is_missing: Array, numpy_type: str) -> pa.Array:
    if numpy_type in _PERIOD_UNITS:
        texts = ordinals.astype(f"datetime64[{_PERIOD_UNITS[numpy_type]}]").astype(str).tolist()
    else:
        texts = [f"{1970 + ordinal // 4}Q{ordinal % 4 + 1}" for ordinal in ordinals.tolist()]
    return pa.array(texts, pa.string(), mask=is_missing)
