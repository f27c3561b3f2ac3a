"""JSON Lines files, and JSON files that contain 1 array of objects."""

import json
from collections.abc import Iterator
from itertools import batched, chain
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa

from neurond.readers.formats.text_file import TextFile
from neurond.readers.options import ReadOptions
from neurond.readers.raw_table import RawTable, build_array, build_table, compute_batch_row_count
from neurond_models.errors import InvalidDataError


def open_table(path: Path, options: ReadOptions) -> RawTable:
    file = TextFile(path, options.spelling.charset)
    names = list(dict.fromkeys(chain.from_iterable(_read_records(file))))
    if not names:
        raise InvalidDataError("the file is empty")

    def read_batches() -> Iterator[pa.Table]:
        for records in batched(_read_records(file), compute_batch_row_count(len(names)), strict=False):
            yield build_table([build_array([record.get(name) for record in records]) for name in names])

    return RawTable(names=names, read_batches=read_batches, is_typed=True)


def _read_records(file: TextFile) -> Iterator[dict[str, Any]]:
    lines = file.read_lines()
    is_first_line = True
    for line_number, line in enumerate(lines, 1):
        if line.isspace():
            continue
        if is_first_line and line.lstrip().startswith("["):
            records = _parse_json(line + "".join(lines), line_number)
        else:
            records = [_parse_json(line.rstrip(), line_number)]
        is_first_line = False
        for record in records:
            if not isinstance(record, dict):
                raise InvalidDataError(f"line {line_number}: each row must be a JSON object, not {str(record)[:80]}")
            yield record


def _parse_json(text: str, line_number: int) -> Any:
    """Return the value of `text`, which starts on line `line_number` of the file."""
    try:
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError:
            return json.loads(text)  # Slower, but it accepts the NaN that Python writes and locates syntax errors.
    except json.JSONDecodeError as error:
        raise InvalidDataError(f"line {line_number + error.lineno - 1} is not valid JSON: {error.msg}") from None
    except RecursionError, ValueError:
        raise InvalidDataError(f"line {line_number} is nested too deeply, or a number has too many digits") from None
