"""Parses the text columns of a first training as a file reader does, and records the format of each column."""

from collections.abc import Sequence
from dataclasses import replace

from neurond_models.column_matching import find_columns
from neurond_models.column_roles import ColumnRoles
from neurond_models.data import UNKNOWN_DATE_ORDER, Columns, ValueFormat
from neurond_models.results import ColumnInfo
from neurond_models.specs import Task
from neurond_models.values.column_parser import ColumnHint
from neurond_models.values.table_parser import TableParser


def parse_feature_columns(columns: Columns, roles: ColumnRoles, *, has_target: bool) -> Columns:
    """Return `columns` with text parsed, except in ignored and group columns and, with `has_target`, in targets."""
    skipped_names = [*roles.ignore, *roles.group, *(roles.target if has_target else ())]
    skipped_columns = set(find_columns(columns, skipped_names).values())
    declared_types = {name: roles.types[key] for key, name in find_columns(columns, roles.types).items()}
    hints = {
        name: ColumnHint(column_type=declared_types.get(name), value_format=column.value_format)
        for name, column in columns.items()
        if column.levels is not None and name not in skipped_columns
    }
    return TableParser(hints).parse_columns(columns)


def parse_target_columns(columns: Columns, task: Task | None, declared_types: dict[str, str]) -> Columns:
    """Return the target `columns` as numbers or booleans, unless their text is meant as class labels."""
    hints = {
        name: ColumnHint(
            column_type="number" if task == "regression" else declared_types.get(name),
            value_format=column.value_format,
            is_target=True,
            is_typed_source=True,
        )
        for name, column in columns.items()
        if column.levels is not None
    }
    return TableParser(hints).parse_columns(columns)


def record_formats(infos: Sequence[ColumnInfo], columns: Columns) -> list[ColumnInfo]:
    """Return `infos` with the formats of `columns`. A column that was never text gets the plain format."""
    recorded_infos = []
    for info in infos:
        column = columns.get(info.name)
        value_format = None if column is None else column.value_format
        if info.type == "date":
            info = replace(info, date_order=(value_format and value_format.date_order) or UNKNOWN_DATE_ORDER)
        elif (info.type == "number" and not info.shape) or (info.role == "target" and value_format):
            value_format = value_format or ValueFormat()
            info = replace(info, decimal=value_format.decimal or ".", unit=value_format.unit)
        recorded_infos.append(info)
    return recorded_infos
