"""The roles of a sparse matrix's columns. All are features, except that the last one may hold the row weights."""

import numpy as np

from neurond_models.column_roles import ColumnRoles
from neurond_models.data import Column, Columns, get_default_column_name
from neurond_models.errors import InvalidArgumentError
from neurond_models.results import ColumnInfo
from neurond_models.sparse_matrix import SPARSE_COLUMN_NAME, SparseMatrix


def describe_sparse_matrix(matrix: SparseMatrix, roles: ColumnRoles) -> list[ColumnInfo]:
    """Return 1 entry for all the features, and 1 for the weights if there are any."""
    weight_infos = [ColumnInfo(roles.weight, "number", "weight")] if roles.weight else []
    feature_count = matrix.column_count - len(weight_infos)
    return [ColumnInfo(SPARSE_COLUMN_NAME, "number", "feature", sparse_column_count=feature_count), *weight_infos]


def split_role_columns(matrix: SparseMatrix, roles: ColumnRoles) -> tuple[SparseMatrix, Columns]:
    """Return the features and the weight column, if any. Raises InvalidArgumentError if `roles` names other columns."""
    for name in ("time", "group", "ignore", "types"):
        if getattr(roles, name):
            raise InvalidArgumentError(f"`{name}` is not supported for a sparse matrix; omit it, or send a table")
    if not roles.weight:
        return matrix, {}
    weight_index = matrix.column_count - 1
    weight_name = get_default_column_name(weight_index)
    if roles.weight != weight_name:
        raise InvalidArgumentError(
            f"for a sparse matrix, `weight` must be its last column, {weight_name!r}, not {roles.weight!r}"
        )
    is_weight = matrix.column_indices == weight_index
    weights = matrix.select_entries(is_weight)
    weight_column = Column(np.bincount(weights.row_indices, weights.values, len(matrix)).astype(np.float64))
    return matrix.select_entries(~is_weight, column_count=weight_index), {weight_name: weight_column}
