import csv
import gzip
import io
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neurond.readers.loading import load_source
from neurond.readers.options import ReadOptions
from neurond_models.errors import InvalidDataError

CSV_TEXT = "size,city,kind\n1.5,Paris,a\n20.25,Rome,b\n3.0,Oslo,a\n"
EXPECTED_COLUMNS = {"size": [1.5, 20.25, 3.0], "city": ["Paris", "Rome", "Oslo"], "kind": ["a", "b", "a"]}
VARIANTS = {
    "semicolons and decimal commas": CSV_TEXT.replace(",", ";").replace(".", ","),
    "tabs": CSV_TEXT.replace(",", "\t"),
    "pipes": CSV_TEXT.replace(",", "|"),
    "CRLF": CSV_TEXT.replace("\n", "\r\n"),
    "CR": CSV_TEXT.replace("\n", "\r"),
    "no final newline": CSV_TEXT.rstrip(),
    "spaces around cells": CSV_TEXT.replace(",", " , "),
    "spaces before quotes": CSV_TEXT.replace(",", ", ").replace("Rome", '"Rome"'),
    "empty rows": CSV_TEXT.replace("a\n", "a\n\n,,\n"),
    "whitespace line": CSV_TEXT.replace("b\n", "b\n   \n"),
    "empty row after header": CSV_TEXT.replace("kind\n", "kind\n,,\n"),
    "trailing separator on all lines": CSV_TEXT.replace("\n", ",\n"),
    "trailing separator on data rows": CSV_TEXT.replace("a\n", "a,\n").replace("b\n", "b,\n"),
    "trailing separator on header": CSV_TEXT.replace("kind", "kind,"),
    "dashes after header": CSV_TEXT.replace("kind\n", "kind\n-,,\n"),
    "title": "Sizes; by city\n\n" + CSV_TEXT,
    "padded title": "Sizes,,\n,,\n" + CSV_TEXT,
    "metadata rows": "Made by,Survey,\nYear,unknown,\n\n" + CSV_TEXT,
    "column group names": "Measured,Described,\n" + CSV_TEXT,
    "declared separator": "sep=;\n" + CSV_TEXT.replace(",", ";"),
    "UTF-8 with BOM": CSV_TEXT.encode("utf-8-sig"),
    "UTF-16": CSV_TEXT.encode("utf-16"),
    "UTF-16 without BOM": CSV_TEXT.encode("utf-16-le"),
}


@pytest.mark.parametrize("target", [[], ["kind"]])
@pytest.mark.parametrize("variant", VARIANTS)
def test_file_variants_produce_equal_columns(read_file, variant, target):
    assert read_file(VARIANTS[variant], target=target) == EXPECTED_COLUMNS


def test_gzip_file_with_uppercase_suffix_is_decompressed(read_file):
    assert read_file(gzip.compress(CSV_TEXT.replace(",", "\t").encode()), "TABLE.TSV.GZ") == EXPECTED_COLUMNS


@pytest.mark.parametrize(
    ("charset", "words"),
    [
        ("gbk", ["北京市朝阳区", "上海市浦东新区", "广州市天河区", "深圳市南山区"]),
        ("cp1252", ["très déçu de la qualité", "livré à temps", "le colis était abîmé", "problème réglé"]),
        ("cp1251", ["Москва", "Санкт-Петербург", "Новосибирск", "Екатеринбург"]),
        ("utf-8", ["é"]),
    ],
)
def test_charset_is_detected_after_megabytes_of_ascii(read_file, charset, words):
    text = "n,city\n" + "1,ascii\n" * 300_000 + "".join(f"2,{word}\n" for word in words * 3)
    assert read_file(text.encode(charset))["city"][-len(words) :] == words


def test_charset_option_overrides_detection(read_file):
    content = "n,city\n1,Łódź\n".encode("cp1250")
    assert read_file(content, spelling={"charset": "cp1250"})["city"] == ["Łódź"]
    with pytest.raises(InvalidDataError, match=r"not utf-8 text.*option charset"):
        read_file(content, spelling={"charset": "utf-8"})


def test_totals_row_is_dropped_unless_its_label_is_a_category(read_file):
    assert read_file("item,n\na,1\nb,2\nTotal,3\n") == {"item": ["a", "b"], "n": [1, 2]}
    assert read_file("item,n\nTotal,1\nb,2\nTotal,3\n")["n"] == [1, 2, 3]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("1.5,a\n2.5,b\n", [1.5, 2.5]),
        ("?,a,1\n2.5,b,2\n3.5,b,2\n", [None, 2.5, 3.5]),
        ("1,,,\n2,3,4,5\n6,7,8,9\n", [1, 2, 6]),
        ("p,x\ne,x\np,y\n", ["p", "e", "p"]),
        ("1,5;2,5\n3,5;4,5\n", [1.5, 3.5]),
        ("1.0 2.0  3.0\n4.0 5.0 6.0\n", [1.0, 4.0]),
        ("0,1,2\n3,4,5\n", [0, 3]),
    ],
)
def test_file_without_header_keeps_all_rows(read_file, content, expected):
    assert read_file(content)["x0"] == expected


