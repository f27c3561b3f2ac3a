"""The spellings of 1 category level. Each form of input spells numbers, dates and durations in its own way."""

import re

import numpy as np

from neurond_models.values.dates import parse_iso_date
from neurond_models.values.durations import parse_duration

_NUMERAL_PATTERN = re.compile(r"(-?(?:0|[1-9][0-9]{0,39}))(\.[0-9]{1,40})?([eE][+-][0-9]{1,3}|e[0-9]{1,3})?")
# A shorter numeral is not the exact expansion of a narrow float, but was written that way.
_MIN_EXPANSION_LENGTH = 10
_VALUE_INITIALS = frozenset("-0123456789P")


def normalize_numeral(text: str) -> str:
    """Return "20" for "20.0", and "0.1" for the expansion of that float32 or float16. Return other text unchanged.

    Other trailing zeros remain, because 3.1 and 3.10 can be different codes.
    """
    if "." not in text or not (match := _NUMERAL_PATTERN.fullmatch(text)):
        return text
    integer, fraction, exponent = match.groups()
    if not exponent and not fraction.strip(".0"):
        return str(int(integer))
    if len(text) >= _MIN_EXPANSION_LENGTH and abs(number := float(text)) < 2**24:
        for dtype in (np.float16, np.float32):
            if abs(number) <= float(np.finfo(dtype).max) and float(dtype(number)) == number:
                return repr(float(str(dtype(number))))
    return text


def build_value_key(text: str) -> str:
    """Return a key that is equal for all spellings of a number, an ISO date or a duration, or else `text`."""
    if text[:1] not in _VALUE_INITIALS:
        return text
    text = normalize_numeral(text)
    if match := _NUMERAL_PATTERN.fullmatch(text):
        return _format_number(float(text)) if match[2] or match[3] else text
    if text[4:5] == "-" and (microseconds := parse_iso_date(text)) is not None:
        return str(np.datetime64(microseconds, "us"))
    is_duration = ":" in text or "P" in text or " day" in text
    seconds = parse_duration(text) if is_duration else None
    return text if seconds is None else _format_number(seconds)


def _format_number(number: float) -> str:
    return str(int(number)) if number.is_integer() else normalize_numeral(repr(number))
