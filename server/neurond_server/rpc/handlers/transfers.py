"""UploadDataset, StageRequest, GetWeights, ExportModel and ImportModel: the methods that transfer data in chunks."""

import asyncio
import functools
import os
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from typing import NamedTuple

from neurond.protocol.data_codec import decode_data
from neurond.protocol.message_converter import to_message
from neurond.v1 import model_pb2
from neurond.v1 import service_pb2 as pb
from neurond_models.errors import DamagedVersionError, InvalidArgumentError, InvalidDataError, TooLargeError
from neurond_models.references import check_name, parse_reference
from neurond_server.logs import log_event
from neurond_server.rpc.call_context import CallContext
from neurond_server.rpc.handlers.registry import build_model_message
from neurond_server.rpc.handlers.weight_messages import encode_weights
from neurond_server.settings import MIB, Settings
from neurond_server.store.jobs import check_job_id
from neurond_server.store.models import DuplicateRequestError, ModelStore, prefix_version_errors
from neurond_server.uploads.data_size import measure_data
from neurond_server.uploads.spool import SpoolWriter
from neurond_server.uploads.staged_requests import StagedRequests
from neurond_server.uploads.upload_directory import UploadDirectory
lazy from neurond_models.versions.redaction import redact_version
lazy from neurond_models.versions.version import Version

_CHUNK_BYTES = MIB
# The file, its tensors, and the network or the redacted file.
_VERSION_COPY_COUNT = 3
_MAX_VERSION_BUDGET_FRACTION = 0.75
# Loading a small version takes much longer than sending its weights, so the latest responses are kept.
_MAX_CACHED_FILE_BYTES = MIB
_MAX_CACHED_FILE_COUNT = 8


class _VersionFile(NamedTuple):
    name: str
    number: int
    content: bytes

    def convert[T](self, function: Callable[[Version], T]) -> T:
        """Return the result of `function` for the redacted version. This blocks."""
        with prefix_version_errors(f"{self.name}:{self.number}"):
            # This verifies the checksum, so that a corrupt file is not exported as a backup.
            return function(redact_version(Version.from_bytes(self.content)))


