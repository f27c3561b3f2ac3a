"""The prediction target: its task, classes and statistics, and the encoding of labels."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from neurond_models import limits
from neurond_models.data import PLAIN_FORMAT, Array, Column, Columns, ValueFormat
from neurond_models.errors import InvalidArgumentError, InvalidDataError, format_list
from neurond_models.features.case_variants import find_class_aliases, is_word
from neurond_models.features.column_encoders import (
    NumberEncoder,
    count_values,
    factorize_column,
    fold_case,
    format_label,
    format_typed_value,
    format_value,
)
from neurond_models.features.rounding import round_rare_range
from neurond_models.features.type_inference import infer_type
from neurond_models.features.validation import check_magnitude
from neurond_models.missing_values import MAX_INTEGER_CLASS_COUNT
from neurond_models.results import Label
from neurond_models.specs import Task
from neurond_models.type_inference_rules import MAX_ARBITRARY_CLASS_COUNT, are_quantities
from neurond_models.values.cells import parse_number_cell
from neurond_models.values.levels import build_value_key

_MISSING_CLASS_INDEX = -1
_UNKNOWN_CLASS_INDEX = -2
_MIN_ROWS_PER_CLASS = 3


class Target(msgspec.Struct, dict=True):
    """A single-label target (one column of classes), a multilabel target (0/1 columns) or a regression target.

    Encoded labels are called `y_true`. For a single-label target they are int32 class indices of shape (row_count,),
    with -1 for a missing label. Otherwise they are float64 of shape (row_count, len(names)), with NaN for one.

    The fields are stored in version files. The statistics are of the training rows and have `output_count` entries;
    a single-label target has only `means`.

    Attributes:
        names: The names of the target columns.
        classes: The sorted class labels; 0 and 1 for a multilabel target; empty for regression.
        means: The fraction of rows in each class, or the mean of each column.
        scales: The standard deviation of each column, or 1 if the column is constant.
        minimums: The minimum of each column, rounded down unless it is frequent.
        maximums: The maximum of each column, rounded up unless it is frequent.
        positive_index: With 2 classes, the index of the one that thresholds, F1 and average precision refer to.
        value_formats: The format in which each column's numbers are read from text, or empty if all are plain.
    """

    names: tuple[str, ...]
    classes: tuple[Label, ...] = ()
    means: tuple[float, ...] = ()
    scales: tuple[float, ...] = msgspec.field(default=(), name="spreads")
    minimums: tuple[float, ...] = msgspec.field(default=(), name="lowest")
    maximums: tuple[float, ...] = msgspec.field(default=(), name="highest")
    positive_index: int = 1
    value_formats: tuple[ValueFormat, ...] = ()

    @property
    def task(self) -> Task:
        return "classification" if self.classes else "regression"

    @cached_property
    def is_single_label(self) -> bool:
        """Whether each row has exactly one class."""
        return bool(self.classes) and len(self.names) == 1

    @property
    def is_binary(self) -> bool:
        """Whether the target is one column with 2 classes."""
        return self.is_single_label and len(self.classes) == 2

    @property
    def positive_class(self) -> Label | None:
        return self.classes[self.positive_index] if len(self.classes) == 2 else None

    @property
    def output_count(self) -> int:
        """The number of classes of a single-label target, otherwise the number of columns."""
        return len(self.classes if self.is_single_label else self.names)

    @cached_property
    def class_labels(self) -> Array:
        """`classes` as an array. It is read-only because every `Answer` shares it."""
        labels = np.array(self.classes)
        if labels.dtype.kind == "f":  # NumPy gives floats for integers on both sides of 2**63.
            labels = Column.from_values(self.names[0], self.classes).values
        labels.flags.writeable = False
        return labels

    @cached_property
    def negative_and_positive_labels(self) -> Array:
        return self.class_labels[[1 - self.positive_index, self.positive_index]]

    @classmethod
    def from_columns(cls, columns: Columns, task: Task | None, declared_classes: Sequence[Label]) -> Target:
        """Return a target without statistics. If `task` is None, it is inferred from the values."""
        names = tuple(columns)
        for name, column in columns.items():
            _check_target_column(name, column)
        if declared_classes and (len(columns) > 1 or task == "regression"):
            raise InvalidArgumentError("`classes` requires a classification target with one column of classes")
        value_formats: tuple[ValueFormat, ...] = ()
        if any(column.value_format for column in columns.values()):
            value_formats = tuple(column.value_format or PLAIN_FORMAT for column in columns.values())
        if len(columns) > 1:
            return cls(names, _infer_multilabel_classes(columns, task), value_formats=value_formats)

        (column,) = columns.values()
        if task is None:
            task = "classification" if declared_classes or _looks_like_classes(column) else "regression"
        classes = () if task == "regression" else _collect_classes(names[0], column, declared_classes)
        return cls(names, classes, value_formats=value_formats)

    def merge_case_variants(self, columns: Columns, get_features: Callable[[], Sequence[Column]]) -> Target:
        """Return a target, without statistics, with one class for equivalent spellings in its `columns`."""
        if not self.is_single_label:
            return self
        ((name, column),) = columns.items()
        aliases = find_class_aliases(name, column, get_features)
        classes = tuple(label for label in self.classes if format_label(label) not in aliases)
        return Target(self.names, classes, value_formats=self.value_formats)

    def validate(self) -> None:
        """Raise ValueError if the fields are inconsistent, which is possible when they come from a file."""
        statistics = [self.means] if self.is_single_label else [self.means, self.scales, self.minimums, self.maximums]
        if not self.names or any(len(values) != self.output_count for values in statistics):
            raise ValueError("the length of the target's statistics does not match its columns or classes")
        if self.classes and (len(self.classes) < 2 or list(self.classes) != sorted(set(self.classes))):
            raise ValueError("the target's classes are not distinct and sorted")
        if len(self.value_formats) not in (0, len(self.names)):
            raise ValueError("the target's formats do not match its columns")
        if self.positive_index not in ((0, 1) if self.is_binary else (1,)):
            raise ValueError("the target's positive class does not match its classes")

    def find_class_indices(self, labels: Sequence[Any]) -> list[int | None]:
        """Return the index of each label's class, or None. Labels match by value, then by text, then by a variant."""
        index_by_label: dict[Label | None, int] = {label: index for index, label in enumerate(self.classes)}
        index_by_text = {format_label(label): index for index, label in enumerate(self.classes)}
        index_by_folded_text = _index_by_folded_text(index_by_text)
        class_indices = []
        for label in labels:
            class_index = index_by_label.get(label)
            if class_index is None:
                class_index = index_by_text.get(format_label(label))
            if class_index is None:
                class_index = index_by_folded_text.get(_fold_label(format_label(label)))
            if class_index is None and self.value_formats and isinstance(label, str):
                class_index = index_by_label.get(parse_number_cell(format_label(label), self.value_formats[0]))
            class_indices.append(class_index)
        return class_indices

    def apply_threshold(self, probabilities: Array, threshold: float) -> Array:
        """Return the positive class where its probability is above `threshold`, and elsewhere the other class."""
        if self.is_single_label:
            probabilities = probabilities[:, self.positive_index]
        return self.negative_and_positive_labels.take(probabilities > threshold)

    def encode_labels(self, columns: Sequence[Column]) -> Array:
        """Return `y_true` for the target's `columns`, which are in the order of `names`."""
        if self.is_single_label:
            return self._encode_classes(columns[0])
        encoders = map(NumberEncoder, self.names, self.value_formats or [PLAIN_FORMAT] * len(self.names), strict=True)
        blocks = [encoder.encode_rows(column) for encoder, column in zip(encoders, columns, strict=True)]
        y_true = np.concatenate(blocks, axis=1, dtype=np.float64)
        check_magnitude(y_true, self.names)
        if self.classes:
            invalid_cells = np.argwhere((y_true != 0) & (y_true != 1) & ~np.isnan(y_true))
            if invalid_cells.size:
                row_index, column_index = invalid_cells[0]
                detail = f"{y_true[row_index, column_index]} is not 0 or 1"
                raise InvalidDataError.from_cell(row_index, self.names[column_index], "INVALID_VALUE", detail)
        return y_true

    def get_labeled_mask(self, y_true: Array) -> Array:
        """Return whether each row has a label in every target column, shape (row_count,)."""
        return y_true >= 0 if self.is_single_label else ~np.isnan(y_true).any(axis=1)

    def fit_statistics(self, y_true: Array) -> Target:
        """Return a copy with the statistics of `y_true`, which holds the labels of the training rows."""
        if self.is_single_label:
            return self._replace_statistics(means=np.bincount(y_true, minlength=self.output_count) / len(y_true))
        scales = y_true.std(axis=0)
        is_constant = (scales < 1 / limits.MAX_MAGNITUDE) | (y_true == y_true[0]).all(axis=0)
        scales[is_constant] = 1
        minimums, maximums = round_rare_range(y_true.min(axis=0), y_true.max(axis=0), y_true)
        return self._replace_statistics(means=y_true.mean(axis=0), scales=scales, minimums=minimums, maximums=maximums)

    def extend_range(self, y_true: Array) -> Target:
        """Return a regression target whose range also covers `y_true`, or a classification target unchanged."""
        if self.classes:
            return self
        new_minimums = y_true.min(axis=0)
        new_maximums = y_true.max(axis=0)
        minimums, maximums = round_rare_range(
            np.minimum(self.minimums, new_minimums), np.maximum(self.maximums, new_maximums), y_true
        )
        return self._replace_statistics(
            minimums=np.where(new_minimums < self.minimums, minimums, self.minimums),
            maximums=np.where(new_maximums > self.maximums, maximums, self.maximums),
        )

    def _replace_statistics(self, **statistics: Array) -> Target:
        return msgspec.structs.replace(self, **{name: tuple(values.tolist()) for name, values in statistics.items()})

    def _encode_classes(self, column: Column) -> Array:
        # A marker such as "NA" is a missing label only if the classes are not strings.
        formatter = format_value if isinstance(self.classes[0], str) else format_typed_value

        values, codes = factorize_column(column)
        class_indices = []
        for value, class_index in zip(values, self.find_class_indices(values), strict=True):
            if class_index is None:
                class_index = _UNKNOWN_CLASS_INDEX if formatter(value) else _MISSING_CLASS_INDEX
            class_indices.append(class_index)
        y_true = np.array(class_indices, np.int32)[codes]

        is_unknown = y_true == _UNKNOWN_CLASS_INDEX
        if is_unknown.any():
            row_index = int(is_unknown.argmax())
            detail = (
                f"the label {values[codes[row_index]]!r:.80} is not among the model's classes, "
                f"{format_list(self.classes)}; declare all classes with `classes` when first training the model"
            )
            raise InvalidDataError.from_cell(row_index, None, "UNKNOWN_CLASS", detail)
        return y_true


