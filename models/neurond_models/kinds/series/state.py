"""The options that the kinds that forecast share, and what their versions store besides the weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from neurond_models.data import Array
from neurond_models.features.series.frequency import Frequency
from neurond_models.kinds.config import GradientConfig

_TENSOR_NAME = "series"


@dataclass(frozen=True, kw_only=True)
class SeriesConfig(GradientConfig):
    hidden: tuple[int, ...]
    activation: str
    window: int
    members: int
    # A stored Elman version may lack these options.
    horizon: int = 1
    seasons: tuple[int, ...] = ()
    allow_negative: bool = False

    @property
    def member_count(self) -> int:
        return self.members

    @property
    def season(self) -> int:
        """The time steps in the main season, or 1 if there is none."""
        return self.seasons[0] if self.seasons else 1

    @property
    def covariate_names(self) -> tuple[str, ...]:
        return ()


class Preview(msgspec.Struct):
    """The end of one training series and its forecast, for the report. The fields are stored in version files.

    Attributes:
        target_name: The column of the values.
        key: The series' values of the group columns, as text.
        times: The times of `history` and then of `values`, as `convert_to_numbers` returns them. Empty if unknown.
        history: The last values, with None for a missing one.
        values: The forecast.
        lower_spreads: The spreads of the forecast, before calibration.
        upper_spreads: Likewise.
        baseline: The seasonal naive forecast.
    """

    target_name: str
    key: str
    times: list[float]
    history: list[float | None]
    values: list[float | None]
    lower_spreads: list[float | None]
    upper_spreads: list[float | None]
    baseline: list[float | None]


class SeriesState(msgspec.Struct, frozen=True):
    """The fields are stored in version files. The defaults describe a version of an earlier release.

    Attributes:
        frequency: The time step of training, or None if it is inferred from each history.
        non_negative_targets: The indices of the targets that had no negative value in training.
        calendar_periods: The lengths, in seconds, of the calendar cycles whose phases are inputs.
        scales_windows: Whether each window is scaled by its own values, instead of by the tensor "scaling".
        correction_weight: The factor of a Forecaster's correction to its classical forecast.
        previews: The plots of the report.
    """

    frequency: Frequency | None = None
    non_negative_targets: tuple[int, ...] = ()
    calendar_periods: tuple[Annotated[float, msgspec.Meta(gt=0)], ...] = ()
    scales_windows: bool = False
    correction_weight: float = 1
    previews: tuple[Preview, ...] = ()

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Array]) -> SeriesState:
        if _TENSOR_NAME not in tensors:
            return cls()
        return msgspec.json.decode(tensors[_TENSOR_NAME].tobytes(), type=cls)

    def to_tensors(self) -> dict[str, Array]:
        return {_TENSOR_NAME: np.frombuffer(msgspec.json.encode(self), np.uint8)}
