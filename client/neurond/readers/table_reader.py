"""Parses the batches of a table into typed columns, with 1 number or date format per column across all batches."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from neurond.readers import column_selection
from neurond.readers.arrow_columns import parse_array
from neurond.readers.options import ReadOptions
from neurond.readers.raw_table import LONG_BATCH_ROW_COUNT, RawTable
from neurond_models.data import Data
from neurond_models.values.column_parser import CellError, ParseCandidates

_MIN_PARALLEL_CELL_COUNT = 1_000_000


class TableReader:
    """Call `parse_batch` for every batch, then `parser.resolve_formats`, then `build_data` for each parsed batch.

    Attributes:
        names: The unique name of each column of the table.
        parser: Has a hint for each column to read.
    """

    def __init__(self, table: RawTable, options: ReadOptions, *, is_file: bool) -> None:
        self.names = column_selection.build_column_names(table, options)
        self.parser = column_selection.create_parser(
            self.names, options, is_typed=table.is_typed, is_file=is_file, separator=table.separator
        )
        self._column_indices = {name: index for index, name in enumerate(self.names)}
        self._array_column_names = column_selection.select_array_columns(self.names, options)

    def parse_batch(self, batch: pa.Table, row_offset: int, names: Iterable[str]) -> dict[str, ParseCandidates]:
        """Return the parsed columns by name. `row_offset` is the index of the batch's first row in the table."""

        def parse_column(name: str) -> tuple[str, ParseCandidates]:
            try:
                return name, parse_array(batch.column(self._column_indices[name]), self.parser.hints[name])
            except CellError as error:
                raise self.parser.build_cell_error(name, row_offset + error.row_index, str(error)) from None

        if batch.num_rows < LONG_BATCH_ROW_COUNT or batch.num_rows * batch.num_columns < _MIN_PARALLEL_CELL_COUNT:
            parsed_columns = dict(map(parse_column, names))
        else:
            with ThreadPoolExecutor(pa.cpu_count()) as executor:
                parsed_columns = dict(executor.map(parse_column, names))
        for name, candidates in parsed_columns.items():
            self.parser.add_evidence(name, candidates, row_offset)
        return parsed_columns

    def build_data(self, parsed_columns: Mapping[str, ParseCandidates]) -> Data:
        """Return a parsed batch as columns, or as an array of shape (row_count, feature_count) if that is faster."""
        columns = {name: self.parser.select_column(name, candidates) for name, candidates in parsed_columns.items()}
        features = [columns[name] for name in self._array_column_names]
        if not features or any(
            column.levels is not None or column.values.dtype.kind not in "iuf" for column in features
        ):
            return columns
        arrays = [
            column.values if column.mask is None else np.where(column.mask, np.nan, column.values)
            for column in features
        ]
        return np.array(arrays).T
