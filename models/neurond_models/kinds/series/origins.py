"""Selects forecast origins for training and for a backtest. An origin is given as the row of its first time step."""

import math

import numpy as np

from neurond_models.data import Array
from neurond_models.features.series.timeline import Timeline

# The age of a sampled origin is a uniform fraction of its series to this power, which favors recent ones.
_RECENCY_EXPONENT = 1.5
CHUNK_CELLS = 2**19


def count_training_rows(timeline: Timeline, horizon: int, validation_fraction: float) -> Array:
    """Return the number of rows of each series that are not held out. A holdout covers at least 1 horizon."""
    lengths = timeline.lengths
    if not validation_fraction:
        return lengths
    held_out_counts = np.maximum(np.rint(validation_fraction * lengths), np.minimum(horizon, lengths // 2))
    counts: Array = np.maximum(lengths - held_out_counts.astype(np.int64), np.minimum(lengths, 2))
    return counts


def count_history_rows(timeline: Timeline, horizon: int, window: int) -> Array:
    """Return the number of rows of each series that an evaluation uses only as history: 1 window, if it has enough."""
    lengths = timeline.lengths
    counts: Array = np.minimum(window, np.maximum(lengths - horizon, (lengths + 1) // 2))
    return counts


def list_origins(timeline: Timeline, starts: Array, stops: Array, max_count: int) -> Array:
    """Return the rows from `starts` to `stops` within each series, or `max_count` of them that cover the range."""
    counts = np.maximum(stops - starts, 0)
    ends = counts.cumsum()
    indices = np.arange(min(ends[-1], max_count))
    if ends[-1] > max_count:
        # One random origin from each equal part. A fixed stride could select the same phase of a season every time.
        bounds = np.arange(max_count + 1) * ends[-1] // max_count
        indices = np.random.default_rng(0).integers(bounds[:-1], bounds[1:])
    series_indices = ends.searchsorted(indices, "right")
    rows: Array = (timeline.offsets[:-1] + starts - ends + counts)[series_indices] + indices
    return rows


def list_backtest_origins(timeline: Timeline, history_counts: Array, horizon: int, max_count: int) -> Array:
    """Return origins after the first `history_counts` rows. Each has a whole horizon, unless its series has none."""
    stops = np.maximum(timeline.lengths - horizon, history_counts) + 1
    return list_origins(timeline, history_counts, np.minimum(stops, timeline.lengths), max_count)


def sample_origins(timeline: Timeline, row_counts: Array, span: int, count: int, rng: np.random.Generator) -> Array:
    """Return `count` origins among the first `row_counts` rows. Series of `span` rows or more are equally likely."""
    weights = np.minimum(row_counts - 1, span)
    series_indices = np.sort(rng.choice(len(weights), count, p=weights / weights.sum()))
    ages = rng.random(count) ** _RECENCY_EXPONENT * (row_counts - 1)[series_indices]
    rows: Array = (timeline.offsets[:-1] + row_counts - 1)[series_indices] - ages.astype(np.int64)
    return rows


def split_chunks(count: int, cells_per_item: int) -> list[slice]:
    """Return consecutive slices whose arrays are small enough to stay in the CPU cache."""
    size = math.ceil(CHUNK_CELLS / cells_per_item)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
