"""Evaluate, Explain, Decode and Forecast: the methods that always run a version in a thread."""

import asyncio
import dataclasses
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from neurond.protocol.message_converter import to_message
from neurond.v1 import data_pb2
from neurond.v1 import service_pb2 as pb
from neurond_models.data import Data
from neurond_server.rpc.call_context import CallContext
from neurond_server.serving.call_memory import ResponseFormat, measure_payloads, reserve_call_memory
from neurond_server.serving.executor import PredictionExecutor
from neurond_server.serving.version_cache import LoadedVersion
from neurond_server.uploads.upload_directory import UploadDirectory
lazy from neurond_models.versions.memory import Operation, Workload

# The memory of a forecast depends on its number of series. For a short history, it suffices to assume 1 per row.
_MAX_UNCOUNTED_ROWS = 200


class AnalysisHandlers:
    def __init__(self, executor: PredictionExecutor, uploads: UploadDirectory, thread_count: int) -> None:
        self._executor = executor
        self._uploads = uploads
        # A dedicated pool, so that long calls cannot starve publishing or predictions of threads.
        self._thread_pool = ThreadPoolExecutor(thread_count + 1, "analyze")

    async def Evaluate(self, request: pb.EvaluateRequest, context: CallContext) -> pb.EvaluateResponse:
        def build_response(loaded: LoadedVersion) -> pb.EvaluateResponse:
            data, labels = self._read_data_and_labels(request)
            evaluation = loaded.version.evaluate(data, labels)
            return to_message(dataclasses.replace(evaluation, version=loaded.number), pb.EvaluateResponse)

        return await self._run_in_thread(
            build_response, context, "evaluate", request.model, request.data, request.labels
        )

    async def Explain(self, request: pb.ExplainRequest, context: CallContext) -> pb.ExplainResponse:
        def build_response(loaded: LoadedVersion) -> pb.ExplainResponse:
            data, labels = self._read_data_and_labels(request)
            explanation = loaded.version.explain(data, labels, overall=request.overall, target=request.target)
            return to_message(dataclasses.replace(explanation, version=loaded.number), pb.ExplainResponse)

        operation: Operation = "importance" if request.overall else "explain"
        return await self._run_in_thread(
            build_response, context, operation, request.model, request.data, request.labels
        )

    async def Decode(self, request: pb.DecodeRequest, context: CallContext) -> pb.DecodeResponse:
        def build_response(loaded: LoadedVersion) -> pb.DecodeResponse:
            values = loaded.version.decode(self._uploads.read_data(request.data)).values
            return to_message({"version": loaded.number, "values": values}, pb.DecodeResponse, raw=request.raw)

        return await self._run_in_thread(
            build_response, context, "decode", request.model, request.data, is_raw=request.raw
        )

    async def Forecast(self, request: pb.ForecastRequest, context: CallContext) -> pb.ForecastResponse:
        horizon = request.horizon if request.HasField("horizon") else None

        def count_series(loaded: LoadedVersion) -> int:
            return loaded.version.count_series(self._uploads.read_data(request.history, "history"))

        def build_response(loaded: LoadedVersion) -> pb.ForecastResponse:
            history = self._uploads.read_data(request.history, "history")
            future = self._uploads.read_data(request.future, "future") if request.HasField("future") else None
            interval = request.interval if request.HasField("interval") else None
            forecast = loaded.version.forecast(history, horizon, future, interval)
            times = forecast.times
            if times is not None and times.dtype.kind == "M" and not request.raw:
                times = np.datetime_as_string(times, "us" if (times != times.astype("M8[s]")).any() else "s")
            forecast = dataclasses.replace(forecast, version=loaded.number, times=times)
            return to_message(forecast, pb.ForecastResponse, raw=request.raw)

        payloads = (request.history, request.future)
        return await self._run_in_thread(
            build_response,
            context,
            "forecast",
            request.model,
            *payloads,
            is_raw=request.raw,
            horizon=horizon,
            count_series=count_series,
        )

    def _read_data_and_labels(self, request: pb.EvaluateRequest | pb.ExplainRequest) -> tuple[Data, Data | None]:
        labels = self._uploads.read_data(request.labels, "labels") if request.HasField("labels") else None
        return self._uploads.read_data(request.data), labels

    async def _run_in_thread[M](
        self,
        build_response: Callable[[LoadedVersion], M],
        context: CallContext,
        operation: Operation,
        reference: str,
        *payloads: data_pb2.Data,
        is_raw: bool = False,
        horizon: int | None = None,
        count_series: Callable[[LoadedVersion], int] | None = None,
    ) -> M:
        """Return the response for the version of `reference`, and release the single-use uploads in `payloads`.

        The first payload has the rows, and the others accompany them.
        """

        def measure_workload() -> tuple[Workload, int]:
            size = measure_payloads(payloads[:1], self._uploads)
            decoded_bytes = size.decoded_bytes + measure_payloads(payloads[1:], self._uploads).decoded_bytes
            return Workload(operation, size.row_count, size.is_matrix, horizon=horizon), decoded_bytes

        try:
            loaded = await self._executor.load_version(reference)
            workload, decoded_bytes = await asyncio.to_thread(measure_workload)
            response_format = ResponseFormat(is_raw)
            if count_series and workload.row_count > _MAX_UNCOUNTED_ROWS:
                reservation = context.reservation
                request_bytes = reservation.size_bytes
                reading = workload._replace(series_count=0)
                await reserve_call_memory(reservation, loaded.version, reading, decoded_bytes, response_format)
                count = await self._executor.run_on_version(loaded, lambda: count_series(loaded), self._thread_pool)
                # The call may have to wait for its peak, so other calls must not wait for it.
                reservation.release()
                reservation.resize(request_bytes)
                workload = workload._replace(series_count=count)
            await reserve_call_memory(context.reservation, loaded.version, workload, decoded_bytes, response_format)
            return await self._executor.run_on_version(loaded, lambda: build_response(loaded), self._thread_pool)
        finally:
            self._uploads.delete_single_use_uploads([payload.dataset_id for payload in payloads])