def _fold_label(text: str) -> str:
    return fold_case(build_value_key(text))


def _index_by_folded_text(index_by_text: dict[str, int]) -> dict[str, int]:
    """Return the index of each class by its folded text. If 2 classes differ only in case, codes are omitted."""
    keys = list(map(_fold_label, index_by_text))
    counts = Counter(keys)
    is_case_significant = len(counts) < len(index_by_text)
    return {
        key: index
        for key, (text, index) in zip(keys, index_by_text.items(), strict=True)
        if counts[key] == 1 and (not is_case_significant or is_word([text]))
    }


def _check_target_column(name: str, column: Column) -> None:
    if column.values.dtype.kind == "M":
        raise InvalidDataError(f"the target {name!r} holds dates; it must hold classes or numbers")
    if column.get_missing_mask().all() or (column.levels is not None and not any(count_values(column))):
        raise InvalidDataError(f"the target {name!r} has no values")
    if column.levels is None:
        check_magnitude(column.values[:, None], [name])


def _looks_like_classes(column: Column) -> bool:
    """Return whether a target column more likely holds class labels than regression values."""
    if column.is_categorical:
        return True
    if column.levels is not None:
        return not _has_many_decimal_strings(column)
    if column.values.dtype.kind == "b":
        return True
    values = column.values[~column.get_missing_mask()]
    if values.dtype.kind == "f" and (values != np.round(values)).any():
        return False

    distinct_values, counts = np.unique(values, return_counts=True)
    distinct_count = len(distinct_values)
    if distinct_count <= 2:
        return True
    if distinct_count <= MAX_INTEGER_CLASS_COUNT:
        if are_quantities(distinct_values.tolist()):
            return False
        if distinct_count > MAX_ARBITRARY_CLASS_COUNT and _is_unimodal_with_tail(counts):
            return False
        return len(values) >= _MIN_ROWS_PER_CLASS * distinct_count

    # Numerous class IDs are consecutive from 0 or 1 and similarly frequent, unlike counts or prices.
    minimum = int(distinct_values[0])
    maximum = int(distinct_values[-1])
    is_consecutive = minimum in (0, 1) and maximum - minimum == distinct_count - 1
    is_balanced = counts.std() <= 0.25 * counts.mean() + math.sqrt(counts.mean())
    return bool(is_consecutive and is_balanced and counts.min() >= _MIN_ROWS_PER_CLASS)


