"""The grammars of numbers, dates and durations, and the spellings of a level."""

import numpy as np
import pytest

from neurond_models.data import ValueFormat
from neurond_models.values.cells import parse_date_cell, parse_number_cell
from neurond_models.values.levels import build_value_key, normalize_numeral
from neurond_models.values.numbers import NumberBatch, parse_number


@pytest.mark.parametrize(
    ("text", "decimal", "unit", "expected"),
    [
        ("66.71K", ".", "", 66710.0),
        ("-$1.5M", ".", "$", -1.5e6),
        ("2,5bn €", ",", "€", 2.5e9),
        ("R$ 1.234,50", ",", "R$", 1234.5),
        ("(3.5)%", ".", "%", -0.035),
        ("$ -", ".", "$", 0),
        ("0E-8", ".", "", 0),
        ("82kg", ".", "kg", 82),
        ("82", ".", "kg", 82),
        ("300 K", ".", "K", 300),
        ("75 m²", ".", "m^2", 75),
        ("1.234", ",", "", 1234),
        ("1.5", ",", "", 1.5),
        ("0.123", ",", "", 0.123),
        ("12:30", ".", "h:mm", 45000),
        ("12:30", ".", "m:ss", 750),
        ("6:30 PM", ".", "h:mm", 66600),
        ("06:30:00 PM", ".", "h:mm", 66600),
        ("1:23.5", ".", "h:mm", 83.5),
        ("-1 days +23:59:00", ".", "h:mm", -60),
        ("1 day, 2:00:00", ".", "h:mm", 93600),
        ("1h 30m", ".", "h:mm", 5400),
        ("P1DT12H", ".", "days", 1.5),
        ("PT90S", ".", "", 90),
        ("82 lb", ".", "kg", None),
        ("82 kg", ".", "", None),
        ("€5", ".", "$", None),
        ("$5 kg", ".", "$", None),
        ("1,5", ".", "", None),
        ("0,123", ".", "", None),
        ("1,234.5", ",", "", None),
        ("(5", ".", "", None),
        ("12:30", ".", "", None),
        ("12:75", ".", "h:mm", None),
    ],
)
def test_number_is_parsed_in_the_column_format(text, decimal, unit, expected):
    assert parse_number_cell(text, ValueFormat(decimal=decimal, unit=unit)) == expected


@pytest.mark.parametrize("decimal", [".", ","])
@pytest.mark.parametrize(
    ("template", "unit"),
    [("{:,.0f}", ""), ("({:,.2f})", ""), ("-${:.3f}", "$"), ("{:.4f}%", "%"), ("{:.2f}M", ""), ("{:09.1f} €", "€")],
)
def test_batch_equals_single_cells(template, unit, decimal):
    numbers = 10 ** np.random.default_rng(0).uniform(-3, 9, 300)
    texts = [
        template.format(number).translate({} if decimal == "." else str.maketrans(",.", ".,")) for number in numbers
    ]
    assert NumberBatch(texts).parse(decimal, unit).tolist() == [parse_number(text, decimal, unit) for text in texts]


@pytest.mark.parametrize("text", ["0,123", "1e3", "5 lb", "1\n2", "0.1234567890123456789", "none"])
def test_batch_leaves_irregular_cells_to_the_single_cell_parser(text):
    assert NumberBatch(["1,234", text]).parse(".", "") is None


@pytest.mark.parametrize(
    ("text", "order", "expected"),
    [
        ("03/04/2024", "dmy", "2024-04-03"),
        ("03/04/2024", "mdy", "2024-03-04"),
        ("2024-03-04", "dmy", "2024-03-04"),
        ("March 4th, 2024", "dmy", "2024-03-04"),
        ("13/04/2024", "unknown", "2024-04-13"),
        ("03/04/2024", "unknown", None),
        ("04/13/2024", "dmy", None),
        ("45292", "dmy", None),
        ("Mar Apr 2024", "dmy", None),
        ("2024 Mar Apr", "dmy", None),
        ("Mar 01 02", "ymd", "2002-03-01"),
    ],
)
def test_date_is_parsed_in_the_column_order(text, order, expected):
    actual = parse_date_cell(text, ValueFormat(date_order=order))
    assert actual == (expected and np.datetime64(expected, "us").astype(np.int64))


@pytest.mark.parametrize(
    "spellings",
    [
        ["20", "20.0", "20.00", "2e1"],
        ["0.1", "0.10", repr(float(np.float32(0.1))), repr(float(np.float16(0.1)))],
        ["90", "0:01:30", "0 days 00:01:30", "PT90S"],
        ["2024-01-31", "2024-01-31 00:00:00", "2024-01-31T01:00:00+01:00"],
        ["9007199254740993", "9007199254740993.0"],
    ],
)
def test_spellings_of_a_value_have_the_same_key(spellings):
    assert len(set(map(build_value_key, spellings))) == 1


def test_distinct_codes_remain_distinct_levels():
    codes = ["3.1", "3.10", "007", "7", "07.0", "1e5", "100000", "9007199254740993", "9007199254740992"]
    assert list(map(normalize_numeral, codes)) == codes
