"""Learning rules, which turn patterns into a weight matrix of shape (unit_count, unit_count).

With the patterns as the rows of X, in -1 and +1, Hebb's rule is XᵀX / unit_count. The pseudo-inverse rule (Personnaz,
Guyon and Dreyfus, 1985) is the projection onto the patterns, so it stores correlated patterns as well as random ones.
"""

import math
import time
from collections.abc import Iterator
from itertools import batched

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.resources import CancellationCheck
from neurond_models.kernels.linalg import compute_gram_matrix, subtract_projection
from neurond_models.kernels.ops.hopfield import apply_storkey_rule
from neurond_models.kernels.ops.matmul import matmul
from neurond_models.kernels.runtime.buffers import allocate_zeros
from neurond_models.kernels.runtime.tape import Tape

_HEBB_BATCH_SIZE = 960


class PatternStream:
    """Yields boolean patterns as -1 and +1: the first `min_count`, and then more until `deadline`."""

    def __init__(self, patterns: Array, min_count: int, deadline: float) -> None:
        self._patterns = patterns
        self._min_count = min_count
        self._deadline = deadline
        # `stored_count` is reduced if the deadline passes.
        self.stored_count, self.unit_count = patterns.shape

    def __iter__(self) -> Iterator[Array]:
        for index, pattern in enumerate(self._patterns):
            if index >= self._min_count and time.monotonic() > self._deadline:
                self.stored_count = index
                return
            yield np.where(pattern, np.float32(1), np.float32(-1))


def compute_hebb_weights(patterns: PatternStream, check_cancelled: CancellationCheck) -> Array:
    batches = batched(patterns, _HEBB_BATCH_SIZE, strict=False)
    total = compute_gram_matrix(np.array(next(batches)), check_cancelled)
    for batch in batches:
        total += compute_gram_matrix(np.array(batch), check_cancelled)
    weights: Array = total / patterns.unit_count
    return weights


def compute_storkey_weights(patterns: PatternStream, check_cancelled: CancellationCheck) -> Array:
    unit_count = patterns.unit_count
    weights = allocate_zeros(unit_count, unit_count)
    pattern_buffer = allocate_zeros(1, unit_count)
    local_fields = allocate_zeros(1, unit_count)
    update_call = apply_storkey_rule(pattern_buffer[0], local_fields[0], weights).for_rows(0, unit_count)
    tape = Tape([[matmul(pattern_buffer, weights, local_fields), update_call]])
    for pattern in patterns:
        pattern_buffer[0] = pattern
        tape.execute_stages()
        check_cancelled()
    return weights


def compute_pseudo_inverse_weights(patterns: PatternStream, check_cancelled: CancellationCheck) -> Array:
    """Return BᵀB, where the rows of B are an orthonormal basis of the patterns."""
    basis = np.empty((min(patterns.stored_count, patterns.unit_count), patterns.unit_count))
    rank = 0
    for pattern in patterns:
        residual = pattern.astype(np.float64)
        # Gram-Schmidt is repeated if it removed most of the vector, because rounding errors then dominate.
        for _ in range(2):
            subtract_projection(residual, basis[:rank])
            norm = math.sqrt(np.square(residual).sum())
            if norm > math.sqrt(patterns.unit_count / 2):
                break
        if norm > 1e-6:
            basis[rank] = residual / norm
            rank += 1
        if rank == len(basis):
            break
        check_cancelled()
    return compute_gram_matrix(basis[:rank], check_cancelled)


RULES = frozendict(
    {"hebb": compute_hebb_weights, "storkey": compute_storkey_weights, "pseudo-inverse": compute_pseudo_inverse_weights}
)


def estimate_capacity(rule: str, unit_count: int) -> int:
    """Return about how many random patterns the rule can recall."""
    patterns_per_unit = 0.5
    if rule == "hebb":
        patterns_per_unit = 0.138
    elif rule == "storkey":
        patterns_per_unit = min(0.5, 1 / math.sqrt(2 * math.log(unit_count)))
    return max(1, int(patterns_per_unit * unit_count))
