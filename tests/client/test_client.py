"""Tests that run against both `Client` and `AsyncClient`."""

import asyncio
import subprocess
import sys
import time
from collections import ChainMap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pandas as pd
import polars as pl
import pytest

import neurond
from neurond.transport.endpoint import Endpoint, is_local_address
from neurond.v1 import service_pb2_grpc
from tests.server.samples import (
    FAST_SPEC,
    LONG_RUNNING_SPEC,
    SMALL_MLP_OPTIONS,
    X,
    Y,
    have_equal_weights,
    wait_until_running,
)
from tests.support.servers import find_free_port

IRIS_PATH = Path(__file__).parents[1] / "data/iris.csv"
RPC_DELAY_SECONDS = 0.4


class BlockingAdapter:
    """Gives an `AsyncClient` the interface of a `Client`, so that 1 test covers both."""

    def __init__(self, client, runner):
        self._client = client
        self._runner = runner

    def __getattr__(self, name):
        return lambda *args, **kwargs: self._runner.run(getattr(self._client, name)(*args, **kwargs))

    def watch_job(self, job_id):
        async def collect_states():
            return [job async for job in self._client.watch_job(job_id)]

        return self._runner.run(collect_states())


class DelayingProxy:
    """A servicer that forwards each request to `stub` after a delay, and lists 1 item per page."""

    def __init__(self, stub):
        self._stub = stub
        self.delay_seconds = RPC_DELAY_SECONDS
        self.upload_delay_seconds = 0

    def __getattr__(self, rpc_name):
        def forward_request(request, context):
            time.sleep(self.upload_delay_seconds if rpc_name == "UploadDataset" else self.delay_seconds)
            if hasattr(request, "page_size"):
                request.page_size = 1
            return getattr(self._stub, rpc_name)(request)

        return forward_request


@pytest.fixture(params=["blocking", "asyncio"])
def create_client(request):
    clients = []

    def create_client(*args, **options):
        if request.param == "blocking":
            clients.append(neurond.Client(*args, **options))
        else:
            clients.append(BlockingAdapter(neurond.AsyncClient(*args, **options), runner))
        return clients[-1]

    with asyncio.Runner() as runner:
        yield create_client
        for client in clients:
            client.close()


@pytest.fixture
def sdk(create_client, server):
    return create_client(server.address)


@pytest.fixture
def proxy(stub):
    proxy = DelayingProxy(stub)
    with ThreadPoolExecutor(4) as executor:
        proxy_server = grpc.server(executor)
        service_pb2_grpc.add_ModelServiceServicer_to_server(proxy, proxy_server)
        proxy.address = f"127.0.0.1:{proxy_server.add_insecure_port('127.0.0.1:0')}"
        proxy_server.start()
        yield proxy
        proxy_server.stop(grace=None).wait()


@pytest.fixture(scope="module")
def iris_model(client):
    return client.train("sdk-iris", IRIS_PATH, target="species", spec=neurond.MLP(epochs=200, **SMALL_MLP_OPTIONS))


@pytest.fixture(scope="module")
def timeout_models(client):
    """Creates a model for each method that sends several RPCs."""
    for _ in range(2):
        client.train("timeout-mlp", IRIS_PATH, target="species", spec=FAST_SPEC)
    client.predict("timeout-mlp", IRIS_PATH)  # A first prediction is slow enough to exceed the timeout by itself.
    client.train("timeout-autoencoder", X, spec=neurond.Autoencoder(code_size=2, epochs=1))
    client.train("timeout-elman", pd.DataFrame({"y": np.sin(np.arange(100))}), spec=neurond.Elman(epochs=1))


def test_unknown_argument_raises_type_error(sdk, model_name):
    with pytest.raises(TypeError, match="traget"):
        sdk.train(model_name, IRIS_PATH, traget="species")


