"""The interface between a panel and a network's rows, which each kind that forecasts implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.predictor import Predictor
from neurond_models.features.series.covariates import SeriesSchema
from neurond_models.features.series.panel import Panel
from neurond_models.kinds.series.intervals import Prediction
from neurond_models.kinds.series.state import SeriesConfig, SeriesState


@dataclass(frozen=True)
class Windowing[C: SeriesConfig](ABC):
    """`encoder` describes the columns of the series. An origin is the position of the first step of a forecast."""

    config: C
    state: SeriesState
    encoder: FeatureEncoder

    @cached_property
    def schema(self) -> SeriesSchema:
        return SeriesSchema(self.encoder.schema, self.config.covariate_names)

    @property
    def target_count(self) -> int:
        return len(self.schema.target_names)

    @property
    @abstractmethod
    def history_length(self) -> int:
        """The number of consecutive steps before an origin that are read."""

    @property
    @abstractmethod
    def input_count(self) -> int:
        """The width of a row."""

    @property
    @abstractmethod
    def cells_per_origin(self) -> int:
        """The approximate size of the arrays for 1 origin."""

    @abstractmethod
    def build_rows(
        self, panel: Panel, origins: Array, stop_positions: Array, rng: np.random.Generator | None
    ) -> tuple[Array, Array]:
        """Return the inputs and the targets for training, with equally many rows for each origin.

        The values from each origin's `stop_positions` onward are held out. `rng` is for hiding parts of training
        windows at random, and is None for validation.
        """

    @abstractmethod
    def predict(
        self, predictor: Predictor, panel: Panel, origins: Array, horizon: int, future: Array | None
    ) -> Prediction:
        """Return the forecasts from `origins`. The covariates are those of `future`, or else those of `panel`."""


type AnyWindowing = Windowing[SeriesConfig]
