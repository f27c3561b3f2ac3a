"""Selects the n-grams of a first training, and adds those of an update's rows, within a limit on a version's size."""

from dataclasses import replace
from typing import Any

import numpy as np

from neurond_models.data import Array, Data
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.encoding.ngram_encoder import NgramEncoder, select_texts
from neurond_models.features.schema import Schema
from neurond_models.features.target import Target
from neurond_models.kinds.base import ParentState
from neurond_models.kinds.mlp_text import NGRAM_LAYER_NAME, get_embedding_width, get_max_ngram_count
from neurond_models.training.source_data import SourceData

# The remainder of the limit is for the n-grams that updates add.
_FIRST_TRAINING_FRACTION = 0.85


def fit_ngrams(
    schema: Schema, source: SourceData, row_indices: Array, target: Target, member_count: int
) -> NgramEncoder | None:
    """Return an encoder for the n-gram columns at `row_indices`, or None if they have no frequent n-gram."""
    column_indices = np.array([schema.column_names.index(name) for name in source.ngram_column_names], np.int64)
    if not len(column_indices):
        return None
    texts = select_texts(schema, source.rows, column_indices)[row_indices]
    width = get_embedding_width(target, member_count)
    max_count = int(_FIRST_TRAINING_FRACTION * get_max_ngram_count(width, member_count))
    ngrams = NgramEncoder.create(column_indices, texts, width).add_frequent_ngrams(texts, max_count)
    return ngrams if ngrams.input_count else None


def extend_ngrams(
    encoder: FeatureEncoder, parent: ParentState[Any], rows: Data, row_indices: Array
) -> tuple[FeatureEncoder, ParentState[Any]]:
    """Return both with the new n-grams at `row_indices`. Their weights are 0, so no prediction changes."""
    if encoder.ngrams is None:
        return encoder, parent
    texts = select_texts(encoder.schema, rows, encoder.ngrams.column_indices)[row_indices]
    max_count = get_max_ngram_count(encoder.ngrams.embedding_width, parent.config.member_count)
    ngrams = encoder.ngrams.add_frequent_ngrams(texts, max_count)
    padding = ((0, ngrams.input_count - encoder.ngrams.input_count), (0, 0))
    tensors = {
        name: np.pad(tensor, padding) if name.endswith(f"{NGRAM_LAYER_NAME}.weight") else tensor
        for name, tensor in parent.tensors.items()
    }
    return replace(encoder, ngrams=ngrams), replace(parent, tensors=tensors)
