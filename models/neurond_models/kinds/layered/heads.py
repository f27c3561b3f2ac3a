"""A head connects a network's last layer to the target: it defines the loss, and decodes outputs into an answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.dataset import EncodedRows
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.activations import Activation, Softmax
from neurond_models.engine.objective import ClassTargets, Objective, ScaledMatrix
from neurond_models.engine.transforms import InputScaling, OutputTransform
from neurond_models.features.target import Target
from neurond_models.kernels.ops import losses
from neurond_models.metrics.supervised import compute_row_losses
from neurond_models.results import Answer

_BLOCK_VALUES = 2**16  # fits in the CPU cache


@dataclass
class Head(ABC):
    """Here "logits" are the last layer's outputs. "Outputs" are those after `inference_layers` and the transform."""

    target: Target
    dtype: ClassVar[type] = np.float32

    @property
    def output_count(self) -> int:
        return self.target.output_count

    @property
    def training_layers(self) -> list[AnyLayer]:
        """The output activation, unless the loss includes it."""
        return []

    @property
    def inference_layers(self) -> list[AnyLayer]:
        return self.training_layers

    @property
    def output_transform(self) -> OutputTransform:
        return OutputTransform.create(self.output_count)

    @property
    def loss_scale(self) -> float:
        """The factor from the objective's loss to the loss that is reported."""
        return 1

    @abstractmethod
    def build_objective(self, rows: EncodedRows) -> Objective: ...

    @abstractmethod
    def decode_outputs(self, outputs: Array) -> Answer:
        """Return the answer for `outputs`, shape (row_count, output_count)."""

    @abstractmethod
    def compute_row_errors(self, y_true: Array, outputs: Array) -> Array:
        """Return the error per row that early stopping compares. For classes it is bounded, unlike log loss."""

    def compute_row_losses(self, y_true: Array, outputs: Array) -> Array:
        """Return the loss per row that training reports."""
        return self.compute_row_errors(y_true, outputs)

    def read_targets(self, rows: EncodedRows, row_indices: Array) -> Array:
        y_true: Array = rows.get_y_true()[row_indices]
        return y_true

    def compute_unlabeled_metrics(
        self, rows: EncodedRows, row_indices: Array, outputs: Array
    ) -> tuple[dict[str, float], dict[str, float]]:
        """Return the metrics that need no labels, and their baselines."""
        return {}, {}

    def compute_attribution_target(self, logits: Array, output_indices: Array) -> tuple[Array, Array]:
        """Return the value to explain per row, and its gradient with respect to `logits`.

        `logits` has shape (member_count, row_count, output_count). `output_indices` selects an output for each row.
        """
        is_selected = np.arange(self.output_count) == np.minimum(output_indices, self.output_count - 1)[:, None]
        transform = self.output_transform
        values = ((logits.mean(0, np.float64) * transform.factor + transform.offset) * is_selected).sum(1)
        gradients = np.where(is_selected, transform.factor / len(logits), 0)
        return values, np.broadcast_to(gradients, logits.shape)


@dataclass
class RegressionHead(Head):
    """Linear outputs, trained with squared error on the standardized target."""

    clip_to_training_range: bool = False
    dtype = np.float64

    @property
    def output_transform(self) -> OutputTransform:
        return OutputTransform.create(
            self.output_count,
            factor=self.target.scales,
            offset=self.target.means,
            minimum=self.target.minimums if self.clip_to_training_range else -np.inf,
            maximum=self.target.maximums if self.clip_to_training_range else np.inf,
        )

    @property
    def loss_scale(self) -> float:
        return float(np.mean(np.square(self.target.scales)))

    def build_objective(self, rows: EncodedRows) -> Objective:
        scaling = InputScaling.from_statistics(np.array(self.target.means), np.array(self.target.scales))
        return Objective(losses.compute_squared_loss, ScaledMatrix(rows.get_y_true(), scaling), rows.row_weights)

    def decode_outputs(self, outputs: Array) -> Answer:
        return Answer(outputs.ravel() if outputs.shape[1] == 1 else outputs)

    def compute_row_errors(self, y_true: Array, outputs: Array) -> Array:
        return _compute_mean_squares(outputs.shape, lambda block: (outputs[block] - y_true[block]) / self.target.scales)

    def compute_row_losses(self, y_true: Array, outputs: Array) -> Array:
        return _compute_mean_squares(outputs.shape, lambda block: outputs[block] - y_true[block])


