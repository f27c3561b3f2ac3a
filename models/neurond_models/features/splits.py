"""Splits rows into training and validation sets, one split for each ensemble member."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.errors import InvalidDataError

MIN_ROWS_FOR_VALIDATION = 30
_INVERSE_GOLDEN_RATIO = 0.6180339887498949


@dataclass(frozen=True)
class Fold:
    """The row indices that one member trains on and is validated on, each in ascending order."""

    train_indices: Array
    validation_indices: Array


def create_folds(
    row_indices: Array,
    member_count: int,
    validation_fraction: float,
    seed: int,
    fold_offset: int = 0,
    *,
    y_true: Array | None,
    times: Array | None,
    group_ids: Array | None,
    original_indices: Array | None = None,
) -> list[Fold]:
    """Return one fold for each member. `y_true`, `times` and `group_ids` have one entry for each of `row_indices`.

    With `times`, every member holds out the latest rows. Otherwise each row gets a random position in [0, 1), and each
    member holds out a different interval. Cross-validation increments `fold_offset` to get the next set of intervals.
    Duplicate rows share a position if `original_indices`, the result of `find_original_rows`, is set.
    """
    if not validation_fraction:
        return [Fold(row_indices, row_indices[:0])] * member_count
    if times is not None:
        is_latest = _select_latest_rows(times, validation_fraction, group_ids)
        return [Fold(row_indices[~is_latest], row_indices[is_latest])] * member_count

    rng = np.random.default_rng(seed)
    if group_ids is not None:
        positions = _draw_group_positions(group_ids, rng)
    elif original_indices is None:
        positions = _draw_stratified_positions(len(row_indices), y_true, rng)
    else:
        distinct_indices, inverse_indices = np.unique(original_indices, return_inverse=True)
        distinct_labels = None if y_true is None else y_true[distinct_indices]
        positions = _draw_stratified_positions(len(distinct_indices), distinct_labels, rng)[inverse_indices]

    stride = min(validation_fraction, 1 / member_count)
    validation_masks = []
    for member_index in range(member_count):
        offsets = positions - (fold_offset * member_count + member_index) * stride
        validation_masks.append(offsets - np.floor(offsets) < validation_fraction)  # `% 1` is 10 times slower.
    if not any(mask.any() for mask in validation_masks) or any(mask.all() for mask in validation_masks):
        raise InvalidDataError(
            f"validation={validation_fraction:g} cannot be held out of these rows: the training set or the validation "
            "set would be empty; set another fraction, or 0"
        )
    return [Fold(row_indices[~mask], row_indices[mask]) for mask in validation_masks]


def merge_indices(index_arrays: Sequence[Array]) -> Array:
    """Return the sorted union of the arrays as int32, in linear time."""
    is_present = np.zeros(max(int(indices.max(initial=-1)) for indices in index_arrays) + 1, np.bool)
    for indices in index_arrays:
        is_present[indices] = True
    return np.flatnonzero(is_present).astype(np.int32)


def sample_rows(row_indices: Array, max_count: int) -> Array:
    """Return at most `max_count` of `row_indices`, shuffled with a fixed seed."""
    return np.random.default_rng(0).choice(row_indices, min(max_count, len(row_indices)), replace=False)


def _draw_stratified_positions(row_count: int, y_true: Array | None, rng: np.random.Generator) -> Array:
    if y_true is not None and y_true.ndim == 1:
        return _draw_class_positions(y_true, rng)
    return _draw_quantile_positions(row_count, y_true, rng)


def _draw_class_positions(class_indices: Array, rng: np.random.Generator) -> Array:
    """Return a position for each row such that any interval holds the same fraction of every class.

    The only row of a class gets NaN, so it is never held out.
    """
    row_count = len(class_indices)
    order = rng.permutation(row_count)
    sort_keys = class_indices[order].astype(np.min_scalar_type(class_indices.max()))  # Narrow integers sort faster.
    order = order[sort_keys.argsort(kind="stable")]
    sorted_classes = class_indices[order]

    class_sizes = np.bincount(class_indices)
    class_offsets = class_sizes.cumsum() - class_sizes
    ranks_in_class = np.arange(row_count) - class_offsets[sorted_classes]
    class_jitters = rng.uniform(0.01, 0.99, len(class_sizes))
    positions = np.empty(row_count, np.float32)
    positions[order] = (ranks_in_class + class_jitters[sorted_classes]) / class_sizes[sorted_classes]
    positions[class_sizes[class_indices] == 1] = np.nan
    return positions


def _draw_quantile_positions(row_count: int, y_true: Array | None, rng: np.random.Generator) -> Array:
    """Return a position for each row such that any interval covers the range of the first column of `y_true`."""
    order = rng.permutation(row_count)
    if y_true is not None:
        order = order[y_true[order, 0].argsort(kind="stable")]
    # A low-discrepancy sequence separates similar targets. Using its ranks makes the fractions exact.
    sequence = np.arange(row_count) * _INVERSE_GOLDEN_RATIO % 1
    positions = np.empty(row_count, np.float32)
    positions[order[sequence.argsort()]] = (np.arange(row_count) + 0.5) / row_count
    return positions


def _draw_group_positions(group_ids: Array, rng: np.random.Generator) -> Array:
    """Return a position for each row, equal within a group.

    A group with more than half of the rows gets NaN, since holding it out would leave too few training rows.
    """
    _, group_indices, group_sizes = np.unique(group_ids, return_inverse=True, return_counts=True)
    if len(group_sizes) < 2:
        raise InvalidDataError("the group column has one value, so no group can be held out")
    order = rng.permutation(np.flatnonzero(2 * group_sizes <= len(group_ids)))
    group_offsets: Array = np.full(len(group_sizes), np.nan)
    group_offsets[order] = group_sizes[order].cumsum() - group_sizes[order]
    return (group_offsets[group_indices] + 0.5) / len(group_ids)


def _select_latest_rows(times: Array, fraction: float, group_ids: Array | None) -> Array:
    """Return a mask of about the latest `fraction` of rows. Rows with the same time or group are not separated."""
    if group_ids is not None:
        _, group_indices = np.unique(group_ids, return_inverse=True)
        group_start_times = np.full(group_indices.max() + 1, np.inf)
        np.minimum.at(group_start_times, group_indices, times)
        times = group_start_times[group_indices]
    cutoff = np.quantile(times, 1 - fraction, method="higher")
    is_latest: Array = times >= cutoff if cutoff > times.min() else times > cutoff
    if is_latest.any():
        return is_latest
    if group_ids is not None:
        raise InvalidDataError(
            "every group begins at the same time, so no later group can be held out; set only one of `time` and `group`"
        )
    raise InvalidDataError("the time column has one value, so no later rows can be held out")
