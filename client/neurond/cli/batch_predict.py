"""Sends the batches of a file to a version, and converts the results to output columns."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
lazy from tqdm import tqdm

from neurond.cli.output import print_warnings
from neurond.cli.writers import ColumnBatch
from neurond.client import Client
from neurond.protocol.answer_merging import shift_answer_rows, shift_error_rows
from neurond.readers.streaming import Batch, FileStream, ImageStream
from neurond.results import Model
from neurond_models.cell_issues import CellIssues, merge_cell_issues
from neurond_models.data import Array, Data, count_rows, take_rows
from neurond_models.errors import InvalidDataError, NeurondError
from neurond_models.results import Answer, Forecast, expand_image_columns

_MAX_CALLS_IN_FLIGHT = 3
_MAX_CELLS_PER_ANSWER = 1_000_000


def preload_version(client: Client, model: Model) -> None:
    """Send 1 row in the background, so that a new server loads the version and its kernels while the file is read."""

    def send_empty_row() -> None:
        empty_row = dict.fromkeys(column.name for column in expand_image_columns(model.columns))
        with suppress(NeurondError):  # the calls for the real rows report any error
            client.predict(model.reference, [empty_row])

    threading.Thread(target=send_empty_row, daemon=True).start()


def predict_batches(
    predict: Callable[[Data], Answer],
    model: Model,
    stream: FileStream | ImageStream,
    *,
    include_class_scores: bool,
    show_progress: bool,
) -> Iterator[ColumnBatch]:
    """Yield the output columns of each batch in file order, and then print the warnings.

    Later batches are read and predicted while the caller writes earlier ones.
    """

    def predict_batch(batch: Batch) -> tuple[Batch, Answer]:
        with shift_error_rows(batch.row_offset):
            return batch, shift_answer_rows(predict(batch.data), batch.row_offset)

    output_names = _list_output_names(model)
    answer_width = max(1, len(model.classes), len(output_names))
    max_row_count = max(1, _MAX_CELLS_PER_ANSWER // answer_width)
    batches = (chunk for batch in stream for chunk in _split_batch(batch, max_row_count))
    progress_bar = tqdm(total=stream.row_count, unit=" rows", unit_scale=True, leave=False) if show_progress else None
    cell_issues: CellIssues | None = None
    try:
        with ThreadPoolExecutor(_MAX_CALLS_IN_FLIGHT - 1) as executor:
            for batch, answer in executor.map(predict_batch, batches, buffersize=_MAX_CALLS_IN_FLIGHT):
                cell_issues = merge_cell_issues([cell_issues, answer.cell_issues])
                answer_columns = _build_answer_columns(answer, model, output_names, include_class_scores)
                yield _prepend_copied_columns(batch, answer_columns)
                if progress_bar is not None:
                    progress_bar.update(len(answer.values))
    finally:
        if progress_bar is not None:
            progress_bar.close()
    print_warnings(cell_issues)


def build_forecast_columns(forecast: Forecast) -> ColumnBatch:
    """Return output columns with 1 row for each series and time step. Dates have no more precision than they need."""
    return {name: pa.array(_shorten_dates(values), from_pandas=True) for name, values in forecast.to_columns().items()}


def _shorten_dates(values: Array) -> Array:
    if values.dtype.kind == "M":
        for dtype in ("datetime64[D]", "datetime64[s]"):
            if (values == values.astype(dtype)).all():
                return values.astype(dtype)
    return values


def _split_batch(batch: Batch, max_row_count: int) -> Iterator[Batch]:
    """Yield slices of `batch`. The answer to a narrow batch can be far larger than the batch itself."""
    for start in range(0, max(1, count_rows(batch.data)), max_row_count):
        row_slice = slice(start, start + max_row_count)
        copied_columns = {name: column[row_slice] for name, column in batch.passthrough_columns.items()}
        yield Batch(batch.row_offset + start, take_rows(batch.data, row_slice), copied_columns)


def _list_output_names(model: Model) -> list[str]:
    """Return the name of each column of `Answer.values`: the targets or, if there are none, the features."""
    target_names = [column.name for column in model.columns if column.role == "target"]
    if target_names:
        return target_names
    return [column.name for column in expand_image_columns(model.columns) if column.role == "feature"]


def _build_answer_columns(
    answer: Answer, model: Model, output_names: Sequence[str], include_class_scores: bool
) -> ColumnBatch:
    if model.task == "classification" and not include_class_scores:
        answer = replace(answer, probabilities=None, scores=None)
    if model.task is None:
        answer = replace(answer, columns=tuple(output_names))
    return {name: pa.array(column) for name, column in answer.to_columns().items()}


def _prepend_copied_columns(batch: Batch, answer_columns: ColumnBatch) -> ColumnBatch:
    for name in batch.passthrough_columns:
        if name in answer_columns:
            raise InvalidDataError(f"--keep cannot copy column {name!r}: the output has a column with the same name")
    return {**batch.passthrough_columns, **answer_columns}
