"""Converts Arrow arrays of any type to columns. `neurond_models.values` decides what their text means."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from neurond_models.data import PLAIN_FORMAT, Column
from neurond_models.scalars import convert_to_scalar
from neurond_models.type_inference_rules import INTEGER_PATTERN
from neurond_models.values.column_parser import SAMPLE_SIZE, CellError, ColumnHint, ParseCandidates, parse_column
from neurond_models.values.dates import DATE_ORDERS
from neurond_models.values.durations import SECONDS_FORMAT
from neurond_models.values.numbers import DECIMAL_SEPARATORS

_COMMON_MISSING_MARKERS = ("", " ", "?", "NA", "N/A", "null", "NULL", "None")
_PLAIN_NUMBER_PATTERN = re.compile(r"[-+]?[0-9]*[.,]?[0-9]+([eE][-+]?[0-9]+)?")
# Excludes 1.234 and 1,234, where the separator can mark thousands.
_UNAMBIGUOUS_DECIMAL_PATTERN = re.compile(r"-?(?![1-9][0-9]{0,2}[.,][0-9]{3}$)[0-9]*(?P<separator>[.,])[0-9]+")
_ISO_TIMESTAMP_PATTERN = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9:.]+)?")


def parse_array(array: pa.ChunkedArray, hint: ColumnHint) -> ParseCandidates:
    """Return the values of `array`. Text is parsed, and other types are only converted."""
    if pa.types.is_string_view(array.type):
        array = array.cast(pa.large_string())
    elif pa.types.is_time(array.type) and hint.column_type in ("category", "text"):
        array = array.cast(pa.string())  # A version of an earlier release matches such levels only as text.
    is_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
    if is_text and (candidates := _cast_plain_text(array, hint)):
        return candidates
    try:
        column = _convert_array(array)
    except pa.ArrowException:
        if hint.column_type != "unused":
            raise CellError(0, f"expected a scalar value, not {array.type}. Add the column to `ignore`") from None
        column = Column(np.full(len(array), np.nan, np.float32))
    return parse_column(column, hint)


def _convert_array(array: pa.ChunkedArray) -> Column:
    arrow_type = array.type
    if pa.types.is_dictionary(arrow_type):
        if pa.types.is_string_view(arrow_type.value_type):  # Arrow cannot index into string views.
            array = array.cast(pa.dictionary(arrow_type.index_type, pa.string()))
        return replace(_convert_array(array.cast(array.type.value_type)), is_categorical=True)
    if arrow_type == pa.uuid():
        return _encode_strings(pa.chunked_array([[cell and str(cell) for cell in array.to_pylist()]], pa.string()))
    if pa.types.is_integer(arrow_type) or pa.types.is_boolean(arrow_type):
        if not array.null_count:
            return Column(np.asarray(array))
        fill_value = False if pa.types.is_boolean(arrow_type) else 0
        return Column(np.asarray(array.fill_null(fill_value)), mask=np.asarray(array.is_null()))
    if pa.types.is_floating(arrow_type):
        return Column(np.asarray(array.cast(pa.float32()) if pa.types.is_float16(arrow_type) else array))
    if pa.types.is_decimal(arrow_type):
        if arrow_type.scale == 0:
            with suppress(pa.ArrowInvalid):
                return _convert_array(array.cast(pa.int64()))
        return _convert_array(array.cast(pa.string()).cast(pa.float64()))  # A direct cast can miss the last digit.
    if pa.types.is_timestamp(arrow_type) or pa.types.is_date(arrow_type):
        return Column(np.asarray(array.cast(pa.timestamp("us"), safe=False)))
    if pa.types.is_time(arrow_type):
        array = array.cast(pa.time64("us"), safe=False).cast(pa.int64()).cast(pa.duration("us"))
    if pa.types.is_duration(array.type):
        return Column(np.asarray(array) / np.timedelta64(1, "s"), value_format=SECONDS_FORMAT)
    return _encode_strings(array)


def _encode_strings(array: pa.ChunkedArray) -> Column:
    is_bytes = array.type in (pa.binary(), pa.large_binary(), pa.binary_view())
    if not pa.types.is_large_string(array.type):
        array = array.cast(pa.large_binary() if is_bytes else pa.string())
    encoded_cells = array.dictionary_encode().combine_chunks()
    levels = encoded_cells.dictionary.to_pylist()
    codes = np.asarray(encoded_cells.indices.fill_null(-1))
    return Column(codes, list(map(convert_to_scalar, levels)) if is_bytes else levels)


def _cast_plain_text(cells: pa.ChunkedArray, hint: ColumnHint) -> ParseCandidates | None:
    """Return what `parse_column` would if a cast can parse all cells, which is much faster. Otherwise return None.

    A failing cast is slow, so a sample is checked first.
    """
    if hint.missing_markers or (hint.is_target and hint.is_typed_source):
        return None
    first_cells = cells[:SAMPLE_SIZE].to_pylist()
    sample = [cell for cell in first_cells if cell is not None and cell not in _COMMON_MISSING_MARKERS]
    if not sample:
        return None
    has_missing_values = len(sample) < len(first_cells)
    value_format = hint.value_format or PLAIN_FORMAT
    column = None
    formats: tuple[str, ...] = ()
    option_name = "decimal"

    if all(map(_ISO_TIMESTAMP_PATTERN.fullmatch, sample)):
        if hint.column_type in (None, "unused", "date") and not hint.is_target:
            column = _cast_cells(cells, pa.timestamp("us"), has_missing_values)
        formats = DATE_ORDERS
        option_name = "date_order"
    elif hint.column_type not in (None, "unused", "number"):
        return None
    elif all(map(INTEGER_PATTERN.fullmatch, sample)):
        column = None if hint.is_target else _cast_integers(cells, has_missing_values)
        formats = DECIMAL_SEPARATORS
    elif all(map(_PLAIN_NUMBER_PATTERN.fullmatch, sample)):
        match = next(filter(None, map(_UNAMBIGUOUS_DECIMAL_PATTERN.fullmatch, sample)), None)
        separator = value_format.decimal if hint.is_format_final else match and match["separator"]
        if separator:
            column = _cast_floats(cells, separator, has_missing_values)
            formats = (separator,)

    if column is None:
        return None
    if hint.is_format_final or hint.column_type == "unused":
        return ParseCandidates.from_column(column)
    return ParseCandidates(dict.fromkeys(formats, column), option_name, value_format.unit)


def _cast_integers(cells: pa.ChunkedArray, has_missing_values: bool) -> Column | None:
    """Return None if a cell has a leading zero, because it can be a code."""
    column = _cast_cells(cells, pa.int64(), has_missing_values)
    if column is None:
        return None
    missing_count = 0 if column.mask is None else np.count_nonzero(column.mask)
    zero_count = len(column) - np.count_nonzero(column.values) - missing_count
    return column if pc.starts_with(cells, "0").combine_chunks().true_count == zero_count else None


def _cast_floats(cells: pa.ChunkedArray, separator: str, has_missing_values: bool) -> Column | None:
    if separator == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    return _cast_cells(cells, pa.float64(), has_missing_values)


def _cast_cells(cells: pa.ChunkedArray, arrow_type: pa.DataType, has_missing_values: bool) -> Column | None:
    """Return `cells` as `arrow_type` with the common markers as missing values, or None if the cast fails."""
    if not has_missing_values:
        with suppress(pa.ArrowInvalid):  # There can be missing values after the sample.
            return _convert_array(cells.cast(arrow_type))
    try:
        is_missing = pc.is_in(cells, pa.array(_COMMON_MISSING_MARKERS, cells.type))
        return _convert_array(pc.if_else(is_missing, None, cells).cast(arrow_type))
    except pa.ArrowInvalid:
        return None
