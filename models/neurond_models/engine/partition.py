"""Divides a range of rows among threads."""

import math
from dataclasses import dataclass


@dataclass(frozen=True)
class Partition:
    """Part number `index` of `count` equal parts."""

    index: int
    count: int

    def get_range(self, size: int, alignment: int = 1) -> tuple[int, int]:
        """Return the start and stop of this part of range(size). Boundaries are multiples of `alignment`."""
        unit_count = math.ceil(size / alignment)
        start = alignment * (unit_count * self.index // self.count)
        stop = alignment * (unit_count * (self.index + 1) // self.count)
        return min(start, size), min(stop, size)


def create_partitions(count: int) -> list[Partition]:
    return [Partition(index, count) for index in range(count)]
