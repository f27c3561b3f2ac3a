"""A mixture is an ensemble whose members have different configs. All members have the same weight in its output.

The members that share a config form a group. Groups train one after another, because each has its own epoch count and
its own early stopping.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.engine.graph import count_multiply_adds
from neurond_models.engine.resources import TrainingResources
from neurond_models.features.splits import merge_indices
from neurond_models.kinds.config import GradientConfig
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.results import Progress


@dataclass(frozen=True, kw_only=True)
class MemberGroup[C: GradientConfig]:
    """`ensemble` and `dataset` have only the members at `member_indices`, and their folds."""

    config: C
    member_indices: list[int]
    ensemble: Ensemble
    dataset: EncodedDataset

    @property
    def training_cost(self) -> int:
        """A value that is proportional to the training time without early stopping."""
        return self.config.epochs * sum(map(count_multiply_adds, self.ensemble.members)) + 1


def group_members[C: GradientConfig](
    ensemble: Ensemble, dataset: EncodedDataset, member_configs: Sequence[C]
) -> list[MemberGroup[C]]:
    """Return the groups, with the largest last. An ensemble that is not a mixture is 1 group."""
    indices_by_first: dict[int, list[int]] = {}
    for index, config in enumerate(member_configs):
        indices_by_first.setdefault(member_configs.index(config), []).append(index)
    return [
        MemberGroup(
            config=member_configs[indices[0]],
            member_indices=indices,
            ensemble=replace(ensemble, members=[ensemble.members[index] for index in indices]),
            dataset=_select_folds(dataset, indices),
        )
        for indices in sorted(indices_by_first.values(), key=lambda indices: (len(indices), -indices[0]))
    ]


def schedule_groups[C: GradientConfig](
    groups: Sequence[MemberGroup[C]], deadline: float, resources: TrainingResources
) -> Iterator[tuple[MemberGroup[C], float, TrainingResources]]:
    """Yield each group when it is due to train, with its deadline, and resources that report the total progress."""
    total_cost = sum(group.training_cost for group in groups)
    remaining_cost = total_cost
    for group in groups:
        # Early stopping makes the costs uncertain, so a group may take more than its share of the remaining time.
        time_fraction = math.sqrt(group.training_cost / remaining_cost)
        now = time.monotonic()
        start_fraction = 1 - remaining_cost / total_cost
        remaining_cost -= group.training_cost
        stop_fraction = 1 - remaining_cost / total_cost
        group_resources = _scale_progress(resources, start_fraction, stop_fraction)
        yield group, now + time_fraction * (deadline - now), group_resources


def _select_folds(dataset: EncodedDataset, member_indices: list[int]) -> EncodedDataset:
    if len(member_indices) == len(dataset.folds):
        return dataset
    folds = [dataset.folds[index] for index in member_indices]
    return replace(dataset, folds=folds, evaluation_indices=merge_indices([fold.validation_indices for fold in folds]))


def _scale_progress(resources: TrainingResources, start_fraction: float, stop_fraction: float) -> TrainingResources:
    def report_progress(progress: Progress) -> None:
        done = start_fraction + (stop_fraction - start_fraction) * progress.done
        seconds_left = progress.seconds_left if stop_fraction == 1 else None
        resources.report_progress(replace(progress, done=done, seconds_left=seconds_left))

    return replace(resources, report_progress=report_progress)