def test_model_lifecycle(sdk, model_name, tmp_path):
    first = sdk.train(model_name, X, Y, spec=FAST_SPEC)
    assert (first.version, first.aliases, first.spec.epochs, len(first.history)) == (1, ("live",), 5, 5)
    second = sdk.update(f"{model_name}@live", X[:50], Y[:50])
    assert (second.version, second.parent, second.promoted) == (2, f"{model_name}:1", True)
    assert sdk.predict(model_name, X).version == 2
    assert sdk.rollback(model_name) == 1
    assert sdk.predict(model_name, X).version == 1

    path = tmp_path / "model.safetensors"
    assert sdk.set_alias(second.reference, "stable") == 2
    assert sdk.export_model(f"{model_name}@stable", path) == 2
    assert sdk.import_model(model_name, path, promote=False).aliases == ()
    assert have_equal_weights(sdk.get_weights(f"{model_name}:3"), sdk.get_weights(f"{model_name}:2"))
    actual_aliases = [(model.version, model.aliases) for model in sdk.list_models(model_name)]
    assert actual_aliases == [(1, ("live",)), (2, ("stable",)), (3, ())]

    sdk.remove_alias(model_name, "stable")
    assert sdk.delete_model(f"{model_name}:2") == [2]
    assert sdk.prune(model_name, keep=0) == [3]
    assert sdk.delete_model(model_name, all_versions=True) == [1]
    with pytest.raises(neurond.NotFoundError, match=model_name):
        sdk.predict(model_name, X)


def test_promote_if_better_reports_comparison(sdk, model_name):
    sdk.train(model_name, X, Y, spec=FAST_SPEC)
    worse_model = sdk.train(model_name, X, 1 - Y, spec=FAST_SPEC, validation_data=(X, Y), promote="if_better")
    assert (worse_model.promoted, worse_model.comparison.live_version) == (False, 1)
    assert worse_model.comparison.candidate > worse_model.comparison.live


def test_background_job_can_be_awaited_watched_canceled_and_listed(sdk, model_name):
    fast_job = sdk.submit(model_name, X, Y, spec=FAST_SPEC)
    assert sdk.wait_job(fast_job.id).reference == f"{model_name}:1"
    assert [job.state for job in sdk.watch_job(fast_job.id)] == ["succeeded"]
    slow_job = sdk.submit(model_name, X, Y, spec=LONG_RUNNING_SPEC)
    assert sdk.cancel_job(slow_job.id).state == "cancelled"
    with pytest.raises(neurond.CancelledError):
        sdk.wait_job(slow_job.id)
    assert [job.id for job in sdk.list_jobs(model_name)] == [slow_job.id, fast_job.id]
    assert [job.id for job in sdk.list_jobs(model_name, limit=1)] == [slow_job.id]


def test_progress_bar_is_hidden_in_a_pipe_unless_requested(sdk, model_name, capfd):
    sdk.train(model_name, X, Y, spec=LONG_RUNNING_SPEC, max_seconds=0.3)
    assert capfd.readouterr() == ("", "")
    sdk.train(model_name, X, Y, spec=LONG_RUNNING_SPEC, max_seconds=0.6, progress=True)
    assert "loss" in capfd.readouterr().err


def test_failed_progress_poll_does_not_cancel_the_job(start_server):
    # The Train call takes the only slot, so every poll for progress fails with BusyError.
    with neurond.Client(start_server("--max-calls", 1).address) as limited_client:
        model = limited_client.train("sample", X, Y, spec=LONG_RUNNING_SPEC, max_seconds=1, progress=True)
    assert model.stop_reason == "max_seconds"


def test_canceling_the_task_cancels_the_job(server, client, model_name):
    async def start_and_cancel_training():
        async with neurond.AsyncClient(server.address) as async_client:
            task = asyncio.create_task(
                async_client.train(model_name, X, Y, spec=LONG_RUNNING_SPEC, request_id=model_name, progress=True)
            )
            await asyncio.to_thread(wait_until_running, client, model_name)
            task.cancel()
            return [job async for job in async_client.watch_job(model_name)][-1]

    assert asyncio.run(start_and_cancel_training()).state == "cancelled"


CALLS_WITH_2_RPCS = {
    "predict": lambda sdk: sdk.predict("timeout-mlp", IRIS_PATH),
    "evaluate": lambda sdk: sdk.evaluate("timeout-mlp", IRIS_PATH),
    "explain": lambda sdk: sdk.explain("timeout-mlp", IRIS_PATH),
    "decode": lambda sdk: sdk.decode("timeout-autoencoder", np.zeros((1, 2))),
    "forecast": lambda sdk: sdk.forecast("timeout-elman", pd.DataFrame({"y": np.sin(np.arange(100))})),
    "list_models": lambda sdk: sdk.list_models("timeout-mlp"),
    "list_jobs": lambda sdk: sdk.list_jobs("timeout-mlp"),
    "submit": lambda sdk: sdk.submit("timeout-child", IRIS_PATH, parent="timeout-mlp"),
}


