"""Sizes and random inputs for the tests of the ops."""

import numpy as np

# Sizes below, at and above each vector width and tile width.
WIDTHS = (1, 3, 4, 5, 8, 9, 15, 16, 17, 31, 33, 48, 49, 63, 64, 65, 113, 128, 131)


def draw_normal(rng, *shape):
    return rng.normal(size=shape).astype(np.float32)
