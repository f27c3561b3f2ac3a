"""A trained Elman network, which forecasts by feeding each prediction back as the next input."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neurond_models.cell_issues import CellIssues
from neurond_models.data import Array, Data
from neurond_models.features.series.panel import Panel
from neurond_models.kinds.elman.windowing import ElmanWindowing
from neurond_models.kinds.layered.ensemble import Ensemble
from neurond_models.kinds.series.intervals import Calibration
from neurond_models.kinds.series.network import SeriesNetwork
from neurond_models.results import ColumnInfo


class ElmanNetwork(SeriesNetwork):
    """`recent_values` are the last values of the last training series, preceded by NaN if it is short."""

    is_recursive = True

    def __init__(
        self, windowing: ElmanWindowing, ensemble: Ensemble, calibration: Calibration | None, recent_values: Array
    ) -> None:
        super().__init__(windowing, ensemble, calibration)
        self._recent_values = recent_values[(~np.isnan(recent_values)).any(1).argmax() :]
        self._has_fixed_range = not (windowing.state.scales_windows or windowing.config.differences)

    def export_weights(self) -> dict[str, Array]:
        return super().export_weights() | {"encoder.recent": self._recent_values.copy()}

    def read_panel(self, data: Data, columns: Sequence[ColumnInfo]) -> Panel:
        panel = super().read_panel(data, columns)
        if self.windowing.state.frequency or not panel.timeline.frequency.weekmask:
            return panel
        # An earlier release trained on the rows of business days as consecutive steps, even across a holiday.
        return replace(panel, timeline=replace(panel.timeline, has_gaps=False))

    def _find_cell_issues(self, history: Data) -> CellIssues | None:
        if not self._has_fixed_range:
            return None
        encoder = self.windowing.encoder
        return encoder.find_cell_issues(encoder.schema.build_matrix(history), history)