@pytest.mark.usefixtures("timeout_models")
@pytest.mark.parametrize("method_name", CALLS_WITH_2_RPCS)
def test_timeout_covers_all_rpcs_of_a_call(create_client, proxy, method_name):
    """Each RPC alone is within the timeout."""
    sdk = create_client(proxy.address, timeout=1.9 * RPC_DELAY_SECONDS)
    with pytest.raises(neurond.DeadlineExceededError):
        CALLS_WITH_2_RPCS[method_name](sdk)


def test_predict_timeout_argument_covers_fetching_the_columns(create_client, proxy, iris_model):
    assert len(create_client(proxy.address).predict(iris_model.name, IRIS_PATH, timeout=60).values) == 150
    with pytest.raises(neurond.DeadlineExceededError):
        create_client(proxy.address).predict(iris_model.name, IRIS_PATH, timeout=1.9 * RPC_DELAY_SECONDS)


def test_timeout_excludes_upload(create_client, proxy, iris_model):
    proxy.delay_seconds = 0
    proxy.upload_delay_seconds = 3
    rows = np.ones((40_000, 4))
    labels = np.full(len(rows), "setosa")
    assert create_client(proxy.address, timeout=3).evaluate(iris_model.name, rows, labels).rows == len(rows)


def test_upload_is_idempotent_and_independent_of_memory_layout(sdk, model_name):
    rows = np.random.default_rng(0).normal(size=(70_000, 8)).astype(np.float32)
    labels = np.where(rows[:, 0] > 0, "yes", "no")
    spec = neurond.MLP(epochs=1, **SMALL_MLP_OPTIONS)
    for _ in range(2):
        model = sdk.train(model_name, rows, labels, spec=spec, request_id=model_name)
        assert (model.version, model.rows, model.classes) == (1, 70_000, ("no", "yes"))
    sdk.train(model_name, np.asfortranarray(rows.astype(">f4")), labels.tolist(), spec=spec)
    assert have_equal_weights(sdk.get_weights(f"{model_name}:1"), sdk.get_weights(f"{model_name}:2"))


def test_uploaded_records_keep_their_types(client, model_name):
    records = [
        {"size": np.float64(index % 9), "color": "abc"[index % 3] * 9, "y": np.int64(index % 2)}
        for index in range(30_000)
    ]
    model = client.train(model_name, records, target="y", spec=neurond.MLP(epochs=1, **SMALL_MLP_OPTIONS))
    assert (model.rows, repr(model.classes)) == (30_000, "(0, 1)")


@pytest.mark.parametrize(
    "classes", [("no", "yes"), (False, True), (1, 2), (-1, 1), ("007", "08"), ("否", "是")], ids=repr
)
def test_labels_round_trip_with_their_type(client, model_name, classes):
    client.train(model_name, X, [classes[index] for index in Y], spec=FAST_SPEC)
    answer = client.predict(model_name, X)
    assert repr(answer.classes.tolist()) == repr(list(classes))
    assert repr(sorted(set(answer.values.tolist()))) == repr(list(classes))


FRAME_CONVERTERS = {
    "pandas": lambda frame: frame,
    "polars": lambda frame: pl.DataFrame(frame.to_dict("list")),
    "path": lambda frame: IRIS_PATH,
    "array": lambda frame: frame.to_numpy(),
    "objects": lambda frame: frame.to_numpy(object),
    "subclass": lambda frame: type("Frame", (pd.DataFrame,), {})(frame.iloc[:, ::-1]),
    "lists": lambda frame: frame.to_numpy().tolist(),
    "records": lambda frame: frame.to_dict("records"),
    "mappings": lambda frame: [ChainMap(record) for record in frame.to_dict("records")],
    "columns": lambda frame: frame.to_dict("list"),
    "series": lambda frame: dict(frame.items()),
}


@pytest.mark.parametrize("form", FRAME_CONVERTERS)
def test_input_forms_produce_equal_predictions(client, iris_model, form):
    frame = pd.read_csv(IRIS_PATH).drop(columns="species")
    expected = client.predict(iris_model.name, frame.to_numpy()).probabilities
    actual = client.predict(iris_model.name, FRAME_CONVERTERS[form](frame)).probabilities
    np.testing.assert_array_equal(actual, expected)


def test_predict_accepts_a_single_record(client, iris_model):
    assert client.predict(iris_model.name, pd.read_csv(IRIS_PATH).iloc[0].to_dict()).values.tolist() == ["setosa"]


@pytest.mark.parametrize("rows", [[[5, None, 1, 0]], np.ma.masked_equal([[5, 9, 1, 0]], 9)], ids=["None", "masked"])
def test_none_and_masked_cells_are_missing_values(client, iris_model, rows):
    assert "row 0, column 'sepal_width': the value is missing" in client.predict(iris_model.name, rows).warnings[0]


