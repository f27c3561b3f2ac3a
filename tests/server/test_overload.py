"""Sends calls at a multiple of the rate that the server can sustain."""

import asyncio
import statistics
import time
from collections import Counter

import grpc
import numpy as np
import psutil

import neurond
from tests.server.samples import X, Y, build_predict_request, populate_store

# Large enough that the server is the bottleneck, and not the client on the same machine.
WIDE_SPEC = neurond.MLP(hidden=(512, 512), epochs=1, members=1, encoding="standard", validation=0)
SERIALIZED_REQUEST = build_predict_request("wide", np.tile(X, (10, 1))).SerializeToString()


async def measure_throughput(predict, duration_seconds):
    """Return the calls per second that 4 closed-loop callers achieve."""

    async def count_calls(end_time):
        call_count = 0
        while time.monotonic() < end_time:
            await predict(SERIALIZED_REQUEST)
            call_count += 1
        return call_count

    await predict(SERIALIZED_REQUEST)
    end_time = time.monotonic() + duration_seconds
    call_counts = await asyncio.gather(*(count_calls(end_time) for _ in range(4)))
    return sum(call_counts) / duration_seconds


async def send_open_loop_load(predict, calls_per_second, duration_seconds, server_process):
    """Send calls at a fixed rate. Return the count of each status code, and samples of the server's RSS in bytes."""
    status_counts = Counter()
    rss_samples = []

    async def send_call():
        status_code = await predict(SERIALIZED_REQUEST).code()
        status_counts[status_code.name] += 1

    start_time = time.monotonic()
    async with asyncio.TaskGroup() as task_group:
        for call_index in range(int(calls_per_second * duration_seconds)):
            await asyncio.sleep(start_time + call_index / calls_per_second - time.monotonic())
            task_group.create_task(send_call())
            if call_index % 10 == 0:
                rss_samples.append(server_process.memory_info().rss)
    return status_counts, rss_samples


def test_overload_rejects_excess_calls_without_memory_growth(client, start_server, tmp_path, model_name, soak):
    model = client.train(model_name, X, Y, spec=WIDE_SPEC)
    client.export_model(model.reference, tmp_path / "wide")
    populate_store(tmp_path / "store", wide=(tmp_path / "wide").read_bytes())
    # Reaching the default limit takes several seconds of overload.
    server = start_server() if soak else start_server("--max-calls", 8)
    measurement_seconds = 10 if soak else 0.5
    overload_seconds = 600 if soak else 1.5
    overload_factor = 2 if soak else 4  # a short measurement on a busy machine may underestimate the throughput

    async def overload_server():
        async with grpc.aio.insecure_channel(server.address) as channel:
            predict = channel.unary_unary("/neurond.v1.ModelService/Predict")
            throughput = await measure_throughput(predict, measurement_seconds)
            status_counts, rss_samples = await send_open_loop_load(
                predict, overload_factor * throughput, overload_seconds, psutil.Process(server.process.pid)
            )
            return throughput, status_counts, rss_samples

    throughput, status_counts, rss_samples = asyncio.run(overload_server())
    quarter_length = len(rss_samples) // 4
    second_quarter_mib = statistics.median(rss_samples[quarter_length : 2 * quarter_length]) / 2**20
    last_quarter_mib = statistics.median(rss_samples[-quarter_length:]) / 2**20
    print(
        f"sustainable {throughput:.0f} calls/s; {dict(status_counts)}; "
        f"{second_quarter_mib:.0f} MiB in the second quarter, {last_quarter_mib:.0f} in the last"
    )
    assert status_counts.keys() == {"OK", "RESOURCE_EXHAUSTED"}
    assert last_quarter_mib < 1.1 * second_quarter_mib
    assert server.create_client().predict("wide", X).version == 1
