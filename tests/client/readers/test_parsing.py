from datetime import datetime

import pytest

from neurond_models.errors import InvalidDataError


def attach_types(values):
    """Return (type, value) pairs, so that 1, 1.0 and True compare unequal."""
    return [(type(value), value) for value in values]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "-2", "NA", "", "?", "#DIV/0!", "None", "-"], [1, -2, *[None] * 6]),
        (["1,234.5", "12", "1,200,000"], [1234.5, 12.0, 1200000.0]),
        (["1.234,5", "1\xa0234,5", "-0,5"], [1234.5, 1234.5, -0.5]),
        (["1'234", "12,34,567"], [1234, 1234567]),
        (["(3.25)", "3.25-", "\u22123.25", "+3.25", "\uff13.5"], [-3.25, -3.25, -3.25, 3.25, 3.5]),
        (["$1,200.50", "-$3.00", "($4.00)"], [1200.5, -3.0, -4.0]),
        (["12,5 €", "3 €"], [12.5, 3.0]),
        (["12.3%", "100%"], [0.123, 1.0]),
        (["1.5 kg", "2 kg"], [1.5, 2.0]),
        (["1e3", "2.5E-1", ".5"], [1000.0, 0.25, 0.5]),
        (["66.71K", "950", "1.2M"], [66710.0, 950.0, 1200000.0]),
        (["12", "00", "-0", "+0"], [12, 0, 0, 0]),
        (["$1.50", "$ -", "0"], [1.5, 0.0, 0.0]),
        (["£1.5m", "£900k"], [1500000.0, 900000.0]),
        (["950", *(f"1,{index:03}" for index in range(11))], [950, *range(1000, 1011)]),
        (["74.5 bhp", "0", " bhp", "90 bhp"], [74.5, 0.0, None, 90.0]),
        (["1.5%", "0"], [0.015, 0.0]),
        (["10:47:42", "0:01", "NA"], [38862.0, 60.0, None]),
        (["59:30", "1:02:10"], [3570.0, 3730.0]),
        (["9007199254740993", "1"], [9007199254740993, 1]),
        (["TRUE", "false", ""], [True, False, None]),
        (["None", "Basic", "NA", "?", "-"], ["None", "Basic", None, None, "-"]),
        (["Jose\u0301", " José ", "a\xa0b"], ["José", "José", "a b"]),
    ],
)
def test_formatted_cells_are_parsed(read_cells, cells, expected):
    assert attach_types(read_cells(cells)) == attach_types(expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["01234", "99999"],
        ["1", "2", "3", "4", "5+"] * 5,
        ["36 months", "60 months"],
        ["1.5 kg", "2.5 g", "3.5 lb"],
        ["123456789012345678901234", "123456789012345678901235"],
        ["2011-12", "2012-13", "2013-14"],
        ["1.2.10", "1.3.11"],
        ["10²", "10³"],
        ["5K", "10K"],
        ["1.5m", "2.5m", "900.5k", "800.5k"],
        ["250.01", "414", "428.1", "401", "V57"] * 4 + ["250.01"] * 40,
        ["16:9", "4:3", "16:10"],
        [*(f"{250 + index / 4:g}" for index in range(200)), "V57", "V58", "E909", "E888.9"],
        [*map(str, range(100)), "C1", "C2", "C3", "C4"],
    ],
)
def test_codes_and_categories_remain_text(read_cells, cells):
    assert read_cells(cells) == cells


def test_text_among_numbers_raises_unless_an_option_resolves_it(read_cells):
    cells = ["1.5", "2.5", "trace", "4.5"]
    expected_message = r"data row 3, column 'x': 'trace' is not a number.*'trace' to the spelling option missing"
    with pytest.raises(InvalidDataError, match=expected_message):
        read_cells(cells)
    assert read_cells(cells, spelling={"missing": "trace"}) == [1.5, 2.5, None, 4.5]
    assert read_cells(cells, types={"X": "category"}) == cells
    assert read_cells(cells, ignore=["x"]) == [None] * 4


