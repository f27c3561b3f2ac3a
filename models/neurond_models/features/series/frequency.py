"""The spacing of time steps: infers it from times, counts the steps between times, and gives the next times."""

from typing import Annotated

import msgspec
import numpy as np

from neurond_models.data import Array
from neurond_models.features.series.times import KeyFormat

DAY_SECONDS = 86_400
WEEK_SECONDS = 7 * DAY_SECONDS
YEAR_SECONDS = 365.2425 * DAY_SECONDS
_MONTH_SECONDS = YEAR_SECONDS / 12
_UNIT_SECONDS = frozendict(week=WEEK_SECONDS, day=DAY_SECONDS, hour=3600, minute=60, second=1)
_MAX_SAMPLED_INTERVALS = 100_000
# An interval is a candidate for the step if at least this fraction of all intervals equals it.
_MIN_STEP_FRACTION = 0.05
# The deviation from a whole number of steps, in steps, that is put down to month lengths or an imprecise clock.
_STEP_TOLERANCE = 0.15
_ONE_DAY = np.timedelta64(1, "D")
_WORKWEEK = "1111100"
# With fewer rows, a weekday may be absent by chance.
_MIN_ROWS_FOR_WORKWEEK = 10
_MIN_ROWS_FOR_OTHER_WEEKS = 40


class Frequency(msgspec.Struct, frozen=True):
    """The fields are stored in version files.

    Attributes:
        step: The mean length of a time step: seconds for dates, otherwise in the units of the time column.
        is_date: Whether the times are dates.
        month_count: The calendar months in a step, or 0 if a step has a fixed length.
        weekmask: For business days, "1" or "0" for each day from Monday. Empty if no weekday is skipped.
        key_format: The format in which the time column had its dates, if they were integers.
        day_offset: The seconds to add to a time in UTC before taking its day.
    """

    step: Annotated[float, msgspec.Meta(gt=0)] = 1
    is_date: bool = False
    month_count: Annotated[int, msgspec.Meta(ge=0, le=120_000)] = 0
    weekmask: Annotated[str, msgspec.Meta(pattern=r"\A((?=0*1)[01]{7})?\Z")] = ""
    key_format: KeyFormat = ""
    day_offset: Annotated[int, msgspec.Meta(ge=0, le=DAY_SECONDS)] = 0

    @classmethod
    def infer(cls, times: Array, is_same_series: Array, key_format: KeyFormat) -> Frequency:
        """Return the frequency of `times`, which increase wherever `is_same_series` is true for 2 adjacent rows."""
        is_date = times.dtype.kind == "M"
        intervals = np.diff(convert_to_numbers(times))[is_same_series]
        if not len(intervals):
            return cls(DAY_SECONDS if is_date else 1, is_date, key_format=key_format)
        if len(intervals) > _MAX_SAMPLED_INTERVALS:
            intervals = np.random.default_rng(0).choice(intervals, _MAX_SAMPLED_INTERVALS)
        step = _find_step(intervals.round(6) if is_date else intervals)
        if not is_date:
            return cls(step)

        day_offset = _find_day_offset(times) if step >= DAY_SECONDS else 0
        month_count = round(step / _MONTH_SECONDS)
        is_fixed = len(intervals) > 2 and not (intervals % step).any() and _is_round_period(step)
        if month_count and not is_fixed and abs(step / _MONTH_SECONDS - month_count) < _STEP_TOLERANCE:
            return cls(month_count * _MONTH_SECONDS, True, month_count, key_format=key_format, day_offset=day_offset)
        weekmask = _find_weekmask(times + np.timedelta64(day_offset, "s")) if step == DAY_SECONDS else ""
        return cls(step, True, weekmask=weekmask, key_format=key_format, day_offset=day_offset)

    @property
    def calendar_seasons(self) -> tuple[int, ...]:
        """The time steps in each cycle of the calendar that has a whole number of them, shortest first."""
        if not self.is_date:
            return ()
        if self.month_count:
            step_counts = [12 / self.month_count]
        elif self.weekmask:
            step_counts = [self.weekmask.count("1"), 52 * self.weekmask.count("1")]
        else:
            # A year counts as 52 weeks, so that it keeps the weekday.
            cycles = [*sorted(_UNIT_SECONDS.values()), 52 * WEEK_SECONDS]
            step_counts = [seconds / self.step for seconds in cycles]
        return tuple(int(count) for count in step_counts if count >= 2 and count == int(count))

    def describe(self) -> str:
        """Return the length of a time step, such as "30 minutes"."""
        if not self.is_date:
            return f"{self.step:g}"
        count: float = self.month_count
        unit = "month"
        if self.weekmask:
            count = 1
            unit = "business day"
        elif not self.month_count:
            unit = next((name for name, seconds in _UNIT_SECONDS.items() if self.step % seconds == 0), "second")
            count = self.step / _UNIT_SECONDS[unit]
        return f"1 {unit}" if count == 1 else f"{count:g} {unit}s"

    def count_steps(self, earlier: Array, later: Array) -> Array:
        """Return the nearest whole number of steps from each of `earlier` to each of `later`, as float64."""
        if self.weekmask:
            # Counted from the next days, so that a skipped weekday is no step after the day before it.
            starts, stops = (self._convert_to_days(times) + _ONE_DAY for times in (earlier, later))
            return np.asarray(np.busday_count(starts, stops, self.weekmask), np.float64)
        step_counts: Array = np.rint((convert_to_numbers(later) - convert_to_numbers(earlier)) / self.step)
        return step_counts

    def extend_times(self, latest_times: Array, horizon: int) -> Array:
        """Return the next times of each series, shape (series_count, horizon).

        `latest_times` has the last few times of each series, oldest first, shape (series_count, time_count).
        """
        last_times = latest_times[:, -1:]
        steps = np.arange(1, horizon + 1)
        if not self.is_date:
            numbers: Array = last_times + self.step * steps
            is_integral = self.step % 1 == 0 and not (last_times % 1).any() and np.abs(numbers).max() < 2**53
            return numbers.astype(np.int64) if is_integral else numbers
        last_days = self._convert_to_days(last_times)
        if self.month_count:
            days = _extend_months(self._convert_to_days(latest_times), self.month_count * steps)
        elif self.weekmask:
            days = np.busday_offset(last_days, steps, "backward", self.weekmask)
        else:
            days = last_days + np.rint(1e6 * self.step * steps).astype("timedelta64[us]")
        times: Array = days + (last_times - last_days)
        return times

    def _convert_to_days(self, times: Array) -> Array:
        days: Array = (times + np.timedelta64(self.day_offset, "s")).astype("datetime64[D]")
        return days


