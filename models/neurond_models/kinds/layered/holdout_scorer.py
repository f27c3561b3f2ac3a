"""Out-of-fold predictions: each row is predicted by the members that held it out."""

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.kinds.layered.ensemble import Ensemble


class HoldoutScorer:
    """Implements `ValidationScorer`. If no rows are held out, every member predicts all the evaluation rows."""

    def __init__(
        self, ensemble: Ensemble, dataset: EncodedDataset, thread_count: int, *, use_averaged_parameters: bool = False
    ) -> None:
        self._head = ensemble.head
        self._rows = dataset.evaluation_data
        self._row_indices = dataset.evaluation_indices
        self._threads_per_member = max(1, thread_count // len(ensemble.members))
        if dataset.has_validation_rows:
            self._member_row_indices = [fold.validation_indices for fold in dataset.folds]
        else:
            self._member_row_indices = [self._row_indices] * len(dataset.folds)
        # The positions of each member's rows within `_row_indices`, which is sorted.
        self._member_positions = self._member_row_indices
        if self._row_indices[-1] != len(self._row_indices) - 1:
            self._member_positions = [self._row_indices.searchsorted(indices) for indices in self._member_row_indices]
        self._predictors = [
            ensemble.build_predictor(
                self._rows.features.scaling,
                [layers],
                use_averaged_parameters=use_averaged_parameters,
                should_clip=False,
            )
            for layers in ensemble.members
        ]
        self._member_outputs: dict[int, Array] = {}

    def score_member(self, member_index: int) -> None:
        predictor = self._predictors[member_index]
        predictor.refresh_buffers()
        self._member_outputs[member_index] = predictor.predict_subset(
            self._rows.features.rows, self._member_row_indices[member_index], self._threads_per_member
        )

    def compute_outputs(self) -> Array:
        """Return the mean output of the members that held out each row, shape (row_count, output_count)."""
        output_sums: Array = np.zeros((len(self._row_indices), self._head.output_count), self._head.dtype)
        member_counts = np.zeros(len(self._row_indices), np.uint8)
        for member_index, positions in enumerate(self._member_positions):
            if member_index not in self._member_outputs:
                self.score_member(member_index)
            output_sums[positions] += self._member_outputs.pop(member_index)
            member_counts[positions] += 1
        output_sums /= member_counts[:, None]
        # As in a prediction, the mean is clipped, not each member's output.
        transform = self._head.output_transform
        if transform.has_bounds:
            output_sums.clip(transform.minimum, transform.maximum, out=output_sums)
        return output_sums

    def compute_validation_loss(self) -> tuple[float, Array]:
        outputs = self.compute_outputs()
        y_true = self._head.read_targets(self._rows, self._row_indices)
        row_weights = 1 if self._rows.row_weights is None else self._rows.row_weights[self._row_indices]
        loss = (self._head.compute_row_losses(y_true, outputs) * row_weights).mean() / np.mean(row_weights)
        row_errors = self._head.compute_row_errors(y_true, outputs) * row_weights
        return float(loss), np.nan_to_num(row_errors, nan=1e30, posinf=1e30)
