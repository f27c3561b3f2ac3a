"""Converts command-line options to the arguments of the SDK's training methods."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, Literal, Required, TypedDict

import click
import numpy as np

from neurond.cli.dataclass_options import build_spec
from neurond.cli.output import print_stderr
from neurond.cli.training_options import JobOptions, ModelOptions
from neurond.readers.options import ReadOptions, Spelling
from neurond.readers.sources import read_labeled_rows
from neurond_models.data import Array, Data, get_default_column_name, normalize_name
from neurond_models.errors import FailedPreconditionError, NotFoundError
from neurond_models.references import parse_reference
from neurond_models.results import ColumnType, Label, expand_image_columns, list_series_names
from neurond_models.sparse_matrix import SPARSE_COLUMN_NAME, SparseMatrix
from neurond_models.specs import KINDS, Forecaster, SeriesSpec, Spec, get_default_spec_type
lazy from neurond.client import Client

_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".zst")
_MAX_DEFAULT_NAME_LENGTH = 50
_MAX_LISTED_COLUMNS = 50
_LABEL_PARSERS_BY_DTYPE_KIND: Mapping[str, Any] = {"b": click.BOOL, "i": click.INT, "u": click.INT, "f": click.FLOAT}


class TrainingArguments(TypedDict, total=False):
    """Keyword arguments of `Client.train`, `submit`, `tune` and `submit_tuning`."""

    name: Required[str]
    data: Required[Data | Path]
    labels: Data | Path | None
    target: Sequence[str]
    spec: Spec | None
    ignore: Sequence[str]
    types: Mapping[str, ColumnType]
    weight: str | None
    time: str | None
    group: Sequence[str]
    classes: Sequence[Label] | None
    parent: str
    weights: Mapping[str, Array]
    validation_data: Path | None
    max_seconds: float | None
    promote: bool | Literal["if_better"] | None
    replay: bool
    request_id: str | None
    spelling: Spelling


def load_training_arguments(
    file: Path,
    model_options: ModelOptions,
    job_options: JobOptions,
    hyperparameters: Mapping[str, Any],
    spelling: Spelling,
    max_seconds: float | None,
) -> TrainingArguments:
    """Read `file` and its labels, and return the arguments that train a new model on them."""
    kind = model_options.kind or (Forecaster.kind if "horizon" in hyperparameters else None)
    options = ReadOptions(
        purpose="training",
        spelling=spelling,
        target=model_options.target,
        types=model_options.types,
        ignore=model_options.ignore,
        supervised=kind is None or KINDS[kind].supervised,
        is_series=kind is not None and issubclass(KINDS[kind], SeriesSpec),
        time_name=model_options.time or "",
        auxiliary_names=[name for name in (model_options.weight, model_options.time, *model_options.group) if name],
        report_note=lambda note: print_stderr(f"Note: {note}"),
    )
    data, labels = read_labeled_rows(file, model_options.labels, options)
    spec = None
    if kind or hyperparameters:
        spec = build_spec(kind or get_default_spec_type(getattr(data, "shape", ())).kind, hyperparameters)
    if labels is None and options.supervised and not options.target:
        raise _build_missing_target_error(data)

    label_source = data if model_options.target else labels
    return TrainingArguments(
        name=_derive_model_name(file) if model_options.name is None else model_options.name,
        data=data,
        labels=labels,
        target=model_options.target,
        spec=spec,
        ignore=model_options.ignore,
        types=model_options.types,
        weight=model_options.weight,
        time=model_options.time,
        group=model_options.group,
        classes=_parse_classes(model_options.classes, label_source, model_options.target) or None,
        validation_data=job_options.validation_data,
        max_seconds=max_seconds,
        promote=job_options.promote,
        replay=job_options.replay,
        request_id=job_options.request_id,
        spelling=spelling,
    )


def build_update_arguments(
    parent_reference: str,
    file: Path,
    labels: Path | None,
    job_options: JobOptions,
    spec: Spec | None,
    spelling: Spelling,
    max_seconds: float | None,
) -> TrainingArguments:
    """Return the arguments that continue a version. The SDK reads the files, using that version's column types."""
    return TrainingArguments(
        name=parse_reference(parent_reference).name,
        data=file,
        labels=labels,
        parent=parent_reference,
        spec=spec,
        validation_data=job_options.validation_data,
        max_seconds=max_seconds,
        promote=job_options.promote,
        replay=job_options.replay,
        request_id=job_options.request_id,
        spelling=spelling,
    )


def check_default_name(client: Client, arguments: TrainingArguments) -> None:
    """Raise `FailedPreconditionError` if a model with this name exists and has other columns or another target.

    Unrelated files can have the same name, and the second must not replace the model that callers use.
    """
    name = arguments["name"]
    try:
        live_model = client.get_model(name)
    except NotFoundError:
        return

    column_names = {normalize_name(column_name) for column_name in _list_column_names(arguments["data"])}
    target_names = {normalize_name(target_name) for target_name in arguments["target"]}
    live_roles = {normalize_name(column.name): column.role for column in expand_image_columns(live_model.columns)}
    live_target_names = {column_name for column_name, role in live_roles.items() if role == "target"}
    if target_names and isinstance(live_model.spec, SeriesSpec):
        live_target_names = set(map(normalize_name, list_series_names(live_model)))

    has_same_inputs = column_names - target_names == live_roles.keys() - live_target_names
    has_same_targets = not target_names or target_names == live_target_names
    if has_same_inputs and has_same_targets:
        return
    difference = "a different target" if column_names == live_roles.keys() else "different columns"
    raise FailedPreconditionError(
        f"a model named {name!r} already exists with {difference}. "
        f"Pass --name with a new name, or --name {name} to replace its live version"
    )


def _list_column_names(data: Any) -> list[str]:
    if isinstance(data, SparseMatrix):
        return [SPARSE_COLUMN_NAME]
    if isinstance(data, np.ndarray):
        return [get_default_column_name(index) for index in range(math.prod(data.shape[1:]))]
    return [str(column_name) for column_name in data]


def _derive_model_name(file: Path) -> str:
    is_compressed = file.suffix.lower() in _COMPRESSION_SUFFIXES
    stem = Path(file.stem).stem if is_compressed else file.resolve().stem
    name = re.sub(r"[^\w.-]+", "_", stem).strip("_.-")
    return name[:_MAX_DEFAULT_NAME_LENGTH] or "model"


def _build_missing_target_error(data: Data) -> click.UsageError:
    message = "Missing option --target (the column to predict) or --labels."
    if isinstance(data, Mapping):
        message += f" The columns of FILE are {', '.join(map(repr, islice(data, _MAX_LISTED_COLUMNS)))}."
    return click.UsageError(message)


def _parse_classes(classes: Sequence[str], label_source: Data | None, target_names: Sequence[str]) -> list[Label]:
    """Return the values of --classes, converted from text to the type of the labels."""
    if not classes:
        return []
    parse_label = _LABEL_PARSERS_BY_DTYPE_KIND.get(_get_label_dtype_kind(label_source, target_names), str)
    return [parse_label(text) for text in classes]


def _get_label_dtype_kind(label_source: Data | None, target_names: Sequence[str]) -> str:
    """Return the NumPy dtype kind of the first target, or "U" if its labels are text or it is absent."""
    if isinstance(label_source, np.ndarray):
        return label_source.dtype.kind
    if isinstance(label_source, Mapping):
        for column_name, column in label_source.items():
            if not target_names or normalize_name(column_name) == normalize_name(target_names[0]):
                return column.values.dtype.kind if column.levels is None else "U"
    return "U"
