"""The type inference rules that apply both to `neurond_models.values` and to `neurond_models.features`."""

import re
from collections.abc import Collection
from itertools import pairwise

from neurond_models.missing_values import MAX_INTEGER_CLASS_COUNT

# A column with more distinct unparsable values than this holds codes or categories, not numbers with typos.
MAX_INVALID_VALUE_COUNT = 3

# Up to this many distinct integers may be class labels however they are spaced.
MAX_ARBITRARY_CLASS_COUNT = 10

# An integer that survives a round trip through int(): no leading zeros, no "+" and no "-0".
INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]*")


def are_quantities(integers: Collection[float]) -> bool:
    """Return whether a target's distinct `integers` are too many and too unevenly spaced to be class IDs."""
    intervals = {upper - lower for lower, upper in pairwise(sorted(integers))}
    return len(integers) > MAX_ARBITRARY_CLASS_COUNT and len(intervals) > 1


def can_be_class_labels(values: Collection[str]) -> bool:
    """Return whether a target's distinct non-missing `values` are a small set of integers or booleans.

    In such a target, a string in `AMBIGUOUS_MISSING_MARKERS` may be a class rather than a missing label.
    """
    if not 0 < len(values) <= MAX_INTEGER_CLASS_COUNT:
        return False
    if are_quantities({int(value) for value in values if INTEGER_PATTERN.fullmatch(value)}):
        return False
    return all(INTEGER_PATTERN.fullmatch(value) or value.lower() in ("true", "false") for value in values)
