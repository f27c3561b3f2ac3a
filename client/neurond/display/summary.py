"""The sections that describe a version. The command line, the HTML report and notebooks all show them."""

import html
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from neurond.display.formatting import Section, format_cell, format_count, format_label
from neurond_models.specs import SeriesSpec
lazy from neurond.results import Leaderboard, Model, Trial
lazy from neurond_models.results import ColumnInfo, Label, list_series_names

_MAX_COLUMNS = 60
_TRUNCATED_FEATURE_COUNT = 5
_MAX_CLASSES = 12
_MAX_TRIALS = 8
_OPTIONS_LINE_WIDTH = 90
_STOP_DESCRIPTIONS = {
    "converged": "stopped because training converged",
    "target_error": "stopped because the training error reached target_error",
    "early_stopping": "stopped early because the validation error stopped improving",
    "epochs": "stopped at the epoch limit",
    "max_seconds": "stopped at the time limit, max_seconds",
}
_HIGHER_IS_BETTER_METRICS = ("accuracy", "auc", "average_precision", "f1", "r2", "stable")
_LOWER_IS_BETTER_METRICS = ("log_loss", "mae", "mase", "rmse")


def build_model_sections(model: Model) -> list[Section]:
    """Return the overview, the columns, and then those of the trials, metrics, notes and warnings that exist."""
    candidates = [_build_overview_section(model), _build_columns_section(model.columns)]
    if model.leaderboard:
        candidates.append(_build_leaderboard_section(model.leaderboard))
    candidates += [
        build_metrics_section("Metrics", model.measured_on, model.metrics, model.baseline, model.positive_class),
        Section("Notes", (), [(note,) for note in model.notes]),
        Section("Warnings", (), [(warning,) for warning in model.warnings]),
    ]
    return [section for section in candidates if section.rows]


def build_metrics_section(
    title: str,
    measured_on: str,
    metrics: Mapping[str, float],
    baseline: Mapping[str, float],
    positive_class: Label | None,
) -> Section:
    """Return a table of each metric, its baseline value and the direction in which it improves."""
    description = [f"Measured on {measured_on}."]
    if positive_class is not None:
        description.append(f"The positive class is {format_label(positive_class)}.")
    if "mase" in baseline:
        description.append("The baseline is the seasonal naive forecast, which repeats the last season.")
    elif baseline:
        description.append("The baseline is a naive model, such as always predicting the mean or the majority class.")
    rows = [(name, value, baseline.get(name), _describe_direction(name)) for name, value in sorted(metrics.items())]
    return Section(title, ("metric", "model", "baseline", ""), rows, description)


def render_section_html(section: Section) -> str:
    """Return `section` as an HTML fragment for a notebook."""
    description = "".join(f"<p>{html.escape(line)}</p>" for line in section.description)
    rows = [_render_html_row("td", row) for row in section.rows]
    if section.header:
        rows.insert(0, _render_html_row("th", section.header))
    # The two classes stop a notebook's MathJax from typesetting names such as $x_$.
    return (
        '<section class="tex2jax_ignore mathjax_ignore">'
        f"<h3>{html.escape(section.title)}</h3>{description}<table>{''.join(rows)}</table></section>"
    )


def _render_html_row(tag: str, values: Sequence[Any]) -> str:
    cells = [f'<{tag} style="text-align: left">{html.escape(format_cell(value))}</{tag}>' for value in values]
    return f"<tr>{''.join(cells)}</tr>"


def _describe_direction(metric_name: str) -> str:
    if metric_name in _HIGHER_IS_BETTER_METRICS:
        return "higher is better"
    if metric_name in _LOWER_IS_BETTER_METRICS or metric_name.endswith("_error"):
        return "lower is better"
    return "of the 80% interval" if metric_name == "coverage" else ""


