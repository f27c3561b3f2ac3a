"""An ensemble: one or more networks with the same inputs, whose outputs are averaged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.dataset import EncodedRows
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.graph import AnyLayer, collect_parameters
from neurond_models.engine.parameters import Parameter
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.transforms import InputScaling, OutputTransform
from neurond_models.kinds.layered.heads import Head
from neurond_models.version_file import get_checked_tensor

STEP_COUNTS_KEY = "state.steps"


@dataclass(frozen=True)
class Ensemble:
    members: list[list[AnyLayer]]  # each maps encoded features to logits
    encoder: FeatureEncoder
    head: Head

    @property
    def parameters(self) -> list[Parameter]:
        return [parameter for layers in self.members for parameter in collect_parameters(layers)]

    @property
    def parameter_count(self) -> int:
        return sum(parameter.size for parameter in self.parameters)

    def build_predictor(
        self,
        scaling: InputScaling,
        members: Sequence[list[AnyLayer]],
        *,
        input_layers: Sequence[AnyLayer] = (),
        use_averaged_parameters: bool = False,
        should_clip: bool = True,
    ) -> Predictor:
        """Return a predictor that applies the head after each of `members`."""
        transform = self.head.output_transform
        if not should_clip:
            transform = OutputTransform.create(transform.output_count, factor=transform.factor, offset=transform.offset)
        return Predictor(
            scaling,
            [layers + self.head.inference_layers for layers in members],
            transform,
            input_layers=input_layers,
            dtype=self.head.dtype,
            use_averaged_parameters=use_averaged_parameters,
        )

    def compute_loss(self, rows: EncodedRows, row_indices: Array, *, use_averaged_parameters: bool = False) -> float:
        """Return the weighted mean loss over `row_indices`, in the units that are reported."""
        predictor = self.build_predictor(
            rows.features.scaling, self.members, use_averaged_parameters=use_averaged_parameters
        )
        outputs = predictor.predict_subset(rows.features.rows, row_indices)
        losses = self.head.compute_row_losses(self.head.read_targets(rows, row_indices), outputs)
        return float(np.average(losses, weights=None if rows.row_weights is None else rows.row_weights[row_indices]))

    def to_tensors(self) -> dict[str, Array]:
        """Return views of the parameters, by their names in a version file."""
        return {name: parameter.value[rows] for name, parameter, rows in self._iterate_tensors()}

    def load_tensors(self, tensors: Mapping[str, Array]) -> None:
        """Set the parameters. Raises ValueError if a tensor is absent or has the wrong shape."""
        for name, parameter, rows in self._iterate_tensors():
            # Check the shape before the parameter is allocated, because a corrupt spec could imply any size.
            expected_shape = np.broadcast_to(0, parameter.shape)[rows].shape
            tensor = get_checked_tensor(tensors, name, expected_shape)
            parameter.value[rows] = tensor

    def get_optimizer_state(self, moment_count: int, step_counts: Array) -> dict[str, Array]:
        """Return the tensors from which an update resumes the optimizer."""
        state = {STEP_COUNTS_KEY: step_counts}
        if moment_count:
            for name, parameter, rows in self._iterate_state_tensors():
                state[f"state.{name}"] = parameter.get_moments(moment_count)[:, rows]
        return state

    def check_optimizer_state(self, tensors: Mapping[str, Array], moment_count: int) -> None:
        get_checked_tensor(tensors, STEP_COUNTS_KEY, (len(self.members),), np.int64)
        if moment_count:
            for name, parameter, rows in self._iterate_state_tensors():
                get_checked_tensor(tensors, f"state.{name}", (moment_count, *parameter.value[rows].shape))

    def load_optimizer_state(self, tensors: Mapping[str, Array], moment_count: int) -> list[int]:
        """Set the moments from tensors that have been checked, and return each member's step count."""
        if moment_count:
            for name, parameter, rows in self._iterate_state_tensors():
                parameter.get_moments(moment_count)[:, rows] = tensors[f"state.{name}"]
        step_counts: list[int] = tensors[STEP_COUNTS_KEY].clip(0, 2**60).tolist()
        return step_counts

    def iterate_members(self) -> Iterator[tuple[str, list[AnyLayer]]]:
        """Yield the prefix of each member's tensor names, and its layers."""
        for index, layers in enumerate(self.members):
            yield (f"member{index}." if len(self.members) > 1 else ""), layers

    def _iterate_state_tensors(self) -> Iterator[tuple[str, Parameter, int | slice]]:
        return (
            (name, parameter, rows) for name, parameter, rows in self._iterate_tensors() if parameter.stores_moments
        )

    def _iterate_tensors(self) -> Iterator[tuple[str, Parameter, int | slice]]:
        for prefix, layers in self.iterate_members():
            for parameter in collect_parameters(layers):
                for name, rows in parameter.tensor_rows.items():
                    yield prefix + name, parameter, rows
