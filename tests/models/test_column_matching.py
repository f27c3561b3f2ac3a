"""The rule by which column names match."""

import pytest

from neurond_models.column_matching import find_columns, match_columns, select_by_name
from neurond_models.errors import InvalidDataError


@pytest.mark.parametrize(
    ("available", "requested"),
    [
        ("age", "age"),
        ("AGE", "age"),
        (" age\t", "age"),
        ("age", " Age "),
        ("start\xa0date", "start date"),
        ("cafe\u0301", "caf\xe9"),
        ("STRASSE", "straße"),
    ],
    ids=ascii,
)
def test_find_columns_ignores_case_outer_whitespace_and_unicode_form(available, requested):
    assert find_columns([available, "other"], [requested]) == {requested: available}


@pytest.mark.parametrize("available", ["start_date", "startdate", "start  date", "stärt date"])
def test_find_columns_omits_name_without_match(available):
    assert find_columns([available, "id"], ["start date", "id"]) == {"id": "id"}


def test_find_columns_prefers_exact_match():
    assert find_columns(["Age", "age", "ID"], ["age", "id"]) == {"age": "age", "id": "ID"}


def test_find_columns_omits_ambiguous_match():
    assert find_columns(["Age", "AGE"], ["age"]) == {}


def test_find_columns_does_not_reuse_exact_match():
    assert find_columns(["x"], ["X", "x"]) == {"x": "x"}
    assert find_columns(["x", "X "], ["X", "x"]) == {"X": "X ", "x": "x"}


def test_find_columns_accepts_iterator_and_non_string_keys():
    assert find_columns({0: None, "B": None}, iter(["0", "b"])) == {"0": 0, "b": "B"}


def test_match_columns_preserves_requested_order():
    assert match_columns(["A", "B"], ["b", "a", "b"]) == ["B", "A", "B"]


def test_match_columns_error_lists_missing_and_available_names():
    with pytest.raises(InvalidDataError, match=r"^the data has no column 'c', 'd'; its columns are 'a', 'b'$"):
        match_columns(["a", "b"], ["a", "c", "d"])


def test_select_by_name_returns_values_in_requested_order():
    assert select_by_name({"A": 1, "b": 2, "c": 3}, ["B", "a"]) == [2, 1]


def test_select_by_name_error_identifies_record():
    with pytest.raises(InvalidDataError, match=r"^row 7 has no column 'b'") as raised:
        select_by_name({"a": 1}, ["b"], 7)
    (issue,) = raised.value.cell_issues.issues
    assert (issue.row_index, issue.column_name, issue.reason) == (7, "b", "MISSING_COLUMN")