def test_missing_marker_can_be_a_number(read_cells):
    assert read_cells(["1", "-999"], spelling={"missing": ["-999"]}) == [1, None]


def test_ambiguous_decimal_separator_is_resolved_by_spelling_or_context(read_file, read_cells):
    with pytest.raises(InvalidDataError, match=r"data row 2, column 'x': '1\.234' is ambiguous.*option decimal"):
        read_cells(["7", "1.234"])
    assert read_cells(["1.234"], spelling={"decimal": ","}) == [1234]
    assert read_cells(["1.234"], spelling={"decimal": "."}) == [1.234]
    assert read_file("x;y\n1.234;0,5\n")["x"] == [1234]
    assert read_file("x;y\n1.234;0.5\n")["x"] == [1.234]
    assert read_file('x,y\n1.234,"1,234"\n') == {"x": [1.234], "y": [1234]}


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31 18:30",
        "2024-01-31T19:30:00+01:00",
        "2024/1/31 18:30:00",
        "31/01/2024 18:30",
        "1/31/24 6:30 PM",
        "31.01.2024 18:30",
        "31-Jan-24 18:30",
        "January 31st, 2024 6:30pm",
        "Wed, 31 Jan 2024 13:30:00 -0500",
        "2024年1月31日 18:30",
    ],
)
def test_date_formats_are_parsed(read_cells, cell):
    assert read_cells([cell, "NA"]) == [datetime(2024, 1, 31, 18, 30), None]


@pytest.mark.parametrize("cell", ["1749-03", "1749/03", "03/1749", "Mar 1749", "March-1749"])
def test_month_is_parsed_as_its_first_day(read_cells, cell):
    assert read_cells([cell]) == [datetime(1749, 3, 1)]


def test_ambiguous_date_order_is_resolved_by_spelling_or_context(read_file, read_cells):
    with pytest.raises(InvalidDataError, match=r"'01/02/2024' is ambiguous.*option date_order"):
        read_cells(["03/03/2024", "01/02/2024"])
    assert read_cells(["01/02/2024"], spelling={"date_order": "mdy"}) == [datetime(2024, 1, 2)]
    assert read_cells(["01/02/03"], spelling={"date_order": "ymd"}) == [datetime(2001, 2, 3)]
    assert read_cells(["01/02/2024", "13/02/2024"])[0] == datetime(2024, 2, 1)
    assert read_file("x,y\n01/02/2024,12/31/2024\n")["x"] == [datetime(2024, 1, 2)]


def test_nonexistent_date_raises_with_its_row(read_cells):
    with pytest.raises(InvalidDataError, match=r"data row 2.*'2023-02-29' is not a date"):
        read_cells(["2023-02-28", "2023-02-29", "2023-03-01"])


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2", ""], [1, 2, None]),
        (["-1", "1", "NA"], [-1, 1, None]),
        (["-1", "+1"], ["-1", "+1"]),
        (["007", "12"], ["007", "12"]),
        ([f"{hour:02}:00" for hour in range(12)], [f"{hour:02}:00" for hour in range(12)]),
        ([f"{size}GB" for size in range(12)], [f"{size}GB" for size in range(12)]),
        (["1.0", "0.0"], [1.0, 0.0]),
        (["true", "false"], [True, False]),
        (["是", "否", "None", ""], ["是", "否", "None", None]),
        (["2024-01-01", "2024-02-01"], ["2024-01-01", "2024-02-01"]),
    ],
)
def test_labels_keep_their_text_and_type(read_cells, cells, expected):
    assert attach_types(read_cells(cells, target=["X"])) == attach_types(expected)


def test_missing_marker_in_text_target_requires_missing_option(read_cells):
    with pytest.raises(InvalidDataError, match=r"data row 2, column 'x': 'NA' may be a class.*option missing"):
        read_cells(["EU", "NA"], target=["x"])
    assert read_cells(["EU", "NA"], target=["x"], spelling={"missing": "NA"}) == ["EU", None]
    assert read_cells(["EU", "NA"], target=["x"], spelling={"missing": ""}) == ["EU", "NA"]
