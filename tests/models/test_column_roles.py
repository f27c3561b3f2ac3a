"""The task that declared column types imply."""

import pytest

from neurond_models.column_roles import ColumnRoles


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        ({}, None),
        ({"age": "number"}, None),
        ({"Stars": "number"}, "regression"),
        ({"stars ": "number"}, "regression"),
        ({"STARS": "category", "age": "number"}, "classification"),
    ],
)
def test_get_implied_task_matches_target_name(types, expected):
    assert ColumnRoles(types=types).get_implied_task(["Stars"]) == expected


def test_get_target_types_excludes_feature_that_differs_only_in_case():
    roles = ColumnRoles(types={"Y": "number"})
    assert roles.get_target_types(["y"], ["X", "y"]) == {"y": "number"}
    assert roles.get_target_types(["y"], ["X", "Y"]) == {}
