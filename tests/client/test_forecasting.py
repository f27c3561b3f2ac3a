"""Forecasting through the SDK, the command line and plain gRPC."""

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import neurond
from neurond.cli import neurond as neurond_command
from neurond.methods import inference
from neurond.v1 import service_pb2

DAYS = pd.date_range("2024-01-01", periods=45, unit="us")
ALL_ROWS = pd.MultiIndex.from_product([["a", "b,c"], [7, 8], DAYS], names=["Store", "Item", "Date"]).to_frame(False)
ALL_ROWS["Promotion"] = np.random.default_rng(0).random(len(ALL_ROWS)) < 0.3
ALL_ROWS["Units"] = ALL_ROWS["Item"] + ALL_ROWS["Date"].dt.day_of_week + 5.0 * ALL_ROWS["Promotion"]
HISTORY = ALL_ROWS[ALL_ROWS["Date"] < DAYS[42]]
NEXT_ROWS = ALL_ROWS[ALL_ROWS["Date"] >= DAYS[42]].reset_index(drop=True)
PLANNED = NEXT_ROWS.drop(columns="Units")
ROLES = {"target": "Units", "time": "Date", "group": ["Store", "Item"]}
FAST_OPTIONS = {"horizon": 3, "members": 1, "epochs": 1}
SPEC = neurond.Forecaster(covariates=("Promotion",), **FAST_OPTIONS)


def test_forecast_has_keys_and_dates_and_matches_local_model(client, model_name, tmp_path):
    model = client.train(model_name, HISTORY, spec=SPEC, **ROLES)
    assert model.spec.covariates == ("Promotion",)
    table = client.forecast(model_name, HISTORY, future=PLANNED, interval=0.8).to_pandas()
    assert list(table) == ["Store", "Item", "Date", "step", "prediction", "lower", "upper", "baseline"]
    pd.testing.assert_frame_equal(table[["Store", "Item", "Date"]], PLANNED[["Store", "Item", "Date"]])
    np.testing.assert_allclose(table["prediction"], NEXT_ROWS["Units"], atol=0.5)

    client.export_model(model_name, tmp_path / "model.safetensors")
    local_model = neurond.load(tmp_path / "model.safetensors")
    history = HISTORY.set_index(["Store", "Item", "Date"])
    pd.testing.assert_frame_equal(local_model.forecast(history, future=PLANNED, interval=0.8).to_pandas(), table)
    with pytest.raises(neurond.InvalidDataError, match=r"future.*'Promotion'"):
        client.forecast(model_name, HISTORY, future=PLANNED.drop(columns="Promotion"))


def test_forecast_in_chunks_matches_1_call(client, model_name, monkeypatch):
    client.train(model_name, HISTORY, spec=SPEC, **ROLES)
    history = HISTORY.sample(frac=1, random_state=0)
    futures = (PLANNED[::-1], {"Promotion": [True, False, False]})
    expected = [client.forecast(model_name, history, future=future, interval=0.8).to_pandas() for future in futures]
    monkeypatch.setattr(inference, "MAX_CHUNK_ROWS", 1)
    for future, table in zip(futures, expected, strict=True):
        actual = client.forecast(model_name, history, future=future, interval=0.8).to_pandas()
        pd.testing.assert_frame_equal(actual, table, check_exact=True)
    with pytest.raises(neurond.InvalidDataError, match="row 168, column 'Date': row 167 has the same time"):
        client.forecast(model_name, pd.concat([HISTORY, HISTORY[-1:]]), future=PLANNED)
    with pytest.raises(neurond.InvalidDataError, match="future: row 12, column 'Date': row 11 has the same time"):
        client.forecast(model_name, history, future=pd.concat([PLANNED, PLANNED[-1:]]))
    with pytest.raises(neurond.InvalidDataError, match="no value of 'Promotion' for the series Store='b,c', Item='7'"):
        client.forecast(model_name, history, future=PLANNED[:6])


def test_forecast_that_exceeds_a_limit_is_split_by_series(client, model_name, start_server, tmp_path):
    client.train(model_name, HISTORY, spec=neurond.Forecaster(**FAST_OPTIONS), **ROLES)
    client.export_model(model_name, tmp_path / "model.safetensors")
    small_client = start_server("--max-pending-mib", 8).create_client()
    small_client.import_model(model_name, tmp_path / "model.safetensors")
    history = pd.concat([HISTORY.assign(Item=HISTORY["Item"] + 2 * index) for index in range(200)])
    expected = client.forecast(model_name, history).to_pandas()
    pd.testing.assert_frame_equal(small_client.forecast(model_name, history).to_pandas(), expected)


@pytest.mark.parametrize(
    "index", [pd.date_range("2020-01-31", periods=43, freq="ME"), pd.period_range("2010Q1", periods=43, freq="Q")]
)
def test_pandas_index_orders_series_and_gives_dates(client, model_name, index):
    newest_first = pd.Series(np.arange(40.0), index[:40])[::-1]
    client.train(model_name, newest_first, spec=neurond.Forecaster(**FAST_OPTIONS))
    forecast = client.forecast(model_name, newest_first)
    assert forecast.values[0] == pytest.approx(40, abs=1)
    expected_dates = index[40:].to_timestamp() if isinstance(index, pd.PeriodIndex) else index[40:]
    np.testing.assert_array_equal(forecast.times, expected_dates.to_numpy())


def test_if_better_compares_mase_on_same_values(client, model_name):
    client.train(model_name, HISTORY, spec=neurond.Elman(members=1, epochs=1), **ROLES)
    model = client.train(model_name, HISTORY, spec=SPEC, validation_data=NEXT_ROWS, promote="if_better", **ROLES)
    assert (model.promoted, model.comparison.metric) == (True, "mase")


def test_tune_scores_trials_by_mase(client, model_name):
    model = client.tune(model_name, HISTORY, spec=neurond.Forecaster(**FAST_OPTIONS), trials=2, **ROLES)
    assert model.leaderboard.metric == "mase"
    assert all(trial.score > 0 for trial in model.leaderboard.trials)


def test_horizon_option_selects_forecaster(server, client, stub, model_name, tmp_path):
    def run_command(*arguments):
        result = CliRunner().invoke(neurond_command, [*map(str, arguments), "--server", server.address])
        assert result.exit_code == 0, result.output
        return result.stdout

    history_path = tmp_path / f"{model_name}.csv"
    HISTORY.to_csv(history_path, index=False)
    PLANNED.to_csv(tmp_path / "planned.csv", index=False)
    options = "--target Units --time Date --group Store,Item --horizon 3 --covariates Promotion --members 1 --epochs 1"
    assert "Forecaster" in run_command("train", history_path, *options.split())
    output = run_command("forecast", model_name, history_path, "--future", tmp_path / "planned.csv", "--interval", 0.8)
    assert output.startswith("Store,Item,Date,step,prediction,lower,upper,baseline\na,7,2024-02-12,1,")

    request = service_pb2.ForecastRequest(
        model=model_name,
        history={"records": '[{"Date": "2024-03-01", "Units": 9, "Promotion": false}]'},
        future={"records": '[{"Promotion": true}]'},
        horizon=1,
    )
    assert stub.Forecast(request).times.texts == ["2024-03-02T00:00:00"]
