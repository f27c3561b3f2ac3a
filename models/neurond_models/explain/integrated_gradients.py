"""Integrated gradients (Sundararajan, Taly and Yan, 2017).

The path is a straight line from a baseline row to the explained row. It lies in the space of the dense inputs (one-hot
inputs or embeddings), where a category can change gradually. The attributions are not rescaled to make them add up.
The baseline has no n-grams. Their embedding is a sum, so its attribution divides exactly among them.
"""

from collections.abc import Iterator
from functools import cache

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.graph import AnyLayer, GraphBuilder, count_buffer_floats
from neurond_models.engine.layers.activations import Activation
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.layers.sparse_input import SparseInput
from neurond_models.explain.dense_inputs import compute_column_offsets, split_at_dense_inputs
from neurond_models.explain.word_attributions import attribute_words
from neurond_models.kernels.runtime.tape import Tape, execute_calls
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.metrics.supervised import get_class_indices
from neurond_models.results import Answer, Explanation
from neurond_models.sparse_matrix import Features, SparseFeatures, SparseMatrix, TextFeatures, get_dense_features

_SMOOTH_POINT_COUNT = 48
_RELU_POINT_COUNT = 256  # the gradient is discontinuous, so the quadrature converges more slowly
_MAX_BUFFER_FLOATS = 2**17


class _MemberIntegrator:
    """Runs one member forward and backward at the quadrature points of a batch of rows."""

    def __init__(self, encoder: FeatureEncoder, layers: list[AnyLayer], point_count: int) -> None:
        self._input_predictor, remaining_layers = split_at_dense_inputs(encoder, layers)
        self._baseline, _ = self._input_predictor.predict(_build_baseline_row(encoder))
        self._layers = layers
        graph = GraphBuilder(point_count)
        self._inputs = graph.allocate_tensor(self._baseline.size, requires_gradient=True)
        self._logits = graph.build_forward(remaining_layers, self._inputs)
        graph.build_backward()
        execute_calls(*graph.refresh_calls)
        self._forward_tape = Tape([[call.for_rows(0, point_count) for call in graph.forward_calls]])
        self._backward_tape = Tape([[call.for_rows(0, point_count) for call in graph.backward_calls]])

    def compute_logits(self, features: Features, positions: Array) -> Array:
        """Return the logits at `positions` along each row's path, shape (row_count * len(positions), output_count)."""
        dense_inputs, _ = self._input_predictor.predict(features)
        self._displacements = dense_inputs - self._baseline
        points = self._baseline + positions[:, None] * self._displacements[:, None]
        points = points.reshape(-1, dense_inputs.shape[1])
        self._inputs.values[: len(points)] = points
        self._forward_tape.execute_stages()
        return self._logits.values[: len(points)]

    def compute_attributions(self, logit_gradients: Array, weights: Array) -> Array:
        """Return the attributions of the last rows passed to `compute_logits`, shape (row_count, dense_input_count)."""
        point_count = len(logit_gradients)
        self._logits.get_gradients()[:point_count] = logit_gradients
        self._backward_tape.execute_stages()
        gradients = self._inputs.get_gradients()[:point_count].reshape(len(self._displacements), len(weights), -1)
        self._mean_gradients = weights @ gradients
        attributions: Array = self._mean_gradients * self._displacements
        return attributions

    def compute_entry_attributions(self, sparse: SparseMatrix) -> Array:
        """Return the attribution of each entry of `sparse`, which are the rows of the last `compute_attributions`."""
        layer = next(layer for layer in self._layers if isinstance(layer, SparseInput))
        gradients = self._mean_gradients[sparse.row_indices, : layer.output_count]
        attributions: Array = sparse.values * np.vecdot(layer.weights.value[sparse.column_indices], gradients)
        return attributions


def supports_attribution(ensemble: Ensemble) -> bool:
    return isinstance(ensemble.members[0][-1], Dense)


def compute_attributions(ensemble: Ensemble, features: Features, answer: Answer, target_index: int) -> Explanation:
    """Return each column's contribution to each row's output. `answer` is the ensemble's answer for `features`."""
    encoder = ensemble.encoder
    target = ensemble.head.target
    output_names = target.class_labels if target.is_single_label else np.array(target.names)
    if not target.is_single_label:
        output_indices = np.full(len(features), target_index)
    elif target.is_binary:
        output_indices = np.full(len(features), target.positive_index)
    else:
        output_indices = get_class_indices(target, answer)

    has_relu = any(
        isinstance(layer, Activation) and layer.function == "relu" for layers in ensemble.members for layer in layers
    )
    positions, weights = _compute_quadrature(_RELU_POINT_COUNT if has_relu else _SMOOTH_POINT_COUNT)
    floats_per_row = (encoder.feature_count + max(map(count_buffer_floats, ensemble.members))) * len(positions)
    batch_size = max(1, min(len(features), _MAX_BUFFER_FLOATS // floats_per_row))
    integrators = [_MemberIntegrator(encoder, layers, batch_size * len(positions)) for layers in ensemble.members]
    column_offsets = compute_column_offsets(encoder)[:-1]

    attributions = np.empty((len(features), len(column_offsets)))
    endpoint_values = np.empty((len(features), 2))
    words = []
    for batch, batch_features in _iterate_batches(features, batch_size):
        logits = np.array([integrator.compute_logits(batch_features, positions) for integrator in integrators])
        point_outputs = output_indices[batch].repeat(len(positions))
        values, logit_gradients = ensemble.head.compute_attribution_target(logits, point_outputs)
        input_attributions = sum(
            integrator.compute_attributions(gradients, weights)
            for integrator, gradients in zip(integrators, logit_gradients, strict=True)
        )
        attributions[batch] = np.add.reduceat(input_attributions, column_offsets, 1)
        endpoint_values[batch] = values.reshape(-1, len(positions))[:, [0, -1]]
        if isinstance(features, TextFeatures) and isinstance(batch_features, SparseFeatures):
            sparse = batch_features.sparse
            entry_attributions = np.sum(
                [integrator.compute_entry_attributions(sparse) for integrator in integrators], 0
            )
            text_attributions, batch_words = attribute_words(
                encoder, features.texts[batch], sparse, entry_attributions, batch.start
            )
            attributions[batch] += text_attributions
            words += batch_words
    return Explanation(
        columns=tuple(encoder.schema.column_names),
        attributions=attributions,
        base=endpoint_values[:, 0],
        outputs=endpoint_values[:, 1],
        explained=output_names[output_indices],
        words=tuple(words),
    )


def _iterate_batches(features: Features, batch_size: int) -> Iterator[tuple[slice, Features]]:
    chunks = features.iterate_chunks() if isinstance(features, TextFeatures) else [(slice(0, len(features)), features)]
    for rows, chunk in chunks:
        for start in range(0, len(chunk), batch_size):
            batch = chunk[start : start + batch_size]
            yield slice(rows.start + start, rows.start + start + len(batch)), batch


@cache
def _compute_quadrature(point_count: int) -> tuple[Array, Array]:
    """Return Gauss-Legendre positions in [0, 1] and their weights, plus both endpoints with a weight of 0."""
    nodes, weights = np.polynomial.legendre.leggauss(point_count)
    return np.r_[0, (nodes + 1) / 2, 1].astype(np.float32), np.r_[0, weights / 2, 0].astype(np.float32)


def _build_baseline_row(encoder: FeatureEncoder) -> Features:
    """Return one row with each numeric feature at its center and each category at its most frequent level."""
    features = encoder.build_zero_row()
    get_dense_features(features)[0] = np.where(encoder.schema.level_counts > 1, 1, encoder.scaling.shift)
    return features
