"""The base class of the groups of SDK methods."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing

from google.protobuf.message import Message

from neurond.protocol import data_codec
from neurond.results import Model, decode_model, get_reference
from neurond.transport import rpcs
from neurond.transport.base import Transport
from neurond.transport.deadline import Deadline
from neurond.transport.job_waiting import abandon_job
from neurond.transport.upload import prepare_upload
from neurond.v1 import data_pb2
from neurond.v1 import service_pb2 as pb
from neurond_models.data import Data


class BaseMethods:
    """Sends RPCs. A method that sends several creates 1 `Deadline` and passes it to each."""

    def __init__(self, transport: Transport, timeout: float | None) -> None:
        self._transport = transport
        self._timeout = timeout

    async def close(self) -> None:
        """Cancel the calls in progress, close the connections, and stop the private server if there is one.

        Later calls raise `FailedPreconditionError`. Closing a closed client has no effect.
        """
        for job_id in self._transport.awaited_job_ids.copy():
            await abandon_job(self._transport, job_id)
        await self._transport.close()

    async def _call[RequestT: Message, ResponseT: Message](
        self, rpc: rpcs.UnaryRpc[RequestT, ResponseT], request: RequestT, deadline: Deadline | None = None
    ) -> ResponseT:
        """Return the response of an RPC. Without `deadline`, the RPC gets the client's entire timeout."""
        timeout = self._timeout if deadline is None else deadline.get_remaining_seconds()
        return await self._transport.call_rpc(rpc, request, timeout)

    def _open_stream[RequestT: Message, ResponseT: Message](
        self, rpc: rpcs.ServerStreamingRpc[RequestT, ResponseT], request: RequestT
    ) -> aclosing[AsyncGenerator[ResponseT]]:
        """Return a context manager for the responses of an RPC. Leaving it cancels the RPC."""
        return aclosing(self._transport.stream_rpc(rpc, request, self._timeout))

    async def _fetch_pages[
        RequestT: pb.ListJobsRequest | pb.ListModelsRequest,
        ResponseT: pb.ListJobsResponse | pb.ListModelsResponse,
    ](self, rpc: rpcs.UnaryRpc[RequestT, ResponseT], request: RequestT) -> AsyncIterator[ResponseT]:
        deadline = Deadline(self._timeout)
        while True:
            page = await self._call(rpc, request, deadline)
            yield page
            if not page.next_page_token:
                return
            request.page_token = page.next_page_token

    async def _fetch_model(self, model: str | Model, deadline: Deadline | None = None) -> Model:
        response = await self._call(rpcs.GET_MODEL, pb.GetModelRequest(model=get_reference(model)), deadline)
        return decode_model(response.model)

    async def _encode_or_upload(self, data: Data | None, deadline: Deadline) -> data_pb2.Data | None:
        """Return a message that contains `data`, or the ID of its upload if it is large. Uploads have no timeout."""
        if data is None:
            return None
        if data_codec.estimate_encoded_bytes(data) <= data_codec.CHUNK_BYTES:
            return data_codec.encode_data(data)
        with deadline.pause():
            generate_requests = await self._transport.run_blocking(lambda: prepare_upload(data))
            response = await self._transport.call_rpc(rpcs.UPLOAD_DATASET, generate_requests)
        return data_pb2.Data(dataset_id=response.dataset_id)
