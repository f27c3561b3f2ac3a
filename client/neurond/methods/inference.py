"""The SDK methods that run a version on rows."""

from dataclasses import replace
from functools import partial

from neurond.methods.base import BaseMethods
from neurond.protocol.message_converter import from_message, to_message
from neurond.protocol.status import StreamResetError
from neurond.readers.notes import prepend_notes, warn_notes
from neurond.readers.options import DEFAULT_SPELLING, ReadOptions, ReadPurpose, Spelling
from neurond.readers.sources import (
    LabeledRows,
    Source,
    get_row_index,
    is_numeric_array,
    is_record_list,
    is_table,
    needs_version_columns,
    read_future_rows,
    read_labeled_rows,
    read_rows,
)
from neurond.results import Model, get_reference
from neurond.transport import rpcs
from neurond.transport.chunked_forecast import MAX_CHUNK_ROWS, SeriesChunks, can_split, forecast_in_chunks
from neurond.transport.chunked_predict import needs_chunking, predict_in_chunks, reduce_chunk_row_count
from neurond.transport.deadline import Deadline
from neurond.transport.predict_batcher import TARGET_MESSAGE_BYTES, PendingCall
from neurond.transport.unary_predict import predict_in_unary_calls
from neurond.v1 import service_pb2 as pb
from neurond_models.data import Data, count_rows
from neurond_models.errors import TooLargeError
from neurond_models.results import Answer, Evaluation, Explanation, Forecast, build_code_columns
from neurond_models.thresholds import validate_interval, validate_threshold

_NO_DEADLINE = Deadline(None)  # shared, to save an allocation in each prediction
# For the forms of input that are read the same way for every version.
_DEFAULT_READ_OPTIONS = ReadOptions(purpose="prediction")