def _build_overview_section(model: Model) -> Section:
    options = model.spec.get_set_options()
    max_epochs = options.pop("epochs", None)  # shown with the number of epochs that ran
    options.pop("positive_class", None)  # shown with the classes
    stop_description = _STOP_DESCRIPTIONS.get(model.stop_reason, model.stop_reason)
    training = f"{format_count(model.rows, 'row')} in {model.seconds:.2f} s"
    epochs = ""
    if model.history and max_epochs:
        epochs = f"ran {model.history[-1].epoch:,} of at most {max_epochs:,}; {stop_description}"
    else:
        training += f"; {stop_description}"

    target_names = [column.name for column in model.columns if column.role == "target"]
    properties = {
        "network": f"{type(model.spec).__name__} with {format_count(model.parameters, 'parameter')}",
        "task": model.task,
        "target": ", ".join(list_series_names(model) if isinstance(model.spec, SeriesSpec) else target_names),
        "classes": _format_classes(model.classes),
        "positive class": "" if model.positive_class is None else format_label(model.positive_class),
        "trained on": training,
        "epochs": epochs,
        "created": model.created,
        "parent": model.parent,
        "aliases": ", ".join(model.aliases),
    }
    rows = [(label, text) for label, text in properties.items() if text]
    option_lines = textwrap.wrap(
        _format_options(options), _OPTIONS_LINE_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    rows += [("options" if index == 0 else "", line) for index, line in enumerate(option_lines)]
    return Section(model.reference, (), rows)


def _format_classes(classes: Sequence[Any]) -> str:
    text = ", ".join(map(format_label, classes[:_MAX_CLASSES]))
    if len(classes) > _MAX_CLASSES:
        text += f" and {len(classes) - _MAX_CLASSES} more"
    return text


def _format_options(options: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={_format_option_value(value)}" for name, value in options.items())


def _format_option_value(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{key}={_format_option_value(item)}" for key, item in value.items())
    if isinstance(value, tuple):
        return ",".join(map(str, value)) or "none"
    if isinstance(value, float):
        return f"{value:.3g}"
    return format_cell(value)


def _build_leaderboard_section(leaderboard: Leaderboard) -> Section:
    """Return a table of the best trials, the default trial and the published trials."""
    default_options: Mapping[str, Any] = {}
    for trial in leaderboard.trials:
        if trial.number == 0 and trial.spec:
            default_options = trial.spec.get_set_options()

    rows = []
    for rank, trial in enumerate(leaderboard.trials):
        is_winner = trial.number == leaderboard.winner
        if rank < _MAX_TRIALS or trial.number == 0 or is_winner or trial.weight:
            marker = "winner" if is_winner else ""
            weight = f"{trial.weight:.0%}" if trial.weight else ""
            rows.append((trial.number, marker, trial.score, weight, _describe_trial(trial, default_options)))

    unscored_count = sum(trial.score is None for trial in leaderboard.trials)
    title = f"Trials: {len(leaderboard.trials) - unscored_count} scored"
    if unscored_count:
        title += f", {unscored_count} failed or unfinished"
    header = ("trial", "", leaderboard.metric, "weight", "options that differ from the defaults")
    description = ["Lower scores are better. A trial's weight is its share of the published members."]
    return Section(title, header, rows, description)


def _describe_trial(trial: Trial, default_options: Mapping[str, Any]) -> str:
    options = trial.spec.get_set_options() if trial.spec else {}
    changed_options = {name: value for name, value in options.items() if value != default_options.get(name)}
    text = _format_options(changed_options) or "(default options)"
    if trial.error:
        text += f": {trial.error}"
    return text


def _build_columns_section(columns: Sequence[ColumnInfo]) -> Section:
    """Return a table of the columns. Above `_MAX_COLUMNS`, most of the features are only counted."""
    listed_columns = columns
    if len(columns) > _MAX_COLUMNS:
        features = [column for column in columns if column.role == "feature"]
        other_columns = [column for column in columns if column.role != "feature"]
        listed_columns = features[:_TRUNCATED_FEATURE_COUNT] + other_columns[:_MAX_COLUMNS]

    rows = []
    for column in listed_columns:
        size = " x ".join(map(str, column.shape))
        if column.sparse_column_count:
            size = f"{column.sparse_column_count:,} numbers"
        rows.append((column.name, size or column.type, str(column.role), column.note))
    if len(listed_columns) < len(columns):
        rows.append((f"and {len(columns) - len(listed_columns):,} more", "", "", ""))
    note_heading = "note" if any(column.note for column in listed_columns) else ""
    return Section("Columns", ("column", "type", "role", note_heading), rows)
