"""The pipeline for series under both of its kinds, and what only Forecaster does."""

from functools import cache

import numpy as np
import pytest

from neurond_models.data import Column, take_rows
from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_models.specs import Elman, Forecaster
from tests.models.samples import build_table, train_version

HORIZON = 7
SERIES_COUNT = 12
DAY_COUNT = 91
DAYS = np.datetime64("2024-01-01", "us") + np.arange(DAY_COUNT + HORIZON).astype("timedelta64[D]")
WEEKLY_PATTERN = np.array([0.8, 0.9, 0.9, 1, 1.2, 1.5, 0.7])
ROLES = {"target": ["units"], "time": "day", "group": ["shop"]}
SPECS = {
    "forecaster": Forecaster(horizon=HORIZON, members=1, epochs=1),
    "elman": Elman(horizon=HORIZON, members=1, epochs=5),
    "promotions": Forecaster(horizon=HORIZON, members=1, epochs=1, covariates=("promotion",)),
}
parametrize_kinds = pytest.mark.parametrize("kind", ["forecaster", "elman"])


def make_sales(promotion_effect=0):
    """Return the history and the next rows of shops whose sales range from 10 to 10**12."""
    rng = np.random.default_rng(0)
    shape = (SERIES_COUNT, len(DAYS))
    promotions = rng.random(shape) < 0.2
    rates = np.resize(WEEKLY_PATTERN, len(DAYS)) + promotion_effect * promotions + rng.normal(0, 0.05, shape)
    table = build_table(
        shop=np.arange(10, 10 + SERIES_COUNT).repeat(len(DAYS)),
        day=np.tile(DAYS, SERIES_COUNT),
        units=(rates * 10.0 ** np.arange(1, 1 + SERIES_COUNT)[:, None]).ravel(),
        promotion=promotions.ravel(),
    )
    is_history = table["day"].values < DAYS[DAY_COUNT]
    return take_rows(table, is_history), take_rows(table, ~is_history)


HISTORY, NEXT_ROWS = make_sales()
ACTUAL = NEXT_ROWS["units"].values.reshape(SERIES_COUNT, HORIZON)


@cache
def train_kind(kind):
    history, _ = make_sales(promotion_effect=kind == "promotions")
    return train_version(history, spec=SPECS[kind], **ROLES)


@pytest.mark.parametrize(("kind", "max_ratio"), [("forecaster", 0.9), ("elman", 1.02)])
def test_error_relative_to_seasonal_naive_is_low_on_series_of_any_scale(kind, max_ratio):
    version = train_kind(kind)
    forecast = version.forecast(HISTORY, interval=0.8)
    assert np.abs(forecast.values / ACTUAL - 1).mean() < max_ratio * np.abs(forecast.baseline / ACTUAL - 1).mean()
    assert np.abs(forecast.values / ACTUAL - 1).max() < 0.3
    assert 0.65 < ((forecast.lower <= ACTUAL) & (forecast.upper >= ACTUAL)).mean() < 0.95
    np.testing.assert_array_equal(forecast.times, np.tile(DAYS[DAY_COUNT:], (SERIES_COUNT, 1)))
    summary = version.summary
    assert summary.metrics["mase"] < max_ratio * summary.baseline["mase"]
    assert 0.7 < summary.metrics["coverage"] < 0.9
    assert "1 to 7 steps ahead" in summary.measured_on
    assert any("retrained on all rows" in note for note in summary.notes)


@parametrize_kinds
@pytest.mark.parametrize("value", [0, 7, -7])
def test_interval_of_constant_history_has_width_that_decreases_with_length(kind, value):
    short, long = (train_kind(kind).forecast(build_table(units=[value] * count), interval=0.8) for count in (3, 60))
    assert (long.values == value).all()
    assert (np.diff([short.lower, long.lower, long.values], axis=0) >= 0).all()
    assert (np.diff([long.values, long.upper, short.upper], axis=0) > 0).all()


def test_decreasing_years_without_time_column_are_rejected():
    months = np.arange(36)[::-1]
    table = build_table(year=2020 + months // 12, month=1 + months % 12, units=months * 1.5)
    with pytest.raises(InvalidDataError, match="years in column 'year' decrease"):
        train_version(table, spec=SPECS["forecaster"], target=["units"])


@parametrize_kinds
def test_wider_interval_contains_narrower_interval(kind):
    narrow, wide = (train_kind(kind).forecast(HISTORY, interval=interval) for interval in (0.5, 0.995))
    assert (np.diff([wide.lower, narrow.lower, narrow.values, narrow.upper, wide.upper], axis=0) > 0).all()


@parametrize_kinds
def test_forecast_is_independent_of_other_series_in_call_and_of_their_units(kind):
    expected = train_kind(kind).forecast(HISTORY).values
    alone = train_kind(kind).forecast(take_rows(HISTORY, slice(DAY_COUNT, 2 * DAY_COUNT))).values
    np.testing.assert_array_equal(alone[0], expected[1])

    factors = np.where(HISTORY["shop"].values == 10, 1, 2.0**-20)
    rescaled = HISTORY | {"units": Column(HISTORY["units"].values * factors)}
    actual = train_version(rescaled, spec=SPECS[kind], **ROLES).forecast(rescaled).values
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-6)