class InferenceMethods(BaseMethods):
    async def predict(
        self,
        model: str | Model,
        data: Source,
        *,
        strict: bool = False,
        threshold: float | None = None,
        interval: float | None = None,
        timeout: float | None = None,
        spelling: Spelling | None = None,
    ) -> Answer:
        """Predict the target of each row. Concurrent calls share one `PredictStream` RPC, and are batched.

        Args:
            model: A `Model`, or a reference: "name:3", "name@alias", or "name" for the live version.
            data: The rows: a path, a data frame, an array, a sparse matrix, records or a dict of columns. A path, a
                data frame or lists with text are slower, because they need an extra request for the columns.
            strict: Whether an unseen category, an unexpected missing value or a number far outside the training
                range is an error. By default it adds an entry to `warnings`.
            threshold: The decision threshold for this call, from 0 to 1. The model's `positive_class` is predicted if
                its probability is greater. The default is the version's threshold.
            interval: The coverage of a prediction interval for a regression, between 0 and 1. With 0.8, about 80% of
                the actual values are between the answer's `lower` and `upper`.
            timeout: The maximum duration of this call in seconds. The default is the client's `timeout`.
            spelling: The format options for an ambiguous file.

        Returns:
            The predictions in `values`, 1 per row. Depending on the model, `probabilities` or `scores` has the shape
            (row_count, class_count) in the order of `classes`, and `codes` has an autoencoder's codes.

        Raises:
            NotFoundError: `model` does not exist.
            InvalidDataError: `data` cannot be read, lacks a feature column, or has an invalid cell.
            InvalidArgumentError: `threshold` or `interval` is out of range.
            FailedPreconditionError: The model is a forecaster, which requires `forecast`. Or `threshold` is set, and
                the model does not have 2 classes and probabilities. Or `interval` is set, and the version has none.
            DeadlineExceededError: The call took longer than `timeout`.
        """
        if timeout is None:
            timeout = self._timeout
        small_call_stream, large_call_stream = self._transport.predict_streams or await self._transport.connect()
        if type(model) is not str:
            model = get_reference(model)
        if threshold is not None:
            threshold = validate_threshold(threshold)
        if interval is not None:
            interval = validate_interval(interval)
        if not is_numeric_array(data):
            if needs_version_columns(data, spelling):
                deadline = Deadline(timeout)
                model, dataset, notes = await self._read_for_version(
                    model, data, None, "prediction", spelling, deadline
                )
                timeout = deadline.get_remaining_seconds()
                answer = await self.predict(
                    model, dataset.data, strict=strict, threshold=threshold, interval=interval, timeout=timeout
                )
                answer.index = get_row_index(data, len(answer.values))
                return prepend_notes(answer, notes)
            data = read_rows(data, _DEFAULT_READ_OPTIONS)

        options = (bool(strict), threshold, interval)
        deadline = _NO_DEADLINE if timeout is None else Deadline(timeout)
        max_row_count = None
        uses_stream = True
        while True:
            try:
                if not uses_stream:
                    request = pb.PredictRequest(
                        model=model, strict=bool(strict), threshold=threshold, interval=interval, raw=True
                    )
                    return await predict_in_unary_calls(self._transport, request, data, deadline, max_row_count)
                if max_row_count is not None or needs_chunking(data):
                    timeout = deadline.get_remaining_seconds()
                    return await predict_in_chunks(large_call_stream, model, data, options, timeout, max_row_count)
                call = PendingCall(model, data, options)
                stream = small_call_stream if call.byte_count <= TARGET_MESSAGE_BYTES else large_call_stream
                stream.send_call(call)
                try:
                    return await stream.wait_for_answer(call, timeout)
                except BaseException:
                    stream.cancel_call(call)
                    raise
            except StreamResetError:
                if not uses_stream:
                    raise
                uses_stream = False
            except TooLargeError as error:
                max_row_count = reduce_chunk_row_count(error, count_rows(data), max_row_count)

    async def decode(self, model: str | Model, codes: Source, *, spelling: Spelling | None = None) -> Answer:
        """Reconstruct rows from the codes of an autoencoder.

        Args:
            model: A `Model`, or a reference: "name:3", "name@alias", or "name" for the live version.
            codes: An array of shape (row_count, code_size), or a table with the columns code_0, code_1 and so on.
            spelling: The format options for an ambiguous file.

        Returns:
            The reconstructed rows, in `values`.

        Raises:
            NotFoundError: `model` does not exist.
            InvalidDataError: `codes` cannot be read, or does not have `code_size` columns.
            FailedPreconditionError: The model is not an autoencoder.
        """
        deadline = Deadline(self._timeout)
        version = await self._fetch_model(model, deadline)
        options = ReadOptions(
            purpose="prediction",
            spelling=spelling or DEFAULT_SPELLING,
            columns=build_code_columns(version.spec) or None,
        )
        data = await self._transport.run_blocking(lambda: read_rows(codes, options))
        fields = {"model": version.reference, "data": await self._encode_or_upload(data, deadline), "raw": True}
        response = await self._call(rpcs.DECODE, to_message(fields, pb.DecodeRequest), deadline)
        return from_message(response, Answer)

    async def evaluate(
        self, model: str | Model, data: Source, labels: Source = None, *, spelling: Spelling | None = None
    ) -> Evaluation:
        """Compute the metrics of a version on labeled rows.

        Args:
            model: A `Model`, or a reference: "name:3", "name@alias", or "name" for the live version.
            data: The rows, in any form that `predict` accepts.
            labels: The target values, 1 per row, if `data` does not contain them.
            spelling: The format options for an ambiguous file.

        Returns:
            The `metrics`, and the same metrics for a constant prediction in `baseline`. For a classifier, also the
            `precision` and `recall` of each class and the `confusion` matrix.

        Raises:
            NotFoundError: `model` does not exist.
            InvalidDataError: The rows or the labels cannot be read, lack a column, or have an invalid cell.
            FailedPreconditionError: The kind of model has no metrics on new rows.
        """
        deadline = Deadline(self._timeout)
        fields, notes = await self._build_dataset_fields(model, data, labels, spelling, deadline)
        response = await self._call(rpcs.EVALUATE, to_message(fields, pb.EvaluateRequest), deadline)
        return prepend_notes(from_message(response, Evaluation), notes)

    async def explain(
        self,
        model: str | Model,
        data: Source,
        labels: Source = None,
        *,
        overall: bool = False,
        target: str = "",
        spelling: Spelling | None = None,
    ) -> Explanation:
        """Compute the contribution of each column to each prediction, or the overall importance of each column.

        Args:
            model: A `Model`, or a reference: "name:3", "name@alias", or "name" for the live version.
            data: The rows, in any form that `predict` accepts.
            labels: The target values, 1 per row, if `data` does not contain them. Only `overall` needs them.
            overall: Whether to compute permutation importance over all rows, instead of integrated gradients per row.
            target: The target column to explain, if the model has several. Not allowed with `overall`.
            spelling: The format options for an ambiguous file.

        Returns:
            `attributions` of shape (row_count, column_count), or with `overall`, `importance` of shape
            (column_count,). Both follow the order of `columns`.

        Raises:
            NotFoundError: `model` does not exist.
            InvalidArgumentError: Both `overall` and `target` are set.
            InvalidDataError: The rows or the labels cannot be read, lack a column, or have an invalid cell.
            FailedPreconditionError: The kind of model does not support explanations.
        """
        deadline = Deadline(self._timeout)
        fields, notes = await self._build_dataset_fields(model, data, labels, spelling, deadline)
        warn_notes(notes)
        request = to_message(fields | {"overall": overall, "target": str(target)}, pb.ExplainRequest)
        return from_message(await self._call(rpcs.EXPLAIN, request, deadline), Explanation)

    async def forecast(
        self,
        model: str | Model,
        history: Source,
        *,
        horizon: int | None = None,
        future: Source = None,
        interval: float | None = None,
        spelling: Spelling | None = None,
    ) -> Forecast:
        """Forecast the next steps of one or more time series.

        Args:
            model: A `Model`, or a reference: "name:3", "name@alias", or "name" for the live version.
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
            NotFoundError: `model` does not exist.
            InvalidArgumentError: `horizon` or `interval` is out of range.
            InvalidDataError: `history` or `future` cannot be read, or `future` lacks a value of a covariate.
            FailedPreconditionError: The model is not a forecaster.
        """
        deadline = Deadline(self._timeout)
        future_data = None
        if future is not None:
            version = await self._fetch_model(model, deadline)
            model = version.reference
            future_data = await self._transport.run_blocking(lambda: read_future_rows(future, version, spelling))
        model, dataset, notes = await self._read_for_version(model, history, None, "evaluation", spelling, deadline)

        async def send_call(reference: str, history_rows: Data, future_rows: Data | None) -> Forecast:
            fields = {
                "model": reference,
                "history": await self._encode_or_upload(history_rows, deadline),
                "future": await self._encode_or_upload(future_rows, deadline),
                "horizon": horizon,
                "interval": interval,
                "raw": True,
            }
            response = await self._call(rpcs.FORECAST, to_message(fields, pb.ForecastRequest), deadline)
            return from_message(response, Forecast)

        is_splittable = can_split(dataset.data, future_data)
        if not is_splittable or count_rows(dataset.data) <= MAX_CHUNK_ROWS:
            try:
                return prepend_notes(await send_call(model, dataset.data, future_data), notes)
            except TooLargeError:
                if not is_splittable:
                    raise
        version = await self._fetch_model(model, deadline)
        chunks = await self._transport.run_blocking(lambda: SeriesChunks(dataset.data, future_data, version.columns))
        return prepend_notes(await forecast_in_chunks(partial(send_call, version.reference), chunks), notes)

    async def _build_dataset_fields(
        self, model: str | Model, data: Source, labels: Source, spelling: Spelling | None, deadline: Deadline
    ) -> tuple[dict[str, object], list[str]]:
        """Return the request fields `model`, `data` and `labels`, and the notes about skipped rows."""
        model, dataset, notes = await self._read_for_version(model, data, labels, "evaluation", spelling, deadline)
        fields: dict[str, object] = {
            "model": model,
            "data": await self._encode_or_upload(dataset.data, deadline),
            "labels": await self._encode_or_upload(dataset.labels, deadline),
        }
        return fields, notes

    async def _read_for_version(
        self,
        model: str | Model,
        data: Source,
        labels: Source,
        purpose: ReadPurpose,
        spelling: Spelling | None,
        deadline: Deadline,
    ) -> tuple[str, LabeledRows, list[str]]:
        """Return the model reference to use in the request, and the dataset.

        If reading depends on the columns of a version, the reference has that version's number: the alias can move.
        """
        if not (needs_version_columns(data, spelling) or is_record_list(data) or is_table(labels)):
            return get_reference(model), read_labeled_rows(data, labels, _DEFAULT_READ_OPTIONS), []
        version = await self._fetch_model(model, deadline)
        notes: list[str] = []
        options = replace(ReadOptions.from_summary(version, purpose, spelling), report_note=notes.append)
        dataset = await self._transport.run_blocking(lambda: read_labeled_rows(data, labels, options))
        return version.reference, dataset, notes
