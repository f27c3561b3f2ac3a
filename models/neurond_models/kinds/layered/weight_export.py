"""Converts between an ensemble's parameters, which act on scaled values, and the weights that users get and pass.

Users' weights act on unscaled values: the input scaling is folded into the first layer and the target scaling into the
last, in float64 so that no precision is lost.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from neurond_models import limits
from neurond_models.data import Array
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.convolution import Convolution, PadImage
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.layers.embedding import Embedding
from neurond_models.engine.layers.recurrent import Recurrent
from neurond_models.engine.layers.sparse_input import SparseInput
from neurond_models.errors import InvalidArgumentError, format_list
from neurond_models.features.column_encoders import CategoryEncoder
from neurond_models.kinds.layered.ensemble import Ensemble

_ZERO = np.zeros(1)
_ONE = np.ones(1)


@dataclass(frozen=True)
class _Rescaling:
    """The transforms x -> (x - shift) * multiplier before a layer, and y -> y * factor + offset after it."""

    shift: Array  # (input_count, 1)
    multiplier: Array  # (input_count, 1)
    factor: Array  # (output_count,)
    offset: Array  # (output_count,)

    def fold(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        """Return the weight and bias of one layer that includes both transforms."""
        weight = weight * self.multiplier * self.factor
        return weight, bias * self.factor + self.offset - (self.shift * weight).sum(0)

    def unfold(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        """Invert `fold`."""
        bias = (bias + (self.shift * weight).sum(0) - self.offset) / self.factor
        return weight / self.multiplier / self.factor, bias


@dataclass(frozen=True)
class _FilterRescaling(_Rescaling):
    """Also reshapes filters from (filter_count, tap_count) to (height, width, input_channels, filter_count)."""

    kernel_size: int

    def fold(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        weight, bias = super().fold(weight.T, bias)
        return weight.reshape(self.kernel_size, self.kernel_size, -1, len(bias)), bias

    def unfold(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        weight, bias = super().unfold(weight.reshape(-1, len(bias)), bias)
        return weight.T, bias


def export_weights(ensemble: Ensemble) -> dict[str, Array]:
    """Return the arrays of `get_weights`."""
    encoder = ensemble.encoder
    weights = {name: values.copy() for name, values in ensemble.to_tensors().items()}
    for weight_name, bias_name, rescaling in _iterate_rescalings(ensemble):
        weights[weight_name], weights[bias_name] = rescaling.fold(weights[weight_name], weights[bias_name])
    for prefix, layers in ensemble.iterate_members():
        if isinstance(layers[0], Embedding):
            del weights[f"{prefix}embedding.learned"]
            del weights[f"{prefix}embedding.scales"]
            for name, table in zip(encoder.schema.feature_names, layers[0].compute_feature_tables(), strict=True):
                weights[f"{prefix}encoder.{name}.embedding"] = table
    transform = ensemble.head.output_transform
    if transform.has_bounds:
        weights["target.range"] = np.array([transform.minimum, transform.maximum])
    weights |= encoder.export_weights()
    first_layer = ensemble.members[0][0]
    if isinstance(first_layer, PadImage):
        # Images are padded with zeros after scaling, which is this value per channel before scaling.
        weights["encoder.border"] = encoder.scaling.shift[: first_layer.layout.channel_count]
    return weights


def import_weights(ensemble: Ensemble, weights: Mapping[str, Array]) -> None:
    """Set the parameters from arrays in the form that `export_weights` returns."""
    if ensemble.encoder.knot_lookup or any(name.endswith(".embedding") for name in weights):
        raise InvalidArgumentError('`weights` requires the encoding "standard" or "none", not "embedding"')
    for encoder in ensemble.encoder.schema.column_encoders:
        name = f"encoder.{encoder.name}.levels"
        if isinstance(encoder, CategoryEncoder) and name in weights and not encoder.matches_levels(weights[name]):
            raise InvalidArgumentError(
                f"weights[{name!r}] must be the levels of this data, in order: {format_list(encoder.level_names)}"
            )

    tensors = _drop_encoder_arrays(weights)
    expected_shapes = {name: values.shape for name, values in _drop_encoder_arrays(export_weights(ensemble)).items()}
    if {name: values.shape for name, values in tensors.items()} != expected_shapes:
        raise InvalidArgumentError(
            f"`weights` must have these names and shapes: {format_list(list(expected_shapes.items()))}"
        )
    for name, values in tensors.items():
        if values.dtype.kind not in "iuf" or not (np.abs(values) <= limits.MAX_MAGNITUDE).all():
            raise InvalidArgumentError(f"weights[{name!r}] must be numbers within ±{limits.MAX_MAGNITUDE:g}")

    for weight_name, bias_name, rescaling in _iterate_rescalings(ensemble):
        tensors[weight_name], tensors[bias_name] = rescaling.unfold(tensors[weight_name], tensors[bias_name])
    ensemble.load_tensors({name: values.astype(np.float32) for name, values in tensors.items()})


def _drop_encoder_arrays(weights: Mapping[str, Array]) -> dict[str, Array]:
    return {name: np.asarray(values) for name, values in weights.items() if not name.startswith("encoder.")}


def _iterate_rescalings(ensemble: Ensemble) -> Iterator[tuple[str, str, _Rescaling]]:
    """Yield the names of the weight and the bias of each layer that needs converting, and its conversion."""
    input_scaling = ensemble.encoder.get_dense_input_scaling()
    transform = ensemble.head.output_transform
    for prefix, layers in ensemble.iterate_members():
        trainable_layers: list[AnyLayer] = [layer for layer in layers if layer.parameters]
        for layer in trainable_layers:
            shift, multiplier = input_scaling if layer is trainable_layers[0] else (_ZERO, _ONE)
            factor, offset = (transform.factor, transform.offset) if layer is trainable_layers[-1] else (_ONE, _ZERO)
            rescaling: _Rescaling
            if isinstance(layer, Convolution):
                layout = layer.input_layout
                tap_shift = np.resize(shift[: layout.channel_count], (layer.tap_count, 1))
                tap_multiplier = np.resize(multiplier[: layout.channel_count], (layer.tap_count, 1))
                rescaling = _FilterRescaling(tap_shift, tap_multiplier, _ONE, _ZERO, layout.kernel_size)
            elif isinstance(layer, Recurrent):
                # Its inputs are past values of the target, so they have the target's scaling.
                rescaling = _Rescaling(transform.offset[:, None], 1 / transform.factor[:, None], _ONE, _ZERO)
            elif isinstance(layer, Dense | SparseInput):
                if not (shift.any() or offset.any() or (multiplier != 1).any() or (factor != 1).any()):
                    continue
                rescaling = _Rescaling(shift[:, None], multiplier[:, None], factor, offset)
            else:
                continue
            yield f"{prefix}{layer.name}.weight", f"{prefix}{layer.name}.bias", rescaling
