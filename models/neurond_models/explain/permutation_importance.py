"""Permutation importance (Breiman, 2001): the increase in loss when one column is shuffled among the rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import count_multiply_adds
from neurond_models.engine.layers.convolution import Convolution
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.transforms import InputScaling, OutputTransform
from neurond_models.explain.dense_inputs import compute_column_offsets, split_at_dense_inputs
from neurond_models.features.schema import Schema
from neurond_models.features.target import Target
from neurond_models.kinds.layered.network import EnsembleNetwork
from neurond_models.kinds.trends.network import TrendNetwork
from neurond_models.metrics.supervised import compute_row_losses
from neurond_models.results import Answer
from neurond_models.sparse_matrix import Features, TextFeatures

_MIN_SAMPLE_ROWS = 200
_MAX_SAMPLE_ROWS = 5000
_MULTIPLY_ADD_BUDGET = 2**37  # a few seconds
_MAX_BATCH_SIZE = 1000
_MAX_BATCH_FLOATS = 2**22
_PATCHES_PER_SIDE = 8
_MULTIPLY_ADDS_PER_TEXT = 2**21  # the equivalent cost of the n-grams of a paragraph


class PermutationScorer:
    """Runs the whole network once per group of columns. A group is one column, or one patch of an image."""

    def __init__(self, network: EnsembleNetwork, *, use_patches: bool = False) -> None:
        schema = network.ensemble.encoder.schema
        self._network = network
        self._column_groups = _assign_patches(schema) if use_patches else np.arange(len(schema.column_names))
        feature_groups = self._column_groups[schema.source_column_indices]
        group_offsets = np.bincount(feature_groups).cumsum()[:-1]
        self._group_feature_indices = np.split(feature_groups.argsort(kind="stable"), group_offsets)
        self._multiply_add_count = network.multiply_add_count
        self._floats_per_row = len(schema.feature_names)

    @property
    def sample_size(self) -> int:
        """The number of rows that can be scored within the time budget."""
        cost_per_row = len(self._group_feature_indices) * (1 + self._multiply_add_count)
        return min(max(_MULTIPLY_ADD_BUDGET // cost_per_row, _MIN_SAMPLE_ROWS), _MAX_SAMPLE_ROWS)

    def compute_loss_increases(self, target: Target, features: Features, y_true: Array, permutation: Array) -> Array:
        """Return the mean loss increase per column when row i takes that column from row permutation[i]."""
        loss_sums = np.zeros(1 + len(self._group_feature_indices))
        batch_size = min(max(_MAX_BATCH_FLOATS // self._floats_per_row, 16), _MAX_BATCH_SIZE)
        for start in range(0, len(features), batch_size):
            batch = slice(start, start + batch_size)
            answers = self._iterate_answers(features[batch], features[permutation[batch]])
            loss_sums += [compute_row_losses(target, y_true[batch], answer).sum() for answer in answers]
        increases: Array = (loss_sums[1:] - loss_sums[0])[self._column_groups] / len(features)
        return increases

    def _iterate_answers(self, features: Features, permuted_features: Features) -> Iterator[Answer]:
        """Yield the answer for `features`, and then one per group with that group from `permuted_features`."""
        assert isinstance(features, np.ndarray)
        assert isinstance(permuted_features, np.ndarray)
        mixed_features = features.copy()
        yield self._network.predict(mixed_features)[0]
        for indices in self._group_feature_indices:
            mixed_features[:, indices] = permuted_features[:, indices]
            yield self._network.predict(mixed_features)[0]
            mixed_features[:, indices] = features[:, indices]


class TextPermutationScorer(PermutationScorer):
    """Also permutes the text of a column that has n-grams."""

    def __init__(self, network: EnsembleNetwork, text_column_indices: Array) -> None:
        super().__init__(network)
        self._text_column_indices = text_column_indices
        self._multiply_add_count += _MULTIPLY_ADDS_PER_TEXT * len(text_column_indices)

    def _iterate_answers(self, features: Features, permuted_features: Features) -> Iterator[Answer]:
        assert isinstance(features, TextFeatures)
        assert isinstance(permuted_features, TextFeatures)
        yield self._network.predict(features)[0]
        for column_index, feature_indices in enumerate(self._group_feature_indices):
            dense = features.dense.copy()
            dense[:, feature_indices] = permuted_features.dense[:, feature_indices]
            texts = np.where(self._text_column_indices == column_index, permuted_features.texts, features.texts)
            yield self._network.predict(replace(features, dense=dense, texts=texts))[0]


@dataclass(frozen=True)
class _SplitMember:
    input_predictor: Predictor
    first_layer_weights: Array  # row 0 is the bias
    output_predictor: Predictor  # of the layers after the first dense one


class DensePermutationScorer(PermutationScorer):
    """Computes the first dense layer once, and then only the change that each column causes in its outputs."""

    def __init__(self, network: EnsembleNetwork) -> None:
        super().__init__(network)
        ensemble = network.ensemble
        self._head = ensemble.head
        self._column_offsets = compute_column_offsets(ensemble.encoder)
        self._members = []
        self._multiply_add_count = 0
        for layers in ensemble.members:
            input_predictor, (first_layer, *later_layers) = split_at_dense_inputs(ensemble.encoder, layers)
            output_predictor = Predictor(
                InputScaling.create_identity(first_layer.buffer_width),
                [later_layers + self._head.inference_layers],
                OutputTransform.create(self._head.output_count),
            )
            self._members.append(_SplitMember(input_predictor, first_layer.parameters[0].value, output_predictor))
            self._multiply_add_count += 16 * first_layer.buffer_width + count_multiply_adds(later_layers)
        self._floats_per_row = len(self._members) * int(self._column_offsets[-1])

    def _iterate_answers(self, features: Features, permuted_features: Features) -> Iterator[Answer]:
        assert isinstance(features, np.ndarray)
        assert isinstance(permuted_features, np.ndarray)
        network = self._network
        if (
            isinstance(network, TrendNetwork)
            and network.trends.compute_distances(np.r_[features, permuted_features]).any()
        ):
            yield from super()._iterate_answers(features, permuted_features)
            return
        preactivations = []
        input_changes = []
        for member in self._members:
            inputs, _ = member.input_predictor.predict(features)
            permuted_inputs, _ = member.input_predictor.predict(permuted_features)
            preactivations.append(inputs @ member.first_layer_weights[1:] + member.first_layer_weights[0])
            input_changes.append(permuted_inputs - inputs)

        transform = self._head.output_transform
        for start, stop in [(0, 0), *pairwise(self._column_offsets)]:
            member_outputs = []
            for member, base, changes in zip(self._members, preactivations, input_changes, strict=True):
                change = changes[:, start:stop].dot(member.first_layer_weights[1 + start : 1 + stop])
                member_outputs.append(member.output_predictor.predict(base + change)[0])
            output_sum = sum(member_outputs[1:], member_outputs[0])
            yield self._head.decode_outputs(transform.apply(output_sum, len(self._members), self._head.dtype))


def create_permutation_scorer(network: EnsembleNetwork) -> PermutationScorer:
    if ngrams := network.ensemble.encoder.ngrams:
        return TextPermutationScorer(network, ngrams.column_indices)
    first_layer = next(layer for layer in network.ensemble.members[0] if layer.multiply_add_count)
    if isinstance(first_layer, Dense):
        return DensePermutationScorer(network)
    return PermutationScorer(network, use_patches=isinstance(first_layer, Convolution))


def _assign_patches(schema: Schema) -> Array:
    """Return the patch index of each pixel value. A single pixel has no importance, as its neighbors are similar."""
    patch_rows, patch_columns = (np.arange(side) * min(side, _PATCHES_PER_SIDE) // side for side in schema.shape[:2])
    patches = patch_rows[:, None] * (patch_columns[-1] + 1) + patch_columns
    return np.repeat(patches, math.prod(schema.shape[2:]))
