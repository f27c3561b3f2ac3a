"""Parses formatted numbers, such as 1,234.5, 1.234,5, $12, (3.25), 7%, 66.71K and 82 kg."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from neurond_models.data import Array

DECIMAL_SEPARATORS = (".", ",")
_MAX_LENGTH = 300  # Any integer of this length is in the range of a float.
_CURRENCY = "(?:[A-Z]{0,2}[$€£¥₹₩₽])"
_CURRENCY_CODE = r"(?:(?:USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|MXN|ZAR|AED|SGD|HKD)(?= )|Rs\.?)"
_MAGNITUDE_WORD = "(?:thousand|[mb]illion|trillion|mn|bn)"

# A permissive test of whether a cell is worth parsing. Its repetitions are bounded, so that long text is not slow.
NUMBER_LIKE_PATTERN = re.compile(
    rf"[(+\-\u2212\u2013\uff0d ]{{0,2}}(?:{_CURRENCY}|{_CURRENCY_CODE})?"
    r"[(+\-\u2212\u2013\uff0d ]{0,3}"
    r"([.,]?\d[\d.,'\u2019\uff0c\uff0e\s]{0,400}(e[+-]?\d{1,3}|[kmbt]|bn)?|inf(inity)?)"
    r"[)\-%$€£¥₹₩₽\s]{0,4}(\s\S{1,12})?",
    re.IGNORECASE,
)

# These patterns match the shape of a cell: its text with 9 for every digit. Without a currency, m is a unit.
_NUMBER_PATTERN = re.compile(
    rf"(?P<prefix>[-+(]? *(?P<currency>{_CURRENCY}|{_CURRENCY_CODE})? *[-+(]?)"
    r"(?P<mantissa>[.,]?9(?:[9.,' ]*9)?[.,]?)"
    r"(?:(?P<exponent>[eE][+-]?9+)"
    rf"|(?P<magnitude>[kKMBT]| ?(?i:{_MAGNITUDE_WORD})|(?(currency) ?[kKmMBT]|(?!)))(?![^\W\d]))?"
    rf"(?P<suffix>[-)]?(?: ?(?P<symbol>%|{_CURRENCY}|°?[^\W\d_]{{1,12}}|°)| (?P<word>[^9\s]\S{{0,11}}?))??[-)]?)"
)
_MANTISSA_PATTERNS = {
    ".": re.compile(r"(9*|9{1,3}([,' ]999)+|99?(,99)+,999)(\.9*)?"),  # The third form is Indian: 12,34,567.
    ",": re.compile(r"(9*|9{1,3}([.' ]999)+)(,9*)?"),
}
_THOUSANDS_SEPARATORS = {".": ",' ", ",": ".' "}
_SIGNS = {"": "", "+": "", "-": "-", "()": "-"}
_MAGNITUDE_NAMES = {"e3": "k thousand", "e6": "m mn million", "e9": "b bn billion", "e12": "t trillion"}
_MAGNITUDE_EXPONENTS = {name: exponent for exponent, names in _MAGNITUDE_NAMES.items() for name in names.split()}
# After a space, these are a unit such as kelvin if the column has that unit, and otherwise a magnitude.
MAGNITUDE_LETTERS = frozenset("kKMB")
_SHAPE_TABLE = bytes.maketrans(b"012345678", b"9" * 9)
_NON_DIGIT_BYTES = bytes(set(range(256)) - set(b"0123456789\n"))
# An integer with this many digits, and 10 to such a power, are exact floats, so their quotient is correctly rounded.
_MAX_EXACT_DIGIT_COUNT = 15

_SELF_EXPLANATORY_UNIT_PATTERN = re.compile(f"%|{_CURRENCY}")
# Spreadsheets write zero like this in their accounting format.
_ACCOUNTING_ZERO_PATTERN = re.compile(f"{_CURRENCY} *-|- *{_CURRENCY}")
_WORD_VALUES = {"true": 1, "false": 0} | {
    sign + word: float(sign + word) for sign in ("", "+", "-") for word in ("inf", "infinity")
}


class _Layout(NamedTuple):
    """How to read every cell of 1 shape: its literal is `sign`, the cell's `digits` and `exponent`."""

    sign: str
    digits: slice
    exponent: str
    thousands_separators: str
    is_integer: bool
    unit: slice


def parse_number(text: str, decimal: str, unit: str = "") -> int | float | None:
    """Return the number in `text`, or None if it has none with the decimal separator `decimal`.

    `text` may have the column's `unit`. If the column has none, it may have a currency symbol or a percent sign.
    The unit alone is a missing value, NaN.
    """
    if len(text) > _MAX_LENGTH:
        return float(text) if text.isdecimal() else None
    if not text.isascii():
        text = _normalize_characters(text)
    layout = _find_layout(text.encode().translate(_SHAPE_TABLE), decimal)
    if layout is None:
        if unit and text == unit:
            return math.nan
        return 0 if _ACCOUNTING_ZERO_PATTERN.fullmatch(text) else _WORD_VALUES.get(text.lower())
    sign, digits, exponent, thousands_separators, is_integer, unit_slice = layout
    text_unit = text[unit_slice]
    if text_unit != unit and not _is_unit_allowed(text_unit, unit):
        is_magnitude = not unit and text_unit in MAGNITUDE_LETTERS and f" {text_unit}" in text
        return parse_number(text.replace(f" {text_unit}", text_unit), decimal) if is_magnitude else None

    literal = text[digits]
    for separator in thousands_separators:
        if literal[0] == "0":  # 0,123 is a fraction.
            return None
        literal = literal.replace(separator, "")
    return int(sign + literal) if is_integer else float(sign + literal.replace(",", ".") + exponent)


