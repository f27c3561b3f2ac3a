"""The results of training and inference. The protobuf messages have the same names and fields."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
lazy import pandas as pd  # type: ignore[import-untyped]

from neurond_models.cell_issues import CellIssues, format_warnings
from neurond_models.data import Array, ValueFormat, get_default_column_name, normalize_name
from neurond_models.scalars import format_label
from neurond_models.specs import Label as Label
from neurond_models.specs import Spec, Task

ColumnType = Literal["number", "category", "boolean", "date", "text"]
StopReason = Literal["converged", "target_error", "early_stopping", "epochs", "max_seconds"]


@dataclass(frozen=True, slots=True)
class ColumnInfo:
    """The type and role of one column of the training data. For an array of images, one entry covers all pixels.

    Attributes:
        name: The column's name in the training data.
        type: "number", "category", "boolean", "date" or "text".
        role: "feature", "target", "weight", "time", "group" or "ignored". Prediction requires the features.
        note: Why the column was ignored automatically, otherwise empty.
        shape: The shape of one image, such as (height, width, channels). Empty for an ordinary column.
        shades: The values of a black pixel and a white pixel. Empty for an ordinary column.
        decimal: The decimal separator, "." or ",", with which a number that is sent as text is read.
        date_order: The order in which a date such as 01/02/03 is read: "dmy", "mdy", "ymd", or "unknown" if the
            training data did not show one.
        unit: The unit or currency symbol that a number may have, such as "kg", "%" or "$". Clock times and durations
            are in seconds, and have "h:mm" or "m:ss", which says how a value such as 12:30 is read.
        sparse_column_count: The number of columns if this entry covers a whole sparse matrix, otherwise 0.
    """

    name: str
    type: ColumnType
    role: Literal["feature", "target", "weight", "time", "group", "ignored"]
    note: str = ""
    shape: tuple[int, ...] = ()
    shades: tuple[float, ...] = ()
    # The same column in another form of input has another format, and is still equal.
    decimal: str = field(default="", compare=False)
    date_order: str = field(default="", compare=False)
    unit: str = field(default="", compare=False)

    @property
    def value_format(self) -> ValueFormat | None:
        """The format of numbers or dates. None for other types, and in a version of an earlier release."""
        return ValueFormat(self.decimal, self.date_order, self.unit) if self.decimal or self.date_order else None

    sparse_column_count: int = 0


def build_code_columns(spec: Spec) -> list[ColumnInfo]:
    """Return the columns of a table of autoencoder codes, or [] for a kind without `code_size`."""
    return [ColumnInfo(f"code_{index}", "number", "feature") for index in range(getattr(spec, "code_size", 0))]


def expand_image_columns(columns: Iterable[ColumnInfo]) -> Iterator[ColumnInfo]:
    """Yield `columns`, replacing an image entry with one column for each of its pixel values."""
    for info in columns:
        if info.shape:
            for index in range(math.prod(info.shape)):
                yield ColumnInfo(get_default_column_name(index), info.type, info.role)
        else:
            yield info


@dataclass(frozen=True, slots=True)
class Epoch:
    """One point of the learning curve.

    Attributes:
        epoch: The epoch number, starting at 1.
        loss: The mean training loss over the epoch.
        validation_loss: The loss on the validation rows, or None if they were not scored after this epoch.
    """

    epoch: int
    loss: float
    validation_loss: float | None = None


@dataclass(frozen=True, slots=True)
class Progress:
    """The progress of a training run.

    Attributes:
        epoch: The number of completed epochs.
        epochs: The maximum number of epochs.
        done: The completed fraction of the maximum number of steps, from 0 to 1.
        loss: The mean training loss of the last completed epoch, or None before the first.
        validation_loss: The most recent validation loss, or None if there is none yet.
        rows_per_second: The training throughput, summed over all ensemble members.
        seconds_left: The estimated remaining time if the run does not stop early, or None if it is unknown.
    """

    epoch: int = 0
    epochs: int = 0
    done: float = 0.0
    loss: float | None = None
    validation_loss: float | None = None
    rows_per_second: float = 0.0
    seconds_left: float | None = None


@dataclass(frozen=True, kw_only=True)
class Summary:
    """How a version was trained, and its metrics.

    Attributes:
        spec: The kind and options, including the defaults that training selected.
        task: "classification" or "regression", or None for a kind without a target.
        columns: The type and role of each column of the training data.
        classes: A classifier's sorted class labels, otherwise empty.
        metrics: Metric values by name, such as "accuracy", "log_loss" and "auc", or "rmse", "mae" and "r2".
        baseline: The same metrics for a trivial predictor, such as the class priors or the mean of the target.
        measured_on: Which rows the metrics were computed on, and whether those also selected the epoch or threshold.
        history: The learning curve. A run of more than 1,000 epochs is subsampled evenly.
        stop_reason: "converged", "target_error", "early_stopping", "epochs" or "max_seconds".
        notes: The decisions that training made automatically, such as ignoring a column.
        warnings: Suspected problems, such as a feature that leaks the target.
        rows: The number of rows used, including validation rows that were held out of the data.
        parameters: The number of learned parameters, summed over all ensemble members.
        seconds: The duration of training.
        created: When training finished, as an RFC 3339 timestamp.
        parent: The version that this one updates, such as "name:3". Empty if it was trained from scratch.
        positive_class: With 2 classes, the one that the threshold, "f1" and "average_precision" refer to. Otherwise
            None.
        member_specs: If a search published a mixture, the spec with which each member was first trained. Otherwise
            empty.
    """

    spec: Spec
    task: Task | None
    columns: tuple[ColumnInfo, ...]
    classes: tuple[Label, ...]
    metrics: dict[str, float]
    baseline: dict[str, float]
    measured_on: str
    history: tuple[Epoch, ...] = field(repr=False)
    stop_reason: StopReason
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
    rows: int
    parameters: int
    seconds: float
    created: str
    parent: str = ""
    positive_class: Label | None = None
    member_specs: tuple[Spec, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        # A stored summary may lack the field.
        if self.positive_class is None and len(self.classes) == 2:
            object.__setattr__(self, "positive_class", self.classes[1])


def list_series_names(summary: Summary) -> list[str]:
    """Return the columns that a kind that forecasts predicts. They have the role "feature", as its covariates do."""
    covariates = {normalize_name(name) for name in summary.spec.get_set_options().get("covariates", ())}
    features = [column.name for column in summary.columns if column.role == "feature"]
    return [name for name in features if normalize_name(name) not in covariates]


@dataclass(slots=True)
class Answer:
    """The predictions for a batch of rows. An array that the model's kind does not produce is None.

    Attributes:
        values: Class labels or regression values, shape (row_count,), or (row_count, target_count) for several
            targets. For Competitive and SOM, the index of the nearest unit, shape (row_count,). For Autoencoder and
            Hopfield, the reconstructed rows, shape (row_count, ...).
        probabilities: Shape (row_count, class_count), or (row_count, target_count) for a multilabel target.
        scores: For a classifier without probabilities, decision scores in the shape that `probabilities` would have.
            For other kinds, shape (row_count,): the reconstruction error (Autoencoder), the distance to the nearest
            unit (Competitive, SOM) or the energy (Hopfield).
        codes: An autoencoder's latent codes, shape (row_count, code_size).
        classes: A classifier's sorted class labels, shape (class_count,).
        warnings: Messages about unusual cells, such as an unseen category. Each names a row index and a column.
        version: The number of the version that made the predictions.
        cell_issues: `warnings` as structured data, or None if there are none.
        lower: The lower bounds of the requested interval in the shape of `values`, or None if none was requested.
        upper: The upper bounds, likewise.
        columns: For several targets, their names in the column order of `values`. Otherwise empty.
        index: The index of the pandas data frame that was predicted, or None for another form of input.
    """

    values: Array
    probabilities: Array | None = None
    scores: Array | None = None
    codes: Array | None = None
    classes: Array | None = None
    warnings: tuple[str, ...] = ()
    version: int = 0
    cell_issues: CellIssues | None = None
    lower: Array | None = None
    upper: Array | None = None
    columns: tuple[str, ...] = ()
    index: Any = field(default=None, repr=False)

    def to_columns(self) -> dict[str, Array]:
        """Return the predictions as a table with 1 row for each row of the input.

        Returns:
            Arrays by name: "prediction", "lower", "upper", "probability", "score" and "code", as far as they exist.
            One with several columns is split, with the target, class or index as a suffix, as in "probability_yes".
        """
        table: dict[str, Array] = {}
        for prefix, array in (("prediction", self.values), ("lower", self.lower), ("upper", self.upper)):
            if array is not None:
                is_single_column = math.prod(array.shape[1:]) == 1
                table |= split_columns(prefix, array.ravel() if is_single_column else array, self.columns)
        labels = self.columns if self.columns or self.classes is None else self.classes.tolist()
        for prefix, array in (("probability", self.probabilities), ("score", self.scores)):
            if array is not None:
                table |= split_columns(prefix, array, labels)
        return table if self.codes is None else table | split_columns("code", self.codes, ())

    def to_pandas(self) -> Any:
        """Return the predictions as a data frame. It requires pandas.

        Returns:
            A `pandas.DataFrame` with the columns of `to_columns`, and the index of the input if that was a data frame.
        """
        return pd.DataFrame(self.to_columns(), index=self.index)

    def set_cell_issues(self, cell_issues: CellIssues | None) -> None:
        """Set `cell_issues`, and set `warnings` to their text."""
        self.cell_issues = cell_issues
        self.warnings = format_warnings(cell_issues)

    def take_rows(self, row_indices: slice | Array) -> Answer:
        """Return the predictions for the rows at `row_indices`, without warnings."""
        # This runs for every call of a batch, and keyword arguments make the constructor several times slower.
        return Answer(
            self.values[row_indices],
            None if self.probabilities is None else self.probabilities[row_indices],
            None if self.scores is None else self.scores[row_indices],
            None if self.codes is None else self.codes[row_indices],
            self.classes,
            (),
            self.version,
            None,
            None if self.lower is None else self.lower[row_indices],
            None if self.upper is None else self.upper[row_indices],
            self.columns,
        )


def split_columns(prefix: str, array: Array, labels: Sequence[object]) -> dict[str, Array]:
    """Return a 1-D array as the column `prefix`, and any other array as the columns `prefix_<label>`.

    Indices are used as the labels unless `labels` has 1 entry for each column.
    """
    if array.ndim == 1:
        return {prefix: array}
    columns = array.reshape(len(array), math.prod(array.shape[1:])).T
    if len(labels) != len(columns):
        labels = range(len(columns))
    return {f"{prefix}_{format_label(label)}": column for label, column in zip(labels, columns, strict=True)}


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """The metrics of a version on a dataset. The arrays are None unless the model is a classifier.

    Attributes:
        rows: The number of rows evaluated. Rows with a missing label are excluded.
        metrics: Metric values by name, as in `Summary.metrics`.
        baseline: The same metrics for a trivial predictor, as in `Summary.baseline`.
        classes: The sorted class labels, shape (class_count,).
        positive_class: With 2 classes, the one that "f1" and "average_precision" refer to. Otherwise None.
        precision: The precision of each class, shape (class_count,).
        recall: The recall of each class, shape (class_count,).
        confusion: The confusion matrix, shape (class_count, class_count), indexed by [actual, predicted].
        warnings: Notes about the dataset, followed by the text of `cell_issues`.
        version: The number of the version that was evaluated.
        cell_issues: The warnings about specific cells as structured data, or None if there are none.
    """

    rows: int
    metrics: dict[str, float]
    baseline: dict[str, float]
    classes: Array | None = None
    positive_class: Label | None = None
    precision: Array | None = None
    recall: Array | None = None
    confusion: Array | None = None
    warnings: tuple[str, ...] = ()
    version: int = 0
    cell_issues: CellIssues | None = None


@dataclass(frozen=True, slots=True)
class WordAttribution:
    """The contribution of a word to the explained output of a row.

    Attributes:
        row_index: The index of the row, from 0.
        column: The name of the column that has the word.
        word: The word in lower case, or a few adjacent characters of a script that has no spaces.
        attribution: The word's part of the column's attribution, summed over its occurrences in the cell.
    """

    row_index: int
    column: str
    word: str
    attribution: float


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Feature attributions for each row or, with `overall=True`, only `importance`. The other arrays are None.

    Attributes:
        columns: The names of the feature columns.
        attributions: Integrated gradients, shape (row_count, column_count). Each row sums to `outputs - base`.
        outputs: The explained logit or regression value, shape (row_count,).
        base: The same output for a typical row, shape (row_count,).
        explained: The class label or target name that each output refers to, shape (row_count,).
        importance: Permutation importance, the increase in loss when a column is shuffled, shape (column_count,).
        words: For a model that reads text, up to 20 words of each row, by row and then by decreasing magnitude.
        version: The number of the version that was explained.
    """

    columns: tuple[str, ...]
    attributions: Array | None = None
    outputs: Array | None = None
    base: Array | None = None
    explained: Array | None = None
    importance: Array | None = None
    words: tuple[WordAttribution, ...] = ()
    version: int = 0


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """The predicted next time steps of one or more series.

    Attributes:
        values: Shape (series_count, horizon, column_count). The first axis is omitted if `groups` is None, and the
            last if there is only one column.
        baseline: The seasonal naive forecast, which repeats the last season, in the shape of `values`.
        columns: The names of the forecast columns.
        lower: The lower bounds of the requested interval in the shape of `values`, or None if none was requested.
        upper: The upper bounds, likewise.
        groups: The sorted keys of the series as text, or None if the history has no group column. The shape is
            (series_count,), or (series_count, group_column_count) for several group columns.
        group_columns: The names of the group columns.
        keys: `groups` by column name and with the type that the history had, each of shape (series_count,).
        times: The date or number of each step, shape (series_count, horizon), or None if the history has no time
            column. The first axis is omitted if `groups` is None.
        time_column: The name of the time column, or "" if `times` is None.
        warnings: Messages about the history, such as a series without any value.
        version: The number of the version that made the forecast.
        cell_issues: The warnings about specific cells as structured data, or None if there are none.
    """

    values: Array
    baseline: Array
    columns: tuple[str, ...]
    lower: Array | None = None
    upper: Array | None = None
    groups: Array | None = None
    group_columns: tuple[str, ...] = ()
    keys: dict[str, Array] = field(default_factory=dict)
    times: Array | None = None
    time_column: str = ""
    warnings: tuple[str, ...] = ()
    version: int = 0
    cell_issues: CellIssues | None = None

    def to_columns(self) -> dict[str, Array]:
        """Return the forecast as a table with 1 row for each series and time step.

        Returns:
            Arrays by name: the group columns, the time column, "step", "prediction", "lower", "upper" and "baseline",
            as far as they exist. With several `columns`, the last 4 have each as a suffix, as in "prediction_sales". A
            name that a group or time column already has gets the prefix "forecast_".
        """
        horizon = self.values.shape[0 if self.groups is None else 1]
        row_count = self.values.size // len(self.columns)
        table = {name: self.keys[name].repeat(horizon) for name in self.group_columns}
        if self.times is not None:
            table[self.time_column] = self.times.ravel()
        shape = (row_count,) if len(self.columns) == 1 else (row_count, len(self.columns))
        outputs = {"step": np.arange(row_count) % horizon + 1}
        arrays = {"prediction": self.values, "lower": self.lower, "upper": self.upper, "baseline": self.baseline}
        for prefix, array in arrays.items():
            if array is not None:
                outputs |= split_columns(prefix, array.reshape(shape), self.columns)
        return table | {f"forecast_{name}" if name in table else name: array for name, array in outputs.items()}

    def to_pandas(self) -> Any:
        """Return the forecast as a data frame. It requires pandas.

        Returns:
            A `pandas.DataFrame` with the columns of `to_columns`.
        """
        return pd.DataFrame(self.to_columns())
