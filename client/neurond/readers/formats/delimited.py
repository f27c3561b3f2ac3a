"""Delimited text files, such as CSV and TSV."""

import codecs
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import batched, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from neurond.readers.formats import footer_detection, header_detection
from neurond.readers.formats.file_types import build_unsupported_format_error
from neurond.readers.formats.header_detection import MAX_SAMPLE_ROW_COUNT, MIN_SAMPLE_ROW_COUNT
from neurond.readers.formats.row_lengths import RowLengthValidator, count_used_cells
from neurond.readers.formats.separators import detect_separator, parse_rows
from neurond.readers.formats.text_file import TextFile
from neurond.readers.options import ReadOptions
from neurond.readers.raw_table import RawTable, build_table, compute_batch_row_count
from neurond_models.data import Array
from neurond_models.errors import InvalidDataError

# Arrow reads 32 blocks ahead, so blocks are small. A wide table needs larger ones, to have enough rows in each.
_MIN_BLOCK_BYTES = 2 << 20
_MAX_BLOCK_BYTES = 16 << 20
_BLOCK_BYTES_PER_COLUMN = 4096


def open_table(path: Path, options: ReadOptions) -> RawTable:
    file = _DelimitedFile(TextFile(path, options.spelling.charset), options)
    return RawTable(
        names=file.names, read_batches=file.read_batches, has_header=file.has_header, separator=file.separator
    )


