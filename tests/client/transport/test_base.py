"""The routing of RPCs when a client has several addresses."""

import asyncio

import numpy as np
import pytest

import neurond
from neurond.protocol.message_converter import to_message
from neurond.transport import rpcs
from neurond.transport.base import AsyncTransport, BlockingTransport
from neurond.transport.endpoint import Endpoint
from neurond.transport.upload import prepare_upload
from neurond.v1 import service_pb2 as pb
from tests.server.samples import FAST_SPEC, LONG_RUNNING_SPEC, X, Y


@pytest.fixture(params=[BlockingTransport, AsyncTransport])
def run_with_transport(request):
    def run(servers, scenario):
        async def main():
            transport = request.param(Endpoint([server.address for server in servers], None, None, False, False))
            try:
                return await scenario(transport)
            finally:
                await transport.close()

        return asyncio.run(main())

    return run


def test_write_goes_to_writable_server_and_read_fails_over(run_with_transport, server, start_server, model_name):
    replica = start_server("--read-only", store=server.store)

    async def scenario(transport):
        request = to_message({"name": model_name, "data": X, "labels": Y, "spec": FAST_SPEC}, pb.TrainRequest)
        assert (await transport.call_rpc(rpcs.TRAIN, request)).job.model.version == 1
        replica.stop()
        for _ in range(10):  # each read starts at a random server
            assert (await transport.call_rpc(rpcs.GET_MODEL, pb.GetModelRequest(model=model_name))).model.version == 1
            responses = transport.stream_rpc(rpcs.EXPORT_MODEL, pb.ExportModelRequest(model=model_name))
            assert [response.version async for response in responses] == [1]

    run_with_transport([replica, server], scenario)


def test_cancel_job_reaches_server_that_owns_job(run_with_transport, server, client, start_server, model_name):
    other_server = start_server(store=server.store)
    job = client.submit(model_name, X, Y, spec=LONG_RUNNING_SPEC)
    request = pb.CancelJobRequest(id=job.id)
    run_with_transport([other_server, server], lambda transport: transport.call_rpc(rpcs.CANCEL_JOB, request))
    assert client.get_job(job.id).state == "cancelled"


def test_call_rpc_reports_heartbeats_until_timeout(run_with_transport, server, model_name):
    request = to_message({"name": model_name, "data": X, "labels": Y, "spec": LONG_RUNNING_SPEC}, pb.TrainRequest)
    heartbeat_count = 0

    async def count_heartbeat():
        nonlocal heartbeat_count
        heartbeat_count += 1

    with pytest.raises(neurond.DeadlineExceededError):
        run_with_transport([server], lambda transport: transport.call_rpc(rpcs.TRAIN, request, 1.5, count_heartbeat))
    assert heartbeat_count >= 2


def test_call_rpc_streams_serialized_requests(run_with_transport, server):
    requests = prepare_upload(np.zeros((300_000, 2)))
    response = run_with_transport([server], lambda transport: transport.call_rpc(rpcs.UPLOAD_DATASET, requests))
    assert response.rows == 300_000
