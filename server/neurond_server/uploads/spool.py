"""Writes a dataset that arrives in chunks to a directory, in a layout that training can memory-map.

The directory has 1 file per column, named by the column's index, and a manifest. An array is stored as 1 flat column,
and a sparse matrix as 1 column for each of its 3 arrays.
"""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np

from neurond_models import limits
from neurond_models.data import Array, Column, Data, convert_to_columns, count_rows
from neurond_models.errors import InvalidDataError, TooLargeError
from neurond_models.sparse_matrix import SparseMatrix
from neurond_server.uploads.column_file import ROWS_PER_BLOCK, ColumnMetadata, ColumnWriter, map_column

_MANIFEST_FILE_NAME = "manifest"
_ARRAY_COLUMN_NAME = ""
_OBJECT_BYTES = 64
# A version encodes the entries of a sparse matrix in chunks, and then concatenates them.
SPARSE_ENTRY_WORKING_BYTES = 24
# A column has a memory map, an array and a name.
_OBJECTS_PER_COLUMN = 16


class _ManifestSizes(msgspec.Struct):
    """The fields of a manifest that can be decoded without its strings."""

    row_count: int
    # The number of Python objects and references that reading the upload creates.
    object_count: int
    # Empty unless the upload is a numeric array.
    array_dtype: str
    # The number of entries if the upload is a sparse matrix, otherwise 0.
    sparse_entry_count: int


class _Manifest(_ManifestSizes):
    # For an array or a sparse matrix, the shape of 1 row. None for a table.
    row_shape: tuple[int, ...] | None
    columns: dict[str, ColumnMetadata]
    is_sparse: bool


class SpoolWriter:
    """Writes 1 upload. Every method blocks on the disk.

    `max_bytes` limits the size of the column files, and `max_text_bytes` the memory of the distinct strings.
    """

    def __init__(self, directory: Path, max_bytes: int, max_text_bytes: int) -> None:
        self.directory = directory
        self.row_count = 0
        self._max_bytes = max_bytes
        self._max_text_bytes = max_text_bytes
        self._file_bytes = 0
        self._text_bytes = 0
        self._row_shape: tuple[int, ...] | None = None
        self._is_sparse = False
        self._entry_count = 0
        self._writers: dict[str, ColumnWriter] = {}

    @property
    def memory_bytes(self) -> int:
        """The memory that the writer holds between chunks."""
        return self._text_bytes + len(self._writers) * _OBJECTS_PER_COLUMN * _OBJECT_BYTES

    def append_chunk(self, chunk: Data) -> None:
        """Append rows in any form. A chunk of columns may extend any subset of the table's columns."""
        chunk_row_count = count_rows(chunk)
        if not chunk_row_count:
            return
        row_shape = chunk.shape[1:] if isinstance(chunk, np.ndarray | SparseMatrix) else None
        is_sparse = isinstance(chunk, SparseMatrix)
        if self.row_count and (row_shape, is_sparse) != (self._row_shape, self._is_sparse):
            raise InvalidDataError(
                f"the chunk at row {self.row_count} of the upload is {_describe_layout(row_shape, is_sparse)}, "
                f"but the first chunk was {_describe_layout(self._row_shape, self._is_sparse)}"
            )
        self._row_shape = row_shape
        self._is_sparse = is_sparse
        if isinstance(chunk, np.ndarray):
            self._append_columns({_ARRAY_COLUMN_NAME: _flatten_array(chunk)})
            self.row_count += chunk_row_count
        elif isinstance(chunk, SparseMatrix):
            self._append_sparse_rows(chunk)
            self.row_count += chunk_row_count
        elif isinstance(chunk, Mapping):
            self._append_columns(chunk)
            self.row_count = max(self.row_count, *(self._writers[name].length for name in chunk))
        else:
            self._append_records(convert_to_columns(chunk), chunk_row_count)
            self.row_count += chunk_row_count

    def finish_upload(self) -> None:
        """Validate the upload and write its manifest, after which `read_spool` can read it."""
        if not self._writers:
            raise InvalidDataError("the upload has no rows")
        self._check_column_lengths()
        columns = {name: writer.build_metadata() for name, writer in self._writers.items()}
        object_count = sum(_OBJECTS_PER_COLUMN + len(column.levels or ()) for column in columns.values())
        array_dtype = ""
        if self._row_shape is not None and not self._is_sparse:
            if columns[_ARRAY_COLUMN_NAME].levels is None:
                array_dtype = np.dtype(columns[_ARRAY_COLUMN_NAME].dtype).name
            else:
                object_count += self._writers[_ARRAY_COLUMN_NAME].length
        manifest = _Manifest(
            self.row_count, object_count, array_dtype, self._entry_count, self._row_shape, columns, self._is_sparse
        )
        (self.directory / _MANIFEST_FILE_NAME).write_bytes(msgspec.msgpack.encode(manifest))

    def _append_sparse_rows(self, chunk: SparseMatrix) -> None:
        row_offsets = chunk.row_offsets[1:] + self._entry_count if self.row_count else chunk.row_offsets
        self._append_columns({"row_offsets": Column(row_offsets)})
        if len(chunk.values):  # an empty file cannot be memory-mapped
            self._append_columns({"column_indices": Column(chunk.column_indices), "values": Column(chunk.values)})
        self._entry_count += len(chunk.values)

    def _append_records(self, columns: Mapping[str, Column], row_count: int) -> None:
        """Append the `columns` of `row_count` records. A column gets missing values for each chunk that lacks it."""
        self._check_column_lengths()
        new_names = [name for name in columns if name not in self._writers]
        limits.check_limit(len(self._writers) + len(new_names), limits.MAX_COLUMNS, "columns")
        self._check_size(additional_bytes=len(new_names) * self.row_count * np.float64().itemsize)
        for start in range(0, self.row_count, ROWS_PER_BLOCK):
            backfill = _build_missing_column(min(self.row_count - start, ROWS_PER_BLOCK))
            self._append_columns(dict.fromkeys(new_names, backfill))
        missing_columns = dict.fromkeys(self._writers, _build_missing_column(row_count))
        self._append_columns({**missing_columns, **columns})

    def _append_columns(self, columns: Mapping[str, Column]) -> None:
        new_names = [name for name in columns if name not in self._writers]
        limits.check_limit(len(self._writers) + len(new_names), limits.MAX_COLUMNS, "columns")
        for name, column in columns.items():
            if name not in self._writers:
                self._writers[name] = ColumnWriter(f"{self.directory}/{len(self._writers)}")
            writer = self._writers[name]
            previous_file_bytes = writer.file_bytes
            previous_text_bytes = writer.text_bytes
            writer.append(column)
            self._file_bytes += writer.file_bytes - previous_file_bytes
            self._text_bytes += writer.text_bytes - previous_text_bytes
            self._check_size()

    def _check_column_lengths(self) -> None:
        if self._row_shape is not None:
            return
        for name, writer in self._writers.items():
            if writer.length < self.row_count:
                raise InvalidDataError(
                    f"the upload has {self.row_count:,} rows, but its column {name!r} has {writer.length:,}"
                )

    def _check_size(self, additional_bytes: int = 0) -> None:
        if self._file_bytes + additional_bytes > self._max_bytes:
            raise TooLargeError(
                f"the upload exceeds the server's limit of {self._max_bytes >> 20} MiB (--max-upload-mib)"
            )
        if self._text_bytes > self._max_text_bytes:
            raise TooLargeError(
                "the distinct strings in the upload exceed the server's limit of "
                f"{self._max_text_bytes >> 20} MiB (--job-memory-mib)"
            )


