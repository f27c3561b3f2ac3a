"""The stored interval model, which computes the bounds of a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from statistics import NormalDist
from typing import Self

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.transforms import InputScaling, OutputTransform
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.results import Answer
from neurond_models.sparse_matrix import Features
from neurond_models.version_file import get_checked_tensor

_KEY_PREFIX = "interval."
_NORMAL = NormalDist()
# The quantiles are stored at the probabilities with these standard normal scores, and are interpolated between them.
NORMAL_SCORES = np.r_[-7, np.arange(-3, 3.1, 0.125), 7]
_PROBABILITIES = np.array([_NORMAL.cdf(score) for score in NORMAL_SCORES])
# The number of leading units of the last hidden layer that a probe reads. It bounds the cost of fitting.
MAX_PROBED_UNITS = 128
MAX_PROBE_OUTPUT = 2.5


@dataclass(frozen=True, kw_only=True)
class IntervalModel:
    """All arrays are float64. A curve is piecewise linear in the predicted value, and constant beyond its knots."""

    # The curve of the scale. Each has shape (target_count, knot_count).
    scale_knots: Array
    scales: Array
    # Each member has a probe: a linear function of its last hidden layer. Their mean is added to the log of the scale.
    # The shape is (member_count, 1 + MAX_PROBED_UNITS, target_count), with the bias first. All may be 0.
    probe_weights: Array
    # The curves of the quantiles of z: (target_count, bin_count) and (target_count, bin_count, len(NORMAL_SCORES)).
    bin_centers: Array
    quantiles: Array
    # The minimum and maximum that each target can have, such as 0 and infinity. The shape is (2, target_count).
    limits: Array
    # The last result of `_get_offsets` by its coverage.
    _offset_cache: dict[float, Array] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array], ensemble: Ensemble) -> Self | None:
        """Return the model in a version file, if it has one. Raises ValueError if it does not match `ensemble`."""
        if not any(name.startswith(_KEY_PREFIX) for name in tensors):
            return None
        target_count = ensemble.head.output_count
        knot_count = max(1, tensors[f"{_KEY_PREFIX}scales"].size // target_count)
        bin_count = max(1, tensors[f"{_KEY_PREFIX}bin_centers"].size // target_count)
        shapes = {
            "scale_knots": (target_count, knot_count),
            "scales": (target_count, knot_count),
            "probe_weights": (len(ensemble.members), 1 + MAX_PROBED_UNITS, target_count),
            "bin_centers": (target_count, bin_count),
            "quantiles": (target_count, bin_count, len(NORMAL_SCORES)),
            "limits": (2, target_count),
        }
        arrays = {
            name: get_checked_tensor(tensors, _KEY_PREFIX + name, shape, np.float64) for name, shape in shapes.items()
        }
        model = cls(**arrays)
        if not all(np.isfinite(array).all() for name, array in arrays.items() if name != "limits"):
            raise ValueError("an interval tensor is not finite")
        if ensemble.head.target.classes or (model.scales < 0).any() or not (model.limits[0] <= model.limits[1]).all():
            raise ValueError("the interval tensors require a regression, nonnegative scales and ordered limits")
        return model

    def to_tensors(self) -> dict[str, Array]:
        return {_KEY_PREFIX + item.name: getattr(self, item.name) for item in fields(self) if item.init}

    def build_probe_predictor(
        self, ensemble: Ensemble, scaling: InputScaling, input_layers: Sequence[AnyLayer] = ()
    ) -> Predictor | None:
        """Return a predictor of the mean of the probes, or None if they have no effect."""
        if not (self.probe_weights.any() and supports_probes(ensemble)):
            return None
        members = []
        for layers, weights in zip(ensemble.members, self.probe_weights, strict=True):
            probe = Dense("probe", get_hidden_width(layers), ensemble.head.output_count, 0)
            probe.weights.value[: len(weights)] = weights[: 1 + probe.input_count]
            members.append([*layers[:-1], probe])
        transform = OutputTransform.create(
            ensemble.head.output_count, minimum=-MAX_PROBE_OUTPUT, maximum=MAX_PROBE_OUTPUT
        )
        return Predictor(scaling, members, transform, input_layers=input_layers, dtype=np.float64)

    def compute_bounds(self, predictions: Array, probe_outputs: Array | None, coverage: float) -> tuple[Array, Array]:
        """Return the lower and upper bounds. All arrays have shape (row_count, target_count)."""
        lower = np.empty(predictions.shape)
        upper = np.empty(predictions.shape)
        factors = None if probe_outputs is None else np.exp(probe_outputs)
        for index, (lower_offsets, upper_offsets) in enumerate(self._get_offsets(coverage)):
            values = predictions[:, index]
            scales = np.interp(values, self.scale_knots[index], self.scales[index])
            if factors is not None:
                scales *= factors[:, index]
            lower[:, index] = values + scales * np.interp(values, self.bin_centers[index], lower_offsets)
            upper[:, index] = values + scales * np.interp(values, self.bin_centers[index], upper_offsets)
        # A trend can take a prediction beyond a limit, which then does not apply.
        minimums, maximums = self.limits
        np.maximum(lower, minimums, out=lower, where=predictions >= minimums)
        np.minimum(upper, maximums, out=upper, where=predictions <= maximums)
        return np.minimum(lower, predictions, out=lower), np.maximum(upper, predictions, out=upper)

    def _get_offsets(self, coverage: float) -> Array:
        """Return the lower and upper quantile of z in each bin, shape (target_count, 2, bin_count)."""
        offsets = self._offset_cache.get(coverage)
        if offsets is None:
            offsets = np.array([[_find_offsets(row, coverage) for row in rows] for rows in self.quantiles]).mT
            self._offset_cache.clear()
            self._offset_cache[coverage] = offsets
        return offsets


class IntervalPredictor:
    """Adds bounds to the answers of one network. It is thread-safe."""

    def __init__(self, model: IntervalModel, ensemble: Ensemble) -> None:
        self.model = model
        encoder = ensemble.encoder
        self._probe_predictor = model.build_probe_predictor(ensemble, encoder.scaling, encoder.input_layers)

    @property
    def workspace_bytes(self) -> int:
        return self._probe_predictor.workspace_bytes if self._probe_predictor else 0

    def add_bounds(self, features: Features, answer: Answer, coverage: float) -> None:
        """Set `lower` and `upper` of `answer`, which the network predicted for `features`."""
        probe_outputs = self._probe_predictor.predict(features)[0] if self._probe_predictor else None
        predictions = answer.values.reshape(len(features), len(self.model.scales))
        lower, upper = self.model.compute_bounds(predictions, probe_outputs, coverage)
        answer.lower = lower.reshape(answer.values.shape)
        answer.upper = upper.reshape(answer.values.shape)


def supports_probes(ensemble: Ensemble) -> bool:
    return all(map(get_hidden_width, ensemble.members))


def get_hidden_width(layers: Sequence[AnyLayer]) -> int:
    """Return the input count of a member's output layer, or 0 unless it is a dense layer that follows another layer."""
    return layers[-1].input_count if len(layers) > 1 and isinstance(layers[-1], Dense) else 0


def _find_offsets(quantiles: Array, coverage: float) -> Array:
    """Return the 2 quantiles of an interval with `coverage`. Its tails are equal unless it would then exclude 0."""
    # The prediction is a mean, which can be far from the median of a skewed distribution.
    zero_probability = _NORMAL.cdf(float(np.interp(0, quantiles, NORMAL_SCORES)))
    start = min(max((1 - coverage) / 2, zero_probability - coverage), zero_probability)
    probabilities = np.clip([start, start + coverage], _PROBABILITIES[0], _PROBABILITIES[-1])
    offsets: Array = np.interp([_NORMAL.inv_cdf(value) for value in probabilities], NORMAL_SCORES, quantiles)
    return offsets
