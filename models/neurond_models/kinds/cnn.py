"""The convolutional network: stages of convolution, ReLU and max pooling, followed by dense layers."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.activations import Activation
from neurond_models.engine.layers.convolution import Convolution, Flatten, PadImage
from neurond_models.engine.layers.image_layout import PaddedImageLayout
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidDataError, InvalidSpecError
from neurond_models.kinds.base import DataProfile, FitResult, NetworkDefinition, ParentState, TrainingProblem
from neurond_models.kinds.config import reject_embedding
from neurond_models.kinds.layered.batch_scaling import get_reference_batch_size
from neurond_models.kinds.layered.calibration import Calibration, fit_calibration
from neurond_models.kinds.layered.defaults import build_dense_stack, compute_epoch_count, infer_hidden_sizes
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.holdout_scorer import HoldoutScorer
from neurond_models.kinds.mlp import BaseMLPKind, MLPConfig, build_standard_defaults
from neurond_models.specs import CNN

_MAX_FINAL_SIDE = 8  # by default, stages are added until the longer side is at most this many pixels
_DEFAULT_CHANNELS = (16, 32, 64, 128)
_BASELINE_NOTE = "the network did not beat the baseline on the validation rows, so it predicts the class frequencies"


@dataclass(frozen=True, kw_only=True)
class CNNConfig(MLPConfig):
    spec_type = CNN

    channels: tuple[int, ...]
    kernel_size: int
    shift: int


class CNNKind(BaseMLPKind[CNN, CNNConfig]):
    config_type = CNNConfig
    immutable_options = (*BaseMLPKind.immutable_options, "channels", "kernel_size")

    def resolve_spec(self, spec: CNN, data: DataProfile) -> CNNConfig:
        height, width, _ = _get_image_dimensions(data.row_shape)
        reject_embedding(spec)
        stage_count = max(1, math.ceil(math.log2(max(height, width) / _MAX_FINAL_SIDE)))
        batch_size = get_reference_batch_size(spec, 32 if data.row_count < 3000 else 64)
        step_count = 1500 * (data.row_count / 1000) ** 0.55
        hidden = infer_hidden_sizes(data.initial_weights)
        mlp_defaults = replace(
            build_standard_defaults(spec, data),
            hidden=(128,) if hidden is None else hidden,
            dropout=0.2,
            early_stopping=False,
            batch_size=batch_size,
            epochs=min(100, compute_epoch_count(step_count, data.row_count, batch_size)),
        )
        defaults = CNNConfig(
            **vars(mlp_defaults),
            channels=(_DEFAULT_CHANNELS + _DEFAULT_CHANNELS[-1:] * stage_count)[:stage_count],
            kernel_size=3,
            shift=min(height, width) // 20,
        )
        if (spec.members or 1) == 1:
            defaults = replace(defaults, validation=min(0.1, 3000 / data.row_count))
        if filter_shapes := _get_filter_shapes(data.initial_weights):
            channels = tuple(shape[-1] for shape in filter_shapes)
            defaults = replace(defaults, channels=channels, kernel_size=filter_shapes[0][0])
        return self.scale_to_batch_size(defaults, spec, data).apply_options(spec)

    def build_dataset(
        self, config: CNNConfig, data: DataProfile, parent: ParentState[CNNConfig] | None
    ) -> EncodedDataset:
        if parent:
            return super().build_dataset(config, data, parent)
        # A filter slides over the whole image, so a channel must have the same scaling at every pixel.
        _, _, channel_count = _get_image_dimensions(data.row_shape)
        return data.encode(replace(config.dataset_options, image_channel_count=channel_count))

    def build_layers(self, definition: NetworkDefinition[CNNConfig], output_count: int) -> list[AnyLayer]:
        config = definition.config
        encoder = definition.encoder
        height, width, channel_count = _get_image_dimensions(encoder.schema.shape)
        if encoder.knot_lookup or encoder.dense_input_count != height * width * channel_count:
            raise ValueError("the features are not the pixels of the images")
        if not config.channels:
            raise InvalidSpecError("channels must have at least one stage")
        if config.shift >= min(height, width):
            raise InvalidSpecError(
                f"shift must be less than the images' shorter side, {min(height, width)}, not {config.shift}"
            )

        layout = PaddedImageLayout(height, width, channel_count, channel_count, config.kernel_size)
        layers: list[AnyLayer] = [PadImage(layout, config.shift)]
        for index, filter_count in enumerate(config.channels):
            is_last_stage = index == len(config.channels) - 1
            output_layout = layout.create_pooled_layout(filter_count, 1 if is_last_stage else config.kernel_size)
            layers.append(Convolution(f"conv{index}", layout, output_layout))
            layout = output_layout
        flatten = Flatten(layout)
        layers.append(flatten)
        if config.dropout:
            # The last stage already applied a ReLU, so this layer only adds dropout.
            layers.append(Activation("relu", config.dropout))
        return layers + build_dense_stack((flatten.buffer_width, *config.hidden, output_count), config.activation_layer)

    def train_ensemble(
        self, ensemble: Ensemble, problem: TrainingProblem[CNNConfig], resources: TrainingResources
    ) -> FitResult:
        """Also calibrate a classifier, because a CNN keeps gaining accuracy long after it becomes overconfident."""
        result = super().train_ensemble(ensemble, problem, resources)
        dataset = problem.dataset
        if not ensemble.head.target.classes:
            return result
        calibration = None
        if dataset.has_validation_rows:
            calibration = fit_calibration(ensemble, dataset, resources.thread_count)
            result = replace(result, validation_uses=(*result.validation_uses, "calibration"))
        elif problem.parent:
            calibration = Calibration.from_tensors(problem.parent.tensors, ensemble.head.output_count)
        if calibration is None:
            return result
        if calibration.scale == 0:
            result = replace(result, notes=(*result.notes, _BASELINE_NOTE))

        tensors = {**result.tensors, **calibration.to_tensors()}
        calibrated = self.load_ensemble(problem.definition, tensors)
        outputs = HoldoutScorer(calibrated, dataset, resources.thread_count).compute_outputs()
        return replace(result, tensors=tensors, evaluation_answer=calibrated.head.decode_outputs(outputs))

    def load_ensemble(self, definition: NetworkDefinition[CNNConfig], tensors: Mapping[str, Array]) -> Ensemble:
        ensemble = super().load_ensemble(definition, tensors)
        if calibration := Calibration.from_tensors(tensors, ensemble.head.output_count):
            calibration.fold_into(ensemble)
        return ensemble


def _get_image_dimensions(row_shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Return the height, width and channel count. Raises InvalidDataError if `row_shape` is not that of an image."""
    expected = "a CNN takes an array of numbers shaped (rows, height, width) or (rows, height, width, channels)"
    if len(row_shape) not in (2, 3):
        actual = f"one shaped (rows, {', '.join(map(str, row_shape))})" if row_shape else "a table"
        raise InvalidDataError(f"{expected}, not {actual}")
    height, width, channel_count = (*row_shape, 1)[:3]
    if height in (1, 3) and channel_count > 4 and width > 4:
        raise InvalidDataError(
            f"{expected}, and (rows, {height}, {width}, {channel_count}) seems to have its channels first; "
            "move them last with X.transpose(0, 2, 3, 1)"
        )
    return height, width, channel_count


def _get_filter_shapes(initial_weights: Mapping[str, Array]) -> list[tuple[int, ...]]:
    shapes: list[tuple[int, ...]] = []
    while (filters := initial_weights.get(f"conv{len(shapes)}.weight")) is not None and np.ndim(filters):
        shapes.append(np.shape(filters))
    return shapes
