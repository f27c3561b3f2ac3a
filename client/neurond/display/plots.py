"""The plots of the HTML report, as SVG."""

import base64
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.colors import PowerNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neurond.display.formatting import escape_control_characters, format_label
from neurond.results import Model
from neurond_models.data import Array
from neurond_models.metrics.report_data import ReportData
from neurond_models.results import Epoch
from neurond_models.specs import SOM, Competitive, SeriesSpec
from neurond_models.versions.version import Version
lazy from neurond_models.kinds.series.previews import ForecastPlot, build_forecast_plots

_MATPLOTLIB_SETTINGS: Any = {
    "text.parse_math": False,  # a column name such as $x_$ is not a formula
    "svg.fonttype": "none",  # the browser has fonts for every script
    "svg.hashsalt": "neurond",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_FIGURE_SIZE_INCHES = (5.6, 4.4)
_MAX_ANNOTATED_CLASSES = 15
_MAX_CLASS_TICKS = 30
_MAX_HORIZONTAL_TICK_CHARACTERS = 40
_MAX_LABEL_LENGTH = 24
_MAX_MARKED_POINTS = 49
_MAX_LINEAR_LOSS_RATIO = 100


@dataclass(frozen=True)
class Plot:
    title: str
    description: str
    data_url: str


def draw_plots(model: Model, version: Version) -> list[Plot]:
    """Return the plots that apply to the model's kind and task."""
    with matplotlib.rc_context(_MATPLOTLIB_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return list(_generate_plots(model, version))


def _generate_plots(model: Model, version: Version) -> Iterator[Plot]:
    if model.history:
        yield _draw_learning_curve(model.history)
    report_data = ReportData.from_version_bytes(version.to_bytes())
    if report_data.confusion is not None:
        yield _draw_confusion_matrix(report_data.confusion, model.classes)
    if report_data.histograms is not None and report_data.ranges is not None:
        target_names = [column.name for column in model.columns if column.role == "target"]
        # The version stores histograms for the first few targets only.
        for name, counts, bounds in zip(target_names, report_data.histograms, report_data.ranges, strict=False):
            yield _draw_predicted_vs_actual(counts, bounds, name)
    if isinstance(model.spec, SOM):
        yield _draw_u_matrix(version.get_weights(), model.spec.topology)
    if isinstance(model.spec, SOM | Competitive):
        yield _draw_cluster_sizes(version.get_weights()["sizes"])
    if isinstance(model.spec, SeriesSpec):
        yield from map(_draw_forecast, build_forecast_plots(version.get_series_network()))


def _draw_learning_curve(history: Sequence[Epoch]) -> Plot:
    curves = {
        "training loss": {entry.epoch: entry.loss for entry in history},
        "validation loss": {
            entry.epoch: entry.validation_loss for entry in history if entry.validation_loss is not None
        },
    }
    axes = _create_axes(xlabel="epoch", ylabel="loss")
    all_losses: list[float] = []
    for label, loss_by_epoch in curves.items():
        if loss_by_epoch:
            losses = list(loss_by_epoch.values())
            marker = "." if len(losses) <= _MAX_MARKED_POINTS else ""
            axes.plot(list(loss_by_epoch), losses, label=label, marker=marker)
            all_losses += losses
    if 0 < _MAX_LINEAR_LOSS_RATIO * min(all_losses) < max(all_losses):
        axes.set_yscale("log")
        axes.yaxis.set_major_formatter("{x:g}")  # the default formatter needs text.parse_math
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return Plot("Learning curve", "The loss at each epoch. Lower is better.", _encode_data_url(axes))


def _draw_confusion_matrix(counts: Array, classes: Sequence[Any]) -> Plot:
    axes = _create_axes(xlabel="predicted class", ylabel="actual class")
    # Colors are normalized by actual class, so that rare classes are legible too.
    fractions = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1, interpolation="none")

    tick_indices = range(0, len(classes), math.ceil(len(classes) / _MAX_CLASS_TICKS))
    tick_labels = [_truncate_label(format_label(classes[index])) for index in tick_indices]
    if sum(map(len, tick_labels)) > _MAX_HORIZONTAL_TICK_CHARACTERS:
        axes.set_xticks(tick_indices, tick_labels, rotation=45, ha="right")
    else:
        axes.set_xticks(tick_indices, tick_labels)
    axes.set_yticks(tick_indices, tick_labels)

    if len(classes) <= _MAX_ANNOTATED_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if fractions[row, column] > 0.5 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=color, size=9)
    description = "Row counts. Correct predictions are on the diagonal."
    return Plot("Confusion matrix", description, _encode_data_url(axes))


