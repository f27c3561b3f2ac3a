"""The peer of `forecasting.py`: statsforecast's AutoETS, or MSTL for long seasons, at default settings."""

import time
import warnings
from typing import Any

import pandas as pd
from harness import handle_peer_call
from statsforecast.models import MSTL, AutoETS

_MIN_MSTL_SEASON = 24
_SUBDAILY_SEASONS = (24, 48, 96, 144, 288)


def build_model(season: int) -> Any:
    if season < _MIN_MSTL_SEASON:
        return AutoETS(season_length=season)
    return MSTL(season_length=[season, 7 * season] if season in _SUBDAILY_SEASONS else season)


def forecast_series(path: str, horizon: int, season: int, held_out_counts: list[int]) -> dict[str, Any]:
    """Return the forecasts, indexed by [origin][series name], and the CPU seconds that they took on 1 core.

    The history of an origin is each series without its last `held_out_counts[origin]` values.
    """
    table = pd.read_csv(path, dtype={"series_id": str})
    series = {name: rows["value"].interpolate().to_numpy(float) for name, rows in table.groupby("series_id")}
    start_time = time.process_time()
    forecasts = [
        {
            name: build_model(season).forecast(values[:-held_out_count], horizon)["mean"].tolist()
            for name, values in series.items()
        }
        for held_out_count in held_out_counts
    ]
    return {"forecasts": forecasts, "cpu_seconds": time.process_time() - start_time}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    handle_peer_call(forecast_series)
