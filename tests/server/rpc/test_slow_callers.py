"""Callers that stop reading, send nothing, or send many large messages at once."""

import asyncio

import grpc
import numpy as np
import pytest

from neurond.v1 import service_pb2 as pb
from neurond_server.rpc import admission
from tests.server.samples import X, build_predict_request, populate_store
from tests.support.memory import read_memory_mib, reset_peak_memory
from tests.support.servers import Server, wait_until

MIB = 2**20


@pytest.fixture(scope="module")
def replica(tmp_path_factory, model_file):
    directory = tmp_path_factory.mktemp("replica")
    populate_store(directory / "store", m=model_file.read_bytes())
    flags = "--read-only", "--spool", directory / "spool", "--max-pending-mib", 64, "--max-message-mib", 8
    with Server(directory / "store", *flags) as server:
        yield server


def test_unread_response_closes_connection_and_releases_budget(start_server, tmp_path, model_file):
    populate_store(tmp_path / "store", m=model_file.read_bytes())
    server = start_server("--read-only", "--spool", tmp_path / "spool", "--max-pending-mib", 32, "--stall-seconds", 1)
    request = build_predict_request("m", np.resize(X, (50_000, 4)).astype(np.float32))
    channel = server.create_channel([("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 2**16)])
    predict = channel.unary_stream("/neurond.v1.ModelService/Predict")
    states = []
    unread_call = predict(request.SerializeToString())
    channel.subscribe(states.append)
    wait_until(lambda: grpc.ChannelConnectivity.READY in states[:-1])
    with pytest.raises(grpc.RpcError) as error_info:
        next(unread_call)
    assert error_info.value.code() is grpc.StatusCode.UNAVAILABLE
    assert server.create_stub().Predict(request).version == 1


def test_streams_do_not_receive_large_messages_all_at_once(replica):
    stream_count = 48
    # The server skips an unknown field, so only receiving needs memory.
    payload = pb.ImportModelRequest(chunk=bytes(7 * MIB)).SerializeToString().replace(b"\x1a", b"\x7a", 1)

    async def send_messages():
        async with grpc.aio.insecure_channel(replica.address) as channel:
            open_stream = channel.stream_stream("/neurond.v1.ModelService/PredictStream")
            return await asyncio.gather(*(open_stream(iter([payload])).code() for _ in range(stream_count)))

    initial_mib = reset_peak_memory(replica.process.pid)
    assert grpc.StatusCode.OK in asyncio.run(send_messages())
    assert read_memory_mib(replica.process.pid, "VmHWM") - initial_mib < stream_count * 7 / 2


def test_idle_streams_do_not_queue_behind_each_other(monkeypatch):
    monkeypatch.setattr(admission, "_IDLE_WAIT_SECONDS", 0.01)
    monkeypatch.setattr(admission, "_RECEIVE_PERMIT_SECONDS", 3600)

    async def receive_from_idle_streams():
        limiter = admission.ReceiveLimiter(1)
        barrier = asyncio.Barrier(10)

        async def read_payload():
            await barrier.wait()
            return b""

        async with asyncio.timeout(60):
            await asyncio.gather(*(limiter.receive(read_payload, lambda: "peer", may_be_idle=True) for _ in range(10)))
            assert await limiter.receive(lambda: asyncio.sleep(0, b"next"), lambda: "peer") == b"next"

    asyncio.run(receive_from_idle_streams())


def test_message_with_many_batches_is_answered_in_several_responses(replica):
    calls = [pb.PredictCall(id=index, request=build_predict_request("m", X[:1])) for index in range(40)]
    for call in calls[1:]:
        call.request.interval = call.id / 100
    stub = replica.create_stub()
    stub.Predict(calls[0].request)
    responses = list(stub.PredictStream(iter([pb.PredictStreamRequest(calls=calls)])))
    assert [len(response.results) for response in responses] == [16, 16, 8]
    assert [result.id for response in responses for result in response.results] == list(range(40))