def _draw_predicted_vs_actual(counts: Array, bounds: Array, target_name: str) -> Plot:
    label = _truncate_label(target_name)
    axes = _create_axes(xlabel=f"actual {label}", ylabel=f"predicted {label}")
    minimum, maximum = bounds
    image = axes.imshow(
        np.ma.masked_equal(counts.T, 0),
        cmap="viridis_r",
        norm=PowerNorm(0.5, vmin=0),  # keeps bins with few rows distinguishable
        origin="lower",
        extent=(minimum, maximum, minimum, maximum),
        interpolation="none",
    )
    axes.figure.colorbar(image, ax=axes, label="rows", ticks=MaxNLocator(integer=True))
    axes.locator_params(nbins=5)
    axes.axline((minimum, minimum), slope=1, color="gray", linewidth=1)
    description = "The number of rows in each bin. Exact predictions are on the line."
    return Plot(f"Predicted vs. actual {target_name}", description, _encode_data_url(axes))


def _draw_u_matrix(weights: Mapping[str, Array], topology: str | None) -> Plot:
    side_count = 6 if topology == "hexagonal" else 4
    angles = np.pi / side_count + 2 * np.pi * np.arange(side_count) / side_count
    corner_offsets = np.column_stack([np.cos(angles), np.sin(angles)]) / (2 * np.cos(np.pi / side_count))
    polygons = PolyCollection(
        weights["positions"][:, None] + corner_offsets, array=weights["u_matrix"].ravel(), edgecolor="face"
    )
    axes = _create_axes(aspect="equal")
    axes.add_collection(polygons)
    axes.autoscale_view()
    axes.invert_yaxis()
    axes.set_axis_off()
    axes.figure.colorbar(polygons, ax=axes, label="mean distance")
    description = "Each unit's mean distance to its neighbors. High values separate clusters."
    return Plot("U-matrix", description, _encode_data_url(axes))


def _draw_cluster_sizes(row_counts: Array) -> Plot:
    axes = _create_axes(xlabel="unit", ylabel="training rows")
    axes.stairs(row_counts.ravel(), np.arange(row_counts.size + 1) - 0.5, fill=True)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return Plot("Cluster sizes", "The number of training rows nearest to each unit.", _encode_data_url(axes))


def _draw_forecast(plot: ForecastPlot) -> Plot:
    history_length = len(plot.history)
    times = plot.times
    xlabel = ""
    if times is None:
        times = np.arange(1 - history_length, len(plot.values) + 1)
        xlabel = "time steps after the last training value"
    axes = _create_axes(xlabel=xlabel, ylabel=_truncate_label(plot.target_name))
    if times.dtype.kind == "M":
        locator = AutoDateLocator(maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]

    future_times = times[history_length:]
    axes.plot(times[:history_length], plot.history, label="history", linewidth=1)
    axes.plot(times[history_length - 1 :], [plot.history[-1], *plot.values], label="forecast", color="C1")
    if len(plot.lower):
        # The band starts at the last value, so that it is visible for a horizon of 1 step.
        band_times = times[history_length - 1 :][: 1 + len(plot.lower)]
        lower, upper = ([plot.history[-1], *bound] for bound in (plot.lower, plot.upper))
        axes.fill_between(band_times, lower, upper, label="80% interval", color="C1", alpha=0.25, linewidth=0)
    axes.plot(future_times, plot.baseline, label="baseline", color="gray", linestyle=":", linewidth=1)
    axes.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1, handlelength=1.2)
    title = f"Forecast of {plot.target_name}" + (f" for {plot.key}" if plot.key else "")
    description = "Continues the training data, with typical values of any covariates. The baseline is seasonal naive."
    return Plot(title, description, _encode_data_url(axes))


def _create_axes(**properties: Any) -> Axes:
    axes = Figure(_FIGURE_SIZE_INCHES, layout="constrained").add_subplot()
    axes.set(**properties)
    return axes


def _truncate_label(text: str) -> str:
    if len(text) > _MAX_LABEL_LENGTH:
        text = text[: _MAX_LABEL_LENGTH - 1] + "…"
    return escape_control_characters(text)


def _encode_data_url(axes: Axes) -> str:
    figure = axes.get_figure()
    assert isinstance(figure, Figure)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(svg.getvalue()).decode()}"
