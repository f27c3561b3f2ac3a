"""The output of a training run: a version, its replay sample, and whether it is safe to promote."""

from dataclasses import replace

import numpy as np

from neurond_models.kinds.layered.kind import LayeredKind
from neurond_models.kinds.registry import get_kind
from neurond_models.results import Summary
from neurond_models.training.replay import PreparedUpdate
from neurond_models.training.replay_sample import ReplaySample
from neurond_models.training.request import TrainingRequest
from neurond_models.training.source_data import PreparedTraining
from neurond_models.versions.version import Version


class TrainedVersion(Version):
    """A version that has just been trained.

    Attributes:
        replay_file: The serialized replay sample, to store beside the version file, or None if there is none.
        may_have_forgotten: Whether this is an update without replay, on targets that are unlike its parent's.
    """

    def __init__(
        self, file_bytes: bytes, summary: Summary, request: TrainingRequest, prepared: PreparedTraining
    ) -> None:
        super().__init__(file_bytes, summary)
        sample = _draw_replay_sample(prepared) if request.replay else None
        self.replay_file = sample.to_bytes(file_bytes) if sample else None
        self.may_have_forgotten = isinstance(prepared, PreparedUpdate) and prepared.may_forget


def _draw_replay_sample(prepared: PreparedTraining) -> ReplaySample | None:
    """Return a sample of the rows of this training and all its ancestors, or None if there can be no such sample."""
    problem = prepared.problem
    kind = get_kind(prepared.requested_spec)
    if not (isinstance(kind, LayeredKind) and kind.supports_replay):
        return None
    rng = np.random.default_rng([problem.config.seed, problem.parent.total_row_count if problem.parent else 0])
    if not isinstance(prepared, PreparedUpdate):
        return ReplaySample.from_training(prepared.source, problem.dataset, rng)

    parent_sample = prepared.parent_sample
    if parent_sample is None:
        return None
    if prepared.multiplicities is not None and not problem.config.validation:
        # Every member has now trained on the replayed rows.
        parent_sample = replace(parent_sample, is_held_out=np.zeros_like(parent_sample.is_held_out))
    return parent_sample.merge(ReplaySample.from_training(prepared.source, problem.dataset, rng), rng)
