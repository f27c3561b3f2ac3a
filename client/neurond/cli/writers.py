"""Writes batches of Arrow columns as CSV or JSON."""

from collections.abc import Callable, Iterable, Mapping
from typing import BinaryIO

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from neurond_models.errors import InvalidDataError

type ColumnBatch = Mapping[str, pa.Array | pa.ChunkedArray]
type Writer = Callable[[BinaryIO, Iterable[ColumnBatch]], None]

_FORMULA_PATTERN = "^([\t\r]|\\s*[=+\\-@\uff1d\uff0b\uff0d\uff20])"
_SIGNED_NUMBER_PATTERN = r"^ *[+-]?[0-9.,]*[0-9][.,]?([eE][+-]?[0-9]+)?%? *$"
_NEEDS_QUOTES_PATTERN = '[",;\t\r\n]'


def get_writer(as_json: bool) -> Writer:
    return write_json if as_json else write_csv


def write_csv(sink: BinaryIO, batches: Iterable[ColumnBatch]) -> None:
    """Write a header with the column names of the first batch, followed by the rows of every batch."""
    for index, columns in enumerate(batches):
        if index == 0:
            _write_csv_lines(sink, [_format_csv_cells(pa.array([name])) for name in columns])
        if any(map(len, columns.values())):
            _write_csv_lines(sink, [_format_csv_cells(column) for column in columns.values()])
    sink.flush()


def write_json(sink: BinaryIO, batches: Iterable[ColumnBatch]) -> None:
    """Write 1 JSON array with an object for each row, 1 object per line."""
    encoder = msgspec.json.Encoder(enc_hook=str)
    separator = b"[\n"
    for columns in batches:
        lines = encoder.encode_lines(pa.table(dict(columns)).to_pylist())
        sink.write(separator + lines[:-1].replace(b"\n", b",\n"))
        separator = b",\n"
    sink.write(b"\n]\n")
    sink.flush()


def _write_csv_lines(sink: BinaryIO, columns: list[pa.Array]) -> None:
    # Arrow's CSV writer quotes every string, which is harder to read and to process with `cut`.
    lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
    joined_lines = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
    sink.write(joined_lines[0].as_buffer())
    sink.write(b"\n")


def _format_csv_cells(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `column` as escaped strings. A float with an integer value ends in ".0"."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    try:
        strings = column.cast(pa.string())
    except pa.ArrowException:
        raise InvalidDataError(f"a column of type {column.type} cannot be written as CSV; pass --json") from None
    if pa.types.is_floating(column.type):
        is_integer = pc.ascii_is_decimal(pc.ascii_ltrim(strings, "-"))
        return _add_affixes(strings, is_integer, suffix=".0")
    if pa.types.is_integer(column.type):
        return strings
    encoded = strings.dictionary_encode()  # so that each distinct value is escaped once
    return _escape_csv_strings(encoded.dictionary).take(encoded.indices)


def _escape_csv_strings(strings: pa.Array) -> pa.Array:
    # A leading apostrophe prevents formula injection when the file is opened in a spreadsheet.
    is_formula = pc.match_substring_regex(strings, _FORMULA_PATTERN)
    if is_formula.true_count:
        is_number = pc.match_substring_regex(strings, _SIGNED_NUMBER_PATTERN)
        strings = _add_affixes(strings, pc.and_not(is_formula, is_number), prefix="'")
    needs_quotes = pc.match_substring_regex(strings, _NEEDS_QUOTES_PATTERN)
    return _add_affixes(pc.replace_substring(strings, '"', '""'), needs_quotes, prefix='"', suffix='"')


def _add_affixes(strings: pa.Array, mask: pa.Array, *, prefix: str = "", suffix: str = "") -> pa.Array:
    """Return `strings`, with `prefix` and `suffix` added where `mask` is true."""
    if not mask.true_count:
        return strings
    return pc.if_else(mask, pc.binary_join_element_wise(prefix, strings, suffix, ""), strings)
