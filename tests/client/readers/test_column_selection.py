from datetime import datetime

import pytest

from neurond_models.errors import InvalidDataError


@pytest.fixture
def columns(build_columns):
    return build_columns(id="number ignored", size="number", code="category", kind="category target")


def test_version_columns_determine_types(read_file, build_columns):
    columns = build_columns(size="number", code="category", day="date", ok="boolean")
    actual = read_file("size,code,day,ok\n007,12,20240131,yes\n", columns=columns, purpose="prediction")
    assert actual == {"size": [7], "code": ["12"], "day": [datetime(2024, 1, 31)], "ok": [True]}


def test_prediction_skips_invalid_cells_in_unneeded_columns(read_file, columns):
    content = "KIND,Size ,code,when\nNA,1.5,a,01/02/2024\nb,2.5,b,02/03/2024\n"
    assert read_file(content, columns=columns, purpose="prediction") == {"Size": [1.5, 2.5], "code": ["a", "b"]}
    with pytest.raises(InvalidDataError, match="'NA' may be a class"):
        read_file(content, columns=columns, purpose="evaluation")


def test_exactly_matched_column_is_not_a_candidate_for_another_name(read_file, build_columns):
    columns = build_columns(code="category", Code="number")
    actual = read_file("code,CODE\n007,1.5\n", columns=columns, purpose="prediction")
    assert actual == {"code": ["007"], "CODE": [1.5]}


def test_text_in_number_column_raises(read_file, columns):
    with pytest.raises(InvalidDataError, match="data row 1, column 'size': 'big' is not a number"):
        read_file("size,code\nbig,a\n", columns=columns, purpose="prediction")


@pytest.mark.parametrize("content", ["9,1.5,a,yes\n", "9,1.5,a\n", "1.5,a\n"])
def test_file_without_header_is_matched_by_position(read_file, columns, content):
    assert read_file(content, columns=columns, purpose="prediction") == {"size": [1.5], "code": ["a"]}


def test_file_without_header_raises_for_wrong_column_count(read_file, columns):
    with pytest.raises(InvalidDataError, match="5 columns cannot be matched by position"):
        read_file("1,2,3,4,5\n", columns=columns, purpose="prediction")


def test_header_with_unknown_names_is_not_matched_by_position(read_file, columns):
    assert list(read_file("weight,tag\n1.5,a\n", columns=columns, purpose="prediction")) == ["weight", "tag"]