class NumberBatch:
    """Computes what `parse_number` returns for many cells, from 1 layout per shape and the digits of each cell."""

    def __init__(self, texts: Sequence[str]) -> None:
        content = _normalize_characters("\n".join(texts)).encode()
        shapes = content.translate(_SHAPE_TABLE).split(b"\n")
        self._shapes = list(dict.fromkeys(shapes))
        self._is_regular = len(shapes) == len(texts) and all(
            0 < shape.count(b"9") <= _MAX_EXACT_DIGIT_COUNT and len(shape) <= _MAX_LENGTH for shape in self._shapes
        )
        if self._is_regular:
            indices = {shape: index for index, shape in enumerate(self._shapes)}
            self._shape_indices = np.fromiter(map(indices.__getitem__, shapes), np.intp, len(shapes))
            self._integers = np.fromstring(content.translate(None, _NON_DIGIT_BYTES), np.int64, sep="\n")

    def parse(self, decimal: str, unit: str) -> Array | None:
        """Return the numbers as int64 or float64, or None if any cell needs `parse_number`, as an invalid one does."""
        if not self._is_regular:
            return None
        rows = []
        are_integers = True
        for shape in self._shapes:
            text = shape.decode()
            layout = _find_layout(shape, decimal)
            if layout is None or not _is_unit_allowed(text[layout.unit], unit) or ("%" in text) != (unit == "%"):
                return None
            mantissa = text[layout.digits]
            if "e" in mantissa.lower() or "9" in text[layout.unit]:
                return None
            exponent = int(layout.exponent[1:] or 0) - len(mantissa.partition(decimal)[2])
            min_integer = 10 ** (mantissa.count("9") - 1) if layout.thousands_separators else 0  # No leading zero.
            rows.append((-1 if layout.sign else 1, max(exponent, 0), max(-exponent, 0), min_integer))
            are_integers &= layout.is_integer

        signs, multiplier_exponents, divisor_exponents, min_integers = np.array(rows).T
        indices = self._shape_indices
        if (self._integers < min_integers[indices]).any():
            return None
        numbers: Array = self._integers * signs[indices]
        if not are_integers:
            multipliers = (10**multiplier_exponents).astype(np.float64)
            numbers = numbers * multipliers[indices] / (10**divisor_exponents)[indices]
        return numbers


def find_unit(text: str) -> str | None:
    """Return the unit or currency symbol of the number in `text`, "" if it has none, or None if there is no number."""
    text = _normalize_characters(text[: _MAX_LENGTH + 1])
    shape = text.encode().translate(_SHAPE_TABLE)
    layout = _find_layout(shape, ".") or _find_layout(shape, ",")
    return None if layout is None else text[layout.unit]


def is_self_explanatory(unit: str) -> bool:
    """Return whether `unit` is a currency symbol or a percent sign, which only a quantity has, unlike a word."""
    return bool(_SELF_EXPLANATORY_UNIT_PATTERN.fullmatch(unit))


def _is_unit_allowed(text_unit: str, unit: str) -> bool:
    return text_unit in (unit, "") or (not unit and is_self_explanatory(text_unit))


def _normalize_characters(text: str) -> str:
    if not unicodedata.is_normalized("NFKC", text):
        # Mark superscript digits first, because NFKC would turn 10² into 102.
        text = unicodedata.normalize("NFKC", re.sub("(?=[²³¹\u2070-\u2079])", "^", text))
    return text.replace("\u2212", "-").replace("\u2013", "-").replace("\u2019", "'")


@lru_cache(maxsize=4096)
def _find_layout(shape: bytes, decimal: str) -> _Layout | None:
    """Return the layout of a UTF-8 `shape`. A column has few shapes, so most cells need no regular expression."""
    match = _NUMBER_PATTERN.fullmatch(shape.decode())
    if match is None or not _MANTISSA_PATTERNS[decimal].fullmatch(match["mantissa"]):
        return None
    unit_groups = [name for name in ("currency", "symbol", "word") if match[name]]
    unit = match[unit_groups[0]] if unit_groups else ""
    sign = _SIGNS.get((match["prefix"] + match["suffix"]).replace(unit, "", 1).replace(" ", ""))
    if sign is None or (unit == "%" and (match["exponent"] or match["magnitude"])):
        return None

    exponent = "e-2" if unit == "%" else _MAGNITUDE_EXPONENTS.get((match["magnitude"] or "").strip().lower(), "")
    return _Layout(
        sign=sign,
        digits=slice(match.start("mantissa"), match.end("exponent" if match["exponent"] else "mantissa")),
        exponent=exponent,
        thousands_separators="".join(filter(match["mantissa"].__contains__, _THOUSANDS_SEPARATORS[decimal])),
        is_integer=not (exponent or match["exponent"] or decimal in match["mantissa"]),
        unit=slice(*match.span(unit_groups[0])) if unit_groups else slice(0),
    )
