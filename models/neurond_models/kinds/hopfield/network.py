"""A trained Hopfield network."""

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.layers.hopfield import HopfieldRecall
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.transforms import InputScaling, OutputTransform
from neurond_models.errors import InvalidDataError
from neurond_models.features.schema import Schema
from neurond_models.kernels.runtime.buffers import copy_to_buffer
from neurond_models.kinds.network import SupportsPredict
from neurond_models.results import Answer


class HopfieldNetwork(SupportsPredict):
    """`state_values` holds the user's values for an inactive and an active unit: (0, 1) or (-1, 1)."""

    def __init__(self, schema: Schema, state_values: Array, weights: Array) -> None:
        self._schema = schema
        self._state_values = state_values
        self._layer = HopfieldRecall(copy_to_buffer(weights))
        self.multiply_add_count = 4 * weights.size
        midpoints = np.full(len(weights), state_values.mean(dtype=np.float64))
        scaling = InputScaling.from_statistics(midpoints, 1 - midpoints)  # maps the state values to -1 and +1
        self._predictor = Predictor(scaling, [[self._layer]], OutputTransform.create(len(weights) + 1))
        self.predictors = [self._predictor]

    def check_features(self, features: Array) -> None:
        check_binary(features, self._state_values, self._schema)

    def predict(self, features: Array) -> tuple[Answer, bool]:
        outputs, _ = self._predictor.predict(features)
        values = np.where(outputs[:, :-1] > 0, self._state_values[1], self._state_values[0])
        energies = outputs[:, -1].copy()
        return Answer(values.reshape(len(values), *self._schema.shape or (-1,)), scores=energies), False

    def export_weights(self) -> dict[str, Array]:
        return {"weight": self._layer.weights.copy()}


def check_binary(features: Array, state_values: Array, schema: Schema) -> None:
    """Raise InvalidDataError for the first value that is not one of `state_values`."""
    inactive_value = int(state_values[0])
    is_invalid = (features != inactive_value) & (features != 1)
    if not is_invalid.any():
        return
    row_index, feature_index = divmod(int(is_invalid.argmax()), features.shape[1])
    value = features[row_index, feature_index]
    description = "a missing value" if np.isnan(value) else f"{value:g}"
    detail = f"{description} is not {inactive_value} or 1; a pattern must be binary"
    raise InvalidDataError.from_cell(row_index, schema.feature_names[feature_index], "INVALID_VALUE", detail)
