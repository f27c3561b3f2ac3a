"""Assigns a role and a type to every column of a new model's training data."""

import math
from collections.abc import Mapping

import numpy as np

from neurond_models.column_matching import find_columns, match_columns
from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Array, Columns, Table, convert_to_columns, get_default_column_name
from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_models.features.pixel_scale import infer_pixel_range
from neurond_models.features.sparse_roles import describe_sparse_matrix
from neurond_models.features.target import Target
from neurond_models.features.time_column import find_time_feature
from neurond_models.features.type_inference import infer_type, select_features
from neurond_models.results import ColumnInfo, ColumnType
from neurond_models.sparse_matrix import SparseMatrix


def assign_roles(
    data: Table, target: Target | None, roles: ColumnRoles, *, has_separate_labels: bool, is_array: bool
) -> list[ColumnInfo]:
    """Return one entry for each column of `data`, in order, followed by those of separate labels.

    `is_array` is whether the caller sent an array. If so, no column is ignored unless `roles` says so.
    """
    target_names = target.names if target else ()
    target_type: ColumnType = "category" if target and target.is_single_label else "number"
    label_infos = []
    if has_separate_labels:
        label_infos = [ColumnInfo(name, target_type, "target") for name in target_names]
        target_names = ()

    if isinstance(data, SparseMatrix):
        return describe_sparse_matrix(data, roles) + label_infos
    has_named_columns = target_names or roles.ignore or roles.types or roles.weight or roles.time or roles.group
    if isinstance(data, np.ndarray) and not has_named_columns:
        return _describe_array(data) + label_infos

    columns = convert_to_columns(data)
    names_by_role = {role: match_columns(columns, names) for role, names in roles.get_auxiliary_names().items()}
    names_by_role["ignored"] = match_columns(columns, roles.ignore)
    if label_infos and isinstance(data, Mapping):
        # The data may still contain the column that the labels came from, which would leak the target.
        names_by_role["ignored"] += find_columns(columns, roles.target).values()
    names_by_role["target"] = match_columns(columns, target_names)

    infos: dict[str, ColumnInfo] = {}
    for role, names in names_by_role.items():
        for name in names:
            if name in infos and infos[name].role != role:
                raise InvalidArgumentError(f"column {name!r} cannot be both {infos[name].role} and {role}")
            column_type = target_type if role == "target" else infer_type(columns[name])
            infos[name] = ColumnInfo(name, column_type, role)  # type: ignore[arg-type]

    candidates = {name: column for name, column in columns.items() if name not in infos}
    if not candidates and not (target and find_time_feature(list(infos.values()))):
        raise InvalidDataError("the data has no column to learn from")
    for info in select_features(candidates, match_declared_types(columns, roles), keep_all=is_array):
        infos[info.name] = info
    return [infos[name] for name in columns] + label_infos


def match_declared_types(columns: Columns, roles: ColumnRoles) -> dict[str, str]:
    """Return `roles.types` keyed by the names in `columns`. Raises InvalidDataError if a key matches none."""
    return dict(zip(match_columns(columns, list(roles.types)), roles.types.values(), strict=True))


def _describe_array(array: Array) -> list[ColumnInfo]:
    """Return one entry for each column of a 2-D array, or a single entry for an array of images."""
    if array.ndim > 2:
        return [ColumnInfo("image", "number", "feature", shape=array.shape[1:], shades=infer_pixel_range(array))]
    column_count = math.prod(array.shape[1:])
    return [ColumnInfo(get_default_column_name(index), "number", "feature") for index in range(column_count)]
