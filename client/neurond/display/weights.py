"""The sections that show a version's weights, labeled with feature and class names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from neurond.display.formatting import Section, format_label
from neurond.results import Model
from neurond_models.data import Array
from neurond_models.specs import CNN, Forecaster

_MAX_UNTRUNCATED_SIZE = 100
_MAX_NAMED_ROWS = 40
_MAX_UNNAMED_ROWS = 6
_MAX_COLUMNS = 8
_DECIMALS = 4
_LINE_WIDTH = 110
_ELLIPSIS = "..."
_MEMBER_PREFIX = re.compile(r"^member\d+\.")
_LAYER_WEIGHT_NAME = re.compile(r"layer(?P<index>\d+)\.weight")


@dataclass(frozen=True)
class _Axis:
    """What the indices of one array axis stand for. `labels` is None if they have no names."""

    title: str
    labels: Sequence[str] | None = None


def build_weight_sections(
    model: Model, weights: Mapping[str, Array], feature_names: Sequence[str]
) -> Iterator[Section]:
    """Yield a section for each array: a table if an axis has names, and otherwise NumPy's text for the array."""
    axes_by_name = _label_axes(model, weights, feature_names)
    for name, array in weights.items():
        title = f"{name} {array.shape}"
        axes = axes_by_name.get(_MEMBER_PREFIX.sub("", name), ())
        if _has_matching_labels(axes, array.shape):
            yield _build_table_section(title, array, axes)
        else:
            text = np.array2string(
                array, _LINE_WIDTH, precision=_DECIMALS, suppress_small=True, threshold=_MAX_UNTRUNCATED_SIZE
            )
            yield Section(title, (), (), text.split("\n"))


def _label_axes(
    model: Model, weights: Mapping[str, Array], feature_names: Sequence[str]
) -> dict[str, tuple[_Axis, ...]]:
    """Return the axes of the arrays that can be labeled, by array name without the ensemble member prefix."""
    arrays = {_MEMBER_PREFIX.sub("", name): array for name, array in weights.items()}
    # A CNN's first dense layer reads the convolutions' outputs, and a Forecaster's reads a window, not the features.
    inputs = _Axis(
        "input", None if isinstance(model.spec, CNN | Forecaster) else _list_input_names(feature_names, arrays)
    )
    prototypes = _Axis("prototype")
    if "labels" in arrays:
        prototypes = _Axis("class", [format_label(label) for label in arrays["labels"].tolist()])
    axes: dict[str, tuple[_Axis, ...]] = {
        "prototypes": (prototypes, inputs),
        "scale": (inputs,),
        "weight": (inputs, inputs),
    }

    for name in feature_names:
        level_names = _list_level_names(name, arrays)
        axes[f"encoder.{name}.embedding"] = (_Axis("level", level_names), _Axis("dimension"))

    layer_indices = sorted(int(match["index"]) for match in map(_LAYER_WEIGHT_NAME.fullmatch, arrays) if match)
    for index in layer_indices:
        layer_inputs = inputs if index == layer_indices[0] else _Axis("hidden unit")
        layer_outputs = _Axis("hidden unit")
        if index == layer_indices[-1]:
            layer_outputs = _label_output_axis(model, inputs, arrays[f"layer{index}.weight"].shape[-1])
        axes[f"layer{index}.weight"] = (layer_inputs, layer_outputs)
        axes[f"layer{index}.bias"] = (layer_outputs,)
    return axes


def _list_input_names(feature_names: Sequence[str], arrays: Mapping[str, Array]) -> list[str]:
    """Return the name of each input of the first layer, after embedding or one-hot encoding."""
    input_names: list[str] = []
    for name in feature_names:
        embedding = arrays.get(f"encoder.{name}.embedding")
        level_names = _list_level_names(name, arrays)
        if embedding is not None:
            input_names += [f"{name}[{dimension}]" for dimension in range(embedding.shape[1])]
        elif level_names is not None:
            input_names += [f"{name}={level_name}" for level_name in level_names]
        else:
            input_names.append(name)
    return input_names


def _list_level_names(feature_name: str, arrays: Mapping[str, Array]) -> list[str] | None:
    """Return the name of each code of a categorical feature, or None if the feature is not categorical."""
    levels = arrays.get(f"encoder.{feature_name}.levels")
    if levels is None:
        return None
    return ["(rare)", *(level or "(missing)" for level in levels.tolist())]


def _label_output_axis(model: Model, inputs: _Axis, output_count: int) -> _Axis:
    if not model.spec.supervised:  # an autoencoder or a forecaster outputs its own inputs
        return _Axis("output", inputs.labels)
    target_names = [column.name for column in model.columns if column.role == "target"]
    if model.task == "regression" or len(target_names) > 1:
        return _Axis("target", target_names)
    # If 2 classes share 1 output, it scores the second class.
    return _Axis("class", [format_label(label) for label in model.classes[-output_count:]])


def _has_matching_labels(axes: Sequence[_Axis], shape: tuple[int, ...]) -> bool:
    """Return whether at least 1 axis has labels, and every axis that has them has 1 for each index."""
    if len(axes) != len(shape):
        return False
    matches = [len(axis.labels) == size for axis, size in zip(axes, shape, strict=True) if axis.labels is not None]
    return bool(matches) and all(matches)


def _build_table_section(title: str, array: Array, axes: Sequence[_Axis]) -> Section:
    row_axis = axes[0]
    if array.ndim == 1:
        corner = row_axis.title
        column_labels = ["value"]
    else:
        corner = f"{row_axis.title} \\ {axes[1].title}"
        column_labels = _get_labels(axes[1], array.shape[1])

    matrix = array.reshape(len(array), -1)
    visible = matrix
    if array.size > _MAX_UNTRUNCATED_SIZE:
        max_row_count = _MAX_UNNAMED_ROWS if row_axis.labels is None else _MAX_NAMED_ROWS
        visible = matrix[:max_row_count, :_MAX_COLUMNS]
    visible = visible.astype(np.float64).round(_DECIMALS)
    row_count, column_count = visible.shape
    row_labels = _get_labels(row_axis, len(array))[:row_count]
    header = [corner, *column_labels[:column_count]]
    rows: list[list[Any]] = [[label, *values] for label, values in zip(row_labels, visible.tolist(), strict=True)]
    if row_count < matrix.shape[0]:
        rows.append([_ELLIPSIS] * len(header))
    if column_count < matrix.shape[1]:
        header.append(_ELLIPSIS)
        for row in rows:
            row.append(_ELLIPSIS)
    return Section(title, header, rows)


def _get_labels(axis: _Axis, size: int) -> list[str]:
    if axis.labels is None:
        return [str(index) for index in range(size)]
    return list(axis.labels)
