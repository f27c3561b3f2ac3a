"""Scans the XML of an .xlsx sheet for what the workbook library does not report before it loads the sheet."""

import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from neurond.readers.formats.sheet_extents import check_extent

_WORKBOOK_PATH = "xl/workbook.xml"
_CHUNK_BYTES = 1 << 20
_USED_CELL_PATTERN = re.compile(rb' r="([A-Z]{1,3}\d{1,10})"[^>/]*>(?!</)')
_WIDE_ADDRESS_PATTERN = re.compile(rb'r="[A-Z][A-Z]')
# The groups are the address, the other attributes and the cached value. Text results, which can be empty, have t="str".
_FORMULA_PATTERN = re.compile(
    rb' r="([A-Z]{1,3}\d{1,10})"([^>/]*)>\s*<(?:\w+:)?f\b[^>]*(?:/>|>[^<]*</[^>]*>)\s*(?:<(?:\w+:)?v\b[^>]*>([^<]*))?'
)
_DIGITS = b"0123456789"


def scan_sheet(path: Path, sheet_name: str) -> list[str]:
    """Return the addresses of the formulas that have no cached value. Return [] for a format other than .xlsx.

    Raises InvalidDataError if a distant cell makes the sheet too large to load.
    """
    if not zipfile.is_zipfile(path):
        return []
    used_count = 0
    column_names: set[bytes] = set()
    last_address = b"A0"
    uncached_addresses = []
    zero_addresses = []
    formula_count = 0
    with zipfile.ZipFile(path) as archive:
        if _WORKBOOK_PATH not in archive.namelist():
            return []
        workbook = ElementTree.fromstring(archive.read(_WORKBOOK_PATH))
        for chunk in _read_sheet_chunks(archive, workbook, sheet_name):
            used_count += chunk.count(b"c>")
            last_cell = _USED_CELL_PATTERN.search(chunk, chunk.rfind(b' r="', 0, chunk.rfind(b"c>")))
            is_dense = last_cell and _parse_row_index(last_cell[1]) < used_count
            if last_cell and is_dense and not _WIDE_ADDRESS_PATTERN.search(chunk):
                # The usual case needs only an upper bound, which is much faster to get.
                column_names.add(b"Z")
                last_address = max(last_address, last_cell[1], key=_parse_row_index)
            elif addresses := _USED_CELL_PATTERN.findall(chunk):
                column_names.update(b" ".join(addresses).translate(None, _DIGITS).split())
                last_address = max(last_address, addresses[-1], key=_parse_row_index)
            if formula_count or b"f>" in chunk:  # The first formula has a closing tag.
                for address, attributes, value in _FORMULA_PATTERN.findall(chunk):
                    formula_count += 1
                    if value == b"0":
                        zero_addresses.append(address)
                    elif not value and b't="str"' not in attributes:
                        uncached_addresses.append(address)

    last_column = max(column_names, key=lambda name: (len(name), name), default=b"A").decode()
    row_count = _parse_row_index(last_address) + 1
    check_extent(sheet_name, row_count, parse_address(f"{last_column}1")[1] + 1, used_count)
    # XlsxWriter caches 0 for every formula, and asks the application to recalculate.
    if len(zero_addresses) == formula_count and workbook.find("{*}calcPr[@fullCalcOnLoad='1']") is not None:
        uncached_addresses = zero_addresses
    return [address.decode() for address in uncached_addresses]


def parse_address(address: str) -> tuple[int, int]:
    """Return the row index and the column index of an address such as "BZ12"."""
    letters = address.rstrip(_DIGITS.decode())
    column_number = 0
    for letter in letters:
        column_number = 26 * column_number + ord(letter) - ord("A") + 1
    return int(address[len(letters) :]) - 1, column_number - 1


def _parse_row_index(address: bytes) -> int:
    return parse_address(address.decode())[0]


def _read_sheet_chunks(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet_name: str) -> Iterator[bytes]:
    """Yield the XML of a sheet in chunks that end after a row."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {element.get("Id"): element.get("Target", "") for element in relationships}
    sheet = next(sheet for sheet in workbook.iterfind("{*}sheets/{*}sheet") if sheet.get("name") == sheet_name)
    target = next(targets[value] for name, value in sheet.items() if name.endswith("}id"))
    remainder = b""
    with archive.open(target[1:] if target.startswith("/") else f"xl/{target}") as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            rows, separator, next_remainder = chunk.rpartition(b"row>")
            if separator:
                yield remainder + rows
                remainder = next_remainder
            else:
                yield remainder
                remainder = chunk
    yield remainder
