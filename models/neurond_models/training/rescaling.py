"""Refits a parent's scaling and knots to rows outside their range, and converts its weights to the new scaling.

The converted network computes what the parent did, except for interpolation between the new knots.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from neurond_models.data import Array, Data
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.encoding.scaling import FeatureStatistics
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.layers.embedding import Embedding
from neurond_models.engine.layers.sparse_input import SparseInput
from neurond_models.engine.transforms import InputScaling
from neurond_models.features.schema import Schema
from neurond_models.kernels.ops.embedding import EMBEDDING_WIDTH, apply_soft_clip
from neurond_models.kernels.runtime.inference_loop import EXPECTED_MAXIMUM, EXPECTED_MINIMUM
from neurond_models.kinds.base import NetworkDefinition
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.kind import LayeredKind
from neurond_models.specs import Encoding

# Rows from the parent's distribution also exceed its range occasionally.
_MIN_UNCOVERED_ROWS = 3
_MIN_UNCOVERED_FRACTION = 0.002
_MAX_UNCOVERED_DISTANCE = 0.1  # as a fraction of the range
_SOFT_CLIP_BOUND = 3


class _FeatureMatrixSchema(Schema):
    """Reads a matrix that `Schema.build_matrix` has already returned."""

    def build_matrix(self, data: Data) -> Array:
        assert isinstance(data, np.ndarray)
        return data

    def iterate_chunks(self, data: Data) -> Iterator[Array]:
        features = self.build_matrix(data)
        for start in range(0, len(features), self.chunk_row_count):
            yield features[start : start + self.chunk_row_count]


def adapt_to_feature_matrix(encoder: FeatureEncoder) -> FeatureEncoder:
    """Return a copy of `encoder` whose `encode_rows` takes a feature matrix, and so returns no n-grams."""
    return replace(encoder, schema=_FeatureMatrixSchema(**msgspec.structs.asdict(encoder.schema)), ngrams=None)


def compute_knot_range(encoder: FeatureEncoder, margin: float = 0) -> Array:
    """Return the unscaled first and last knot of each feature, shape (2, feature_count), `margin` farther outward."""
    assert encoder.knots is not None
    end_knots = np.array([knots[[0, -1]] if len(knots) else (0, 0) for knots in encoder.knots], np.float64)
    return _invert_knots(end_knots.T + np.array([[-margin], [margin]]), encoder.scaling, np.s_[:])


def find_uncovered_features(encoder: FeatureEncoder, features: Array, new_row_count: int) -> Array:
    """Return a mask of the features with many values outside the range of `encoder`, or a new one far outside it.

    The first `new_row_count` rows of `features` are the new ones.
    """
    scaling = encoder.scaling
    if encoder.knots is None:
        # The expected range is the training range, extended on both sides by its own width.
        minimums, maximums = scaling.get_expected_range()
        margins = (maximums - minimums) / 3.01
        minimums += margins
        maximums -= margins
    else:
        minimums, maximums = compute_knot_range(encoder, margin=1e-5)
    counts = np.count_nonzero((features < minimums) | (features > maximums), axis=0)
    min_count = max(_MIN_UNCOVERED_ROWS, _MIN_UNCOVERED_FRACTION * len(features))
    tolerances = _MAX_UNCOVERED_DISTANCE * (maximums - minimums)
    new_features = features[:new_row_count]
    is_far = ((new_features < minimums - tolerances) | (new_features > maximums + tolerances)).any(axis=0)
    is_uncovered: Array = ((counts >= min_count) | is_far) & (encoder.schema.level_counts == 0)
    return is_uncovered


def refit_encoder(encoder: FeatureEncoder, features: Array, is_uncovered: Array, encoding: Encoding) -> FeatureEncoder:
    """Return `encoder` with the features in the mask `is_uncovered` fitted on `features`."""
    row_indices = np.arange(len(features))
    statistics = FeatureStatistics.from_rows(adapt_to_feature_matrix(encoder).schema, features, row_indices)
    fitted = FeatureEncoder.fit(features, row_indices, statistics, encoding)
    matrix = encoder.scaling.matrix.copy()
    # The last row, `MISSING_FILL`, stays. The weights depend on it, and a sample may lack the missing values.
    matrix[:-1, is_uncovered] = fitted.scaling.matrix[:-1, is_uncovered]

    # A sample may also lack the extreme values, so the expected range never shrinks.
    previous_minimums, previous_maximums = InputScaling(matrix).apply(np.array(encoder.scaling.get_expected_range()))
    for row, bounds in (
        (EXPECTED_MINIMUM, np.minimum(matrix[EXPECTED_MINIMUM], previous_minimums)),
        (EXPECTED_MAXIMUM, np.maximum(matrix[EXPECTED_MAXIMUM], previous_maximums)),
    ):
        matrix[row, is_uncovered] = bounds[is_uncovered].clip(-1e38, 1e38)

    knots = encoder.knots
    if knots is not None and fitted.knots is not None:
        knots = [fitted.knots[index] if is_uncovered[index] else values for index, values in enumerate(knots)]
    return replace(encoder, scaling=InputScaling(matrix), knots=knots)


def can_rescale_inputs(ensemble: Ensemble) -> bool:
    """Return whether `convert_tensors` supports a change of the encoder."""
    layer = next(layer for layer in ensemble.members[0] if layer.parameters)
    return isinstance(layer, Dense | Embedding)


def convert_tensors(
    kind: LayeredKind[Any, Any], parent: Ensemble, tensors: Mapping[str, Array], definition: NetworkDefinition[Any]
) -> dict[str, Array]:
    """Return the parent's `tensors` for the encoder and target of `definition`, with a new optimizer state."""
    ensemble = kind.build_ensemble(definition)
    for parent_layers, layers in zip(parent.members, ensemble.members, strict=True):
        trainable_pairs = [pair for pair in zip(parent_layers, layers, strict=True) if pair[0].parameters]
        for parent_layer, layer in trainable_pairs:
            if isinstance(parent_layer, Embedding) and isinstance(layer, Embedding):
                _resample_embedding(parent_layer, parent.encoder.scaling, layer, ensemble.encoder.scaling)
                continue
            for parent_parameter, parameter in zip(parent_layer.parameters, layer.parameters, strict=True):
                parameter.value[...] = parent_parameter.value
        _, first_layer = trainable_pairs[0]
        _, last_layer = trainable_pairs[-1]
        if isinstance(first_layer, Dense):
            _rescale_inputs(first_layer, parent.encoder, ensemble.encoder)
        if isinstance(last_layer, Dense | SparseInput):
            _rescale_outputs(last_layer, parent, ensemble)
    moment_count = kind.build_optimizer(definition.config).moment_count
    optimizer_state = ensemble.get_optimizer_state(moment_count, np.zeros(len(ensemble.members), np.int64))
    return {**tensors, **ensemble.to_tensors(), **optimizer_state}


