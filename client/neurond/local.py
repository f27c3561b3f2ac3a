"""In-process inference with an exported version. It runs the server's code, so the results are identical."""

import functools
import math
import os
from dataclasses import replace
from pathlib import Path

from neurond.installation import require_full_package
from neurond.protocol.answer_merging import merge_answers, shift_answer_rows, shift_error_rows
from neurond.readers.notes import prepend_notes, warn_notes
from neurond.readers.options import DEFAULT_SPELLING, ReadOptions, ReadPurpose, Spelling
from neurond.readers.sources import (
    LabeledRows,
    Source,
    get_row_index,
    is_numeric_array,
    read_future_rows,
    read_labeled_rows,
    read_rows,
)
from neurond_models.data import Array
from neurond_models.results import Answer, Evaluation, Explanation, Forecast, build_code_columns
lazy from neurond_models.kernels.runtime.thread_pool import AffinityThreadPool
lazy from neurond_models.versions.version import Version

# About 0.25 ms of work, which is much longer than waking a thread takes.
_MIN_MULTIPLY_ADDS_PER_THREAD = 2**24
_MIN_CHUNK_FRACTION = 0.25  # of that work
_CHUNK_FRACTION = 0.8  # of a thread's share of the remaining rows
_CORE_COUNT = os.process_cpu_count() or 1


@functools.cache
def _get_thread_pool(process_id: int) -> AffinityThreadPool:
    """Return the pool of a process. A forked child needs its own, because it has none of its parent's threads."""
    return AffinityThreadPool(_CORE_COUNT)


def load(path: str | os.PathLike[str]) -> LocalModel:
    """Load an exported version, for inference without a server.

    Args:
        path: A file that `Client.export_model` or `neurond export` wrote.

    Returns:
        The version, ready to predict in this process.

    Raises:
        OSError: `path` cannot be read.
        DamagedVersionError: The file is corrupt, or has a newer format than this release supports.
        ModuleNotFoundError: Only `neurond-client` is installed, which cannot run a model.
    """
    require_full_package("neurond.load", "predict through a server with neurond.Client")
    return LocalModel(Version.from_bytes(Path(path).read_bytes()))