@parametrize_kinds
def test_gaps_missing_values_and_short_series_are_masked(kind):
    rng = np.random.default_rng(1)
    shops = HISTORY["shop"].values
    is_last_day = HISTORY["day"].values == DAYS[DAY_COUNT - 1]
    is_kept = np.where(shops == 11, HISTORY["day"].values >= DAYS[DAY_COUNT - 3], rng.random(len(shops)) > 0.1)
    is_missing = (shops == 12) | ((rng.random(len(shops)) < 0.1) & (shops != 11))
    units = Column(np.where(is_missing, np.nan, HISTORY["units"].values))
    history = take_rows(HISTORY | {"units": units}, rng.permutation(np.flatnonzero(is_kept | is_last_day)))

    forecast = train_version(history, spec=SPECS[kind], **ROLES).forecast(history, interval=0.8)
    assert np.abs(forecast.values / ACTUAL - 1)[3:].mean() < 0.07
    assert ((forecast.values[1] > 40) & (forecast.values[1] < 200)).all()
    assert np.isnan(forecast.values[2]).all()
    assert forecast.warnings == ("the series shop='12' has no value of 'units', so its forecast is NaN",)


@pytest.mark.parametrize("spec_type", [Forecaster, Elman])
def test_series_that_was_never_negative_is_not_forecast_below_zero(spec_type):
    falling = np.arange(40.0)[::-1]
    version = train_version(falling, spec=spec_type(horizon=6, members=1))
    forecast = version.forecast(falling, interval=0.9)
    assert (forecast.values.min(), forecast.lower.min()) == (0, 0)
    assert version.forecast(falling - 1).values[-1] < -3
    allowing_version = train_version(falling, spec=spec_type(horizon=6, members=1, allow_negative=True))
    assert allowing_version.forecast(falling).values[-1] < -3


def test_rows_after_last_value_are_not_held_out_and_line_continues():
    version = train_version(np.r_[np.arange(50.0), [np.nan] * 30], spec=SPECS["forecaster"])
    assert version.summary.measured_on.startswith("10 held-out rows")
    np.testing.assert_allclose(version.forecast(np.arange(50.0)).values, np.arange(50, 57), atol=0.2)


def test_evaluate_computes_mase_over_whole_horizon():
    version = train_kind("forecaster")
    history_length = version.summary.spec.window
    days = HISTORY["day"].values
    evaluation = version.evaluate(take_rows(HISTORY, days < DAYS[history_length + HORIZON]))
    forecast = version.forecast(take_rows(HISTORY, days < DAYS[history_length]))

    units = HISTORY["units"].values.reshape(SERIES_COUNT, DAY_COUNT)
    history, actual, _ = np.hsplit(units, [history_length, history_length + HORIZON])
    scales = np.abs(history[:, 7:] - history[:, :-7]).mean(1, keepdims=True)
    assert evaluation.rows == actual.size
    assert evaluation.metrics["mase"] == pytest.approx(np.mean(np.abs(actual - forecast.values) / scales))
    assert evaluation.baseline["mase"] == pytest.approx(np.mean(np.abs(actual - history[:, -7:]) / scales))


def test_validation_data_continues_training_rows():
    version = train_version(HISTORY, validation_data=NEXT_ROWS, spec=SPECS["forecaster"], **ROLES)
    assert version.summary.metrics["mae"] == pytest.approx(np.abs(version.forecast(HISTORY).values - ACTUAL).mean())


def test_update_on_few_rows_keeps_accuracy_and_intervals():
    parent = train_kind("forecaster")
    expected = parent.forecast(HISTORY, interval=0.8)
    actual = train_version(NEXT_ROWS, parent=parent, target=["units"]).forecast(HISTORY, interval=0.8)
    np.testing.assert_allclose(actual.values, expected.values, rtol=0.05)
    np.testing.assert_allclose(actual.upper, expected.upper, rtol=0.05)


def test_future_covariates_are_matched_by_key_and_time():
    history, next_rows = make_sales(promotion_effect=1)
    future = {name: column for name, column in next_rows.items() if name != "units"}
    forecast = train_kind("promotions").forecast(history, future=take_rows(future, np.s_[::-1]))
    assert np.abs(forecast.values.ravel() / next_rows["units"].values - 1).mean() < 0.07


@pytest.mark.parametrize(
    ("future", "message"),
    [
        (None, "`future` is required.*'promotion'"),
        ({"day": NEXT_ROWS["day"]}, "future: .*no column 'promotion'"),
        (take_rows(NEXT_ROWS, np.s_[:-1]), "'promotion' for the series shop='21' at 2024-04-07"),
        (take_rows(NEXT_ROWS, np.s_[HORIZON:]), "'promotion' for the series shop='10' at 2024-04-01"),
    ],
)
def test_absent_covariates_are_named(future, message):
    with pytest.raises(InvalidDataError, match=message):
        train_kind("promotions").forecast(HISTORY, future=future)


def test_invalid_arguments_and_histories_are_rejected():
    version = train_kind("forecaster")
    for arguments in ({"horizon": 8}, {"interval": 80}, {"future": NEXT_ROWS}):
        with pytest.raises(InvalidArgumentError, match=next(iter(arguments))):
            version.forecast(HISTORY, **arguments)
    with pytest.raises(InvalidDataError, match="same time, 2024-01-02, in the series shop='10'"):
        version.forecast(take_rows(HISTORY, np.array([0, 1, 1, 2])))
    with pytest.raises(InvalidDataError, match="time step is 1 day"):
        version.forecast(build_table(day=np.arange(9).astype("datetime64[h]"), units=np.ones(9)))
