"""Sorting and grouping of the rows of a history, and the inference of its frequency and seasons."""

import numpy as np
import pandas as pd
import pytest

from neurond_models.errors import InvalidDataError
from neurond_models.features.column_encoders import NumberEncoder
from neurond_models.features.schema import Schema
from neurond_models.features.series.covariates import SeriesSchema
from neurond_models.features.series.panel import Panel
from neurond_models.features.series.seasons import select_seasons
from neurond_models.results import ColumnInfo
from tests.models.samples import build_table

NAME_VARIANTS = pytest.mark.parametrize(
    ("training_name", "history_name"),
    [("key", " KEY"), ("sort key", "sort\xa0key"), ("cl\xe9", "cle\u0301")],
    ids=["case", "no-break space", "decomposed accent"],
)


def read_panel(role, name, **cells):
    """Return the series "sales" in `cells`, for a model whose column `name` has `role`."""
    columns = [ColumnInfo("sales", "number", "feature"), ColumnInfo(name, "number", role)]
    return Panel.from_data(build_table(**cells), SeriesSchema(Schema((NumberEncoder("sales"),)), ()), columns, None)


def read_timeline(times):
    return read_panel("time", "when", when=np.asarray(times), sales=np.zeros(len(times))).timeline


@NAME_VARIANTS
def test_from_data_sorts_by_time_column_with_equivalent_name(training_name, history_name):
    panel = read_panel("time", training_name, sales=[30, 10, 20], **{history_name: [3, 1, 2]})
    assert panel.values[:-1, 0].tolist() == [10, 20, 30]


@NAME_VARIANTS
def test_from_data_splits_by_group_column_with_equivalent_name(training_name, history_name):
    panel = read_panel("group", training_name, sales=[1, 2, 3], **{history_name: ["b", "a", "b"]})
    assert panel.timeline.keys.texts.tolist() == [["a"], ["b"]]
    assert panel.timeline.lengths.tolist() == [1, 2]
    assert panel.values[:-1, 0].tolist() == [2, 1, 3]


@pytest.mark.parametrize("time_name", ["day", "SALES"])
def test_from_data_preserves_row_order_when_time_column_is_absent(time_name):
    panel = read_panel("time", time_name, sales=[30, 10, 20])
    assert panel.timeline.times is None
    assert panel.values[:-1, 0].tolist() == [30, 10, 20]


def test_from_data_raises_when_time_column_is_ambiguous():
    with pytest.raises(InvalidDataError, match="no column 'day'"):
        read_panel("time", "day", sales=[1, 2], Day=[1, 2], DAY=[2, 1])


@pytest.mark.parametrize(
    ("frequency", "season"),
    [
        *[("min", 60), ("15min", 96), ("30min", 48), ("h", 24), ("D", 7), ("B", 5), ("W", 52), ("28D", 13)],
        *[("MS", 12), ("ME", 12), ("BME", 12), ("BMS", 12), ("QS", 4), ("QE", 4), ("YS", None), ("YE", None)],
    ],
)
def test_dates_with_gaps_give_steps_season_and_next_dates(frequency, season):
    dates = pd.date_range("2019-01-01", periods=75, freq=frequency, unit="us").to_numpy()
    kept_steps = np.delete(np.arange(60), [7, 20, 21, 22, 58])
    panel = read_panel("time", "when", when=dates[kept_steps][::-1], sales=np.zeros(len(kept_steps)))
    timeline = panel.timeline
    np.testing.assert_array_equal(timeline.positions - timeline.positions[0], kept_steps)
    np.testing.assert_array_equal(timeline.extend_times(15), [dates[60:]])
    assert select_seasons(panel)[:1] == ((season,) if season else ())


@pytest.mark.parametrize(
    ("frequency", "format_dates"),
    [
        ("D", lambda dates: dates.strftime("%Y%m%d").astype(int)),
        ("D", lambda dates: dates.strftime("%Y%m%d")),
        ("h", lambda dates: dates.strftime("%Y%m%d%H").astype(int)),
        ("30min", lambda dates: dates.strftime("%Y%m%d%H%M").astype(int)),
        ("10s", lambda dates: dates.strftime("%Y%m%d%H%M%S").astype(int)),
        ("QS", lambda dates: 10 * dates.year + dates.quarter),
        ("h", lambda dates: dates.astype(str)),
        ("MS", lambda dates: dates.strftime("%Y%m").astype(int)),
        ("MS", lambda dates: dates.to_period("M").astype(str)),
        ("QS", lambda dates: dates.to_period("Q").astype(str)),
        ("W-MON", lambda dates: dates.to_period("W").astype(str)),
        ("W-MON", lambda dates: dates.strftime("%G%V").astype(int)),
        ("W-MON", lambda dates: dates.strftime("%G-W%V")),
    ],
)
def test_calendar_keys_and_periods_are_dates(frequency, format_dates):
    dates = pd.date_range("2019-12-30", periods=65, freq=frequency, unit="us")
    timeline = read_timeline(format_dates(dates[:60]))
    assert (np.diff(timeline.positions) == 1).all()
    np.testing.assert_array_equal(timeline.extend_times(5), [dates[60:].to_numpy()])


@pytest.mark.parametrize("time_zone", ["Europe/London", "Europe/Berlin", "America/New_York"])
@pytest.mark.parametrize(
    ("frequency", "end"), [("B", "2024-05-03"), ("MS", "2024-09-01"), ("ME", "2024-09-30"), ("BME", "2024-09-30")]
)
def test_daylight_saving_time_causes_no_gap_or_wrong_date(time_zone, frequency, end):
    dates = pd.date_range(end=end, periods=65, freq=frequency, tz=time_zone, unit="us").tz_convert(None).to_numpy()
    timeline = read_timeline(dates[:60])
    assert (np.diff(timeline.positions) == 1).all()
    np.testing.assert_array_equal(timeline.extend_times(5), [dates[60:]])


def test_drifting_clock_has_no_false_gaps():
    seconds = np.random.default_rng(0).integers(58, 64, 500).cumsum()
    timeline = read_timeline(np.delete(seconds, 100).astype("datetime64[s]"))
    assert np.flatnonzero(np.diff(timeline.positions) > 1).tolist() == [99]


def test_long_gap_is_read_as_missing_values_without_allocating_it():
    panel = read_panel("time", "when", when=[-(10**15), 1, 2, 3, 5, 6], sales=[0, 1, 2, 3, 5, 6])
    values = panel.read_values(panel.timeline.end_positions - 7, 8)
    np.testing.assert_array_equal(values.ravel(), [np.nan, 1, 2, 3, np.nan, 5, 6, np.nan])


@pytest.mark.parametrize(("period", "expected"), [(4, (4,)), (12, (12,)), (24, (24, 168)), (17, (17,)), (None, ())])
def test_season_is_detected_without_dates(period, expected):
    rng = np.random.default_rng(0)
    values = rng.normal(size=600).cumsum() / 3
    if period:
        values += np.resize(rng.normal(0, 2, period), 600)
    assert select_seasons(read_panel("time", "when", sales=values)) == expected
