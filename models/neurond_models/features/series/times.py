"""Parses a time column: dates, periods such as 2024Q1, calendar keys such as 20240131, or plain numbers."""

import re
from contextlib import suppress
from datetime import datetime
from typing import Literal

import numpy as np

from neurond_models.data import Array, Column
from neurond_models.errors import InvalidDataError
from neurond_models.features.column_encoders import factorize_column, format_value
from neurond_models.features.validation import check_magnitude
from neurond_models.values.column_parser import ColumnHint
from neurond_models.values.table_parser import TableParser

# The `strptime` format of integers that stand for dates, with %q for a quarter, or "" if integers are plain numbers.
type KeyFormat = Literal["", "%Y%m%d%H%M%S", "%Y%m%d%H%M", "%Y%m%d%H", "%Y%m%d", "%Y%m", "%G%V", "%Y%q"]

MIN_YEAR = 1700
MAX_YEAR = 2200
_KEY_LENGTHS: frozendict[KeyFormat, int] = frozendict(
    {"%Y%m%d%H%M%S": 14, "%Y%m%d%H%M": 12, "%Y%m%d%H": 10, "%Y%m%d": 8, "%Y%m": 6, "%G%V": 6, "%Y%q": 5}
)
_QUARTER_PATTERNS = (
    re.compile(r"(?i)(?P<year>\d{4})[- ]?Q(?P<quarter>[1-4])"),
    re.compile(r"(?i)Q(?P<quarter>[1-4])[- /]?(?P<year>\d{4})"),
)
_PERIOD_FORMATS = ("%Y-%m", "%Y %b", "%YM%m", "%G-W%V", "%GW%V", "%G W%V")


def detect_key_format(column: Column) -> KeyFormat:
    """Return the first format in which every value of `column` is a date, or "" if there is none."""
    values, codes = factorize_column(column[:1])
    first_text = format_value(values[codes[0]])
    for key_format, length in _KEY_LENGTHS.items():
        if first_text.isdecimal() and len(first_text) == length and MIN_YEAR <= int(first_text[:4]) <= MAX_YEAR:
            with suppress(InvalidDataError):
                _parse_periods("", column, key_format)
                return key_format
    return ""


def holds_dates(column: Column) -> bool:
    """Return whether `read_times` finds a date in every row of `column`."""
    if column.levels is None and column.values.dtype.kind != "M":
        return bool(detect_key_format(column))
    try:
        return read_times("", column, detect_key_format(column)).dtype.kind == "M"
    except InvalidDataError:
        return False


def read_times(name: str, column: Column, key_format: KeyFormat) -> Array:
    """Return dates as datetime64[us], or numbers as float64. Raises InvalidDataError for a missing or invalid cell."""
    column = TableParser({name: ColumnHint()}).parse_columns({name: column})[name]
    is_missing = column.get_missing_mask()
    if is_missing.any():
        raise InvalidDataError.from_cell(is_missing.argmax(), name, "MISSING_VALUE", "the value is missing")
    if column.values.dtype.kind == "M":
        return column.values.astype("datetime64[us]", copy=False)
    if column.levels is not None or key_format:
        return _parse_periods(name, column, key_format)
    numbers = column.values.astype(np.float64)
    check_magnitude(numbers[:, None], [name])
    return numbers


def format_time(time: np.generic) -> str:
    """Return one item of `read_times` as text for a message."""
    if isinstance(time, np.datetime64):
        return str(np.datetime_as_string(time, "auto"))
    return format_value(time.item())


def _parse_periods(name: str, column: Column, key_format: KeyFormat) -> Array:
    values, codes = factorize_column(column)
    starts = np.zeros(len(values), "datetime64[us]")
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        text = format_value(values[code])
        try:
            starts[code] = _parse_period(text, key_format)
        except ValueError:
            row_index = int(np.argmax(codes == code))
            detail = f"{text!r:.80} is not a time such as 2024-01-31, 2024Q1 or 2024-W05"
            raise InvalidDataError.from_cell(row_index, name, "INVALID_VALUE", detail) from None
    times: Array = starts[codes]
    return times


def _parse_period(text: str, key_format: KeyFormat) -> datetime:
    """Return the start of the period that `text` names. Raises ValueError if it names none."""
    is_key = len(text) == _KEY_LENGTHS.get(key_format) and text.isdecimal()
    if is_key and key_format == "%Y%q":
        return _parse_period(f"{text[:4]}Q{text[4]}", "")
    for pattern in _QUARTER_PATTERNS:
        if match := pattern.fullmatch(text):
            return datetime(int(match["year"]), 3 * int(match["quarter"]) - 2, 1)
    for time_format in (key_format,) if is_key else _PERIOD_FORMATS:
        with suppress(ValueError):
            # `strptime` needs a weekday with a week. The separator keeps it from reading month 13 as 1 and 3.
            return datetime.strptime(f"{text} 1", f"{time_format} %u")
    start, _ = text.split("/")  # pandas writes a week as 2024-01-01/2024-01-07
    return datetime.strptime(start, "%Y-%m-%d")
