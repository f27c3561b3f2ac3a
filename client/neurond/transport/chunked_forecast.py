"""Large forecasts, split into calls of whole series so that the server's memory does not limit their number."""

import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from neurond_models.cell_issues import format_warnings, merge_cell_issues
from neurond_models.data import Array, Data, count_rows, take_rows
from neurond_models.errors import InvalidDataError, TooLargeError
from neurond_models.results import ColumnInfo, Forecast
lazy from neurond_models.features.series.timeline import factorize_series

# A call with this many rows of 1 target needs about 250 MiB on the server.
MAX_CHUNK_ROWS = 2**20
_ARRAY_FIELDS = ("values", "baseline", "lower", "upper", "groups", "times")


async def forecast_in_chunks(
    send_call: Callable[[Data, Data | None], Awaitable[Forecast]], chunks: SeriesChunks
) -> Forecast:
    """Return the forecast that 1 call would give. Row indices in warnings and errors refer to the arguments."""
    history = chunks.history
    future = chunks.future
    # A history with few rows gets here only after 1 call was too large, so there are at least 2 chunks.
    chunk_size = math.ceil(chunks.series_count / max(2, count_rows(history) / MAX_CHUNK_ROWS))
    forecasts = []
    start = 0
    while start < chunks.series_count:
        stop = min(start + chunk_size, chunks.series_count)
        history_rows, future_rows = chunks.get_rows(start, stop)
        future_chunk = future if future is None or future_rows is None else take_rows(future, future_rows)
        try:
            forecast = await send_call(take_rows(history, history_rows), future_chunk)
        except TooLargeError:
            if stop - start == 1:
                raise
            chunk_size = (stop - start) // 2
            continue
        except InvalidDataError as error:
            rows = future_rows if error.message_prefix.startswith("future") else history_rows
            if error.cell_issues is None or rows is None:
                raise
            raise error.from_issues(error.cell_issues.map_rows(rows.tolist()), error.message_prefix) from None
        forecasts.append(_map_warning_rows(forecast, history_rows))
        start = stop
    return _merge_forecasts(forecasts)


def can_split(history: Data, future: Data | None) -> bool:
    """Return whether the arguments of a forecast are in forms that `forecast_in_chunks` supports."""
    return isinstance(history, Mapping) and count_rows(history) > 1 and not isinstance(future, list)


class SeriesChunks:
    """Finds the rows of a range of series. The series are in the order of a forecast's `groups`."""

    def __init__(self, history: Data, future: Data | None, columns: Sequence[ColumnInfo]) -> None:
        assert isinstance(history, Mapping)
        self.history = history
        self.future = future
        keys, series_indices = factorize_series(history, columns)
        self.series_count = len(keys.texts)
        self._history_index = self._build_index(series_indices)
        self._future_index = None
        if isinstance(future, Mapping) and keys.values and count_rows(future):
            future_keys, series_indices = factorize_series(future, columns)
            if future_keys.values:
                self._future_index = self._build_index(keys.find_series(future_keys)[series_indices])

    def get_rows(self, start: int, stop: int) -> tuple[Array, Array | None]:
        """Return the row indices of the history, and those of `future` or None if it applies to every series."""
        rows, offsets = self._history_index
        history_rows = rows[offsets[start] : offsets[stop]]
        if self._future_index is None:
            return history_rows, None
        rows, offsets = self._future_index
        future_rows = rows[offsets[start] : offsets[stop]]
        # With a row of another series instead of none, the server's error names the series that lacks rows.
        return history_rows, future_rows if len(future_rows) else rows[:1]

    def _build_index(self, series_indices: Array) -> tuple[Array, Array]:
        """Return the row indices sorted by series, and the offset of each series among them."""
        rows = series_indices.argsort(kind="stable")
        return rows, series_indices[rows].searchsorted(np.arange(self.series_count + 1))


def _map_warning_rows(forecast: Forecast, history_rows: Array) -> Forecast:
    """Return `forecast` with its `cell_issues` at `history_rows`, and without their text in `warnings`."""
    if forecast.cell_issues is None:
        return forecast
    cell_warnings = format_warnings(forecast.cell_issues)
    warnings = tuple(warning for warning in forecast.warnings if warning not in cell_warnings)
    return replace(forecast, warnings=warnings, cell_issues=forecast.cell_issues.map_rows(history_rows.tolist()))


def _merge_forecasts(forecasts: Sequence[Forecast]) -> Forecast:
    first = forecasts[0]
    arrays = {
        name: np.concatenate([getattr(forecast, name) for forecast in forecasts])
        for name in _ARRAY_FIELDS
        if getattr(first, name) is not None
    }
    cell_issues = merge_cell_issues(forecast.cell_issues for forecast in forecasts)
    warnings = tuple(warning for forecast in forecasts for warning in forecast.warnings)
    return replace(
        first,
        **arrays,  # type: ignore[arg-type]
        keys={name: np.concatenate([forecast.keys[name] for forecast in forecasts]) for name in first.keys},
        warnings=warnings + format_warnings(cell_issues),
        cell_issues=cell_issues,
    )
