"""Parses clock times and durations, such as 10:47:42, 6:30 PM, 2 days 03:00:00, PT90S and 1h 30m, as seconds."""

import re
from collections.abc import Iterable

from neurond_models.data import ValueFormat
from neurond_models.values.dates import parse_time_of_day

# The units of a column of clock times or durations. They differ in the meaning of a cell with 2 fields, such as 12:30.
HOURS_AND_MINUTES = "h:mm"
MINUTES_AND_SECONDS = "m:ss"
CLOCK_UNITS = (HOURS_AND_MINUTES, MINUTES_AND_SECONDS)
# The format of a typed time or duration, which is converted to seconds.
SECONDS_FORMAT = ValueFormat(decimal=".", unit=HOURS_AND_MINUTES)

_MAX_LENGTH = 80
_UNIT_NAMES = {
    604_800: "w wk week weeks",
    86_400: "d day days",
    3600: "h hr hrs hour hours",
    60: "m min mins minute minutes",
    1: "s sec secs second seconds",
    1e-3: "ms",
    1e-6: "us µs",
    1e-9: "ns",
}
_SECONDS_BY_NAME = {name: seconds for seconds, names in _UNIT_NAMES.items() for name in names.split()}
# The length in seconds of a column's unit. On its own, "m" more often means meters.
SECONDS_PER_UNIT = {name: seconds for name, seconds in _SECONDS_BY_NAME.items() if name != "m"}

_CLOCK_PATTERN = re.compile(r"(?:(-?\d+) days?,? \+?)?(-?)(\d{1,6}):([0-5]\d)(?::([0-5]\d))?(\.\d+)?", re.ASCII)
# The same groups for 1.02:03:04, which is how .NET writes days, and for 14h30.
_OTHER_CLOCK_PATTERN = re.compile(r"(?:(\d+)\.(?=.{5}:))?()(\d\d?)[:h]([0-5]\d)(?::([0-5]\d)(\.\d+)?)?", re.ASCII)
_AMOUNT = r"\d+(?:\.\d+)?"
_ISO_PATTERN = re.compile(
    rf"-?P(?=.*T\d|\d+D$)(?:{_AMOUNT}D)?(?:T(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?", re.ASCII
)
_TERM_PATTERN = re.compile(rf"({_AMOUNT}) ?({'|'.join(sorted(_SECONDS_BY_NAME, key=len, reverse=True))})", re.ASCII)
_TERMS_PATTERN = re.compile(rf"-?(?:{_TERM_PATTERN.pattern},? ?)+", re.ASCII)


def parse_duration(text: str, unit: str = HOURS_AND_MINUTES) -> float | None:
    """Return the seconds of a duration, or since midnight, or None if `text` is neither."""
    if len(text) > _MAX_LENGTH:
        return None
    if match := _CLOCK_PATTERN.fullmatch(text) or _OTHER_CLOCK_PATTERN.fullmatch(text):
        days, sign, first, second, third, fraction = match.groups("")
        seconds = int(first) * 60 + int(second)
        if third or not (fraction or unit == MINUTES_AND_SECONDS):
            seconds = seconds * 60 + int(third or 0)
        # Integer microseconds give the same float as a typed duration.
        microseconds = seconds * 1_000_000 + round(float(fraction or 0) * 1e6)
        return (int(days or 0) * 86_400_000_000 + (-microseconds if sign else microseconds)) / 1e6
    if _ISO_PATTERN.fullmatch(text) or _TERMS_PATTERN.fullmatch(text):
        terms = _TERM_PATTERN.findall(text.lower())
        microseconds = sum(round(float(amount) * _SECONDS_BY_NAME[name] * 1e6) for amount, name in terms)
        return (-microseconds if text[0] == "-" else microseconds) / 1e6
    time_of_day = parse_time_of_day(text)
    return None if time_of_day is None else time_of_day / 1e6


def is_iso_duration(text: str) -> bool:
    return bool(_ISO_PATTERN.fullmatch(text))


def infer_clock_unit(cells: Iterable[str]) -> str:
    """Return minutes and seconds if a cell with 2 fields cannot be a time of day, as 59:30 and 1:23.4 cannot."""
    for cell in cells:
        if cell.count(":") == 1 and (match := _CLOCK_PATTERN.fullmatch(cell)) and (match[6] or int(match[3]) > 24):
            return MINUTES_AND_SECONDS
    return HOURS_AND_MINUTES