def read_spool(directory: Path) -> Data:
    """Return the dataset in `directory`.

    It is memory-mapped and read-only, so it needs no private memory and stays valid after its files are deleted.
    """
    manifest = msgspec.msgpack.decode((directory / _MANIFEST_FILE_NAME).read_bytes(), type=_Manifest)
    columns = {
        name: map_column(f"{directory}/{column_index}", metadata)
        for column_index, (name, metadata) in enumerate(manifest.columns.items())
    }
    if manifest.row_shape is None:
        return columns
    if manifest.is_sparse:
        column_indices = columns.get("column_indices", Column(np.empty(0, np.int32))).values
        entry_values = columns.get("values", Column(np.empty(0, np.float32))).values
        return SparseMatrix(columns["row_offsets"].values, column_indices, entry_values, manifest.row_shape[0])
    column = columns[_ARRAY_COLUMN_NAME]
    values = column.values
    if column.levels is not None:
        values = np.array([*column.levels, None], object)[values]  # the missing-value code, -1, selects None
    return values.reshape(-1, *manifest.row_shape)


def measure_spool(directory: Path) -> tuple[int, int, str]:
    """Return an upload's row count, the memory that `read_spool` allocates, and its dtype if it is a numeric array."""
    manifest_bytes = (directory / _MANIFEST_FILE_NAME).read_bytes()
    manifest = msgspec.msgpack.decode(manifest_bytes, type=_ManifestSizes)
    decoded_bytes = 2 * len(manifest_bytes) + manifest.object_count * _OBJECT_BYTES
    decoded_bytes += manifest.sparse_entry_count * SPARSE_ENTRY_WORKING_BYTES
    return manifest.row_count, decoded_bytes, manifest.array_dtype


def _flatten_array(array: Array) -> Column:
    values = array.reshape(-1)
    return Column.from_values("array", values.tolist()) if values.dtype == object else Column(values)


def _build_missing_column(row_count: int) -> Column:
    return Column(np.broadcast_to(np.nan, row_count))


def _describe_layout(row_shape: tuple[int, ...] | None, is_sparse: bool) -> str:
    if row_shape is None:
        return "a table"
    return f"{'a sparse matrix' if is_sparse else 'an array'} with rows of shape {list(row_shape)}"