class LocalModel:
    """A thread-safe version in this process. `neurond.load` creates one.

    The methods are those of `Client`, without the `model` argument.

    Attributes:
        summary: The spec, columns, classes, metrics and training history of the version.
    """

    def __init__(self, version: Version) -> None:
        self.summary = version.summary
        self._version = version
        self._min_rows_per_thread = 1 + _MIN_MULTIPLY_ADDS_PER_THREAD // (1 + self.summary.parameters)
        self._prediction_options = ReadOptions.from_summary(self.summary, "prediction", None)

    def predict(
        self,
        data: Source,
        *,
        strict: bool = False,
        threshold: float | None = None,
        interval: float | None = None,
        spelling: Spelling | None = None,
    ) -> Answer:
        """Predict the target of each row. A large array is divided among the CPU cores.

        Args:
            data: The rows: a path, a data frame, an array, records or a dict of columns.
            strict: Whether an unseen category, an unexpected missing value or a number far outside the training
                range is an error. By default it adds an entry to `warnings`.
            threshold: The decision threshold for this call, from 0 to 1. The model's `positive_class` is predicted if
                its probability is greater. The default is the version's threshold.
            interval: The coverage of a prediction interval for a regression, between 0 and 1. With 0.8, about 80% of
                the actual values are between the answer's `lower` and `upper`.
            spelling: The format options for an ambiguous file.

        Returns:
            The predictions in `values`, 1 per row. Depending on the model, `probabilities` or `scores` has the shape
            (row_count, class_count) in the order of `classes`, and `codes` has an autoencoder's codes.

        Raises:
            InvalidDataError: `data` cannot be read, lacks a feature column, or has an invalid cell.
            InvalidArgumentError: `threshold` or `interval` is out of range.
            FailedPreconditionError: The model is a forecaster, which requires `forecast`. Or `threshold` is set, and
                the model does not have 2 classes and probabilities. Or `interval` is set, and the version has none.
        """
        if is_numeric_array(data):
            if len(data) < 2 * self._min_rows_per_thread or data.ndim == 1:
                answer = self._version.predict(data, strict, interval)
            else:
                answer = self._predict_in_threads(data, strict, interval)
        elif isinstance(data, str | os.PathLike):
            dataset, notes = self._read_labeled_rows(data, None, "prediction", spelling)
            answer = prepend_notes(self._version.predict(dataset.data, strict, interval), notes)
        else:
            options = self._prediction_options
            if spelling is not None:
                options = ReadOptions.from_summary(self.summary, "prediction", spelling)
            answer = self._version.predict(read_rows(data, options), strict, interval)
            answer.index = get_row_index(data, len(answer.values))
        if threshold is not None:
            self._version.apply_threshold(answer, threshold)
        return answer

    def decode(self, codes: Source, *, spelling: Spelling | None = None) -> Answer:
        """Reconstruct rows from the codes of an autoencoder.

        Args:
            codes: An array of shape (row_count, code_size), or a table with the columns code_0, code_1 and so on.
            spelling: The format options for an ambiguous file.

        Returns:
            The reconstructed rows, in `values`.

        Raises:
            InvalidDataError: `codes` cannot be read, or does not have `code_size` columns.
            FailedPreconditionError: The model is not an autoencoder.
        """
        options = ReadOptions(
            purpose="prediction",
            spelling=spelling or DEFAULT_SPELLING,
            columns=build_code_columns(self.summary.spec) or None,
        )
        return self._version.decode(read_rows(codes, options))

    def evaluate(self, data: Source, labels: Source = None, *, spelling: Spelling | None = None) -> Evaluation:
        """Compute the metrics of the version on labeled rows.

        Args:
            data: The rows, in any form that `predict` accepts.
            labels: The target values, 1 per row, if `data` does not contain them.
            spelling: The format options for an ambiguous file.

        Returns:
            The `metrics`, and the same metrics for a constant prediction in `baseline`. For a classifier, also the
            `precision` and `recall` of each class and the `confusion` matrix.

        Raises:
            InvalidDataError: The rows or the labels cannot be read, lack a column, or have an invalid cell.
            FailedPreconditionError: The kind of model has no metrics on new rows.
        """
        dataset, notes = self._read_labeled_rows(data, labels, "evaluation", spelling)
        return prepend_notes(self._version.evaluate(dataset.data, dataset.labels), notes)

    def explain(
        self,
        data: Source,
        labels: Source = None,
        *,
        overall: bool = False,
        target: str = "",
        spelling: Spelling | None = None,
    ) -> Explanation:
        """Compute the contribution of each column to each prediction, or the overall importance of each column.

        Args:
            data: The rows, in any form that `predict` accepts.
            labels: The target values, 1 per row, if `data` does not contain them. Only `overall` needs them.
            overall: Whether to compute permutation importance over all rows, instead of integrated gradients per row.
            target: The target column to explain, if the model has several. Not allowed with `overall`.
            spelling: The format options for an ambiguous file.

        Returns:
            `attributions` of shape (row_count, column_count), or with `overall`, `importance` of shape
            (column_count,). Both follow the order of `columns`.

        Raises:
            InvalidArgumentError: Both `overall` and `target` are set.
            InvalidDataError: The rows or the labels cannot be read, lack a column, or have an invalid cell.
            FailedPreconditionError: The kind of model does not support explanations.
        """
        dataset, notes = self._read_labeled_rows(data, labels, "evaluation", spelling)
        warn_notes(notes)
        return self._version.explain(dataset.data, dataset.labels, overall=overall, target=target)

    def forecast(
        self,
        history: Source,
        *,
        horizon: int | None = None,
        future: Source = None,
        interval: float | None = None,
        spelling: Spelling | None = None,
    ) -> Forecast:
        """Forecast the next steps of one or more time series.

        Args:
            history: The past values, oldest first. Any order is allowed if it has the model's time column. It may have
                gaps and missing values, and series that training did not have.
            horizon: The number of steps to forecast. The default is the model's `horizon`.
            future: The model's `covariates` for those steps, with its time and group columns. Without a time column,
                rows are in order. Without group columns, they apply to every series.
            interval: The probability with which a value lies between `lower` and `upper`, such as 0.8.
            spelling: The format options for an ambiguous file.

        Returns:
            The forecast in `values`, with the shape (horizon,), a leading axis if there are `groups` and a trailing
            axis if there are several `columns`. `to_pandas` gives it as a table, with the keys and the dates.

        Raises:
            InvalidArgumentError: `horizon` or `interval` is out of range.
            InvalidDataError: `history` or `future` cannot be read, or `future` lacks a value of a covariate.
            FailedPreconditionError: The model is not a forecaster.
        """
        future_data = None if future is None else read_future_rows(future, self.summary, spelling)
        dataset, notes = self._read_labeled_rows(history, None, "evaluation", spelling)
        return prepend_notes(self._version.forecast(dataset.data, horizon, future_data, interval), notes)

    def get_weights(self) -> dict[str, Array]:
        """Return the weights of the version.

        Returns:
            The arrays by name. For example, "layer0.weight" has the shape (input_count, output_count).
        """
        return self._version.get_weights()

    def _predict_in_threads(self, rows: Array, strict: bool, interval: float | None) -> Answer:
        # The chunks get smaller, so that threads finish together although they start late or run at different speeds.
        thread_count = min(_CORE_COUNT, len(rows) // self._min_rows_per_thread)
        min_chunk_row_count = math.ceil(_MIN_CHUNK_FRACTION * self._min_rows_per_thread)
        chunks = []
        start = 0
        while start < len(rows):
            stop = start + max(min_chunk_row_count, int(_CHUNK_FRACTION * (len(rows) - start) / thread_count))
            chunks.append(slice(start, stop))
            start = stop

        def predict_chunk(chunk: slice) -> Answer:
            with shift_error_rows(chunk.start):
                return shift_answer_rows(self._version.predict(rows[chunk], strict, interval), chunk.start)

        return merge_answers(_get_thread_pool(os.getpid()).map_with_caller(predict_chunk, chunks, thread_count))

    def _read_labeled_rows(
        self, data: Source, labels: Source, purpose: ReadPurpose, spelling: Spelling | None
    ) -> tuple[LabeledRows, list[str]]:
        """Return the rows, and the notes about the parts of their files that were skipped."""
        notes: list[str] = []
        options = replace(ReadOptions.from_summary(self.summary, purpose, spelling), report_note=notes.append)
        return read_labeled_rows(data, labels, options), notes