@dataclass
class ClassificationHead(Head):
    """One output per class, or per target of a multilabel problem, trained toward 1 or `negative_value`."""

    negative_value: ClassVar[float] = 0.0

    def compute_row_errors(self, y_true: Array, outputs: Array) -> Array:
        output_classes = np.arange(self.target.output_count, dtype=y_true.dtype)[-self.output_count :]

        def compute_residuals(block: slice) -> Array:
            is_positive = y_true[block, None] == output_classes if self.target.is_single_label else y_true[block] > 0
            residuals: Array = outputs[block] - np.where(is_positive, np.float32(1), np.float32(self.negative_value))
            return residuals

        return _compute_mean_squares(outputs.shape, compute_residuals)

    def _build_targets(self, y_true: Array) -> ClassTargets | ScaledMatrix:
        if self.target.is_single_label:
            return ClassTargets(y_true, self.negative_value)
        # Maps 0 to `negative_value`, and 1 to 1.
        scales = np.full(self.output_count, 1 / (1 - self.negative_value))
        return ScaledMatrix(y_true, InputScaling.from_statistics(1 - scales, scales))

    def _get_labels(self, class_indices: Array) -> Array:
        return self.target.class_labels.take(class_indices)


@dataclass
class CrossEntropyHead(ClassificationHead):
    """A softmax over the classes, or a sigmoid per multilabel target, trained with cross-entropy.

    Class weights offset the logits only inside the loss, so that the probabilities stay calibrated. They do change
    which class is predicted.
    """

    class_weights: Array | None = None
    threshold: float | None = None

    @property
    def inference_layers(self) -> list[AnyLayer]:
        return [Softmax() if self.target.is_single_label else Activation("sigmoid")]

    def build_objective(self, rows: EncodedRows) -> Objective:
        y_true = rows.get_y_true()
        loss = losses.compute_softmax_loss if self.target.is_single_label else losses.compute_logistic_loss
        if self.class_weights is None:
            return Objective(loss, self._build_targets(y_true), rows.row_weights)
        relative_weights = self.class_weights / (self.class_weights @ self.target.means)
        row_weights = relative_weights[y_true]
        if rows.row_weights is not None:
            row_weights *= rows.row_weights
        return Objective(loss, self._build_targets(y_true), row_weights.astype(np.float32), np.log(relative_weights))

    def decode_outputs(self, outputs: Array) -> Answer:
        if self.threshold is not None:
            labels = self.target.apply_threshold(outputs, self.threshold)
        elif self.class_weights is not None:
            labels = self._get_labels((outputs * self.class_weights).argmax(1))
        else:
            labels = self._get_labels(outputs.argmax(1))
        # Keyword arguments would add about 5% to the time of a one-row prediction.
        return Answer(labels, outputs, None, None, self.target.class_labels)

    def compute_row_losses(self, y_true: Array, outputs: Array) -> Array:
        return compute_row_losses(self.target, y_true, Answer(y_true, probabilities=outputs))

    def compute_attribution_target(self, logits: Array, output_indices: Array) -> tuple[Array, Array]:
        """Return the log-odds of the ensemble's mean probability, and its gradient with respect to `logits`."""
        is_selected = np.arange(self.output_count) == output_indices[:, None]
        log_odds = logits[:, np.arange(len(output_indices)), output_indices, None].astype(np.float64)
        log_odds_gradients = is_selected
        if self.target.is_single_label:
            # A member's log-odds are the selected logit minus the log-sum-exp of the other logits.
            other_logits = np.where(is_selected, -np.inf, logits)
            max_logits = other_logits.max(2, keepdims=True)
            other_logits -= max_logits
            exponentials = np.exp(other_logits, out=other_logits)
            totals = exponentials.sum(2, keepdims=True)
            log_odds -= max_logits + np.log(totals)
            log_odds_gradients = np.divide(exponentials, -totals, out=exponentials)
            log_odds_gradients += is_selected
        log_positive = -np.logaddexp(0, -log_odds)
        log_negative = -np.logaddexp(0, log_odds)
        total_positive = np.logaddexp.reduce(log_positive)
        total_negative = np.logaddexp.reduce(log_negative)
        log_slopes = log_positive + log_negative
        member_gradients = np.exp(log_slopes - total_positive) + np.exp(log_slopes - total_negative)
        return (total_positive - total_negative).ravel(), log_odds_gradients * member_gradients.astype(logits.dtype)


