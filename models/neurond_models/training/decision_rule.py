"""Resolves how a classifier with 2 classes decides: its positive class and its threshold.

An option that the spec leaves unset is inherited from the live version, if that has the same target and classes.
Only options that do not affect the weights are inherited, so the weights never depend on the store.
"""

from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from neurond_models.data import Array
from neurond_models.errors import InvalidSpecError, format_list
from neurond_models.features.target import Target
from neurond_models.specs import MLP, Spec
from neurond_models.training.live_version import LiveVersion

_AFFIRMATIVE_LABELS = (1, "true", "yes")


class DecisionRule(NamedTuple):
    spec: Spec
    target: Target
    notes: tuple[str, ...] = ()


def resolve_decision_rule(spec: Spec, target: Target, y_true: Array, live: LiveVersion | None) -> DecisionRule:
    """Return `spec` and `target` with the positive class and any inherited threshold, for a first training."""
    if live and not (len(target.classes) == 2 and live.has_same_target(target)):
        live = None
    notes: tuple[str, ...] = ()
    positive_index = _find_requested_positive_index(spec, target)
    if positive_index is None and target.is_binary:
        positive_index, notes = _select_positive_index(target, y_true, live)
    if positive_index is not None:
        target = msgspec.structs.replace(target, positive_index=positive_index)
    if not isinstance(spec, MLP):
        return DecisionRule(spec, target, notes)

    _check_threshold_is_unambiguous(spec, target)
    if target.is_binary:
        spec = replace(spec, positive_class=target.positive_class)
    if spec.threshold == "default":
        return DecisionRule(replace(spec, threshold=None), target, notes)
    if live and (threshold := _find_inherited_threshold(spec, target, live)) is not None:
        spec = replace(spec, threshold=threshold)
        notes += (
            f"threshold {threshold:.4g} on the probability of {target.positive_class!r} was inherited from the live "
            f'version, {live.reference}; set threshold="default" to omit it',
        )
    return DecisionRule(spec, target, notes)


def check_update_options(spec: Spec, target: Target) -> None:
    """Raise InvalidSpecError if the spec of an update conflicts with the positive class of the parent's `target`."""
    if _find_requested_positive_index(spec, target) not in (None, target.positive_index):
        raise InvalidSpecError(
            f"an update cannot change positive_class from {target.positive_class!r}; train a new model instead"
        )
    if isinstance(spec, MLP):
        _check_threshold_is_unambiguous(spec, target)


def _find_requested_positive_index(spec: Spec, target: Target) -> int | None:
    """Return the index of the spec's `positive_class`, or None if it is unset."""
    if not isinstance(spec, MLP) or spec.positive_class is None:
        return None
    if not target.is_binary:
        raise InvalidSpecError("positive_class requires a classification target with exactly 1 column and 2 classes")
    (index,) = target.find_class_indices([spec.positive_class])
    if index is None:
        raise InvalidSpecError(f"positive_class is {spec.positive_class!r}, not one of {format_list(target.classes)}")
    return index


def _check_threshold_is_unambiguous(spec: MLP, target: Target) -> None:
    """Raise InvalidSpecError if a numeric threshold could refer to either class: the positive one, or the second."""
    if isinstance(spec.threshold, float) and spec.positive_class is None and target.positive_index == 0:
        first_class, second_class = target.classes
        raise InvalidSpecError(
            f"threshold={spec.threshold} requires positive_class, because it could refer to the positive class, "
            f"{first_class!r}, or to the second class, {second_class!r}; set positive_class to one of them"
        )


def _select_positive_index(target: Target, y_true: Array, live: LiveVersion | None) -> tuple[int, tuple[str, ...]]:
    """Return the index of the default positive class, and a note unless the labels make it evident."""
    affirmative_indices = [index for index in set(target.find_class_indices(_AFFIRMATIVE_LABELS)) if index is not None]
    if live and live.has_decision_rule:
        (index,) = target.find_class_indices([live.summary.positive_class])
        assert index is not None
        note = f"positive_class {target.classes[index]!r} was inherited from the live version, {live.reference}"
        return index, () if affirmative_indices == [index] else (note,)
    if len(affirmative_indices) == 1:
        return affirmative_indices[0], ()
    first_count, second_count = np.bincount(y_true, minlength=2)
    index = 0 if first_count < second_count else 1
    reason = "the second of 2 equally frequent classes" if first_count == second_count else "the rarer class"
    return index, (f"positive_class defaulted to {target.classes[index]!r}, {reason}",)


def _find_inherited_threshold(spec: MLP, target: Target, live: LiveVersion) -> float | None:
    """Return the live version's threshold for the positive class of `target`, unless `spec` implies another."""
    live_spec = live.summary.spec
    if spec.threshold is not None or not isinstance(live_spec, MLP) or not isinstance(live_spec.threshold, float):
        return None
    if spec.class_weight not in (None, live_spec.class_weight):
        return None
    if target.find_class_indices([live.summary.positive_class]) == [target.positive_index]:
        return live_spec.threshold
    return round(1 - live_spec.threshold, 15)  # the same decision boundary, for the other class
