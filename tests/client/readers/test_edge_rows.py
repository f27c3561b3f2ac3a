"""First and last data rows that resemble units, notes or totals, and lines around a table that resemble data."""

import pytest

from neurond_models.errors import InvalidDataError

ROW_COUNT = 24
ROWS = "".join(f"Region {index},{index % 7},{index}.5\n" for index in range(ROW_COUNT))
HEADER = "key,a,b\n"


@pytest.fixture
def predict_keys(read_file, build_columns):
    columns = build_columns(key="category", a="category", b="category")
    return lambda content: read_file(content, purpose="prediction", columns=columns)["key"]


@pytest.mark.parametrize(
    "row",
    ["Korea,x,x", "Korea,***,:", "Korea,<5,<0.1", "Korea,V57,E880", "Korea,1990,2005", "Korea,low,high", "-,-,-"],
)
def test_first_row_that_resembles_units_is_predicted(predict_keys, row):
    assert len(predict_keys(f"{HEADER}{row}\n{ROWS}")) == ROW_COUNT + 1


@pytest.mark.parametrize(
    "row", ["United States of America,,", "Note: arrived late,3,2.5", "Re:,3,2.5", "Total,3,2.5", "\nRegion 3,,"]
)
def test_last_row_that_resembles_footer_is_predicted(predict_keys, row):
    assert len(predict_keys(f"{HEADER}{ROWS}{row}\n")) == ROW_COUNT + 1


@pytest.mark.parametrize(
    ("top", "bottom"),
    [
        ("GEO (Labels),,\n", ",,\nSpecial value,,\n:,not available,\n"),
        ("----+---+---\n", "(24 rows)\n"),
        ("name,feet,celsius\n", "https://example.org/data\n"),
        ("Region,Number,Number\n", '"---"\nQuery Parameters:\n'),
        ("", "\nN = 24\n"),
        ("", "Total,66,288\n"),
    ],
)
def test_lines_around_table_are_not_predicted(read_file, build_columns, top, bottom):
    columns = build_columns(key="category", a="number", b="number")
    assert len(read_file(HEADER + top + ROWS + bottom, purpose="prediction", columns=columns)["a"]) == ROW_COUNT


@pytest.mark.parametrize("column_type", ["category", "text"])
def test_sentences_next_to_empty_target_are_not_notes(read_file, build_columns, column_type):
    expected = [f"my card number {index} never arrived" for index in range(5)]
    content = "message,intent\n" + "".join(f"{text},\n" for text in expected)
    assert read_file(content, purpose="prediction", columns=build_columns(message=column_type)) == {"message": expected}


def test_last_sentence_of_text_feature_is_not_a_note(read_file, build_columns):
    content = "message,intent\nhello,a\nthanks,b\nmy card never arrived,\n"
    assert len(read_file(content, purpose="prediction", columns=build_columns(message="text"))["message"]) == 3


def test_truncated_name_is_not_a_footnote(read_file):
    with pytest.raises(InvalidDataError, match="line 26 has 1 cell"):
        read_file(f"{HEADER}{ROWS}Saint Vincent and the\n")


def test_plain_number_among_quantities_is_data(read_file):
    rows = "".join(f"Region {index},{index}.5 kg,{index}.5 cm\n" for index in range(ROW_COUNT))
    assert len(read_file(f"{HEADER}Korea,0,0\n{rows}Isle of Man,0,0\n")["a"]) == ROW_COUNT + 2


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", ":", "***", "[x]", "(D)"], [1.5, None, None, None, None]),
        (["USD 5.50", "USD 12.25"], [5.5, 12.25]),
        (["950", "1.5 K", "2.5 K"], [950, 1500, 2500]),
        (["1.5 K", "2.5 M"], [1500, 2_500_000]),
        (["273.15 K", "280.5 K"], [273.15, 280.5]),
        (["$1.5 million", "$2.5 B"], [1.5e6, 2.5e9]),
        (["1.02:03:04", "00:00:01.5"], [93_784, 1.5]),
        (["6:30 a.m.", "6:30 p.m."], [23_400, 66_600]),
        ([f"{hour}h30" for hour in range(12)], [hour * 3600 + 1800 for hour in range(12)]),
        ([f"{second}s 500µs" for second in range(12)], [second + 0.0005 for second in range(12)]),
        (["*", "***", "**"], ["*", "***", "**"]),
    ],
)
def test_published_cells_are_parsed(read_cells, cells, expected):
    assert read_cells(cells) == expected


def test_sentences_with_numbers_or_separators_are_1_column(read_file):
    expected = ["hello there", "back 2 work 4 you 2 go at 5", "see you ;) at noon", "I will be there 2 see 4 or 5 of 6"]
    expected += ["call 1 2 3 4 or else we go"]
    assert read_file("message\n" + "\n".join(expected)) == {"message": expected}