@dataclass
class SquaredErrorHead(ClassificationHead):
    """The textbook classifier: one unit per class, or a single unit for 2 classes, trained with squared error."""

    @cached_property
    def output_count(self) -> int:
        return 1 if self.target.is_binary else self.target.output_count

    @property
    def decision_threshold(self) -> float:
        return (1 + self.negative_value) / 2

    def build_objective(self, rows: EncodedRows) -> Objective:
        return Objective(losses.compute_squared_loss, self._build_targets(rows.get_y_true()), rows.row_weights)

    def compute_attribution_target(self, logits: Array, output_indices: Array) -> tuple[Array, Array]:
        values, gradients = super().compute_attribution_target(logits, output_indices)
        if not self.target.is_binary:
            return values, gradients
        signs = 2 * output_indices - 1  # The single unit scores the second class.
        return values * signs, gradients * signs[:, None]

    def _classify_outputs(self, outputs: Array) -> tuple[Array, Array]:
        """Return the labels, and one score per class. A single unit exactly at the threshold gives the first class."""
        if not self.target.is_single_label:
            return self._get_labels(outputs > self.decision_threshold), outputs
        if self.output_count == 1:
            outputs = np.concatenate([1 + self.negative_value - outputs, outputs], 1)
        return self._get_labels(outputs.argmax(1)), outputs


class SigmoidHead(SquaredErrorHead):
    @property
    def training_layers(self) -> list[AnyLayer]:
        return [Activation("sigmoid")]

    def decode_outputs(self, outputs: Array) -> Answer:
        labels, probabilities = self._classify_outputs(outputs)
        if self.output_count > 1 and self.target.is_single_label:
            probabilities = probabilities / probabilities.sum(1, keepdims=True)
        return Answer(labels, probabilities=probabilities, classes=self.target.class_labels)


class LinearHead(SquaredErrorHead):
    negative_value = -1.0

    def decode_outputs(self, outputs: Array) -> Answer:
        labels, scores = self._classify_outputs(outputs)
        return Answer(labels, scores=scores, classes=self.target.class_labels)


class PerceptronHead(LinearHead):
    """Trained by the perceptron rule. The loss is the error rate."""

    def build_objective(self, rows: EncodedRows) -> Objective:
        y_true = rows.get_y_true()
        if self.target.is_single_label and self.output_count > 1:
            return Objective(losses.compute_multiclass_perceptron_loss, ClassTargets(y_true), rows.row_weights)
        return Objective(losses.compute_perceptron_loss, self._build_targets(y_true), rows.row_weights)

    def compute_row_errors(self, y_true: Array, outputs: Array) -> Array:
        return compute_row_losses(self.target, y_true, self.decode_outputs(outputs))


class DistanceHead(ClassificationHead):
    """The outputs are negative squared distances to the classes, trained with the GLVQ loss."""

    def build_objective(self, rows: EncodedRows) -> Objective:
        return Objective(losses.compute_glvq_loss, ClassTargets(rows.get_y_true()), rows.row_weights)

    def decode_outputs(self, outputs: Array) -> Answer:
        return Answer(self._get_labels(outputs.argmax(1)), scores=outputs, classes=self.target.class_labels)

    def compute_row_errors(self, y_true: Array, outputs: Array) -> Array:
        is_true_class = y_true[:, None] == np.arange(self.output_count)
        true_distances = -outputs[is_true_class]
        other_distances = -np.where(is_true_class, -np.inf, outputs).max(1)
        margins = losses.GLVQ_STEEPNESS * (other_distances - true_distances)
        errors: Array = 1 / (1 + np.exp(margins / (other_distances + true_distances + 1e-12)))
        return errors


def _compute_mean_squares(shape: tuple[int, ...], compute_residuals: Callable[[slice], Array]) -> Array:
    """Return the mean squared residual of each row, computing the residuals for one block of rows at a time."""
    row_count, output_count = shape
    mean_squares = np.empty(row_count)
    block_size = max(1, _BLOCK_VALUES // output_count)
    for start in range(0, row_count, block_size):
        block = slice(start, start + block_size)
        residuals = compute_residuals(block)
        mean_squares[block] = np.einsum("rc,rc->r", residuals, residuals) / output_count
    return mean_squares
