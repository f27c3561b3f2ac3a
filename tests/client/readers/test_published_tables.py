"""Layouts that statistics offices, central banks and dataset repositories publish, as CSV and as workbooks."""

import csv
import io

import openpyxl
import pytest

from neurond.readers.streaming import FileStream
from neurond_models.errors import InvalidDataError

RATES = [index * 1.5 + 0.25 for index in range(20)]
HEADER = "key,count,rate\n"
KEYS = {
    "names": [f"Region {letter}" for letter in "ABCDEFGHIJKLMNOPQRST"],
    "years": list(range(2000, 2020)),
    "dates": [f"2024-01-{day:02}" for day in range(1, 21)],
}
TOPS = {
    "title": "Table 1. Rates by region\n\n" + HEADER,
    "units": HEADER + ",persons,%\n",
    "labeled units": HEADER + "Unit,Number,Index\n\n",
    "scaled units": HEADER + ",1000 t,1000 EUR\n",
    "1 unit": HEADER + ",,(per 1000)\n",
    "comments": "".join(f"# Line {index}, which describes the data\n" for index in range(120)) + HEADER,
    "metadata above": "Dataset,Rates\nLast updated,2024-06-28\nYear,2024\n\n" + HEADER,
    "series block": "SERIES\nid,label,description,source\nA,Count,Persons,Survey\n\nOBSERVATIONS\n" + HEADER,
    "metadata below": HEADER
    + "Unit,Number,Percent\nSeries Start,1978-02-01,1978-02-01\nNo. Obs,20,20\nSeries ID,A84423043C,A84423050A\n",
    "merged header": "key,Survey,\n,count,rate\n",
}
BOTTOMS = {
    "source": "Source: Office of Statistics\n",
    "source with separators": "Source: Office, Ministry, Census, 2024\n",
    "padded notes": ",,\nFigures are provisional,,\nLast Updated: 06/28/2024,,\n",
    "word after blank row": "\nProvisional\n",
    "numbered footnotes": "\nSymbol legend:\n..,not available\n\nFootnotes:\n"
    + "".join(f"{index},Data are subject to revision.\n" for index in range(1, 30)),
    "multiline footnote": '__________\n"First line,\nsecond line."\n© Office, 2024\n',
    "marker": "* estimated\n",
    "dated": "Last updated:,2024-06-28\n",
    "totals and source": "Total,190,290\n资料来源\N{FULLWIDTH COLON}示例调查\n",
}


def format_rows(keys):
    return "".join(f"{key},{index},{rate}\n" for index, (key, rate) in enumerate(zip(keys, RATES, strict=True)))


def parse_cell(cell):
    try:
        return float(cell)
    except ValueError:
        return cell or None


@pytest.fixture(params=["csv", "xlsx"])
def write_table(request, tmp_path):
    def write_table(text):
        path = tmp_path / f"table.{request.param}"
        if request.param == "csv":
            path.write_text(text)
        else:
            workbook = openpyxl.Workbook()
            for row in csv.reader(io.StringIO(text)):
                workbook.active.append(list(map(parse_cell, row)))
            workbook.save(path)
        return path

    return write_table


@pytest.mark.parametrize("key_kind", KEYS)
@pytest.mark.parametrize(
    ("top", "bottom"),
    [*((top, "") for top in TOPS.values()), *((HEADER, bottom) for bottom in BOTTOMS.values())],
    ids=[*TOPS, *BOTTOMS],
)
def test_rows_around_data_are_skipped_with_note(write_table, load_data, to_lists, build_columns, key_kind, top, bottom):
    path = write_table(top + format_rows(KEYS[key_kind]) + bottom)
    for target in (["rate"], []):
        notes = []
        actual = to_lists(load_data(path, target=target, report_note=notes.append))
        assert actual["rate"] == RATES if target else RATES in actual.values()
        assert len(actual) == 3
        assert "skipped" in notes[0]
    stream = FileStream(path, build_columns(count="number", rate="number"))
    assert stream.row_count == len(RATES)
    assert stream.notes


@pytest.mark.parametrize("row", ["Korea,,", "Saint Vincent and the Grenadines,..,..", "Korea,n/a,"])
@pytest.mark.parametrize("template", ["{row}\n{rows}", "{rows}{row}\n", "{rows}{row}\n\nSource: Office\n"])
def test_row_with_missing_values_is_data(write_table, load_data, row, template):
    path = write_table(HEADER + template.format(row=row, rows=format_rows(KEYS["names"])))
    assert len(load_data(path)["key"]) == len(RATES) + 1


