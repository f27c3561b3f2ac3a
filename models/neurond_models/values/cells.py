"""Parses 1 cell of a column whose type and format are known. The result never depends on another cell."""

from neurond_models.data import ValueFormat
from neurond_models.values import durations
from neurond_models.values.dates import DATE_ORDERS, parse_date
from neurond_models.values.numbers import parse_number

_BOOLEANS = dict.fromkeys(("true", "1", "1.0", "t", "y", "yes"), True) | dict.fromkeys(
    ("false", "0", "0.0", "f", "n", "no"), False
)
_DATE_EXAMPLES = {"dmy": " or 31/01/2024", "mdy": " or 01/31/2024", "ymd": " or 24/01/31"}


def parse_number_cell(text: str, value_format: ValueFormat) -> int | float | None:
    """Return the number in `text`, or None. A plain number such as 1.5 is valid in every format, unlike 1,5."""
    number = parse_quantity(text, value_format.decimal or ".", value_format.unit)
    if number is None and value_format.decimal == "," and "," not in text:
        return parse_quantity(text, ".", value_format.unit)
    return number


def parse_quantity(text: str, decimal: str, unit: str) -> int | float | None:
    """Return the number or the duration in `text` as a multiple of `unit`, or None."""
    if unit in durations.CLOCK_UNITS:
        seconds = durations.parse_duration(text, unit)
        return parse_number(text, decimal, unit) if seconds is None else seconds
    number = parse_number(text, decimal, unit)
    if number is None and (unit in durations.SECONDS_PER_UNIT or (not unit and durations.is_iso_duration(text))):
        seconds = durations.parse_duration(text)
        return None if seconds is None else seconds / durations.SECONDS_PER_UNIT.get(unit, 1)
    return number


def parse_date_cell(text: str, value_format: ValueFormat) -> int | None:
    """Return the microseconds since 1970, or None. Without a known order, `text` must have only 1 meaning."""
    if value_format.date_order in DATE_ORDERS:
        return parse_date(text, value_format.date_order)
    if text[:4].isdigit():
        return parse_date(text, "ymd")
    meanings = {parse_date(text, order) for order in DATE_ORDERS} - {None}
    return meanings.pop() if len(meanings) == 1 else None


def parse_boolean_cell(text: str) -> bool | None:
    return _BOOLEANS.get(text.lower())


def describe_expected_value(column_type: str, value_format: ValueFormat) -> str:
    """Return the end of the error message "... is not", such as "a number in 'kg'"."""
    if column_type == "boolean":
        return "true or false"
    if column_type == "date":
        return f"a date such as 2024-01-31{_DATE_EXAMPLES.get(value_format.date_order, '')}"
    if value_format.unit in durations.CLOCK_UNITS:
        return "a time such as 10:47:42, or a number of seconds"
    unit = f" in {value_format.unit!r}" if value_format.unit else ""
    return f"a number{unit}{' with a decimal comma' if value_format.decimal == ',' else ''}"
