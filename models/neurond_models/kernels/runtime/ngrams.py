"""Splits text into tokens, and turns their n-grams into sparse rows. Python calls these kernels, not a tape.

The text of many cells is 1 array of code points, in which `CELL_TERMINATOR` follows each cell. The cells are in
row-major order. Stored versions depend on every hash and value that these kernels compute.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numba import types

from neurond_models.data import Array
from neurond_models.kernels.compiler.jit import Kernel, compile_for_python, jit
from neurond_models.kernels.ops.random import compute_splitmix64

CELL_TERMINATOR = 0
# The classes of characters. A run of letters and digits is 1 token. So is each symbol, and each character of a script
# that has no spaces between its words.
SPACE, LETTER, DIGIT, UNSPACED, SYMBOL = range(5)
# The columns of the n-gram table. START and STOP are the code point indices of the tokens that an n-gram is part of.
HASH, START, STOP = range(3)
MAX_NGRAMS_PER_CODE_POINT = 4  # reached by a word of 1 digit
_EMPTY_SLOT = -1
# The lowest bit of a hash is its group. Each group of a cell is normalized separately.
_TOKEN_GROUP, _CHARACTER_GROUP = range(2)
_SEEDS_PER_COLUMN = 4
_PREFIX_LENGTH = 5
_WORD_BOUNDARY = ord(" ")
_ANY_DIGIT = ord("0")


class NgramKernels(NamedTuple):
    hash_ngrams: Kernel
    count_ngrams: Kernel
    weight_ngrams: Kernel
    fill_slots: Kernel


@cache
def compile_ngram_kernels() -> NgramKernels:
    indices = types.int32[::1]
    offsets = types.int64[::1]
    values = types.float32[::1]
    table = types.int32[:, ::1]
    constant_bytes = types.Array(types.uint8, 1, "C", readonly=True)
    constant_indices = types.Array(types.int32, 1, "C", readonly=True)
    return NgramKernels(
        compile_for_python(hash_ngrams, constant_indices, constant_bytes, constant_bytes, table, offsets),
        compile_for_python(count_ngrams, table, offsets, indices, indices, values),
        compile_for_python(weight_ngrams, constant_indices, constant_indices, types.int64, offsets, indices, values),
        compile_for_python(fill_slots, constant_indices, indices),
    )


def count_slots(item_count: int) -> int:
    """Return the size of a hash table for `item_count` items: a power of 2 that is over twice as large."""
    return 2 << item_count.bit_length()


def hash_ngrams(
    code_points: Array, character_classes: Array, has_substrings: Array, ngrams: Array, cell_offsets: Array
) -> int:
    """Write each occurrence of an n-gram to `ngrams`, and return their number. A hash depends on the column.

    The n-grams are tokens, pairs of tokens, and the pattern of a word with digits. A word also has its substrings of
    3 and 4 characters or, in a column without `has_substrings`, only its prefix. An unspaced script has triples.

    code_points: has exactly cell_count terminators, the last of them at its end
    character_classes: by code point; the last item applies to all higher code points
    has_substrings: (column_count,)
    ngrams: (MAX_NGRAMS_PER_CODE_POINT * len(code_points), 3)
    cell_offsets: (cell_count + 1,); receives the range of each cell's n-grams
    """
    count = 0
    start = 0
    cell_offsets[0] = 0
    for cell in range(len(cell_offsets) - 1):
        column = cell % len(has_substrings)
        seed = _SEEDS_PER_COLUMN * column
        previous_hash = seed + 1
        previous_start = -1
        while code_points[start] != CELL_TERMINATOR:
            character_class = _get_class(character_classes, code_points[start])
            stop = start + 1
            if character_class == SPACE:
                start = stop
                continue
            is_word = character_class in (LETTER, DIGIT)
            while is_word and _get_class(character_classes, code_points[stop]) in (LETTER, DIGIT):
                stop += 1

            token_hash = _hash_range(seed, code_points, start, stop)
            count = _append_ngram(ngrams, count, token_hash, _TOKEN_GROUP, start, stop)
            pair_start = start if previous_start < 0 else previous_start
            pair_hash = compute_splitmix64(previous_hash, token_hash)
            count = _append_ngram(ngrams, count, pair_hash, _TOKEN_GROUP, pair_start, stop)
            if is_word:
                count = _append_digit_pattern(ngrams, count, seed + 2, code_points, character_classes, start, stop)
                if has_substrings[column]:
                    count = _append_substrings(ngrams, count, seed + 3, code_points, start, stop)
                else:
                    prefix_hash = _hash_range(seed + 3, code_points, start, min(stop, start + _PREFIX_LENGTH))
                    count = _append_ngram(ngrams, count, prefix_hash, _CHARACTER_GROUP, start, stop)
            elif _is_unspaced_triple(code_points, character_classes, start):
                triple_hash = _hash_range(seed + 3, code_points, start, start + 3)
                count = _append_ngram(ngrams, count, triple_hash, _TOKEN_GROUP, start, start + 3)
            previous_hash = token_hash
            previous_start = start
            start = stop
        start += 1
        cell_offsets[cell + 1] = count
    return count


def count_ngrams(ngrams: Array, cell_offsets: Array, slots: Array, hashes: Array, counts: Array) -> int:
    """Write each cell's distinct hashes and their counts, make `cell_offsets` refer to those, and return their number.

    slots: scratch space of `count_slots` items for the most n-grams of any cell
    hashes, counts: as many items as `cell_offsets` covers
    """
    count = 0
    start = 0
    for cell in range(1, len(cell_offsets)):
        stop = cell_offsets[cell]
        slot_count = 2
        while slot_count <= 2 * (stop - start):
            slot_count *= 2
        cell_slots = slots[:slot_count]
        cell_slots[:] = _EMPTY_SLOT
        for index in range(start, stop):
            slot = _find_slot(cell_slots, hashes, ngrams[index, HASH])
            if cell_slots[slot] == _EMPTY_SLOT:
                cell_slots[slot] = count
                hashes[count] = ngrams[index, HASH]
                counts[count] = 0
                count += 1
            counts[cell_slots[slot]] += 1
        cell_offsets[cell] = count
        start = stop
    return count


def weight_ngrams(
    vocabulary: Array, slots: Array, column_count: int, offsets: Array, indices: Array, values: Array
) -> int:
    """Turn the results of `count_ngrams` into the fields of a `SparseMatrix`, in place. Return the entry count.

    A value is 1 + log(count), divided by the L2 norm of its cell's group. N-grams that are not in `vocabulary` get no
    entry but are part of the norm, so adding one to it changes no other value. There is no inverse document frequency,
    because Adam already takes relatively large steps for rare n-grams.

    slots: from `fill_slots`
    offsets: those of the cells, whose first row_count + 1 items become those of the rows
    """
    count = 0
    start = 0
    for cell in range(1, len(offsets)):
        stop = offsets[cell]
        first_entry = count
        token_sum = 0.0
        character_sum = 0.0
        for entry in range(start, stop):
            ngram_hash = indices[entry]
            index = slots[_find_slot(slots, vocabulary, ngram_hash)]
            value = 1.0 if values[entry] == 1 else 1 + math.log(values[entry])
            group = ngram_hash & 1
            token_sum += value * value * (1 - group)
            character_sum += value * value * group
            # The next entry overwrites an unknown one. A branch would often be mispredicted.
            indices[count] = index
            values[count] = value
            count += index != _EMPTY_SLOT
        scales = (1 / math.sqrt(token_sum), 1 / math.sqrt(character_sum))
        for entry in range(first_entry, count):
            values[entry] *= scales[vocabulary[indices[entry]] & 1]
        if cell % column_count == 0:
            offsets[cell // column_count] = count
        start = stop
    return count


def fill_slots(vocabulary: Array, slots: Array) -> None:
    """Build the hash table of indices into `vocabulary`. `slots` has `count_slots(len(vocabulary))` items."""
    slots[:] = _EMPTY_SLOT
    for index in range(len(vocabulary)):
        slots[_find_slot(slots, vocabulary, vocabulary[index])] = index


@jit
def _find_slot(slots: Array, hashes: Array, ngram_hash: int) -> int:
    """Return the slot that holds the index of `ngram_hash` in `hashes`, or else the empty slot for it."""
    mask = len(slots) - 1
    slot = (ngram_hash >> 1) & mask
    while slots[slot] != _EMPTY_SLOT and hashes[slots[slot]] != ngram_hash:
        slot = (slot + 1) & mask
    return slot


@jit
def _get_class(character_classes: Array, code_point: int) -> int:
    return np.int64(character_classes[min(code_point, len(character_classes) - 1)])  # type: ignore[return-value]


@jit
def _is_unspaced_triple(code_points: Array, character_classes: Array, start: int) -> bool:
    stop = start
    while stop < start + 3 and _get_class(character_classes, code_points[stop]) == UNSPACED:
        stop += 1
    return stop == start + 3


@jit
def _hash_range(seed: int, code_points: Array, start: int, stop: int) -> int:
    range_hash = compute_splitmix64(seed, 0)
    for index in range(start, stop):
        range_hash = compute_splitmix64(range_hash, code_points[index])
    return range_hash


@jit
def _append_ngram(ngrams: Array, count: int, ngram_hash: int, group: int, start: int, stop: int) -> int:
    ngrams[count, HASH] = (ngram_hash >> 33 << 1) | group
    ngrams[count, START] = start
    ngrams[count, STOP] = stop
    return count + 1


@jit
def _append_digit_pattern(
    ngrams: Array, count: int, seed: int, code_points: Array, character_classes: Array, start: int, stop: int
) -> int:
    """Append the word with all its digits made equal, if it has any, so that phone numbers or sizes share an n-gram."""
    pattern_hash = compute_splitmix64(seed, 0)
    has_digit = False
    for index in range(start, stop):
        is_digit = _get_class(character_classes, code_points[index]) == DIGIT
        pattern_hash = compute_splitmix64(pattern_hash, _ANY_DIGIT if is_digit else code_points[index])
        has_digit |= is_digit
    return _append_ngram(ngrams, count, pattern_hash, _TOKEN_GROUP, start, stop) if has_digit else count


@jit
def _append_substrings(ngrams: Array, count: int, seed: int, code_points: Array, start: int, stop: int) -> int:
    """Append the substrings of 3 and 4 characters of the word with a boundary character at each end."""
    for first in range(start - 1, stop - 1):
        substring_hash = compute_splitmix64(seed, 0)
        for index in range(first, min(first + 4, stop + 1)):
            code_point = code_points[index] if start <= index < stop else _WORD_BOUNDARY
            substring_hash = compute_splitmix64(substring_hash, code_point)
            if index >= first + 2:
                count = _append_ngram(ngrams, count, substring_hash, _CHARACTER_GROUP, start, stop)
    return count