def _resample_embedding(
    parent: Embedding, parent_scaling: InputScaling, layer: Embedding, scaling: InputScaling
) -> None:
    """Set the table of `layer` to the parent's embedding of the value at each knot."""
    parent_table = parent.lookup.base_table + parent.offsets.value.reshape(-1, EMBEDDING_WIDTH)
    blocks = np.split(parent_table, parent.lookup.row_offsets[1:])
    for index, (parent_knots, knots) in enumerate(zip(parent.lookup.knots, layer.lookup.knots, strict=True)):
        if knots is not parent_knots:
            values = _invert_knots(knots.astype(np.float64), scaling, index)
            positions = apply_soft_clip((values - parent_scaling.shift[index]) * parent_scaling.multiplier[index])
            knot_rows = [np.interp(positions, parent_knots, component) for component in blocks[index][:-1].T]
            missing_row = blocks[index][-1]
            blocks[index] = np.vstack([np.transpose(knot_rows), missing_row])
    layer.offsets.value[0] = (np.concatenate(blocks) - layer.lookup.base_table).ravel()
    layer.scales.value[...] = parent.scales.value


def _rescale_inputs(layer: Dense, parent_encoder: FeatureEncoder, encoder: FeatureEncoder) -> None:
    parent_shift, parent_multiplier = parent_encoder.get_dense_input_scaling()
    shift, multiplier = encoder.get_dense_input_scaling()
    weights = layer.weights.value
    weights[0] += np.einsum("i,io->o", (shift - parent_shift) * parent_multiplier, weights[1:])
    weights[1:] *= (parent_multiplier / multiplier)[:, None]


def _rescale_outputs(layer: Dense | SparseInput, parent: Ensemble, ensemble: Ensemble) -> None:
    parent_transform = parent.head.output_transform
    transform = ensemble.head.output_transform
    for parameter in layer.parameters:
        parameter.value[...] *= parent_transform.factor / transform.factor
    bias = layer.parameters[-1].value[0]
    bias += (parent_transform.offset - transform.offset) / transform.factor


def _invert_knots(knots: Array, scaling: InputScaling, feature_indices: int | slice) -> Array:
    """Return the unscaled feature values at `knots`, which are scaled and soft-clipped."""
    scaled = knots / np.sqrt(np.maximum(1 - (knots / _SOFT_CLIP_BOUND) ** 2, 1e-30))
    values: Array = scaled / scaling.multiplier[feature_indices] + scaling.shift[feature_indices]
    return values
