"""Batching, chunking and reconnecting do not change the result of a predict call."""

import asyncio
import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import neurond
from neurond_models.versions.version import Version
from tests.server.samples import FAST_SPEC, X, Y, populate_store
from tests.support.servers import find_free_port

PENGUINS = pd.read_csv(Path(__file__).parents[2] / "data/penguins.csv")
RECORDS = PENGUINS.drop(columns="species").to_dict("records")
LARGE_X = np.tile(X, (1000, 1))

# Each call is (model, data, strict).
VALID_CALLS = [
    *(("numbers", X[index : index + 1 + index % 3].astype("fd"[index % 2]), False) for index in range(90)),
    *(("penguins", RECORDS[index : index + 1 + index % 3], False) for index in range(90)),
    *(("penguins", {name: [value] for name, value in record.items()}, False) for record in RECORDS[:9]),
]
WARNING_AND_ERROR_CALLS = [
    (model, data, strict)
    for strict in (False, True)
    for model, data in [
        ("numbers", np.float32([X[0], [0, 1e6, 0, 0]])),
        ("numbers", np.float32([[np.inf, 0, 0, 0]])),
        ("numbers", X[:1, :3]),
        ("penguins", [RECORDS[0], RECORDS[1] | {"island": "Atlantis"}]),
        ("penguins", [RECORDS[0] | {"body_mass_g": "heavy"}]),
        ("penguins", [{"island": "Dream"}]),
        ("absent", X[:1]),
        ("../x", X[:1]),
    ]
]
MIXED_CALLS = VALID_CALLS[::2] + WARNING_AND_ERROR_CALLS + VALID_CALLS[1::2]


@pytest.fixture(scope="module", autouse=True)
def version_path(client, tmp_path_factory):
    """Train "numbers" and "penguins" on the shared server, and return the path of the exported "numbers"."""
    path = tmp_path_factory.mktemp("predict-stream") / "numbers.safetensors"
    client.export_model(client.train("numbers", X, Y, spec=FAST_SPEC).reference, path)
    client.train("penguins", PENGUINS, target="species", spec=neurond.MLP(epochs=5, members=2))
    return path


@pytest.fixture
def start_dedicated_server(start_server, version_path, tmp_path):
    """Return a function that starts a server with the model "numbers", always on the same port."""
    populate_store(tmp_path / "store", numbers=version_path.read_bytes())
    port = find_free_port()
    return lambda: start_server("--port", port)


