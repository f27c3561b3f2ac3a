"""Divides the attributions of a row's n-grams among the words of its text."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.character_classes import CHARACTER_CLASSES
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.encoding.ngram_encoder import NgramEncoder
from neurond_models.kernels.runtime.ngrams import HASH, START, STOP, UNSPACED
from neurond_models.results import WordAttribution
from neurond_models.sparse_matrix import SparseMatrix

MAX_WORDS_PER_ROW = 20
MAX_WORD_LENGTH = 40
_MAX_JOINED_LENGTH = 8


def attribute_words(
    encoder: FeatureEncoder, texts: Array, sparse: SparseMatrix, entry_attributions: Array, first_row_index: int
) -> tuple[Array, list[WordAttribution]]:
    """Return the attribution of each column's n-grams, shape (row_count, column_count), and each row's top words.

    `sparse` has the inputs of `texts`, and `entry_attributions` has 1 item for each of its entries.
    """
    ngrams = encoder.ngrams
    assert ngrams is not None
    column_names = encoder.schema.column_names
    column_attributions = np.zeros((len(texts), len(column_names)))
    top_words = []
    for row_index, (start, stop) in enumerate(pairwise(sparse.row_offsets)):
        cells = _attribute_row(
            ngrams, texts[row_index], sparse.column_indices[start:stop], entry_attributions[start:stop]
        )
        words = []
        for column_index, attributions in zip(ngrams.column_indices, cells, strict=True):
            column_attributions[row_index, column_index] = sum(attributions.values())
            words += [(column_names[column_index], word, attribution) for word, attribution in attributions.items()]
        words.sort(key=lambda item: -abs(item[-1]))
        top_words += [WordAttribution(first_row_index + row_index, *item) for item in words[:MAX_WORDS_PER_ROW]]
    return column_attributions, top_words


def _attribute_row(
    ngrams: NgramEncoder, texts: Array, input_indices: Array, input_attributions: Array
) -> list[dict[str, float]]:
    """Return the attribution of each word of each cell. Together they equal `input_attributions`."""
    if not len(input_indices):
        return [{} for _ in texts]
    text, table, cell_offsets = ngrams.find_occurrences(texts[None])
    # All occurrences of an n-gram get an equal share.
    hashes, hash_indices, counts = np.unique(table[:, HASH], return_inverse=True, return_counts=True)
    totals = np.bincount(hashes.searchsorted(ngrams.hashes[input_indices]), input_attributions, len(hashes))
    shares = (totals / counts)[hash_indices]
    return [_sum_by_word(text, table[start:stop], shares[start:stop]) for start, stop in pairwise(cell_offsets)]


def _sum_by_word(text: str, table: Array, shares: Array) -> dict[str, float]:
    # The first n-gram that starts at a token is the token itself.
    starts, token_rows = np.unique(table[:, START], return_index=True)
    first_tokens = starts.searchsorted(table[:, START])
    token_counts = starts.searchsorted(table[:, STOP]) - first_tokens
    token_attributions = np.zeros(len(starts))
    for offset in range(token_counts.max(initial=0)):
        is_covered = token_counts > offset
        token_attributions += np.bincount(
            first_tokens[is_covered] + offset, (shares / token_counts)[is_covered], len(starts)
        )
    tokens = zip(starts.tolist(), table[token_rows, STOP].tolist(), token_attributions.tolist(), strict=True)
    attributions: dict[str, float] = defaultdict(float)
    for start, stop, attribution in _join_unspaced_tokens(text, tokens):
        if attribution:
            attributions[text[start : min(stop, start + MAX_WORD_LENGTH)]] += attribution
    return attributions


def _join_unspaced_tokens(text: str, tokens: Iterator[tuple[int, int, float]]) -> list[tuple[int, int, float]]:
    """Join adjacent characters of a script without spaces if their attributions have the same sign."""
    words: list[tuple[int, int, float]] = []
    for start, stop, attribution in tokens:
        if words and words[-1][1] == start and _is_unspaced(text[start - 1]) and _is_unspaced(text[start]):
            word_start, _, word_attribution = words[-1]
            if attribution * word_attribution > 0 and stop - word_start <= _MAX_JOINED_LENGTH:
                words[-1] = (word_start, stop, word_attribution + attribution)
                continue
        words.append((start, stop, attribution))
    return words


def _is_unspaced(character: str) -> bool:
    return bool(CHARACTER_CLASSES.take(ord(character), mode="clip") == UNSPACED)
