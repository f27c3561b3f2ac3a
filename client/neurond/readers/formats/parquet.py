"""Parquet files, and directories of them as Spark and Dask write."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet
lazy from pyarrow import dataset

from neurond.readers.formats.pandas_metadata import name_time_index, restore_pandas_types, select_data_columns
from neurond.readers.options import ReadOptions
from neurond.readers.raw_table import RawTable, compute_batch_row_count
from neurond_models.errors import InvalidDataError

# In the default unit of nanoseconds, an INT96 timestamp outside the years 1677 to 2262 overflows silently.
_INT96_UNIT = "us"
_BUFFER_BYTES = 1 << 20
_PADDED_PARTITION_PATTERN = re.compile(r"/([^/=]+)=0\d+(?=/)")


def open_table(path: Path, options: ReadOptions) -> RawTable:
    if path.is_dir():
        return _open_directory(path, options)
    with _open_file(path) as file:
        schema = file.schema_arrow
    indices = select_data_columns(schema, options)

    def read_batches() -> Iterator[pa.Table]:
        with _open_file(path) as file:
            # Columns are selected by index, because a name can be repeated.
            for batch in file.iter_batches(compute_batch_row_count(len(schema))):
                yield restore_pandas_types(batch.select(indices), schema)

    names = [schema.field(index).name for index in indices]
    return RawTable(names=name_time_index(names, options), read_batches=read_batches, is_typed=True)


def _open_file(path: Path) -> pyarrow.parquet.ParquetFile:
    return pyarrow.parquet.ParquetFile(
        path, pre_buffer=False, buffer_size=_BUFFER_BYTES, coerce_int96_timestamp_unit=_INT96_UNIT
    )


def _open_directory(directory: Path, options: ReadOptions) -> RawTable:
    """Open the files in the order of their paths. A subdirectory named `column=value` adds a column."""
    if (directory / "_delta_log").exists():
        raise InvalidDataError("the Delta Lake format is not supported. Export the table as Parquet")
    file_format = dataset.ParquetFileFormat(coerce_int96_timestamp_unit=_INT96_UNIT)
    files = dataset.dataset(directory, format=file_format, partitioning="hive")
    # Arrow would infer integers for codes such as 01.
    code_names = set(_PADDED_PARTITION_PATTERN.findall("\n".join(files.files)))
    if code_names:
        fields = [
            field.with_type(pa.string()) if field.name in code_names else field for field in files.partitioning.schema
        ]
        partitioning = dataset.partitioning(pa.schema(fields), flavor="hive")
        files = dataset.dataset(directory, format=file_format, partitioning=partitioning)
    names = [files.schema.field(index).name for index in select_data_columns(files.schema, options)]

    def read_batches() -> Iterator[pa.Table]:
        batch_row_count = compute_batch_row_count(len(names))
        for batch in files.to_batches(names, batch_size=batch_row_count, batch_readahead=1, fragment_readahead=1):
            yield restore_pandas_types(batch, files.schema)

    return RawTable(names=name_time_index(names, options), read_batches=read_batches, is_typed=True)
