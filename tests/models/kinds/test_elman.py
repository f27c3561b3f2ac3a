import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from neurond_models import version_file
from neurond_models.data import take_rows
from neurond_models.engine.layers.recurrent import MAX_GRADIENT_NORM
from neurond_models.errors import FailedPreconditionError, InvalidArgumentError, InvalidDataError
from neurond_models.specs import SOM, Elman
from neurond_models.versions.version import Version
from tests.models.samples import assert_same_arrays, build_table, train_version
from tests.models.test_golden_files import GOLDEN_DIRECTORY
from tests.support.reference_implementations import compute_numerical_gradient

TIME_STEPS = np.arange(240)
SEASONAL_SERIES = 50 + 10 * np.sin(TIME_STEPS * np.pi / 6) + np.random.default_rng(0).normal(0, 0.3, len(TIME_STEPS))
MONTHS = (np.datetime64("2000-01") + TIME_STEPS.astype("timedelta64[M]")).astype("datetime64[us]")
SMALL_SPEC = Elman(epochs=2, members=1, window=6, seasons=(12,))


def predict_next_values(weights, windows, activation=np.tanh):
    """Return the reference prediction for `windows` of shape (window_count, step_count, series_count)."""
    state = np.zeros((len(windows), len(weights["layer0.bias"])))
    for inputs in windows.swapaxes(0, 1):
        state = activation(
            inputs @ weights["layer0.weight"] + state @ weights["layer0.recurrent"] + weights["layer0.bias"]
        )
    return state @ weights["layer1.weight"] + weights["layer1.bias"]


@pytest.mark.parametrize(("series_count", "hidden", "is_clipped"), [(1, 16, False), (3, 5, False), (17, 19, True)])
def test_bptt_gradient_matches_clipped_finite_differences(series_count, hidden, is_clipped):
    rng = np.random.default_rng(1)
    series = rng.normal(size=(25, series_count))
    recurrent_weights = {
        "layer0.weight": rng.normal(0, 0.3, (series_count, hidden)),
        "layer0.recurrent": rng.normal(0, 0.3, (hidden, hidden)),
        "layer0.bias": rng.normal(0, 0.3, hidden),
    }
    output_weights = {
        "layer1.weight": rng.normal(0, 0.3, (hidden, series_count)),
        "layer1.bias": np.zeros(series_count),
    }
    windows = sliding_window_view(series, 4, 0)[:-1].swapaxes(1, 2)

    def compute_loss(weights):
        errors = predict_next_values(weights | output_weights, windows) - series[4:]
        return 0.5 * (errors**2).sum(1).mean()

    gradients = compute_numerical_gradient(compute_loss, recurrent_weights)
    gradient_norm = np.sqrt(sum((gradient**2).sum() for gradient in gradients.values()))
    assert (gradient_norm > MAX_GRADIENT_NORM) == is_clipped

    spec = Elman(epochs=1, members=1, window=4, hidden=hidden, encoding="none", differences=False, activation="tanh")
    version = train_version(series, spec=spec, weights=recurrent_weights | output_weights)
    tensors = version_file.read_tensors(version.to_bytes())
    for name, gradient in gradients.items():
        # After 1 step, Adam's first moment is 0.1 times the gradient.
        actual = 10 * tensors[f"state.{name}"][0]
        np.testing.assert_allclose(actual, gradient * min(1, MAX_GRADIENT_NORM / gradient_norm), atol=1e-5)


@pytest.mark.parametrize("differences", [False, True])
def test_exported_weights_reproduce_forecast(differences):
    series = np.c_[SEASONAL_SERIES, 1000 - 3 * np.roll(SEASONAL_SERIES, 2)]
    version = train_version(series, spec=Elman(epochs=5, members=1, window=6, differences=differences, encoding="none"))
    weights = version.get_weights()
    extended_series = series
    for _ in range(4):
        window = np.diff(extended_series[-6:], axis=0) if differences else extended_series[-6:]
        next_values = predict_next_values(weights, window[None], lambda z: z.clip(0))
        if differences:
            next_values += extended_series[-1]
        extended_series = np.r_[extended_series, next_values]
    forecast = version.forecast(series, 4)
    np.testing.assert_allclose(forecast.values, extended_series[-4:], rtol=1e-5)
    np.testing.assert_array_equal(forecast.baseline, series[-12:-8])
    np.testing.assert_array_equal(weights["encoder.recent"], series[-206:])


@pytest.mark.parametrize("slope", [0, 0.5])
def test_forecast_tracks_seasonality_with_or_without_trend(slope):
    series = SEASONAL_SERIES + slope * TIME_STEPS
    version = train_version(series[:-24], spec=Elman())
    assert version.summary.spec.seasons == (12,)
    assert version.summary.metrics["rmse"] < 0.6
    assert np.abs(version.forecast(series[:-24], 24).values - series[-24:]).max() < 3


def test_long_forecast_of_exponential_growth_is_bounded():
    series = 1.05 ** TIME_STEPS[:60]
    version = train_version(series, spec=Elman(members=1, validation=0))
    assert series[-1] < version.forecast(series, 1000).values.max() < 200 * series[-1]


