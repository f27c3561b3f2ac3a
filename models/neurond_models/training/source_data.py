"""The steps that a first training and an update share: reading labels, splitting the rows and encoding them."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from neurond_models.column_matching import match_record_keys, select_by_name
from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Array, Table, convert_to_columns, densify
from neurond_models.encoding.dataset import DatasetOptions, EncodedDataset, EncodedRows
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_models.features.column_encoders import MIN_LEVEL_FREQUENCY, factorize_column
from neurond_models.features.duplicate_rows import find_original_rows, project_sparse_rows
from neurond_models.features.labeled_data import (
    LabeledData,
    attach_labels,
    get_target_columns,
    is_target_a_feature,
    validate_table,
)
from neurond_models.features.phrases import has_many_rare_phrases
from neurond_models.features.splits import MIN_ROWS_FOR_VALIDATION, Fold, create_folds, merge_indices, sample_rows
from neurond_models.features.target import Target
from neurond_models.kinds.base import DataProfile, TrainingProblem
from neurond_models.results import ColumnInfo, expand_image_columns
from neurond_models.sparse_matrix import SparseMatrix
from neurond_models.specs import GradientSpec, SeriesSpec, Spec
from neurond_models.training.request import TrainingRequest

_MAX_EVALUATED_TRAINING_ROWS = 2000


@dataclass(frozen=True, kw_only=True)
class SourceData:
    """A request's rows with their roles and labels resolved. It depends on no option that a search varies."""

    rows: Table
    labeled: LabeledData
    validation: LabeledData | None  # from `validation_data`
    roles: ColumnRoles
    columns: Sequence[ColumnInfo]
    target: Target | None  # without statistics, unless it is the parent's
    target_notes: tuple[str, ...] = ()
    time_feature: ColumnInfo | None = None  # the time column, if a first training uses it as a feature
    shared_results: dict[str, Any] = field(default_factory=dict)  # of `DataProfile`

    @property
    def row_count(self) -> int:
        """The number of usable rows."""
        return len(self.labeled.row_indices)

    @cached_property
    def feature_columns(self) -> list[ColumnInfo]:
        columns = expand_image_columns(self.columns)
        return [column for column in columns if column.role == "feature" or column is self.time_feature]

    @cached_property
    def original_indices(self) -> Array | None:
        """The result of `find_original_rows` for the usable rows, or None if times or groups determine the split."""
        labeled = self.labeled
        if labeled.times is not None or labeled.group_ids is not None:
            return None
        if isinstance(self.rows, SparseMatrix):
            return find_original_rows(project_sparse_rows(self.rows), labeled.y_true, labeled.row_indices)
        if isinstance(self.rows, np.ndarray):
            return find_original_rows(self.rows, labeled.y_true, labeled.row_indices)
        columns = select_by_name(self.rows, [column.name for column in self.feature_columns])
        return find_original_rows(columns, labeled.y_true, labeled.row_indices)

    @cached_property
    def ngram_column_names(self) -> list[str]:
        """The features whose n-grams a network with embeddings reads."""
        infos = [column for column in self.feature_columns if column.type in ("text", "category")]
        if not infos:
            return []
        columns = select_by_name(convert_to_columns(densify(self.rows)), [info.name for info in infos])
        return [
            info.name
            for info, column in zip(infos, columns, strict=True)
            if info.type == "text" or has_many_rare_phrases(column)
        ]

    def remove_time_order(self) -> SourceData:
        """Return a copy whose validation rows are not selected by time."""
        return replace(self, labeled=replace(self.labeled, times=None))


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """What the version stores to encode rows and labels."""

    encoder: FeatureEncoder
    target: Target | None
    is_finite_array: bool  # the rows are a numeric array without NaN, which training can read without a copy


# Takes the sorted training rows of all members.
type PreprocessingFactory = Callable[[Array, DatasetOptions], Preprocessing]


@dataclass(frozen=True, kw_only=True)
class PreparedTraining:
    problem: TrainingProblem[Any]
    source: SourceData
    requested_spec: Spec
    notes: tuple[str, ...]
    warnings: tuple[str, ...]


def compute_deadline(request: TrainingRequest) -> float:
    return time.monotonic() + (math.inf if request.max_seconds is None else request.max_seconds)


def select_feature_columns(columns: Sequence[ColumnInfo]) -> list[ColumnInfo]:
    return [column for column in expand_image_columns(columns) if column.role == "feature"]


def select_split_roles(spec: Spec, roles: ColumnRoles) -> ColumnRoles:
    """Return the roles by which rows are weighted and split. A kind that forecasts reads times and groups itself."""
    return replace(roles, time="", group=()) if isinstance(spec, SeriesSpec) else roles


def reject_target(spec: Spec, request: TrainingRequest, roles: ColumnRoles) -> None:
    """Raise InvalidArgumentError if the request has a target. `spec` is of an unsupervised kind."""
    if request.labels is not None or roles.target:
        raise InvalidArgumentError(f"the kind {spec.kind} takes no target; exclude such a column with `ignore`")


