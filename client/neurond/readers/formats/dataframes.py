"""In-memory tables and series: pandas, polars, and any other object that exports an Arrow stream."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from neurond.readers.formats.pandas_metadata import name_time_index, restore_pandas_types, select_data_columns
from neurond.readers.options import ReadOptions
from neurond.readers.raw_table import RawTable, build_array, build_table
from neurond_models.column_matching import find_columns
from neurond_models.errors import InvalidDataError

_POLARS_TYPES_WITHOUT_ARROW_TYPE = ("Int128", "UInt128", "Object")


def open_table(source: Any, options: ReadOptions) -> RawTable:
    has_header = True
    if _is_row(source, options):
        source = source.to_frame().T
    if _is_series(source):
        name = getattr(source, "name", None)
        names = [name if isinstance(name, str) and name else "target"]
        arrays = [_to_arrow(source)]
    elif hasattr(source, "iloc"):
        names = [str(name) for name in source.columns]
        arrays = [_to_arrow(series) for _, series in source.items()]
        # pandas numbers the columns of an array or of a file without a header.
        has_default_names = bool(names) and list(source.columns) == list(range(len(names)))
        has_header = not has_default_names or not options.known_names.isdisjoint(names)
    elif hasattr(source, "get_columns"):  # A polars frame.
        names = source.columns
        arrays = [_to_arrow(series) for series in source.get_columns()]
    elif hasattr(source, "__arrow_c_stream__"):
        arrow_table = pa.table(source)
        arrow_table = arrow_table.select(select_data_columns(arrow_table.schema, options))
        names = name_time_index(arrow_table.column_names, options)
        arrays = restore_pandas_types(arrow_table, arrow_table.schema).columns
    else:
        raise InvalidDataError(f"expected a path, a table, an array or records, not a {type(source).__name__}")
    if options.is_series and hasattr(source, "iloc"):
        levels = _select_index_levels(source.index, names, options)
        has_header = has_header or bool(levels)
        names += levels
        arrays += [_to_arrow(level.to_series()) for level in levels.values()]
    table = build_table(arrays)
    return RawTable(names=names, read_batches=lambda: iter([table]), has_header=has_header, is_typed=True)


def _is_row(source: Any, options: ReadOptions) -> bool:
    """Return whether `source` is a pandas series that holds 1 row for a version, as `frame.iloc[0]` does."""
    if options.purpose == "labels" or not (hasattr(source, "iloc") and _is_series(source)):
        return False
    feature_names = [column.name for column in options.required_columns if column.role == "feature"]
    if len(feature_names) == 1:
        return feature_names[0] in source.index
    return bool(feature_names) and source.name not in feature_names


def _select_index_levels(index: Any, column_names: Sequence[str], options: ReadOptions) -> dict[str, Any]:
    """Return, by column name, the levels of a pandas index that have a name or hold dates."""
    levels = {}
    for level in map(index.get_level_values, range(index.nlevels)):
        if level.name is not None:
            levels[str(level.name)] = level
        elif level.inferred_type in ("datetime64", "datetime", "date", "period"):
            levels[options.time_index_name] = level
    existing_names = find_columns(column_names, levels)
    return {name: level for name, level in levels.items() if name not in existing_names}


def _is_series(source: Any) -> bool:
    return isinstance(source, pa.Array | pa.ChunkedArray) or any(
        base.__name__ in ("Series", "ExtensionArray", "Index") for base in type(source).__mro__
    )


def _to_arrow(series: Any) -> pa.Array | pa.ChunkedArray:
    if not hasattr(series, "isna"):  # An Arrow array or a polars series.
        if str(getattr(series, "dtype", "")) in _POLARS_TYPES_WITHOUT_ARROW_TYPE:
            return build_array(series.to_list())
        return pa.chunked_array([series] if isinstance(series, pa.Array) else series)
    if series.dtype != object:
        try:
            array = pa.array(series, from_pandas=True)
            value_type = getattr(array.type, "value_type", array.type)
            if not isinstance(value_type, pa.BaseExtensionType):
                return array
        except pa.ArrowException, TypeError:
            pass
        series = series.astype(str)  # Extension types, such as intervals and periods, become categories.
    return build_array([None if is_missing else cell for cell, is_missing in zip(series, series.isna(), strict=True)])