def _is_unimodal_with_tail(histogram: Array) -> bool:
    """Return whether `histogram` falls smoothly toward an extreme, as that of counts or scores but not of class IDs."""
    has_tail = min(histogram[0], histogram[-1]) < histogram.max() / 20
    # The total variation of a unimodal histogram is at most twice its maximum.
    is_unimodal = np.abs(np.diff(histogram)).sum() < 2.1 * histogram.max()
    return bool(has_tail and is_unimodal)


def _has_many_decimal_strings(column: Column) -> bool:
    """Return whether a text column holds numbers that are too many to be classes, some with a decimal point."""
    counts = count_values(column)
    return (
        len(counts) > MAX_ARBITRARY_CLASS_COUNT
        and any("." in value for value in counts)
        and infer_type(column) == "number"
    )


def _collect_classes(name: str, column: Column, declared_classes: Sequence[Label]) -> tuple[Label, ...]:
    """Return `declared_classes` or else the labels in `column`, validated and sorted."""
    labels = list(dict.fromkeys(declared_classes or _find_distinct_labels(column)))
    limits.check_limit(len(labels), limits.MAX_CLASSES, f"classes in the target {name!r}")
    if len({type(label) for label in labels}) > 1 or any(label != label for label in labels):
        raise InvalidDataError(f"classes must all be of one type and must not be NaN; got {format_list(labels)}")
    if len(labels) < 2:
        raise InvalidDataError(
            f"the target {name!r} has only one class, {labels[0]!r}; classification requires at least 2"
        )
    if not declared_classes and len(labels) > max(100, 0.9 * len(column)):
        raise InvalidDataError(
            f"the target {name!r} has {len(labels):,} distinct values in {len(column):,} rows, which is too many for "
            f"classification; they include {format_list(labels[:3])}"
        )
    return tuple(sorted(labels))


def _find_distinct_labels(column: Column) -> list[Label]:
    """Return the labels that occur. Of several with the same canonical text, only the most frequent is returned."""
    values, codes = factorize_column(column)
    counts = np.bincount(codes, minlength=len(values))[:-1]
    label_by_text = {}
    for index in counts.argsort(kind="stable").tolist():  # ascending, so that the most frequent is assigned last
        if counts[index]:
            label_by_text[format_label(values[index])] = values[index]
    label_by_text.pop("", None)
    return list(label_by_text.values())


def _infer_multilabel_classes(columns: Columns, task: Task | None) -> tuple[Label, ...]:
    """Return 0 and 1 in the columns' type if they form a multilabel target, or () for a regression target."""
    arrays = [column.values[~column.get_missing_mask()] for column in columns.values()]
    is_numeric = all(column.levels is None for column in columns.values())
    if task != "regression" and is_numeric and all(((values == 0) | (values == 1)).all() for values in arrays):
        return tuple(np.array([0, 1], np.result_type(*arrays)).tolist())
    if task == "classification":
        raise InvalidDataError(
            f"the columns of a multilabel target must all hold 0 or 1; got the columns {format_list(list(columns))}"
        )
    return ()