def test_latest_values_are_held_out_then_included_in_final_fit():
    series = np.r_[SEASONAL_SERIES[:192], np.resize([20.0, 80, 50], 48)]
    version = train_version(series, spec=Elman(window=10, seasons=(), members=1))
    assert version.summary.measured_on.startswith("48 held-out rows, the latest of each series")
    assert version.summary.baseline["rmse"] == pytest.approx(np.sqrt(np.mean(np.diff(series)[-48:] ** 2)))
    assert version.evaluate(series[-58:]).metrics["rmse"] < version.summary.metrics["rmse"] / 2


def test_validation_data_metrics_match_evaluate():
    version = train_version(SEASONAL_SERIES[:200], validation_data=SEASONAL_SERIES[200:], spec=SMALL_SPEC)
    assert version.summary.metrics["mase"] == pytest.approx(version.evaluate(SEASONAL_SERIES[200:]).metrics["mase"])


@pytest.mark.parametrize("arguments", [{}, {"target": ["sales"]}, {"target": ["Sales"], "time": "when"}])
@pytest.mark.parametrize("times", [MONTHS, 1800 + TIME_STEPS], ids=["months", "years"])
def test_reversed_table_is_sorted_by_time_column(times, arguments):
    table = build_table(when=times, sales=SEASONAL_SERIES, note=["x"] * len(SEASONAL_SERIES))
    reversed_table = take_rows(table, TIME_STEPS[::-1])
    table_version = train_version(reversed_table, spec=SMALL_SPEC, **arguments)
    array_version = train_version(SEASONAL_SERIES, spec=SMALL_SPEC)
    assert [column.role for column in table_version.summary.columns] == ["time", "feature", "ignored"]
    assert_same_arrays(table_version.get_weights(), array_version.get_weights())
    np.testing.assert_array_equal(
        table_version.forecast(reversed_table, 2).values, array_version.forecast(SEASONAL_SERIES, 2).values, strict=True
    )
    assert_same_arrays(
        train_version(reversed_table, parent=table_version).get_weights(),
        train_version(SEASONAL_SERIES, parent=array_version).get_weights(),
    )


def test_groups_are_independent_series():
    sales = np.c_[SEASONAL_SERIES[:120], -SEASONAL_SERIES[120:]].ravel()
    table = build_table(shop=["b", "a"] * 120, when=MONTHS[:120].repeat(2), sales=sales)
    version = train_version(table, group=["shop"], spec=SMALL_SPEC)
    assert version.evaluate(table).rows == 2 * (120 - 6)
    forecast = version.forecast(table, 3)
    assert forecast.groups.tolist() == ["a", "b"]
    np.testing.assert_array_equal(forecast.values[1], version.forecast(SEASONAL_SERIES[:120], 3).values, strict=True)
    with pytest.raises(InvalidDataError, match=r"same time.*`group`"):
        train_version(table, spec=SMALL_SPEC)


@pytest.mark.parametrize("arguments", [{}, {"ignore": ["when"]}])
def test_business_days_are_sorted_even_if_ignored(arguments):
    days = np.busday_offset("2024-01-02", TIME_STEPS, holidays=["2024-03-29", "2024-04-01"]).astype("datetime64[us]")
    newest_first = build_table(when=days[::-1], price=100.0 + TIME_STEPS[::-1])
    forecast = train_version(newest_first, spec=Elman(members=1), **arguments).forecast(newest_first, 3)
    np.testing.assert_allclose(forecast.values, [340, 341, 342], atol=1)
    assert np.datetime_as_string(forecast.times, "D").tolist() == ["2024-12-05", "2024-12-06", "2024-12-09"]


def test_version_of_earlier_release_can_be_updated_and_has_no_interval():
    parent = Version.from_bytes((GOLDEN_DIRECTORY / "elman.safetensors").read_bytes())
    history = parent.get_weights()["encoder.recent"]
    with pytest.raises(FailedPreconditionError, match="retrain"):
        parent.forecast(history, interval=0.8)
    child = train_version(history, parent=parent, spec=Elman(learning_rate=1e-9))
    np.testing.assert_allclose(child.forecast(history, 3).values, parent.forecast(history, 3).values, rtol=1e-4)


def test_invalid_horizon_and_method_are_rejected():
    version = train_version(build_table(when=MONTHS, sales=SEASONAL_SERIES), spec=SMALL_SPEC)
    for horizon in (0, 10_001):
        with pytest.raises(InvalidArgumentError, match="horizon"):
            version.forecast(SEASONAL_SERIES, horizon)
    with pytest.raises(FailedPreconditionError, match="use forecast"):
        version.predict(SEASONAL_SERIES[:, None])
    with pytest.raises(FailedPreconditionError, match="elman"):
        train_version(SEASONAL_SERIES, spec=SOM()).forecast(SEASONAL_SERIES)


@pytest.mark.parametrize("series", [[7.0] * 3, [7.0] * 40, list(range(40))], ids=["short", "constant", "linear"])
def test_forecast_extrapolates_constant_or_linear_series(series):
    forecast = train_version(build_table(sales=series), spec=Elman()).forecast(np.array(series))
    assert forecast.values[0] == pytest.approx(2 * series[-1] - series[-2], abs=0.01)
