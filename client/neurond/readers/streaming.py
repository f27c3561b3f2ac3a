"""Reads input of any size for prediction, 1 batch at a time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from neurond.readers.column_selection import find_column_indices
from neurond.readers.formats import images, numpy_files
from neurond.readers.loading import open_table, prefix_path_errors
from neurond.readers.options import DEFAULT_SPELLING, ReadOptions, Spelling
from neurond.readers.raw_table import compute_batch_row_count, merge_short_batches
from neurond.readers.suggestions import format_suggestion
from neurond.readers.table_reader import TableReader
from neurond_models.data import Array, Data
from neurond_models.errors import InvalidDataError
from neurond_models.features.image_decoding import get_image_column
from neurond_models.results import ColumnInfo
from neurond_models.sparse_matrix import SparseMatrix

_MAX_CACHED_BYTES = 32 << 20


@dataclass(frozen=True)
class Batch:
    """Consecutive rows: the index of the first, the model's input, and the unparsed columns to copy to the output."""

    row_offset: int
    data: Data
    passthrough_columns: Mapping[str, pa.ChunkedArray]


class FileStream:
    """The batches of a file, for a version that has `columns`. `keep` names the columns to copy to the output.

    The constructor scans the entire file to count the rows, resolve the formats and find invalid cells, so that no
    row is predicted unless all rows are valid. Iteration reads a large file again. `notes` describes skipped rows.
    """

    def __init__(
        self,
        path: Path,
        columns: Sequence[ColumnInfo],
        *,
        spelling: Spelling = DEFAULT_SPELLING,
        keep: Sequence[str] = (),
    ) -> None:
        self._path = path
        self._array: Array | SparseMatrix | None = None
        self._cached_batches: list[pa.Table] = []
        notes: list[str] = []
        with prefix_path_errors(path):
            if path.suffix.lower() in numpy_files.SUFFIXES:
                self._array = numpy_files.load_rows(path, for_training=False)
                self._passthrough_indices = _find_passthrough_columns([], keep)
                if not self._array.shape:
                    raise InvalidDataError("the file has no data rows")
                self.row_count = len(self._array)
            else:
                options = ReadOptions(
                    purpose="prediction",
                    spelling=spelling,
                    columns=columns,
                    auxiliary_names=keep,
                    report_note=notes.append,
                )
                self._table = open_table(path, options)
                self._reader = TableReader(self._table, options, is_file=True)
                self._passthrough_indices = _find_passthrough_columns(self._reader.names, keep)
                self.row_count = self._scan_table()
        self.notes = tuple(notes)

    def __iter__(self) -> Iterator[Batch]:
        if not self.row_count:  # The output still needs its header.
            empty_column = pa.chunked_array([], pa.string())
            return iter([Batch(0, np.empty(0), dict.fromkeys(self._passthrough_indices, empty_column))])
        if self._array is None:
            return self._read_table_batches()
        return _split_array(self._array)

    def _scan_table(self) -> int:
        """Parse every column that can fail or be ambiguous, resolve the formats, and return the row count."""
        hints = self._reader.parser.hints
        names = [name for name, hint in hints.items() if hint.column_type not in ("category", "text")]
        row_count = 0
        byte_count = 0
        for batch in merge_short_batches(self._table.read_batches()):
            self._reader.parse_batch(batch, row_count, names)
            row_count += batch.num_rows
            byte_count += batch.get_total_buffer_size()
            if byte_count <= _MAX_CACHED_BYTES:
                self._cached_batches.append(batch)
            else:
                self._cached_batches.clear()
        self._reader.parser.resolve_formats()
        return row_count

    def _read_table_batches(self) -> Iterator[Batch]:
        row_offset = 0
        with prefix_path_errors(self._path):
            for batch in self._cached_batches or merge_short_batches(self._table.read_batches()):
                data = self._reader.build_data(self._reader.parse_batch(batch, row_offset, self._reader.parser.hints))
                passthrough_columns = {name: batch.column(index) for name, index in self._passthrough_indices.items()}
                yield Batch(row_offset, data, passthrough_columns)
                row_offset += batch.num_rows


class ImageStream:
    """The batches of image files and directories. Unless `paths` is 1 file, the column "file" has each image's path."""

    def __init__(self, paths: Sequence[Path], columns: Sequence[ColumnInfo]) -> None:
        self._image_column = get_image_column(columns)
        notes: list[str] = []
        self._files = [file for path in paths for file in images.find_image_files(path, notes.append)]
        self.notes = tuple(notes)
        self._has_file_column = len(paths) > 1 or paths[0].is_dir()
        # Reading the headers rejects invalid files before any image is predicted.
        self.row_count = len(images.read_image_sizes(self._files))

    def __iter__(self) -> Iterator[Batch]:
        batch_row_count = compute_batch_row_count(math.prod(self._image_column.shape))
        for start in range(0, self.row_count, batch_row_count):
            files = self._files[start : start + batch_row_count]
            passthrough_columns = {}
            if self._has_file_column:
                file_names = [bytes(file).decode(errors="replace") for file in files]
                passthrough_columns["file"] = pa.chunked_array([file_names])
            yield Batch(start, images.read_images(files, self._image_column), passthrough_columns)


def _split_array(array: Array | SparseMatrix) -> Iterator[Batch]:
    batch_row_count = compute_batch_row_count(
        1 + len(array.values) // len(array) if isinstance(array, SparseMatrix) else array[0].size
    )
    for start in range(0, len(array), batch_row_count):
        yield Batch(start, array[start : start + batch_row_count], {})


def _find_passthrough_columns(available: Sequence[str], requested: Sequence[str]) -> dict[str, int]:
    """Return the index of each requested column, by its name in the file."""
    indices = find_column_indices(available, requested)
    for name in requested:
        if name not in indices:
            raise InvalidDataError(f"there is no column {name!r} to keep{format_suggestion(name, available)}")
    return {available[index]: index for index in indices.values()}
