"""Long and large calls through nginx give the same results as direct calls."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pytest
from click.testing import CliRunner

import neurond
from neurond.cli import neurond as cli
from neurond.v1 import service_pb2_grpc
from tests.server.samples import FAST_SPEC, SMALL_MLP_OPTIONS, X, Y, have_equal_weights
from tests.support.nginx import DEFAULT_TIMEOUT_SECONDS, Nginx
from tests.support.servers import Server

ONE_EPOCH_SPEC = neurond.MLP(epochs=1, **SMALL_MLP_OPTIONS)


def create_dataset(row_count, column_count):
    rows = np.random.default_rng(0).normal(size=(row_count, column_count))
    return rows, (rows[:, 0] > 0).astype(np.int64)


@pytest.fixture(scope="module")
def blockable_server(tmp_path_factory):
    """Return a server, and the path of the file that blocks its store."""
    directory = tmp_path_factory.mktemp("blockable")
    lock_path = directory / "lock"
    command_prefix = [sys.executable, "-m", "tests.support.blockable_store", lock_path]
    flags = "--trainers", 1
    with Server(directory / "store", *flags, command_prefix=command_prefix, cwd=Path(__file__).parents[3]) as server:
        # Loading a kernel holds the GIL. On a busy machine that delays heartbeats beyond the lowered timeout.
        client = server.create_client()
        client.train("warmup", X, Y, spec=FAST_SPEC)
        client.evaluate("warmup", X, Y)
        client.explain("warmup", X)
        client.export_model("warmup", directory / "exported")
        yield server, lock_path


def test_calls_outlast_idle_timeout(connect_client, blockable_server, model_name, tmp_path, soak):
    server, lock_path = blockable_server
    client = server.create_client()
    version_path = tmp_path / "version.safetensors"
    client.export_model("warmup", version_path)
    base = client.import_model(f"{model_name}-base", version_path)
    names = {call: f"{model_name}-{call}" for call in ("wait_job", "train", "tune", "import")}
    with (
        Nginx(tmp_path, server.address, DEFAULT_TIMEOUT_SECONDS if soak else 2) as nginx,
        ThreadPoolExecutor(10) as pool,
    ):
        sdk = connect_client(nginx.address)
        lock_path.touch()
        job = sdk.submit(names["wait_job"], X, Y, spec=FAST_SPEC)
        futures = {
            "wait_job": pool.submit(sdk.wait_job, job.id),
            "train": pool.submit(sdk.train, names["train"], X, Y, spec=FAST_SPEC),
            "tune": pool.submit(sdk.tune, names["tune"], X, Y, spec=neurond.MLP(epochs=1, members=1), trials=1),
            "update": pool.submit(sdk.update, base, X, Y, promote=False),
            "import": pool.submit(sdk.import_model, names["import"], version_path),
            "export": pool.submit(sdk.export_model, base, tmp_path / "exported"),
            "weights": pool.submit(sdk.get_weights, base),
            "evaluate": pool.submit(sdk.evaluate, base, X, Y),
            "explain": pool.submit(sdk.explain, base, X),
            "predict": pool.submit(sdk.predict, base, X),
        }
        time.sleep(nginx.timeout_seconds + (15 if soak else 1))
        finished_calls = {name: future.exception() for name, future in futures.items() if future.done()}
        lock_path.unlink()
        assert not finished_calls
        results = {name: future.result() for name, future in futures.items()}
    assert [results[call].reference for call in names] == [f"{name}:1" for name in names.values()]
    assert results["update"].reference == f"{base.name}:2"
    assert (tmp_path / "exported").read_bytes() == version_path.read_bytes()
    assert have_equal_weights(results["weights"], client.get_weights(base))
    assert results["evaluate"].metrics == client.evaluate(base, X, Y).metrics
    np.testing.assert_array_equal(results["explain"].attributions, client.explain(base, X).attributions)
    np.testing.assert_array_equal(results["predict"].probabilities, client.predict(base, X).probabilities)


@pytest.mark.parametrize("row_count", [16_000, 50_000], ids=["inline", "uploaded"])
def test_datasets_exceed_size_limit(connect_client, client, server, nginx, model_name, row_count):
    """The inline rows are below the limit, but not together with their labels."""
    sdk = connect_client(nginx.address)
    rows, labels = create_dataset(row_count, 8)
    sdk.train(model_name, rows, labels, spec=ONE_EPOCH_SPEC)
    client.train(model_name, rows, labels, spec=ONE_EPOCH_SPEC)
    assert have_equal_weights(sdk.get_weights(f"{model_name}:1"), client.get_weights(f"{model_name}:2"))
    assert sdk.evaluate(model_name, rows, labels).metrics == client.evaluate(model_name, rows, labels).metrics


def test_version_file_exceeds_size_limit(connect_client, client, nginx, model_name, tmp_path):
    sdk = connect_client(nginx.address)
    path = tmp_path / "version.safetensors"
    client.train(model_name, X, Y, spec=neurond.MLP(epochs=1, **SMALL_MLP_OPTIONS | {"hidden": (600, 600)}))
    sdk.export_model(model_name, path)
    assert path.stat().st_size > 2**20
    assert sdk.import_model(model_name, path).version == 2
    assert have_equal_weights(sdk.get_weights(f"{model_name}:2"), client.get_weights(f"{model_name}:1"))


def test_predictions_exceed_size_limit(connect_client, client, nginx, model_name):
    sdk = connect_client(nginx.address)
    client.train(model_name, X, Y, spec=FAST_SPEC)
    rows = np.tile(X, (1500, 1))
    expected = client.predict(model_name, rows).probabilities
    np.testing.assert_array_equal(sdk.predict(model_name, rows).probabilities, expected)
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda chunk: sdk.predict(model_name, chunk), np.split(rows, 100)))
    np.testing.assert_array_equal(np.concatenate([answer.probabilities for answer in answers]), expected)


@pytest.mark.parametrize(("row_count", "text_length"), [(100, 25_000), (2, 1_200_000)])
def test_few_long_rows_exceed_size_limit(connect_client, client, nginx, model_name, row_count, text_length):
    records = [{"size": index % 7, "colour": "abc"[index % 3], "label": index % 2} for index in range(30)]
    client.train(model_name, records, target="label", spec=FAST_SPEC)
    records = [{"size": index, "colour": "a", "unused": "x" * text_length} for index in range(row_count)]
    records[-1]["colour"] = "unseen"
    actual = connect_client(nginx.address).predict(model_name, records)
    expected = client.predict(model_name, records)
    np.testing.assert_array_equal(actual.probabilities, expected.probabilities)
    assert actual.warnings == expected.warnings


def test_reset_evaluation_is_repeated(connect_client, client, stub, model_name):
    client.train(model_name, X, Y, spec=FAST_SPEC)

    class ResettingProxy(service_pb2_grpc.ModelServiceServicer):
        has_reset = False

        def Evaluate(self, request, context):
            if not self.has_reset:
                self.has_reset = True
                context.abort(grpc.StatusCode.INTERNAL, "RST_STREAM")
            return stub.Evaluate(request)

    with ThreadPoolExecutor(1) as pool:
        proxy = grpc.server(pool)
        service_pb2_grpc.add_ModelServiceServicer_to_server(ResettingProxy(), proxy)
        address = f"127.0.0.1:{proxy.add_insecure_port('127.0.0.1:0')}"
        proxy.start()
        try:
            assert connect_client(address).evaluate(model_name, X, Y).rows == len(X)
        finally:
            proxy.stop(None)


def test_command_line_exceeds_size_limit(client, nginx, model_name, tmp_path):
    path = tmp_path / "rows.csv"
    np.savetxt(path, np.column_stack(create_dataset(40_000, 4)), "%.9f", ",", header="a,b,c,d,y", comments="")
    for arguments in (
        ["train", path, "--name", model_name, "--target", "y", "--epochs", 1, "--members", 1, "--hidden", 8],
        ["predict", model_name, path],
    ):
        result = CliRunner().invoke(cli, list(map(str, arguments)), env={"NEUROND_SERVER": nginx.address})
        assert result.exit_code == 0, result.output
    assert len(result.stdout.splitlines()) == 40_001
