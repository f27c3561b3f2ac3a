"""The part of the MLP that reads text: a sum of the embeddings of a row's n-grams, beside the other embeddings."""

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.encoding.ngram_encoder import NgramEncoder
from neurond_models.engine.layers.sparse_input import SparseInput
from neurond_models.features.target import Target
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.sparse_matrix import SparseMatrix

NGRAM_LAYER_NAME = "ngram_embedding"
# The bytes of the n-grams in a version, which leave 4 MB of its limit of 30 MB for everything else.
_MAX_NGRAM_BYTES = 26_000_000
_MAX_DEFAULT_MEMBER_COUNT = 8
_INITIAL_BOUND = 0.03
_DROPOUT = 0.3
# An n-gram takes 1 step in each of its rows, so the number of epochs times the rate determines when it overfits.
_LEARNING_RATE_FACTOR_TIMES_EPOCHS = 6
_MAX_LEARNING_RATE_FACTOR = 3
_PRECISE_SCALE = 0.15
_MIN_LOG_RATIO = 0.25
_LOG_RATIO_EXPONENT = 0.75
_SMOOTHING = 2
_MAX_CLASS_COUNTS = 2**22
_CHUNK_BYTES = 2**22


def get_embedding_width(target: Target, member_count: int) -> int:
    """Return the number of weights per n-gram in each member. More outputs need more."""
    if target.output_count <= 8:
        return 16
    return 32 if target.output_count <= 32 or member_count > 4 else 64


def get_max_ngram_count(embedding_width: int, member_count: int) -> int:
    """Return the number of n-grams at which a version with the default members reaches its size limit."""
    floats_per_ngram = embedding_width * min(max(member_count, 4), _MAX_DEFAULT_MEMBER_COUNT)
    return _MAX_NGRAM_BYTES // (4 * (floats_per_ngram + 1))  # 1 more for the hash


def build_ngram_layer(
    ngrams: NgramEncoder, dense_input_count: int, epoch_count: int, *, is_precise: bool
) -> SparseInput:
    """`is_precise` is for a regression on other columns too, whose precise fit uninformative text would disturb."""
    scale = _PRECISE_SCALE if is_precise else 1
    return SparseInput(
        NGRAM_LAYER_NAME,
        ngrams.input_count,
        ngrams.embedding_width,
        scale * _INITIAL_BOUND,
        dense_input_count,
        _DROPOUT,
        learning_rate_factor=scale * min(_MAX_LEARNING_RATE_FACTOR, _LEARNING_RATE_FACTOR_TIMES_EPOCHS / epoch_count),
        stores_moments=False,  # they would triple the size of a version
    )


def set_ngram_step_factors(ensemble: Ensemble, dataset: EncodedDataset) -> None:
    """Give larger steps to the n-grams that occur mostly in 1 class, as in NBSVM (Wang and Manning, 2012).

    Each member counts only its own training rows, so its validation rows remain unseen. The classes of a regression
    are the rows above and below the median.
    """
    inputs = dataset.train_data.features.sparse_values
    assert inputs is not None
    target = ensemble.head.target
    y_true = dataset.train_data.get_y_true()
    if target.is_single_label:
        class_indices = y_true.clip(0)  # a row without a label is in no fold
    elif len(target.names) == 1:
        class_indices = (y_true[:, 0] > np.nanmedian(y_true)).astype(np.int32)
    else:
        return
    class_count = max(2, len(target.classes))
    if class_count * inputs.column_count > _MAX_CLASS_COUNTS:
        return
    # Subtracting a member's other rows is faster than counting its training rows.
    all_counts = _count_by_class(inputs, class_indices, class_count, np.arange(len(inputs)))
    for layers, fold in zip(ensemble.members, dataset.folds, strict=True):
        is_excluded = np.ones(len(inputs), np.bool)
        is_excluded[fold.train_indices] = False
        counts = all_counts - _count_by_class(inputs, class_indices, class_count, np.flatnonzero(is_excluded))
        layer = next(layer for layer in layers if isinstance(layer, SparseInput))
        layer.step_factors[:] = (_compute_log_ratios(counts) + _MIN_LOG_RATIO) ** _LOG_RATIO_EXPONENT


def _count_by_class(inputs: SparseMatrix, class_indices: Array, class_count: int, row_indices: Array) -> Array:
    """Return the number of these rows that have each input, shape (class_count, input_count)."""
    counts = np.zeros(class_count * inputs.column_count, np.float32)
    chunk_size = max(1, _CHUNK_BYTES * len(inputs) // inputs.nbytes)
    for start in range(0, len(row_indices), chunk_size):
        chunk_indices = row_indices[start : start + chunk_size]
        chunk = inputs[chunk_indices]
        class_offsets = (class_indices[chunk_indices] * inputs.column_count).repeat(chunk.row_lengths)
        counts += np.bincount(class_offsets + chunk.column_indices, minlength=len(counts))
    return counts.reshape(class_count, inputs.column_count)


def _compute_log_ratios(counts: Array) -> Array:
    """Return the largest log ratio of each input's frequency in a class to that in the other classes."""
    totals = counts.sum(0)
    class_fractions = (counts.sum(1, keepdims=True) + 1) / (totals.sum() + len(counts))
    # The smoothing is proportional to the classes, so an input without rows has a ratio of 1.
    ratios = (counts / class_fractions + _SMOOTHING) / ((totals - counts) / (1 - class_fractions) + _SMOOTHING)
    log_ratios: Array = np.log(ratios.max(0))
    return np.maximum(log_ratios, 0)
