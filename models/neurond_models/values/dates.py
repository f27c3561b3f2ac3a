"""Parses formatted dates, such as 2024-01-31, 31/01/2024, 1/31/24 6:30 PM and 31 Jan 2024."""

import re
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache

DATE_ORDERS = ("dmy", "mdy", "ymd")
_MAX_LENGTH = 80

_MONTH_PREFIXES = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH_NAME = f"(?:{'|'.join(_MONTH_PREFIXES)})[a-z]*"
_MONTH_NUMBER = "(?:0[1-9]|1[0-2])"
_ORDINAL_SUFFIX = "(?:st|nd|rd|th)?"
_FLAGS = re.IGNORECASE | re.ASCII
_DAY_PATTERN = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(\d{{4}}|\d\d?|{_MONTH_NAME}){_ORDINAL_SUFFIX}([-/. 年]) ?"
    rf"(\d\d?|{_MONTH_NAME}){_ORDINAL_SUFFIX}[-/., 月] ?(\d{{4}}|\d\d?)日?",
    _FLAGS,
)
_MONTH_PATTERN = re.compile(rf"\d{{4}}[-/]{_MONTH_NUMBER}|{_MONTH_NUMBER}/\d{{4}}|{_MONTH_NAME}[- ]\d{{4}}", _FLAGS)
_TIME_PATTERN = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?[ \u202f]?([ap]\.?m\.?)? ?(?:z|utc|gmt)?(?:([+-])(\d\d):?(\d\d)?)?", _FLAGS
)
DATE_LIKE_PATTERN = re.compile(
    rf"(?:{_DAY_PATTERN.pattern}(?:[ t,]+{_TIME_PATTERN.pattern})?|{_MONTH_PATTERN.pattern})$", _FLAGS
)

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_MICROSECONDS_PER_DAY = 86_400_000_000


def parse_date(text: str, order: str) -> int | None:
    """Return the microseconds since 1970 in UTC, or None if `text` is not a date in `order`, such as "dmy".

    A leading 4-digit year or a month name determines the order of `text`, regardless of `order`.
    """
    if len(text) > _MAX_LENGTH:
        return None
    if text[:4].isdigit() and (microseconds := parse_iso_date(text)) is not None:
        return microseconds
    colon_index = text.find(":")
    if colon_index < 2:
        return _parse_day(text, order)
    time_start = colon_index - 2 if text[colon_index - 2].isdigit() else colon_index - 1
    day_text = text[:time_start].rstrip(" tT,")
    day_start = _parse_day(day_text, order) if len(day_text) < time_start else None
    if day_start is None:
        return None
    time_of_day = parse_time_of_day(text[time_start:])
    return None if time_of_day is None else day_start + time_of_day


def parse_iso_date(text: str) -> int | None:
    """Return the microseconds since 1970 in UTC, or None if `text` is not in ISO 8601."""
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        return None
    return (timestamp - (_EPOCH if timestamp.tzinfo is None else _UTC_EPOCH)) // _MICROSECOND


def parse_time_of_day(text: str) -> int | None:
    """Return the microseconds since midnight in UTC, or None if `text` is not a time such as 6:30 PM."""
    # These are the most common forms, and the pattern is 5 times slower.
    if text[2:6:3] == "::" and text[8:] in ("", " AM", " PM") and text < "24":
        try:
            clock = time.fromisoformat(text[:8])
        except ValueError:
            pass
        else:
            hour = clock.hour % 12 + (12 if text[9] == "P" else 0) if len(text) > 8 else clock.hour
            return ((hour * 60 + clock.minute) * 60 + clock.second) * 1_000_000

    match = _TIME_PATTERN.fullmatch(text)
    if match is None:
        return None
    hour_text, minute_text, second_text, meridiem, offset_sign, offset_hour, offset_minute = match.groups("0")
    hour = int(hour_text)
    minute = int(minute_text)
    second = float(second_text)
    if hour >= 24 or minute >= 60 or second >= 61:
        return None
    if meridiem != "0":
        hour = hour % 12 + (12 if meridiem[0] in "pP" else 0)
    if offset_sign != "0":
        minute -= int(offset_sign + offset_hour) * 60 + int(offset_sign + offset_minute)
    return round(((hour * 60 + minute) * 60 + second) * 1e6)


@lru_cache(maxsize=2**14)
def _parse_day(text: str, order: str) -> int | None:
    """Return the start of the day in microseconds since 1970. A month means its first day."""
    if match := _DAY_PATTERN.fullmatch(text):
        first, separator, second, third = match.groups()
        digit_counts = [len(token) if token.isdigit() else 0 for token in (first, second, third)]
        # 1.2.10 is a version and "1 2 10" is a list. With these separators, a date is zero-padded or has a long year.
        if separator in ". " and min(digit_counts) == 1 and max(digit_counts) < 4:
            return None
        if digit_counts[0] == 4:
            order = "ymd"
        elif not digit_counts[0]:
            order = "mdy"
        elif not digit_counts[1]:
            order = "dmy"
        tokens = dict(zip(order, (first, second, third), strict=True))
        return _compute_day_start(tokens["y"], tokens["m"], tokens["d"])
    if _MONTH_PATTERN.fullmatch(text):
        first, second = re.split("[-/ ]", text)
        is_year_first = len(first) == 4 and first.isdigit()
        return _compute_day_start(first, second, "1") if is_year_first else _compute_day_start(second, first, "1")
    return None


def _compute_day_start(year_text: str, month_text: str, day_text: str) -> int | None:
    """Return None if the day does not exist. Years with 2 digits are 1969 to 2068."""
    if len(year_text) < 2:
        return None
    year = int(year_text)
    if len(year_text) == 2:
        year += 2000 if year < 69 else 1900
    month = int(month_text) if month_text.isdigit() else _MONTH_PREFIXES.index(month_text[:3].lower()) + 1
    try:
        return (date(year, month, int(day_text)).toordinal() - _EPOCH.toordinal()) * _MICROSECONDS_PER_DAY
    except ValueError:
        return None