@pytest.mark.parametrize(
    ("rows", "expected_message"),
    [
        ([[1, 2, 3, 4], [1]], "same length"),
        ([{"a": 1}, [1]], "row 1: expected a record like the first row, not a list"),
        ([{"a": object()}], "cannot be sent"),
        ({"sepal_length": [1, 2], "sepal_width": [1]}, "has 1 rows"),
        (np.ones((1, 4), complex), "complex"),
        (np.ones((1, 3)), "4 columns"),
        ({}, "no rows"),
        (None, "NoneType"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_rows_raise_and_the_next_call_succeeds(sdk, iris_model, rows, expected_message):
    with pytest.raises(neurond.InvalidDataError, match=expected_message):
        sdk.predict(iris_model.name, rows)
    assert sdk.predict(iris_model.name, [[5, 3, 1.4, 0.2]]).values.tolist() == ["setosa"]


def test_local_model_matches_server(sdk, iris_model, tmp_path):
    name = iris_model.name
    path = tmp_path / "model.safetensors"
    sdk.export_model(name, path)
    local_model = neurond.load(path)
    assert_equal = np.testing.assert_array_equal
    assert_equal(local_model.predict(IRIS_PATH).probabilities, sdk.predict(name, IRIS_PATH).probabilities)
    assert_equal(local_model.explain(IRIS_PATH).attributions, sdk.explain(name, IRIS_PATH).attributions)
    assert local_model.evaluate(IRIS_PATH).metrics == sdk.evaluate(name, IRIS_PATH).metrics
    assert have_equal_weights(local_model.get_weights(), sdk.get_weights(name))


def test_failed_export_leaves_existing_file_unchanged(sdk, model_name, tmp_path):
    path = tmp_path / "model.safetensors"
    path.write_text("old")
    with pytest.raises(neurond.NotFoundError):
        sdk.export_model(model_name, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_export_follows_symlink_and_keeps_file_mode(sdk, iris_model, tmp_path):
    target = tmp_path / "target"
    target.touch(mode=0o600)
    link = tmp_path / "link"
    link.symlink_to(target)
    sdk.export_model(iris_model.name, link)
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert neurond.load(target).summary.metrics == iris_model.metrics


def test_call_without_server_raises_unavailable_error(create_client):
    sdk = create_client(f"127.0.0.1:{find_free_port()}")
    with pytest.raises(neurond.UnavailableError):
        sdk.list_models()
    with pytest.raises(neurond.UnavailableError):
        sdk.predict("any", X, timeout=5)


def test_call_after_close_raises_failed_precondition_error(sdk, iris_model):
    sdk.predict(iris_model.name, X)
    sdk.close()
    with pytest.raises(neurond.FailedPreconditionError, match="closed"):
        sdk.list_models()
    with pytest.raises(neurond.FailedPreconditionError, match="closed"):
        sdk.predict(iris_model.name, X)


def test_blocking_client_works_inside_an_event_loop(client, iris_model):
    async def run_notebook_cell():
        return client.predict(iris_model.name, X)

    assert asyncio.run(run_notebook_cell()).version == 1


@pytest.mark.parametrize("address", ["127.0.0.1:1", "localhost:1", "[::1]:1", "dns:///localhost:1", "unix:/a"])
def test_loopback_and_unix_addresses_are_local(address):
    assert is_local_address(address)


@pytest.mark.parametrize(
    "address",
    ["server.invalid:1", "localhost.invalid:1", "ipv4:127.0.0.1:1,192.0.2.1:1", "localhost:1, server.invalid:1"],
)
def test_token_for_remote_address_requires_tls_or_plaintext_token(address):
    """An `Endpoint` only stores settings. It opens no connection."""
    with pytest.raises(neurond.InvalidArgumentError, match="clear text"):
        Endpoint(address, None, "secret", tls=False, plaintext_token=False)
    assert Endpoint(address, None, "secret", tls=False, plaintext_token=True).metadata


def test_import_does_not_load_heavy_modules():
    code = """
import sys, neurond
neurond.Spelling(decimal=",")
assert not {"numpy", "grpc"} & set(sys.modules)
neurond.Client, neurond.AsyncClient, neurond.MLP()
from neurond.readers.options import ReadOptions
from neurond.readers.sources import read_labeled_rows
read_labeled_rows([[1, "a"]], ["b"], ReadOptions(purpose="training"))
assert not {"numba", "pyarrow", "neurond_server"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
