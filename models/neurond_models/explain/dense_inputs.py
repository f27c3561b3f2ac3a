"""Splits a member into its one-hot or embedding layer and the rest, so that explanations can vary the dense inputs."""

from itertools import takewhile

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.embedding import Embedding
from neurond_models.engine.layers.inputs import OneHot
from neurond_models.engine.layers.sparse_input import SparseInput
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.transforms import OutputTransform
from neurond_models.kernels.ops.embedding import EMBEDDING_WIDTH


def split_at_dense_inputs(encoder: FeatureEncoder, layers: list[AnyLayer]) -> tuple[Predictor, list[AnyLayer]]:
    """Return a predictor from features to dense inputs, and the layers that follow it.

    With n-grams, the dense inputs start with the embedding of the text, which `compute_column_offsets` skips.
    """
    leading_layers = list(takewhile(lambda layer: isinstance(layer, Embedding | OneHot | SparseInput), layers))
    input_count = leading_layers[-1].buffer_width if leading_layers else encoder.feature_count
    transform = OutputTransform.create(input_count)
    predictor = Predictor(encoder.scaling, [leading_layers], transform, input_layers=encoder.input_layers)
    return predictor, layers[len(leading_layers) :]


def compute_column_offsets(encoder: FeatureEncoder) -> Array:
    """Return the index of each column's first dense input, followed by the number of dense inputs."""
    schema = encoder.schema
    inputs_per_feature = EMBEDDING_WIDTH if encoder.knot_lookup else np.maximum(schema.level_counts, 1)
    column_indices = schema.source_column_indices.repeat(inputs_per_feature)
    first_offset = encoder.ngrams.embedding_width if encoder.ngrams else 0
    return first_offset + column_indices.searchsorted(np.arange(len(schema.column_names) + 1))