def convert_to_numbers(times: Array) -> Array:
    """Return dates as seconds since 1970, and numbers unchanged."""
    if times.dtype.kind != "M":
        return times
    seconds: Array = times.astype(np.int64) / 1e6
    return seconds


def _find_step(intervals: Array) -> float:
    """Return the shortest frequent interval if most others are multiples of it, and otherwise the median."""
    lengths, counts = np.unique(intervals, return_counts=True)
    frequent_lengths = lengths[counts >= _MIN_STEP_FRACTION * len(intervals)]
    if len(frequent_lengths):
        ratios = intervals / frequent_lengths[0]
        if (np.abs(ratios - np.rint(ratios)) < _STEP_TOLERANCE).mean() > 0.8:
            intervals = intervals[np.rint(ratios) == 1]
    return float(np.quantile(intervals, 0.5, method="lower"))


def _is_round_period(seconds: float) -> bool:
    """Return whether `seconds` is a period that is used instead of months, such as 4 weeks or 30 days."""
    return seconds % WEEK_SECONDS == 0 or seconds % (30 * DAY_SECONDS) == 0


def _find_day_offset(times: Array) -> int:
    """Return 1 hour if daylight saving time moves `times` across midnight in UTC, as in London, and otherwise 0."""
    hours = times.astype("datetime64[h]").astype(np.int64) % 24
    return 3600 if np.flatnonzero(np.bincount(hours)).tolist() == [0, 23] else 0


def _find_weekmask(times: Array) -> str:
    weekdays = (times.astype("datetime64[D]").astype(np.int64) + 3) % 7  # 1970-01-01 was a Thursday
    weekmask = "".join("1" if count else "0" for count in np.bincount(weekdays, minlength=7))
    min_row_count = _MIN_ROWS_FOR_WORKWEEK if weekmask == _WORKWEEK else _MIN_ROWS_FOR_OTHER_WEEKS
    has_skipped_days = "0" in weekmask and np.ptp(times) >= np.timedelta64(7, "D")
    return weekmask if has_skipped_days and len(times) >= min_row_count else ""


def _extend_months(latest_days: Array, month_offsets: Array) -> Array:
    """Return the days that are `month_offsets` after each series' last, by the rule that its `latest_days` follow."""
    matches, candidates = _apply_month_rules(latest_days, month_offsets)
    # East of Greenwich, a local midnight is on the previous day in UTC.
    local_matches, local_candidates = _apply_month_rules(latest_days + _ONE_DAY, month_offsets)
    return np.select(
        [*matches, *local_matches], [*candidates, *(days - _ONE_DAY for days in local_candidates)], candidates[1]
    )


def _apply_month_rules(latest_days: Array, month_offsets: Array) -> tuple[list[Array], list[Array]]:
    """Return, for each rule for the day of a month, whether each series follows it, and the next days that it gives."""
    latest_months = latest_days.astype("datetime64[M]")
    day_offsets = (latest_days - latest_months).max(1, keepdims=True)  # a short month may have cut the others

    def apply_rules(months: Array) -> list[Array]:
        first_days = months.astype("datetime64[D]")
        last_days = (months + np.timedelta64(1, "M")).astype("datetime64[D]") - _ONE_DAY
        same_days = np.minimum(first_days + day_offsets, last_days)
        return [
            last_days,
            same_days,
            np.busday_offset(last_days, 0, "backward"),
            np.busday_offset(first_days, 0, "forward"),
        ]

    matches = [(days == latest_days).all(1, keepdims=True) for days in apply_rules(latest_months)]
    candidates = apply_rules(latest_months[:, -1:] + month_offsets.astype("timedelta64[M]"))
    return matches, candidates
