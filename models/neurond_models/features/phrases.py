"""Distinguishes strings that consist of words, whose n-grams may predict the target, from codes."""

import re
from collections.abc import Collection

import numpy as np

from neurond_models.data import Column

# A category also gets n-grams if this many levels, with this fraction of the rows, are below a learnable frequency.
_MIN_RARE_LEVEL_COUNT = 50
_MIN_RARE_ROW_FRACTION = 0.05
_MIN_LEARNABLE_FREQUENCY = 5
_MAX_SAMPLE_LEVELS = 1000
_DIGIT_REMOVAL = str.maketrans("", "", "0123456789")
_WORD_PATTERN = re.compile(r"[A-Za-z][a-z]{2}[A-Za-z'./_-]*")


def is_phrase(value: str) -> bool:
    return " " in value or not value.isascii()


def are_mostly_words(values: Collection[str]) -> bool:
    """Return whether most `values` are phrases or single words."""
    return sum(is_phrase(value) or bool(_WORD_PATTERN.fullmatch(value)) for value in values) > len(values) / 2


def has_many_rare_phrases(column: Column) -> bool:
    """Return whether many rows of a category have a level that is too rare to learn, but consists of words."""
    if column.levels is None:
        return False
    row_counts = np.bincount(column.values[~column.get_missing_mask()])
    rare_codes = np.flatnonzero((row_counts > 0) & (row_counts < _MIN_LEARNABLE_FREQUENCY))
    if row_counts[rare_codes].sum() < _MIN_RARE_ROW_FRACTION * row_counts.sum():
        return False
    levels = [column.levels[code] for code in rare_codes[:: 1 + len(rare_codes) // _MAX_SAMPLE_LEVELS].tolist()]
    # Levels that differ only in a number, such as "store 12", are codes.
    pattern_count = len({level.translate(_DIGIT_REMOVAL) for level in levels})
    return pattern_count >= _MIN_RARE_LEVEL_COUNT and are_mostly_words(levels)
