"""A backtracking line search from an update's final weights toward its parent's.

Early stopping cannot stop before the first epoch, so without this, many short updates would overfit the replayed rows.
"""

import math
from collections.abc import Mapping

from neurond_models.data import Array
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.holdout_scorer import HoldoutScorer

_MAX_HALVING_COUNT = 4


def backtrack_weights(ensemble: Ensemble, parent_tensors: Mapping[str, Array], scorer: HoldoutScorer) -> None:
    """Halve the change of the weights while that lowers the validation error by over 1 paired standard error."""
    _, row_errors = scorer.compute_validation_loss()
    for _ in range(_MAX_HALVING_COUNT):
        tensors = {name: tensor.copy() for name, tensor in ensemble.to_tensors().items()}
        ensemble.load_tensors({name: (tensor + parent_tensors[name]) / 2 for name, tensor in tensors.items()})
        _, halved_row_errors = scorer.compute_validation_loss()
        differences = row_errors - halved_row_errors
        if differences.mean() <= differences.std() / math.sqrt(len(differences)):
            ensemble.load_tensors(tensors)
            return
        row_errors = halved_row_errors
