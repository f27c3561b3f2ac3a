"""Loads an entire file, image directory or data frame into memory."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
lazy from pyarrow import feather

from neurond.readers.formats import dataframes, images, numpy_files
from neurond.readers.formats.file_types import find_table_format
from neurond.readers.options import ReadOptions, ReadPurpose
from neurond.readers.raw_table import RawTable, build_table, concatenate_batches
from neurond.readers.table_reader import TableReader
from neurond_models.data import Array, Data, normalize_name
from neurond_models.errors import InvalidDataError
lazy from neurond.readers.formats import delimited, footer_detection, json_lines, parquet, workbooks


def load_source(source: Any, options: ReadOptions) -> Data:
    """Return the rows of a path, or of a pandas, polars or Arrow table or series."""
    if not isinstance(source, str | os.PathLike):
        return _read_table(dataframes.open_table(source, options), options, is_file=False)
    path = Path(source).expanduser()
    if is_image_source(path):
        return images.load_images(path, options)
    with prefix_path_errors(path):
        if path.suffix.lower() in numpy_files.SUFFIXES:
            return numpy_files.load_rows(path, for_training=options.purpose in ("training", "labels"))
        return _read_table(open_table(path, options), options, is_file=True)


def is_image_source(path: Path) -> bool:
    """Return whether `path` is an image file or a directory of images, as opposed to a table."""
    with _prefix_errors(path):
        return find_table_format(path) is None and (path.is_dir() or images.is_image_file(path))


def load_embedded_labels(source: str | os.PathLike[str], purpose: ReadPurpose) -> Array | None:
    """Return the labels that a .npz file or an image directory has for the rows that `load_source` returns."""
    path = Path(source).expanduser()
    if path.is_dir() and is_image_source(path):
        return images.load_labels(path)
    if path.suffix.lower() != ".npz":
        return None
    with prefix_path_errors(path):
        return numpy_files.load_labels(path, for_training=purpose == "training")


def load_named_arrays(path: Path) -> dict[str, Array]:
    """Return all arrays of a .npz file, by name."""
    with prefix_path_errors(path):
        return numpy_files.load_named_arrays(path)


def open_table(path: Path, options: ReadOptions) -> RawTable:
    """Open a file in the format that its suffix indicates. The default is delimited text."""
    match find_table_format(path):
        case "parquet":
            return parquet.open_table(path, options)
        case "arrow":
            return dataframes.open_table(feather.read_table(path, memory_map=True), options)
        case "workbook":
            return workbooks.open_table(path, options)
        case "json":
            return json_lines.open_table(path, options)
    return delimited.open_table(path, options)


@contextmanager
def prefix_path_errors(path: Path) -> Iterator[None]:
    """Check that `path` is a table, and convert read errors to an InvalidDataError that starts with `path`."""
    with _prefix_errors(path):
        if not path.is_file() and not (path.is_dir() and find_table_format(path)):
            raise InvalidDataError("not a regular file" if path.exists() else "there is no such file")
        yield


@contextmanager
def _prefix_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InvalidDataError as error:
        raise error.add_prefix(f"{path}: ") from None
    except pa.ArrowNotImplementedError as error:
        detail = f"a column type, such as Int128, is not supported ({error}). Save the column as text or float"
        raise InvalidDataError(f"{path}: {detail}") from None
    except (OSError, pa.ArrowInvalid) as error:
        raise InvalidDataError(f"{path}: {error}") from None


def _read_table(table: RawTable, options: ReadOptions, *, is_file: bool) -> Data:
    reader = TableReader(table, options, is_file=is_file)
    batches = list(table.read_batches())
    if not any(batch.num_rows for batch in batches):
        if options.purpose == "prediction":
            return np.empty(0)
        raise InvalidDataError("the file has no data rows" if is_file else "the table has no rows")
    rows = concatenate_batches(batches)
    # An unnamed column without values is a margin, or comes from a separator at the end of each line.
    names = [
        name
        for index, name in enumerate(reader.names)
        if name in reader.parser.hints
        and (
            table.names[index]
            or not table.has_header
            or normalize_name(name) in options.known_names
            or footer_detection.find_nonblank_rows(build_table([rows.column(index).cast(pa.string())])).any()
        )
    ]
    parsed_columns = reader.parse_batch(rows, 0, names)
    reader.parser.resolve_formats()
    return reader.build_data(parsed_columns)
