"""Counter-based random numbers. Each is a pure function of a key and a counter, so it is the same on any thread."""

import numpy as np

from neurond_models.kernels.compiler.jit import jit

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D049BB133111EB)


@jit
def compute_splitmix64(key: int, counter: int) -> int:
    """Return output number `counter` of a SplitMix64 generator seeded with `key`, as an int64."""
    state = np.uint64(key) + np.uint64(counter + 1) * _GOLDEN_GAMMA
    state = (state ^ (state >> np.uint64(30))) * _FIRST_MULTIPLIER
    state = (state ^ (state >> np.uint64(27))) * _SECOND_MULTIPLIER
    return np.int64(state ^ (state >> np.uint64(31)))  # type: ignore[return-value]


@jit
def draw_integer_below(limit: int, key: int, counter: int) -> int:
    """Return a random integer in [0, limit), for `limit` < 2 ** 31."""
    random_bits = compute_splitmix64(key, counter) & 0xFFFFFFFF
    return (random_bits * limit) >> 32