@contextlib.contextmanager
def pause_server(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


def to_comparable(result):
    if isinstance(result, Exception):
        return repr(result)
    return result.values.tolist(), result.probabilities.tobytes(), result.classes.tolist(), result.warnings


def predict_or_return_error(client, model, data, strict):
    try:
        return client.predict(model, data, strict=strict)
    except neurond.NeurondError as error:
        return error


def predict_in_tasks(server, calls):
    async def run_calls():
        async with neurond.AsyncClient(server.address) as client:
            await client.list_models("numbers")
            coroutines = (client.predict(model, data, strict=strict) for model, data, strict in calls)
            return await asyncio.gather(*coroutines, return_exceptions=True)

    return asyncio.run(run_calls())


def predict_in_threads(server, calls):
    with neurond.Client(server.address) as client, ThreadPoolExecutor(32) as pool:
        return list(pool.map(lambda call: predict_or_return_error(client, *call), calls))


@pytest.mark.parametrize("calls", [VALID_CALLS, MIXED_CALLS], ids=["valid", "mixed"])
@pytest.mark.parametrize("predict_concurrently", [predict_in_tasks, predict_in_threads])
def test_concurrent_calls_match_sequential_calls_bitwise(server, client, predict_concurrently, calls):
    actual = [to_comparable(result) for result in predict_concurrently(server, calls)]
    expected = [to_comparable(predict_or_return_error(client, *call)) for call in calls]
    assert actual == expected


def test_calls_beyond_message_limit_are_all_answered(server, client):
    answers = predict_in_tasks(server, [("numbers", row[None], False) for row in LARGE_X[:5000]])
    expected = client.predict("numbers", LARGE_X[:5000]).probabilities
    np.testing.assert_array_equal([answer.probabilities[0] for answer in answers], expected)


@pytest.mark.parametrize("outlier_indices", [[], [3, 150_000], range(0, len(LARGE_X), 1000)], ids=len)
def test_chunked_predict_matches_single_call(client, version_path, outlier_indices):
    data = LARGE_X.copy()
    data[outlier_indices, 1] = 1e6
    expected = Version.from_bytes(version_path.read_bytes()).predict(data)
    assert to_comparable(client.predict("numbers", data)) == to_comparable(expected)


def test_multithreaded_local_predict_matches_single_thread(client, model_name, tmp_path):
    path = tmp_path / "version.safetensors"
    client.train(model_name, X, Y, spec=neurond.MLP(hidden=(128, 128), members=1, epochs=1, encoding="standard"))
    client.export_model(model_name, path)
    data = LARGE_X[:5001].copy()
    data[[1, 5000], 1] = 1e6
    expected = Version.from_bytes(path.read_bytes()).predict(data)
    assert to_comparable(neurond.load(path).predict(data)) == to_comparable(expected)


def test_error_in_later_chunk_reports_row_index_of_input(client):
    records = RECORDS * 30
    records[10_000:10_002] = [RECORDS[0] | {"island": "Atlantis"}] * 2
    with pytest.raises(neurond.InvalidDataError, match=r"^row 10000, column 'island'.*; row 10001, column 'island'"):
        client.predict("penguins", records, strict=True)


@pytest.mark.parametrize("alias_suffix", ["", "@live"])
def test_chunked_predict_uses_one_version_while_alias_moves(client, model_name, alias_suffix):
    expected_by_version = {}
    for labels in (Y, 1 - Y):
        version = client.train(model_name, X, labels, spec=FAST_SPEC).version
        expected_by_version[version] = client.predict(model_name, X).values
    stop_event = threading.Event()

    def toggle_alias():
        while not stop_event.is_set():
            client.rollback(model_name)
            client.set_alias(f"{model_name}:2")

    with ThreadPoolExecutor() as pool:
        toggle_future = pool.submit(toggle_alias)
        try:
            answers = [client.predict(model_name + alias_suffix, LARGE_X) for _ in range(10)]
        finally:
            stop_event.set()
        toggle_future.result()
    for answer in answers:
        np.testing.assert_array_equal(answer.values, np.tile(expected_by_version[answer.version], 1000))


def test_timeout_and_cancellation_affect_only_their_call(start_dedicated_server):
    async def run_scenario(server):
        async with neurond.AsyncClient(server.address) as client:
            expected = to_comparable(await client.predict("numbers", X[2:3]))
            blocking_client = server.create_client()
            with pause_server(server):
                expiring_task = asyncio.create_task(client.predict("numbers", X[0:1], timeout=0.05))
                cancelled_task = asyncio.create_task(client.predict("numbers", X[1:2]))
                surviving_task = asyncio.create_task(client.predict("numbers", X[2:3], timeout=60))
                with pytest.raises(neurond.DeadlineExceededError):
                    await expiring_task
                cancelled_task.cancel()
                for data in (X[:1], LARGE_X, pd.DataFrame(X)):
                    with pytest.raises(neurond.DeadlineExceededError):
                        blocking_client.predict("numbers", data, timeout=0.05)
            assert to_comparable(await surviving_task) == expected
            assert to_comparable(blocking_client.predict("numbers", X[2:3])) == expected

    asyncio.run(run_scenario(start_dedicated_server()))


def test_calls_in_flight_are_retried_after_server_restart(start_dedicated_server):
    async def run_scenario(server):
        async with neurond.AsyncClient(server.address) as client:
            blocking_client = server.create_client()
            inputs = [X[:1], LARGE_X]
            expected = [to_comparable(await client.predict("numbers", data)) for data in inputs]
            assert [to_comparable(blocking_client.predict("numbers", data)) for data in inputs] == expected
            server.process.send_signal(signal.SIGSTOP)
            in_flight = asyncio.gather(
                *(client.predict("numbers", data) for data in inputs),
                *(asyncio.to_thread(blocking_client.predict, "numbers", data) for data in inputs),
            )
            await asyncio.sleep(0.1)
            server.process.kill()
            await asyncio.to_thread(server.process.wait)
            await asyncio.to_thread(start_dedicated_server)
            assert list(map(to_comparable, await in_flight)) == expected * 2

    asyncio.run(run_scenario(start_dedicated_server()))


def test_close_fails_pending_calls(start_dedicated_server):
    async def run_scenario(server):
        client = neurond.AsyncClient(server.address)
        blocking_client = server.create_client()
        await client.list_models()
        with pause_server(server):
            pending_calls = asyncio.gather(
                client.predict("numbers", X),
                asyncio.to_thread(blocking_client.predict, "numbers", X),
                return_exceptions=True,
            )
            await asyncio.sleep(0.1)
            await client.close()
            blocking_client.close()
            return await pending_calls

    errors = asyncio.run(run_scenario(start_dedicated_server()))
    assert [str(error) for error in errors] == ["the client is closed"] * 2
