"""Encoded rows, divided into training and validation rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array, Data
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.objective import ScaledMatrix
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.transforms import OutputTransform
from neurond_models.features.splits import Fold
from neurond_models.features.target import Target
from neurond_models.specs import Encoding


@dataclass(frozen=True, kw_only=True)
class DatasetOptions:
    """The options of a kind that determine how its rows are split and encoded."""

    encoding: Encoding = "standard"
    validation_fraction: float = 0
    member_count: int = 1
    seed: int = 0
    # If set, all pixels of an image channel get the same scaling.
    image_channel_count: int | None = None


@dataclass(frozen=True, kw_only=True)
class EncodedRows:
    """`y_true` and `row_weights` have one entry per row of `features`."""

    source: Data  # the rows before encoding
    features: ScaledMatrix
    y_true: Array | None
    row_weights: Array | None = None

    def get_y_true(self) -> Array:
        """Return `y_true`, which exists for every supervised kind."""
        assert self.y_true is not None
        return self.y_true


@dataclass(frozen=True, kw_only=True)
class EncodedDataset:
    """What a kind trains on. The version stores `encoder` and `target`."""

    encoder: FeatureEncoder
    target: Target | None
    train_data: EncodedRows
    # The same object as `train_data`, unless the request has `validation_data`.
    evaluation_data: EncodedRows
    # One per member. `train_indices` refer to `train_data`, and `validation_indices` to `evaluation_data`.
    folds: Sequence[Fold]
    # The rows of `evaluation_data` for the metrics: the validation rows or, if there are none, some training rows.
    evaluation_indices: Array

    @property
    def has_validation_rows(self) -> bool:
        return any(len(fold.validation_indices) for fold in self.folds)

    @property
    def has_validation_data(self) -> bool:
        """Whether the validation rows come from the request's `validation_data`."""
        return self.evaluation_data is not self.train_data

    @property
    def train_indices(self) -> Array:
        """The training rows of the first member."""
        return self.folds[0].train_indices

    def get_evaluation_labels(self) -> Array:
        labels: Array = self.evaluation_data.get_y_true()[self.evaluation_indices]
        return labels

    def read_dense_inputs(self, row_indices: Array) -> Array:
        """Return these rows of `train_data` after one-hot encoding, shape (row_count, dense_input_count)."""
        transform = OutputTransform.create(self.encoder.dense_input_count)
        return read_dense_inputs(self.encoder, self.train_data, row_indices, transform, np.float32)

    def sample_dense_inputs(self, max_row_count: int, rng: np.random.Generator) -> Array:
        """Return the dense inputs of at most `max_row_count` random training rows."""
        row_indices = self.train_indices
        if len(row_indices) > max_row_count:
            row_indices = rng.choice(row_indices, max_row_count, replace=False)
        return self.read_dense_inputs(row_indices)


def read_dense_inputs(
    encoder: FeatureEncoder, rows: EncodedRows, row_indices: Array, transform: OutputTransform, dtype: type
) -> Array:
    """Return `transform` of the one-hot encoded `rows[row_indices]`."""
    predictor = Predictor(rows.features.scaling, [encoder.one_hot_layers], transform, dtype=dtype)
    return predictor.predict_subset(rows.features.values, row_indices)