def test_one_text_cell_does_not_make_first_row_a_header(read_file):
    with pytest.raises(InvalidDataError, match="data row 1, column 'x2': 'trace'"):
        read_file("1,2,trace\n" + "".join(f"3,4,{index}.5\n" for index in range(5)))


def test_column_names_can_be_numbers(read_file):
    assert list(read_file("0,1,2\n0.5,1.5,2.5\n")) == ["0", "1", "2"]
    assert list(read_file("land,2019,2020\nPeru,1,2\nChad,3,4\n", target=["2020"])) == ["land", "2019", "2020"]
    assert list(read_file("2019,2020\n1,2\n", spelling={"header": True})) == ["2019", "2020"]


def test_empty_and_duplicate_names_are_made_unique(read_file):
    assert list(read_file(",a,a,y\n0,1,2,3\n1,1,2,3\n", target=["y"])) == ["x0", "a", "a.1", "y"]
    with pytest.raises(InvalidDataError, match="column name 'y' occurs more than once"):
        read_file("a,y,y\n1,2,3\n", target=["y"])


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ("", "the file is empty"),
        ("\n \n,,\n", "the file is empty"),
        ("a,b\n", "no data rows"),
        ("a,b\n1,2\n3\n5,6\n", "line 3 has 1 cell, expected 2"),
        ("a,b\n1,2\n\n3,4,5\n", "line 4 has 3 cells"),
        ("a,b\n1,5,2,5\n3,5,4,5\n", "line 2 has 4 cells"),
        ('a,b\n1,x\n2,"y\n3,z\n4,w\n', "the quote before 'y' is never closed"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 4, "does not look like text"),
    ],
)
def test_malformed_file_raises_with_path_and_cause(read_file, content, expected_message):
    with pytest.raises(InvalidDataError, match=f"table.csv: .*{expected_message}"):
        read_file(content)


def test_truncated_or_missing_file_raises_with_path(read_file, load_data, tmp_path):
    with pytest.raises(InvalidDataError, match=r"truncated\.csv\.gz"):
        read_file(gzip.compress(CSV_TEXT.encode() * 50)[:-20], "truncated.csv.gz")
    with pytest.raises(InvalidDataError, match=r"missing\.csv: there is no such file"):
        load_data(tmp_path / "missing.csv")


def test_cell_can_exceed_default_csv_field_size_limit(read_file):
    document = "1" + " " * 200_000 + "a b"
    assert read_file(f"text,n\n{document},1\n")["text"] == [document]


def test_import_does_not_change_csv_field_size_limit():
    code = """
import csv
expected = csv.field_size_limit()
import neurond.readers.formats.delimited
assert csv.field_size_limit() == expected
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_parser_fallback_in_large_file_neither_drops_nor_repeats_rows(read_file):
    lines = [f"{index},{'x' * 200}\n" for index in range(30_000)]
    lines.insert(25_000, "  \n")
    assert read_file("n,text\n" + "".join(lines))["n"] == list(range(30_000))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    rows=st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab,;|\t"\n ', max_size=6)),
        min_size=1,
        max_size=8,
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_csv_writer_output_round_trips(tmp_path_factory, rows, separator, quoting):
    expected = [(0.5, "t"), *((number, f"t{text}t") for number, text in rows)]
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator, quoting=quoting).writerows([("number", "text"), *expected])
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    path.write_text(buffer.getvalue(), newline="")
    numbers, texts = load_source(path, ReadOptions(purpose="training", target=["number"])).values()
    actual = list(zip(numbers.values.tolist(), [texts.levels[code] for code in texts.values], strict=True))
    assert actual == expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a\n\n1\n4\n\n2\n\n\n3\n\n\n", [None, 1, 4, None, 2, None, None, 3]),
        ('a\n1\n""\n\n', [1, None]),
        ("a\r\r\n1\r\r\n2\r\r\n", [1, 2]),
    ],
)
def test_empty_line_inside_a_single_column_needs_a_prediction(read_file, build_columns, content, expected):
    assert read_file(content, columns=build_columns(a="number"), purpose="prediction") == {"a": expected}