def read_validation_data(
    request: TrainingRequest, target: Target | None, rows: Table, columns: Sequence[ColumnInfo]
) -> LabeledData | None:
    """Return the `validation_data` that training may use. `rows` are the training rows."""
    if request.validation_is_test_set:
        return None
    labels = request.validation_labels
    if request.validation_data is None:
        if labels is not None:
            raise InvalidArgumentError("validation_labels requires validation_data")
        return None
    with _prefix_validation_errors():
        feature_names = [column.name for column in select_feature_columns(columns)]
        validation_data = request.validation_data
        if isinstance(rows, SparseMatrix):
            if labels is None:
                raise InvalidDataError("there is no target; pass validation_labels too")
            assert target is not None
            return attach_labels(validation_data, target, get_target_columns(validation_data, labels, target.names))
        validation_data = densify(validation_data)
        if request.parent and not isinstance(validation_data, np.ndarray | Mapping):
            validation_data = match_record_keys(validation_data, feature_names)
        data = validate_table(validation_data)
        was_converted_to_columns = isinstance(request.data, np.ndarray) and isinstance(rows, Mapping)
        if was_converted_to_columns and isinstance(data, np.ndarray) and data[0].size == len(rows):
            data = convert_to_columns(data)
        if target is None:
            return attach_labels(data, None, {})
        if labels is None and (not isinstance(data, Mapping) or is_target_a_feature(feature_names, target, data)):
            raise InvalidDataError("there is no target; pass validation_labels too")
        return attach_labels(data, target, get_target_columns(data, labels, target.names))


def disable_holdout_if_unused(spec: Spec, source: SourceData) -> Spec:
    """Return `spec` with validation=0 if there is `validation_data`, or if there are too few rows to hold any out."""
    if isinstance(spec, GradientSpec) and (source.validation or source.row_count < MIN_ROWS_FOR_VALIDATION):
        return replace(spec, validation=0)
    return spec


def build_data_profile(
    source: SourceData,
    create_preprocessing: PreprocessingFactory,
    initial_weights: Mapping[str, Array],
    resources: TrainingResources,
    fold_offset: int = 0,
) -> DataProfile:
    """Return the kind's view of `source`. Cross-validation holds out other rows with each `fold_offset`."""

    @cache
    def encode(options: DatasetOptions) -> EncodedDataset:
        folds = _split_rows(source, options, fold_offset)
        train_indices = merge_indices([fold.train_indices for fold in folds])
        return _encode_dataset(source, folds, train_indices, create_preprocessing(train_indices, options), resources)

    array = source.labeled.features if isinstance(source.labeled.features, np.ndarray) else None
    return DataProfile(
        row_count=source.row_count,
        columns=source.columns,
        feature_column_count=len(source.feature_columns),
        category_column_count=sum(column.type == "category" for column in source.feature_columns),
        frequent_level_count=_count_frequent_levels(source),
        has_ngrams=bool(source.ngram_column_names),
        row_shape=() if array is None else array.shape[1:],
        is_uint8=array is not None and array.dtype == np.uint8,
        is_sparse=isinstance(source.rows, SparseMatrix),
        target=source.target,
        initial_weights=initial_weights,
        encode=encode,
        resources=resources,
        shared_results=source.shared_results,
    )


def _count_frequent_levels(source: SourceData) -> int:
    if not isinstance(source.rows, Mapping):
        return 0
    names = [column.name for column in source.feature_columns if column.type == "category"]
    return sum(
        int(np.count_nonzero(np.bincount(factorize_column(column)[1]) >= MIN_LEVEL_FREQUENCY))
        for column in select_by_name(source.rows, names)
    )


def _split_rows(source: SourceData, options: DatasetOptions, fold_offset: int) -> list[Fold]:
    labeled = source.labeled
    row_indices = labeled.row_indices
    if source.validation:
        return [Fold(row_indices, source.validation.row_indices)] * options.member_count

    def select_usable(values: Array | None) -> Array | None:
        return None if values is None else values[row_indices]

    return create_folds(
        row_indices,
        options.member_count,
        options.validation_fraction,
        options.seed,
        fold_offset,
        y_true=select_usable(labeled.y_true),
        times=select_usable(labeled.times),
        group_ids=select_usable(labeled.group_ids),
        original_indices=source.original_indices if options.validation_fraction else None,
    )


def _encode_dataset(
    source: SourceData,
    folds: Sequence[Fold],
    train_indices: Array,
    preprocessing: Preprocessing,
    resources: TrainingResources,
) -> EncodedDataset:
    encoder = preprocessing.encoder
    train_data = EncodedRows(
        source=source.rows,
        features=encoder.encode_rows(source.rows, resources, is_finite_array=preprocessing.is_finite_array),
        y_true=source.labeled.y_true,
        row_weights=source.labeled.row_weights,
    )
    evaluation_data = train_data
    if source.validation:
        with _prefix_validation_errors():
            features = encoder.encode_rows(source.validation.features, resources)
        evaluation_data = EncodedRows(
            source=source.validation.features, features=features, y_true=source.validation.y_true
        )
    evaluation_indices = merge_indices([fold.validation_indices for fold in folds])
    if not len(evaluation_indices):
        evaluation_indices = np.sort(sample_rows(train_indices, _MAX_EVALUATED_TRAINING_ROWS))
    return EncodedDataset(
        encoder=encoder,
        target=preprocessing.target,
        train_data=train_data,
        evaluation_data=evaluation_data,
        folds=folds,
        evaluation_indices=evaluation_indices,
    )


@contextmanager
def _prefix_validation_errors() -> Iterator[None]:
    try:
        yield
    except InvalidDataError as error:
        raise error.add_prefix("validation_data: ") from None
