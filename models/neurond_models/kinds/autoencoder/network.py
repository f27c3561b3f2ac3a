"""The head of an autoencoder, whose target is its own input, and the trained network."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array, Data
from neurond_models.encoding.dataset import EncodedRows, read_dense_inputs
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.graph import GraphBuilder
from neurond_models.engine.layers.dense import Dense
from neurond_models.engine.objective import BatchSource, Objective
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.transforms import InputScaling, OutputTransform
from neurond_models.errors import InvalidDataError
from neurond_models.features.column_encoders import NumberEncoder
from neurond_models.features.schema import Schema
from neurond_models.features.target import Target
from neurond_models.features.validation import check_magnitude
from neurond_models.kernels.ops.inputs import encode_one_hot
from neurond_models.kernels.ops.losses import compute_squared_loss
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.layered.heads import RegressionHead
from neurond_models.kinds.layered.weight_export import export_weights
from neurond_models.kinds.network import SupportsDecode, SupportsPredict, SupportsUnlabeledEvaluation
from neurond_models.results import Answer, ColumnInfo, Evaluation


@dataclass(frozen=True)
class _OneHotTargets:
    features: BatchSource
    level_counts: Array

    def build_read(self, graph: GraphBuilder, batch_indices: Array, destination: Array) -> None:
        features = graph.allocate_tensor(len(self.level_counts)).values
        self.features.build_read(graph, batch_indices, features)
        graph.forward_calls.append(encode_one_hot(features, self.level_counts, destination))


@dataclass(kw_only=True)
class ReconstructionHead(RegressionHead):
    """One output per dense input. Errors are in scaled units, so that all columns have the same weight."""

    encoder: FeatureEncoder

    @classmethod
    def from_encoder(cls, encoder: FeatureEncoder) -> ReconstructionHead:
        shift, multiplier = encoder.get_dense_input_scaling()
        return cls(Target(("",) * len(shift), means=tuple(shift), scales=tuple(1 / multiplier)), encoder=encoder)

    @property
    def loss_scale(self) -> float:
        return 1

    def build_objective(self, rows: EncodedRows) -> Objective:
        level_counts = self.encoder.schema.level_counts
        targets = _OneHotTargets(rows.features, level_counts) if level_counts.any() else rows.features
        return Objective(compute_squared_loss, targets, rows.row_weights)

    def read_targets(self, rows: EncodedRows, row_indices: Array) -> Array:
        return read_dense_inputs(self.encoder, rows, row_indices, self.output_transform, self.dtype)

    def compute_row_losses(self, y_true: Array, outputs: Array) -> Array:
        return self.compute_row_errors(y_true, outputs)

    def compute_unlabeled_metrics(
        self, rows: EncodedRows, row_indices: Array, outputs: Array
    ) -> tuple[dict[str, float], dict[str, float]]:
        evaluation = self.evaluate(self.read_targets(rows, row_indices), outputs)
        return evaluation.metrics, evaluation.baseline

    def evaluate(self, inputs: Array, outputs: Array) -> Evaluation:
        """Return the reconstruction error. The baseline reconstructs every row as the mean of `inputs`."""
        means = np.broadcast_to(inputs.mean(0), inputs.shape)
        return Evaluation(
            rows=len(inputs),
            metrics={"reconstruction_error": float(self.compute_row_errors(inputs, outputs).mean())},
            baseline={"reconstruction_error": float(self.compute_row_errors(inputs, means).mean())},
        )


class AutoencoderNetwork(SupportsPredict, SupportsDecode, SupportsUnlabeledEvaluation):
    """Codes pass from encoder to decoder as float32, so decoding an answer's codes gives exactly its values."""

    def __init__(self, ensemble: Ensemble, code_names: Sequence[str]) -> None:
        self.ensemble = ensemble
        (layers,) = ensemble.members
        dense_indices = [index for index, layer in enumerate(layers) if isinstance(layer, Dense)]
        decoder_start = dense_indices[len(dense_indices) // 2]
        self.encoder_layers = layers[:decoder_start]
        self.decoder_layers = layers[decoder_start:]
        self.code_size = len(code_names)
        self._code_schema = Schema(tuple(map(NumberEncoder, code_names)))

        encoder = ensemble.encoder
        self._input_predictor = ensemble.build_predictor(
            encoder.scaling, [encoder.one_hot_layers], input_layers=encoder.input_layers
        )
        self._code_predictor = Predictor(
            encoder.scaling,
            [self.encoder_layers],
            OutputTransform.create(self.code_size),
            input_layers=encoder.input_layers,
        )
        code_scaling = InputScaling.create_identity(self.code_size)
        self._output_predictor = ensemble.build_predictor(code_scaling, [self.decoder_layers])
        self.predictors = [self._input_predictor, self._code_predictor, self._output_predictor]

        self._residual_multiplier = 1 / ensemble.head.output_transform.factor
        level_counts = encoder.schema.level_counts
        self._output_offsets = np.cumsum(np.r_[0, np.maximum(level_counts, 1)])[:-1]  # per feature
        self._category_outputs = {
            index: self._output_offsets[index] + np.arange(level_counts[index])
            for index in np.flatnonzero(level_counts)
        }

    def predict(self, features: Array) -> tuple[Answer, bool]:
        codes, has_out_of_distribution = self._code_predictor.predict(features)
        outputs, _ = self._output_predictor.predict(codes)
        residuals, _ = self._input_predictor.predict(features)
        residuals -= outputs
        residuals *= self._residual_multiplier
        errors = np.square(residuals, out=residuals).mean(1)
        return Answer(self._convert_to_rows(outputs), scores=errors, codes=codes), has_out_of_distribution

    def decode(self, codes: Data) -> Array:
        matrix = self._code_schema.build_matrix(codes)
        names = self._code_schema.column_names
        check_magnitude(matrix, names)
        if (missing_cells := np.argwhere(np.isnan(matrix))).size:
            row_index, column_index = missing_cells[0]
            raise InvalidDataError.from_cell(row_index, names[column_index], "MISSING_VALUE", "the code is missing")
        outputs, _ = self._output_predictor.predict(matrix.astype(np.float32))
        return self._convert_to_rows(outputs)

    def evaluate(self, data: Data, columns: Sequence[ColumnInfo]) -> Evaluation:
        encoder = self.ensemble.encoder
        features = encoder.schema.build_matrix(data)
        check_magnitude(features, encoder.schema.feature_names)
        inputs, _ = self._input_predictor.predict(features)
        codes, _ = self._code_predictor.predict(features)
        outputs, _ = self._output_predictor.predict(codes)
        return ReconstructionHead.from_encoder(encoder).evaluate(inputs, outputs)

    def export_weights(self) -> dict[str, Array]:
        return export_weights(self.ensemble)

    def _convert_to_rows(self, outputs: Array) -> Array:
        """Return `outputs` in the shape of the training rows. A category becomes the code of its likeliest level."""
        if not self._category_outputs:
            return outputs.reshape(len(outputs), *self.ensemble.encoder.schema.shape or (-1,))
        rows = outputs[:, self._output_offsets]
        for feature_index, output_indices in self._category_outputs.items():
            rows[:, feature_index] = outputs[:, output_indices].argmax(1)
        return rows