@pytest.mark.parametrize("row", ["Korea,3,trace", "Korea,,trace"])
@pytest.mark.parametrize("template", ["{row}\n{rows}", "{rows}{row}\n"])
def test_row_with_invalid_value_raises(write_table, load_data, row, template):
    with pytest.raises(InvalidDataError, match="'trace' is not a number"):
        load_data(write_table(HEADER + template.format(row=row, rows=format_rows(KEYS["names"]))))


@pytest.mark.parametrize("names", [["Land", "2019", "2020"], ["Land", "2019 [YR2019]", "2020 [YR2020]"]])
@pytest.mark.parametrize("units", ["", ",%,%\n"])
def test_years_after_label_are_header(write_table, load_data, names, units):
    assert list(load_data(write_table(f"{','.join(names)}\n{units}{format_rows(KEYS['names'])}"))) == names


def test_first_row_of_codes_is_not_a_row_of_units(write_table, load_data):
    rows = "".join(f"V{index},E{index}\n" if index % 4 == 0 else f"{index},{index}\n" for index in range(40))
    assert len(load_data(write_table(f"a,b\n{rows}"))["a"]) == 40


def test_unnamed_column_keeps_its_name_whether_or_not_it_has_values(write_table, load_data, to_lists, build_columns):
    rows = "".join(f"{index},,{index},\n" for index in range(1200))
    assert to_lists(load_data(write_table(f"a,,b,\n{rows}1,,2,p\n")))["x3"][-2:] == [None, "p"]
    path = write_table("a,,b,c\n1,,2,3\n")
    assert list(load_data(path)) == ["a", "b", "c"]
    assert list(load_data(path, purpose="prediction", columns=build_columns(a="number", x1="text"))) == ["a", "x1"]


def test_blank_row_is_predicted_unless_it_is_padding(write_table, load_data, to_lists, build_columns):
    path = write_table("a,b\n,\n1,2\n,\n3,4\n,\n,\n")
    columns = build_columns(a="number", b="number")
    assert to_lists(load_data(path, purpose="prediction", columns=columns))["a"] == [None, 1, None, 3]
    assert to_lists(load_data(path))["a"] == [1, 3]


@pytest.mark.parametrize("separator", ";\t|")
@pytest.mark.parametrize("note_interval", [1, 2, 5, 100])
def test_trailing_empty_cells_can_be_omitted(read_file, separator, note_interval):
    notes = ["p" if index % note_interval == 1 else None for index in range(40)]
    lines = ["a b c", *(f"{index},5 {index},25 {note or ''}".strip() for index, note in enumerate(notes))]
    assert read_file("\n".join(lines).replace(" ", separator))["c"] == notes
    lines[20] = "19,5"
    with pytest.raises(InvalidDataError, match="line 21 has 1 cell, expected 3"):
        read_file("\n".join(lines).replace(" ", separator))


@pytest.mark.parametrize("key_kind", KEYS)
@pytest.mark.parametrize("footer", ["", "Source: Office\n"])
@pytest.mark.parametrize("row_template", ["{}\n", "{},7\n", "{},7,1,5\n"])
@pytest.mark.parametrize("following_row_count", [0, 1])
def test_truncated_or_ragged_row_raises(read_file, key_kind, footer, row_template, following_row_count):
    keys = KEYS[key_kind]
    rows = format_rows(keys) + row_template.format(keys[0]) + f"{keys[1]},1,2.5\n" * following_row_count
    with pytest.raises(InvalidDataError, match="line 22 has"):
        read_file(HEADER + rows + footer)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('18.0   8   307.0\t"chevy, malibu"\n9.0    4   ?    \t"ford"\n', {"x2": [307.0, None]}),
        ("1.5\t2.5\t\t1\n3.5\t4.5\t2\n5.5\t\t6.5\t3\n", {"x2": [1, 2, 3]}),
        ("# Some prose here\n# These rows have 3 columns\n# a b c\n1.0 2.0 3.0 \n4.0 5.0 6.0 \n", {"c": [3.0, 6.0]}),
        ("  1.5   10\n 22.5    9\n", {"x1": [10, 9]}),
        ("2024-01-31 10:00\t1 234,5\n2024-02-01 11:00\t2 234,5\n", {"x1": [1234.5, 2234.5]}),
        ('"a","b"\n"first",1,2\n"second",3,4\n', {"x0": ["first", "second"], "b": [2, 4]}),
    ],
)
def test_aligned_and_unnamed_columns_are_split(read_file, content, expected):
    assert expected.items() <= read_file(content).items()


def test_footer_is_skipped_after_many_batches(tmp_path, build_columns):
    path = tmp_path / "large.csv"
    rows = "".join(f"{index},{'x' * 200}\n" for index in range(25_000))
    path.write_text(f"n,text\n{rows}\nSource: Office\n")
    batches = FileStream(path, build_columns(n="number"))
    assert [value for batch in batches for value in batch.data["n"].values] == list(range(25_000))
