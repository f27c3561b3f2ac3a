"""Spreadsheet files, such as .xlsx, .xls and .ods."""

import zipfile
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any
from xml.etree.ElementTree import ParseError
from xml.parsers.expat import ExpatError

import numpy as np
import pyarrow as pa
import python_calamine

from neurond.readers.formats import footer_detection, header_detection, sheet_extents, xlsx_cells
from neurond.readers.options import ReadOptions
from neurond.readers.raw_table import RawTable, build_array, build_table, split_table
from neurond_models.data import get_default_column_name, normalize_name
from neurond_models.errors import InvalidDataError

_SAMPLE_CELL_COUNT = 1000
_MAX_EXACT_INTEGER = 2**53


@dataclass(frozen=True)
class _Sheet:
    """The cells of a sheet.

    Attributes:
        rows: The rows from the first row of the sheet. A blank row is empty, and the others have equal lengths.
        first_column_index: The index in the sheet of the first cell of each row.
        uncached_addresses: The addresses of the formulas that have no cached value.
    """

    rows: list[Sequence[Any]]
    first_column_index: int
    uncached_addresses: Sequence[str]

    def format_sample_rows(self) -> list[list[str]]:
        """Return the first rows as text, up to a nonblank row at least."""
        first_index, first_row = next((index, row) for index, row in enumerate(self.rows) if row)
        row_count = min(_SAMPLE_CELL_COUNT // len(first_row), header_detection.MAX_SAMPLE_ROW_COUNT)
        rows = self.rows[: first_index + max(row_count, header_detection.MIN_SAMPLE_ROW_COUNT)]
        return list(map(_format_row, rows))


def open_table(path: Path, options: ReadOptions) -> RawTable:
    sheet = _select_sheet(_read_sheets(path, options.spelling.sheet), options.known_names)
    layout = header_detection.detect_layout(sheet.format_sample_rows(), options)
    column_count = max(map(len, sheet.rows))
    names = layout.names or [""] * column_count

    nonblank_indices = np.flatnonzero(np.fromiter(map(len, sheet.rows), np.int32))
    nonblank_indices = nonblank_indices[nonblank_indices >= layout.data_start]
    stop = footer_detection.find_data_stop(
        nonblank_indices, lambda index: _format_row(sheet.rows[index]), layout, options
    )
    _check_formulas(sheet, names, range(layout.data_start, stop or 2**32), options)
    rows = sheet.rows[layout.data_start : stop or nonblank_indices.max(initial=0) + 1]
    if options.purpose == "prediction":  # Each row of the table needs a prediction.
        blank_row = [None] * column_count
        rows = [row or blank_row for row in rows]
    columns = list(zip(*filter(None, rows), strict=True)) or [()] * column_count

    # Without a header, columns match by position, and a title can be wider than the table.
    indices = [index for index, cells in enumerate(columns) if layout.names or cells.count(None) < len(cells)]
    table = build_table([_build_column(columns[index]) for index in indices])
    return RawTable(
        names=[names[index] for index in indices],
        read_batches=lambda: split_table(table),
        has_header=layout.names is not None,
    )


def _read_sheets(path: Path, sheet_name: str | None) -> dict[str, _Sheet]:
    """Return the sheet `sheet_name`, or every visible sheet if that is None."""
    try:
        sheet_extents.check_ods_extents(path)
        with python_calamine.CalamineWorkbook.from_path(path) as workbook:
            if sheet_name is not None and sheet_name not in workbook.sheet_names:
                available_names = ", ".join(map(repr, workbook.sheet_names))
                raise InvalidDataError(f"there is no sheet {sheet_name!r}; the sheets are {available_names}")
            if sheet_name:
                names = [sheet_name]
            else:
                visible = python_calamine.SheetVisibleEnum.Visible
                names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == visible]
            return {name: _read_sheet(workbook, path, name) for name in names}
    except (python_calamine.CalamineError, zipfile.BadZipFile, zlib.error, ParseError, ExpatError, KeyError) as error:
        raise InvalidDataError(f"the file cannot be read as a workbook: {error}") from None


def _read_sheet(workbook: python_calamine.CalamineWorkbook, path: Path, name: str) -> _Sheet:
    uncached_addresses = xlsx_cells.scan_sheet(path, name)
    sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
    if sheet.start is None:
        return _Sheet([], 0, uncached_addresses)
    rows: list[Sequence[Any]] = [() if _is_blank_row(row) else row for row in sheet.iter_rows(empty_as_none=True)]
    return _Sheet(rows, sheet.start[1], uncached_addresses)


def _select_sheet(sheets: dict[str, _Sheet], known_names: Collection[str]) -> _Sheet:
    """Return the only nonempty sheet, or the only sheet that contains one of `known_names`."""
    candidates = [name for name, sheet in sheets.items() if any(sheet.rows)]
    if len(candidates) > 1:
        candidates = [name for name in candidates if _has_known_name(sheets[name], known_names)] or candidates
    if len(candidates) > 1:
        candidate_names = ", ".join(map(repr, candidates))
        raise InvalidDataError(f"the workbook has the sheets {candidate_names}. Set the spelling option sheet")
    if not candidates:
        raise InvalidDataError("the sheet is empty")
    return sheets[candidates[0]]


def _has_known_name(sheet: _Sheet, known_names: Collection[str]) -> bool:
    return any(normalize_name(cell) in known_names for row in sheet.format_sample_rows() for cell in row)


def _check_formulas(sheet: _Sheet, names: Sequence[str], data_indices: range, options: ReadOptions) -> None:
    """Raise InvalidDataError if a data cell of a column that is read is a formula without a cached value."""
    ignored_names = set(map(normalize_name, options.ignore))
    names_by_index = dict(enumerate(names))
    for address in sheet.uncached_addresses:
        row_index, column_index = xlsx_cells.parse_address(address)
        column_index -= sheet.first_column_index
        name = normalize_name(names_by_index.get(column_index) or get_default_column_name(column_index))
        is_unused = name in ignored_names or (options.columns and any(names) and name not in options.known_names)
        if row_index in data_indices and not is_unused:
            raise InvalidDataError(
                f"the cell {address} is a formula without a cached value. "
                "Open and save the workbook in a spreadsheet application, which calculates it"
            )


def _is_blank_row(row: Sequence[Any]) -> bool:
    return type(row[0]) in (NoneType, str) and all(
        cell is None or (type(cell) is str and not cell.strip()) for cell in row
    )


def _format_row(row: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in map(_convert_cell, row)]


def _build_column(cells: Sequence[Any]) -> pa.Array:
    """Return the cells as an array. Columns of only text or only numbers have fast paths."""
    cell_types = set(map(type, cells)) - {NoneType}
    if cell_types == {str}:
        return pa.array([cell if cell and not cell.isspace() else None for cell in cells], pa.string())
    if cell_types != {float}:
        return build_array(list(map(_convert_cell, cells)))
    numbers = pa.array(cells, pa.float64())
    values = np.asarray(numbers.drop_null())
    are_integers = (values == values.round()).all() and np.abs(values).max() < _MAX_EXACT_INTEGER
    return numbers.cast(pa.int64()) if are_integers else numbers


def _convert_cell(cell: Any) -> Any:
    """Return an int for an integral float and None for an empty string. Workbooks have neither type."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < _MAX_EXACT_INTEGER:
        return int(cell)
    if isinstance(cell, str) and not cell.strip():
        return None
    return cell
