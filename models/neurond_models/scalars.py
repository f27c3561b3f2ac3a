"""Converts the Python objects in records and lists to the 4 types of a JSON cell: str, int, float and bool."""

import re
from datetime import date, datetime, time, timedelta
from enum import Enum
from typing import Any
lazy from decimal import Decimal

lazy import numpy as np

SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})
_MISSING_TYPE_NAMES = ("NAType", "NaTType", "MaskedConstant")
_TEXT_TYPE_NAMES = ("Interval", "Period", "UUID")
_THREE_DECIMALS_PATTERN = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")


def convert_to_scalar(cell: Any) -> Any:
    """Return `cell` as 1 of `SCALAR_TYPES`, or unchanged if it is no single value. Times become ISO 8601 text."""
    if type(cell) in SCALAR_TYPES:
        return cell
    if isinstance(cell, np.floating):
        return float(cell)
    type_name = type(cell).__name__
    if type_name in _MISSING_TYPE_NAMES:
        return None
    if type(cell) is datetime:
        return cell.isoformat()
    if isinstance(cell, date | time | np.datetime64):
        return None if cell != cell else str(cell)
    if isinstance(cell, timedelta):
        return f"{'-' if cell.days < 0 else ''}PT{abs(cell) // timedelta(microseconds=1) / 1e6:f}S"
    if isinstance(cell, np.timedelta64):
        return convert_to_scalar(cell.astype("timedelta64[us]").item())
    if isinstance(cell, np.generic):
        return convert_to_scalar(cell.item())
    if isinstance(cell, bytes | bytearray):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, Enum):
        return convert_to_scalar(cell.value)
    if isinstance(cell, Decimal):
        return int(cell) if cell.is_finite() and cell == cell.to_integral_value() else float(cell)
    return str(cell) if isinstance(cell, str) or type_name in _TEXT_TYPE_NAMES else cell


def format_scalar(cell: str | float) -> str:
    """Return the text of a cell in a column of mixed types. A number has the same value in every number format."""
    if not isinstance(cell, float):
        return str(cell)
    if cell.is_integer():  # JSON may write the same number as 1 or as 1.0.
        return str(int(cell))
    text = str(cell)
    return f"{text}0" if _THREE_DECIMALS_PATTERN.fullmatch(text) else text  # 1.125 can mean 1125.


def format_label(label: object) -> str:
    """Return a class label as text, with booleans in lowercase."""
    if isinstance(label, bool):
        return str(label).lower()
    return str(label)
