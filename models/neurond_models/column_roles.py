"""The roles and types that a training request assigns to columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from neurond_models.column_matching import find_columns
from neurond_models.specs import Task


@dataclass(frozen=True, kw_only=True)
class ColumnRoles:
    """Column names by role; an empty name is unset. `TrainRequest` in service.proto documents each field.

    The names are as the caller wrote them, so compare them with the data's names only through `column_matching`.
    """

    target: Sequence[str] = ()
    ignore: Sequence[str] = ()
    types: Mapping[str, str] = frozendict()
    weight: str = ""
    time: str = ""
    group: Sequence[str] = ()  # The values of these columns together identify a group.

    def get_auxiliary_names(self) -> dict[str, Sequence[str]]:
        """Return the column names of each role that is set and is neither a feature, a target nor ignored."""
        names_by_role = {"weight": [self.weight], "time": [self.time], "group": self.group}
        return {role: names for role, names in names_by_role.items() if any(names)}

    def get_target_types(self, target_names: Iterable[str], column_names: Iterable[str] = ()) -> dict[str, str]:
        """Return the entries of `types` that refer to a target column, keyed by its name in `target_names`.

        `column_names` are the data's columns. With them, an entry for the feature "Y" is not applied to the target "y".
        """
        target_names = set(target_names)
        matches = find_columns(target_names.union(column_names), self.types)
        return {name: self.types[key] for key, name in matches.items() if name in target_names}

    def get_implied_task(self, target_names: Iterable[str], column_names: Iterable[str] = ()) -> Task | None:
        """Return the task that `get_target_types` implies, or None if `types` refers to no target column."""
        target_types = set(self.get_target_types(target_names, column_names).values())
        if not target_types:
            return None
        return "regression" if target_types == {"number"} else "classification"
