"""Rejects a sheet in which a distant cell would make the workbook library allocate far more than the table needs."""

import zipfile
from pathlib import Path
from typing import IO
from xml.parsers import expat

from neurond_models.errors import InvalidDataError

# The library allocates 32 bytes for each cell between the first and the last used cell.
_MAX_EMPTY_CELL_COUNT = 3_500_000
_MAX_EMPTY_CELLS_PER_USED_CELL = 50
_ODS_CONTENT_PATH = "content.xml"
_CHUNK_BYTES = 1 << 20


def check_extent(sheet_name: str, row_count: int, column_count: int, used_count: int) -> None:
    """Raise InvalidDataError if a sheet of this size with `used_count` nonempty cells is too sparse to load."""
    if row_count * column_count - used_count > max(_MAX_EMPTY_CELL_COUNT, _MAX_EMPTY_CELLS_PER_USED_CELL * used_count):
        raise InvalidDataError(
            f"the sheet {sheet_name!r} has only {used_count:,} used cells, but extends to "
            f"{_format_column_name(column_count)}{row_count}. "
            "Delete the rows and columns after the table, or save the sheet as CSV"
        )


def check_ods_extents(path: Path) -> None:
    """Check every sheet of an OpenDocument file, since the library loads all of them. Other formats pass."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if _ODS_CONTENT_PATH not in archive.namelist():
            return
        with archive.open(_ODS_CONTENT_PATH) as stream:
            if _has_value_after_repeated_rows(stream):
                stream.seek(0)
                _check_ods_content(stream)


def _has_value_after_repeated_rows(stream: IO[bytes]) -> bool:
    """Return whether a sheet can be much longer than its XML. This is much faster than parsing the XML."""
    has_repeated_rows = False
    overlap = b""
    while chunk := stream.read(_CHUNK_BYTES):
        chunk = overlap + chunk
        start = 0 if has_repeated_rows else chunk.find(b"number-rows-repeated")
        has_repeated_rows = start >= 0
        if has_repeated_rows and chunk.find(b"office:value-type", start) >= 0:
            return True
        overlap = b"" if has_repeated_rows else chunk[-32:]
    return False


def _check_ods_content(stream: IO[bytes]) -> None:
    """Check the extent of each sheet at each used cell. 1 element can stand for many equal rows or cells."""
    sheet_name = ""
    row_count = column_count = max_column_count = used_count = 0

    def add_element(tag: str, attributes: dict[str, str]) -> None:
        nonlocal sheet_name, row_count, column_count, max_column_count, used_count
        if tag in ("table:table-cell", "table:covered-table-cell"):
            column_count += _get_repetition_count(attributes, "columns")
            if "office:value-type" in attributes:
                used_count += 1
                max_column_count = max(max_column_count, column_count)
                check_extent(sheet_name, row_count, max_column_count, used_count)
        elif tag == "table:table-row":
            row_count += _get_repetition_count(attributes, "rows")
            column_count = 0
        elif tag == "table:table":
            sheet_name = attributes.get("table:name", "")
            row_count = max_column_count = used_count = 0

    parser = expat.ParserCreate()
    parser.StartElementHandler = add_element
    parser.ParseFile(stream)


def _get_repetition_count(attributes: dict[str, str], axis: str) -> int:
    text = attributes.get(f"table:number-{axis}-repeated", "")
    return int(text[:12]) if text.isdecimal() else 1


def _format_column_name(column_number: int) -> str:
    """Return the letters of a column, such as "AA" for 27."""
    quotient, remainder = divmod(column_number - 1, 26)
    return (_format_column_name(quotient) if quotient else "") + chr(ord("A") + remainder)