class TransferHandlers:
    def __init__(self, settings: Settings, model_store: ModelStore, uploads: UploadDirectory) -> None:
        self._settings = settings
        self._model_store = model_store
        self._uploads = uploads
        self._staged_requests = StagedRequests(settings, uploads)
        self._version_read_lock = asyncio.Lock()

    async def UploadDataset(
        self, requests: AsyncIterator[pb.UploadDatasetRequest], context: CallContext
    ) -> pb.UploadDatasetResponse:
        request = await anext(requests, None)
        if request is None:
            raise InvalidDataError("the upload has no rows; send at least 1 message with data")
        directory = self._uploads.create_upload(request.once)
        spool = SpoolWriter(directory, self._settings.max_upload_mib * MIB, self._settings.job_memory_mib * MIB)
        try:
            while request is not None:
                chunk_bytes = context.request_bytes + await _measure_chunk(request, self._uploads)
                await context.reservation.wait_and_resize(spool.memory_bytes + chunk_bytes)
                # Write one chunk while the next is received.
                pending_write = asyncio.get_running_loop().run_in_executor(None, _append_chunk, spool, request)
                try:
                    request = await anext(requests, None)
                finally:
                    await pending_write
            await asyncio.to_thread(spool.finish_upload)
        except BaseException:
            self._uploads.delete_upload(directory)
            raise
        return pb.UploadDatasetResponse(dataset_id=directory.name, rows=spool.row_count)

    async def StageRequest(self, request: pb.StageRequestRequest, context: CallContext) -> pb.StageRequestResponse:
        write_part = self._staged_requests.write_part
        staged_id = await asyncio.to_thread(write_part, request.id, request.offset, request.content)
        return pb.StageRequestResponse(id=staged_id)

    async def GetWeights(
        self, request: pb.GetWeightsRequest, context: CallContext
    ) -> AsyncIterator[pb.GetWeightsResponse]:
        version_file = await self._read_version_file(request.model, context)
        responses: Iterable[pb.GetWeightsResponse]
        if len(version_file.content) <= _MAX_CACHED_FILE_BYTES:
            responses = await asyncio.to_thread(_encode_weights_cached, version_file, request.raw)
        else:
            responses = await asyncio.to_thread(_encode_weights, version_file, request.raw)
        del version_file  # A slow reader must not keep the file in memory.
        for response in responses:
            yield response

    async def ExportModel(
        self, request: pb.ExportModelRequest, context: CallContext
    ) -> AsyncIterator[pb.ExportModelResponse]:
        version_file = await self._read_version_file(request.model, context)
        number = version_file.number
        content = await asyncio.to_thread(version_file.convert, lambda version: version.to_bytes())
        del version_file
        for start in range(0, len(content), _CHUNK_BYTES):
            yield pb.ExportModelResponse(version=number, chunk=content[start : start + _CHUNK_BYTES])

    async def ImportModel(
        self, requests: AsyncIterator[pb.ImportModelRequest], context: CallContext
    ) -> pb.ImportModelResponse:
        first_request = await anext(requests, pb.ImportModelRequest())
        check_name(first_request.name)
        if first_request.request_id:
            check_job_id(first_request.request_id, "request_id")
        if first_request.promote not in (pb.PROMOTE_UNSPECIFIED, pb.PROMOTE_ALWAYS, pb.PROMOTE_NEVER):
            raise InvalidArgumentError(
                "promote must be PROMOTE_ALWAYS or PROMOTE_NEVER, because an import has no validation data"
            )
        content = await self._receive_file(first_request.chunk, requests, context)
        return pb.ImportModelResponse(model=await asyncio.to_thread(self._import_version, first_request, content))

    async def _receive_file(
        self, first_chunk: bytes, requests: AsyncIterator[pb.ImportModelRequest], context: CallContext
    ) -> bytes:
        max_import_mib = self._settings.max_import_mib
        content = bytearray(first_chunk)
        while len(content) <= max_import_mib * MIB:
            await _reserve_version_memory(context, len(content))
            request = await anext(requests, None)
            if request is None:
                return content.take_bytes()
            content += request.chunk
        raise TooLargeError(f"the file exceeds the server's limit, --max-import-mib={max_import_mib}")

    async def _read_version_file(self, model: str, context: CallContext) -> _VersionFile:
        reference = parse_reference(model)

        def read_file() -> _VersionFile:
            number = self._model_store.resolve_version(reference)
            return _VersionFile(reference.name, number, self._model_store.read_version_bytes(reference.name, number))

        # The size of a file is unknown until it is read, so only 1 is in memory without a reservation.
        async with self._version_read_lock:
            version_file = await asyncio.to_thread(read_file)
            await _reserve_version_memory(context, len(version_file.content), is_peak=True)
        return version_file

    def _import_version(self, request: pb.ImportModelRequest, content: bytes) -> model_pb2.Model:
        try:
            version = Version.from_bytes(content)
            version.load_network()
            # Convert before storing, because a summary that cannot be converted would break every ListModels call.
            summary = to_message(version.summary, model_pb2.Summary)
        except (DamagedVersionError, InvalidArgumentError) as error:
            raise DamagedVersionError(f"the file cannot be imported: {error}") from None
        # Publication waits for a lost store. The caller still has the file, so an import fails here instead.
        self._model_store.read_head(request.name)
        should_promote = request.promote != pb.PROMOTE_NEVER
        request_key = request.request_id and f"{request.request_id}:{zlib.crc32(content):08x}"
        try:
            number, _ = self._model_store.publish_version(
                request.name, content, lambda live_number: should_promote, request_key=request_key
            )
            log_event("version imported", model=request.name, version=number)
        except DuplicateRequestError as error:
            number = error.version
        return build_model_message(request.name, number, self._model_store.read_head(request.name), summary)


async def _reserve_version_memory(context: CallContext, file_bytes: int, *, is_peak: bool = False) -> None:
    """Reserve the memory for loading a version file. It is capped, so that every version can be transferred."""
    reservation = context.reservation
    size_bytes = min(_VERSION_COPY_COUNT * file_bytes, int(_MAX_VERSION_BUDGET_FRACTION * reservation.budget.max_bytes))
    await (reservation.reserve_peak(size_bytes) if is_peak else reservation.wait_and_resize(size_bytes))


def _encode_weights(version_file: _VersionFile, raw: bool) -> Iterator[pb.GetWeightsResponse]:
    """Load the weights now, and return an iterator that encodes 1 response at a time."""
    return encode_weights(version_file.convert(lambda version: version.get_weights()), version_file.number, raw)


@functools.lru_cache(_MAX_CACHED_FILE_COUNT)
def _encode_weights_cached(version_file: _VersionFile, raw: bool) -> tuple[pb.GetWeightsResponse, ...]:
    """Return all responses. The key includes the file's content, so an entry is never out of date."""
    return tuple(_encode_weights(version_file, raw))


async def _measure_chunk(request: pb.UploadDatasetRequest, uploads: UploadDirectory) -> int:
    """Return the memory for decoding the chunk that its message's own estimate does not cover."""
    if request.data.WhichOneof("form") != "records":
        return 0
    return (await asyncio.to_thread(measure_data, request.data, uploads)).decoded_bytes


def _append_chunk(spool: SpoolWriter, request: pb.UploadDatasetRequest) -> None:
    spool.append_chunk(decode_data(request.data, f"the chunk at row {spool.row_count}: data"))
    os.utime(spool.directory)  # A long upload must not expire while it is in progress.
