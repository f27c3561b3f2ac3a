"""The geometry of a self-organizing map."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.data import Array


@dataclass(frozen=True)
class SOMGrid:
    """Units in row-major order, at a distance of 1 from their nearest neighbors."""

    row_count: int
    column_count: int
    is_hexagonal: bool

    @property
    def odd_row_shift(self) -> float:
        return 0.5 if self.is_hexagonal else 0.0

    @cached_property
    def positions(self) -> Array:
        """The x and y coordinates of each unit, shape (unit_count, 2)."""
        rows, columns = np.divmod(np.arange(self.row_count * self.column_count), self.column_count)
        row_spacing = math.sqrt(1 - self.odd_row_shift**2)
        return np.stack([columns + self.odd_row_shift * (rows % 2), rows * row_spacing], 1)

    def are_adjacent(self, units: Array, other_units: Array) -> Array:
        """Return a mask over the pairs. An inner unit has 6 neighbors if the grid is hexagonal, and otherwise 8."""
        squared_distances: Array = ((self.positions[units] - self.positions[other_units]) ** 2).sum(1)
        return squared_distances < 2.5

    def iterate_neighbor_pairs(self) -> Iterator[tuple[Array, Array]]:
        """Yield two arrays of unit indices per direction. Each pair of adjacent units occurs once."""
        for offset in sorted({1, self.column_count - 1, self.column_count, self.column_count + 1} - {0}):
            units = np.arange(len(self.positions) - offset)
            units = units[self.are_adjacent(units, units + offset)]
            yield units, units + offset