class _DelimitedFile:
    """Detects the separator and the header from the first lines, and reads the rows as strings."""

    def __init__(self, file: TextFile, options: ReadOptions) -> None:
        self._file = file
        self._options = options
        lines = self._read_sample_lines()
        if any(line[:10].lower() == "@relation " for line in lines):
            raise build_unsupported_format_error("ARFF")
        self.separator = options.spelling.separator or detect_separator(lines)
        end_line_numbers, rows = zip(*parse_rows(lines, self.separator), strict=True)
        if not any(map(count_used_cells, rows)):
            raise InvalidDataError("the file is empty")

        self._layout = layout = header_detection.detect_layout(rows, options, is_space_separated=self.separator == " ")
        self.has_header = layout.names is not None
        self._skipped_line_count = end_line_numbers[layout.data_start - 1] if layout.data_start else 0
        data_rows = [row for row in layout.sample_rows if any(row)]
        self._field_count = len(data_rows[0]) if data_rows else len(layout.names or ())
        self.names = list(layout.names or [""] * self._field_count)
        if layout.names and _has_row_names(layout.names, data_rows, lines[self._skipped_line_count :]):
            self.names.insert(0, "")

        # Separators at the end of each line add fields. They add columns only under a header, if a row uses them.
        used_counts = sorted(map(count_used_cells, data_rows))
        self._used_column_count = min(max([count_used_cells(self.names), *used_counts]), len(self.names))
        self._typical_cell_count = used_counts[len(used_counts) // 2] if used_counts else 0
        if not self.has_header or self._used_column_count == 1:
            del self.names[self._used_column_count :]
        self._needs_python_parser = self._field_count < len(self.names) or self._has_significant_spaces(lines)
        # In a table of 1 column, polars and databases write a missing value as an empty line.
        self._keeps_empty_lines = (
            options.purpose == "prediction" and len(self.names) == 1 and not _is_double_spaced(rows)
        )

    def read_batches(self) -> Iterator[pa.Table]:
        validator = RowLengthValidator(
            len(self.names), self._used_column_count, self._typical_cell_count, self.separator
        )
        batches = self._check_last_quote(self._parse_batches(validator))
        row_count = 0
        for batch, is_nonblank in footer_detection.drop_footer(batches, self._layout, self._options):
            row_count += len(batch)
            yield self._drop_blank_rows(batch, is_nonblank)
        validator.validate_rows(row_count)

    def _drop_blank_rows(self, batch: pa.Table, is_nonblank: Array) -> pa.Table:
        """Drop blank lines. A row of empty cells remains if it needs a prediction, or if the table has 1 column."""
        if self._keeps_empty_lines:
            return batch
        if self._options.purpose == "prediction" or batch.num_columns == 1:
            return batch.drop_null() if batch.column(0).null_count else batch
        return batch if is_nonblank.all() else batch.take(np.flatnonzero(is_nonblank))

    def _read_sample_lines(self) -> list[str]:
        """Return the first lines. Blank lines and comments do not count toward their number."""
        sample: list[str] = []
        row_count = 0
        with closing(self._file.read_lines()) as lines:
            for line in lines:
                sample.append(line)
                row_count += not (line.isspace() or line.startswith("#"))
                has_text = row_count or not line.isspace()
                if row_count >= MIN_SAMPLE_ROW_COUNT or (has_text and len(sample) >= MAX_SAMPLE_ROW_COUNT):
                    break
        if not sample:
            raise InvalidDataError("the file is empty")
        return sample

    def _has_significant_spaces(self, lines: Sequence[str]) -> bool:
        """Return whether spaces separate cells or can precede a quote. Arrow supports neither."""
        if self.separator == " ":
            return True
        first_data_line = lines[min(self._skipped_line_count, len(lines) - 1)]
        has_space_after_separator = self.separator + " " in re.sub(r'"[^"]*"', '""', first_data_line)
        return has_space_after_separator and any(b'"' in chunk for chunk in self._file.read_chunks())

    def _parse_batches(self, validator: RowLengthValidator) -> Iterator[pa.Table]:
        """Yield batches from Arrow, which is fast but strict. Where it fails, Python continues."""
        parsed_row_count = 0
        if not self._needs_python_parser:
            try:
                for batch in self._parse_with_arrow():
                    parsed_row_count += batch.num_rows
                    yield batch
                return
            except pa.ArrowInvalid, UnicodeError:
                pass
        remaining_rows = self._parse_with_python(parsed_row_count, validator)
        for rows in batched(remaining_rows, compute_batch_row_count(len(self.names)), strict=False):
            yield build_table([pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)])

    def _parse_with_arrow(self) -> Iterator[pa.Table]:
        column_count = len(self.names)
        is_utf8 = codecs.lookup(self._file.charset).name in ("utf-8", "utf-8-sig")
        read_options = pyarrow.csv.ReadOptions(
            skip_rows=self._skipped_line_count,
            column_names=[str(index) for index in range(self._field_count)],
            block_size=min(max(_MIN_BLOCK_BYTES, self._field_count * _BLOCK_BYTES_PER_COLUMN), _MAX_BLOCK_BYTES),
            encoding="utf8" if is_utf8 else self._file.charset,
            use_threads=False,
        )
        parse_options = pyarrow.csv.ParseOptions(
            delimiter=self.separator, newlines_in_values=True, ignore_empty_lines=not self._keeps_empty_lines
        )
        convert_options = pyarrow.csv.ConvertOptions(
            default_column_type=pa.string(),
            null_values=[""],
            strings_can_be_null=self._keeps_empty_lines,
            quoted_strings_can_be_null=False,
        )
        with (
            self._file.open_bytes() as stream,
            pyarrow.csv.open_csv(stream, read_options, parse_options, convert_options) as reader,
        ):
            for batch in reader:
                table = pa.Table.from_batches([batch])
                if self._field_count > column_count:
                    for extra_column in table.columns[column_count:]:
                        if any(cell.strip() for cell in extra_column.unique().to_pylist()):
                            raise pa.ArrowInvalid("a row has a value after the last column")
                    table = table.select(range(column_count))
                yield table

    def _parse_with_python(self, start: int, validator: RowLengthValidator) -> Iterator[Sequence[str | None]]:
        """Yield 1 cell per column for each row from the index `start`. A blank line has nulls."""
        column_count = len(self.names)
        lines = islice(self._file.read_lines(), self._skipped_line_count, None)
        row_index = 0
        for line_number, row in parse_rows(lines, self.separator):
            if row_index < start:
                row_index += bool(row) or self._keeps_empty_lines  # Otherwise Arrow skipped the empty lines.
                continue
            if len(row) == column_count:
                yield row
            elif not count_used_cells(row) and len(row) <= 1:
                yield [None] * column_count
            else:
                validator.add_row(row_index, line_number + self._skipped_line_count, row)
                yield (row + [""] * column_count)[:column_count]
            row_index += 1

    def _check_last_quote(self, batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Yield `batches`, then raise if the last cell has an unclosed quote.

        Both parsers accept such a quote in the last column, and put the rest of the file into that cell.
        """
        last_cell = ""
        for batch in batches:
            if batch.num_rows:
                # An unclosed quote ends the row, so its cell is the last one that is not padding.
                last_row = (column[-1].as_py() for column in reversed(batch.columns))
                last_cell = next(filter(None, last_row), "")
            yield batch
        cell_lines = last_cell.strip().splitlines()
        if len(cell_lines) > 1:
            nonempty_lines = (line for line in self._file.read_lines() if line.strip(self.separator + " \r\n"))
            (last_line,) = deque(nonempty_lines, maxlen=1)
            if '"' not in last_line:
                raise InvalidDataError(f"the quote before {cell_lines[0][:80]!r} is never closed")


def _is_double_spaced(rows: Sequence[Sequence[str]]) -> bool:
    """Return whether an empty line follows every row, as when "\\r\\n" was written in text mode on Windows."""
    return len(rows) > 3 and not any(rows[1::2])


def _has_row_names(names: Sequence[str], data_rows: Sequence[Sequence[str]], data_lines: Sequence[str]) -> bool:
    """Return whether each row starts with a distinct quoted name that has no cell in the header, as R writes it."""
    if not data_rows or not all(len(row) == len(names) + 1 for row in data_rows):
        return False
    has_distinct_names = len({row[0] for row in data_rows}) == len(data_rows)
    return has_distinct_names and data_lines[0].startswith('"') and any(row[-1] for row in data_rows)
