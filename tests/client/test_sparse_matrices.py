"""SciPy's sparse matrices through every interface. Their width would need terabytes if they were made dense."""

import asyncio
import json
from pathlib import Path

import grpc
import numpy as np
import pytest
from click.testing import CliRunner
from scipy import sparse

import neurond
from neurond.cli import neurond as neurond_command
from neurond.methods.registry import fetch_version
from neurond.protocol import data_codec
from neurond.sklearn import NeurondClassifier, NeurondRegressor
from neurond.v1 import data_pb2
from neurond.v1 import service_pb2 as pb
from neurond_models.onnx.export import export_onnx

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "data/golden/sparse-matrix"
COLUMN_COUNT = 2**30
FAST_OPTIONS = {"members": 1, "epochs": 20}


def make_documents(row_count, seed=0, row_length=8):
    """Return rows of random words, 3 of which depend on the class, and their labels."""
    rng = np.random.default_rng(seed)
    labels = np.arange(row_count) % 2
    words = rng.integers(40, 400, (row_count, row_length))
    words[:, :3] = rng.integers(20, size=(row_count, 3)) + 20 * labels[:, None]
    indices = (np.arange(row_count).repeat(row_length), words.ravel() * (COLUMN_COUNT // 400))
    return sparse.coo_array((np.ones(words.size), indices), (row_count, COLUMN_COUNT)).tocsr(), labels


TEST_ROWS, TEST_LABELS = make_documents(100, seed=1)


@pytest.fixture(scope="module")
def model(client):
    return client.train("sparse-documents", *make_documents(300), spec=neurond.MLP(members=2, epochs=20))


def test_model_describes_matrix_and_generalizes(client, model):
    assert (model.columns[0].name, model.columns[0].sparse_column_count) == ("sparse_matrix", COLUMN_COUNT)
    assert model.parameters < 100_000
    assert client.evaluate(model.reference, TEST_ROWS, TEST_LABELS).metrics["accuracy"] > 0.95


def test_promotion_compares_versions_on_sparse_validation_data(client, model):
    rows, labels = make_documents(100)
    arguments = {"validation_data": (TEST_ROWS, TEST_LABELS), "promote": "if_better"}
    assert not client.train(model.name, rows, 1 - labels, spec=neurond.MLP(**FAST_OPTIONS), **arguments).promoted


def test_every_format_and_interface_gives_identical_answers(server, client, model, tmp_path):
    expected = client.predict(model.reference, TEST_ROWS).probabilities
    client.export_model(model.reference, tmp_path / "model.safetensors")
    sparse.save_npz(tmp_path / "rows.npz", TEST_ROWS.tocoo())
    # Each value is split into 2 entries, in descending order of the columns.
    halves = (TEST_ROWS.data[::-1].repeat(2) / 2, TEST_ROWS.indices[::-1].repeat(2))
    unordered = sparse.csr_matrix((*halves, 2 * (TEST_ROWS.nnz - TEST_ROWS.indptr[::-1])), TEST_ROWS.shape)[::-1]
    local_model = neurond.load(tmp_path / "model.safetensors")
    for rows in (unordered, TEST_ROWS.todok(), TEST_ROWS.tolil(), TEST_ROWS.astype(np.int8), tmp_path / "rows.npz"):
        np.testing.assert_array_equal(client.predict(model.reference, rows).probabilities, expected)
        np.testing.assert_array_equal(local_model.predict(rows).probabilities, expected)
    assert local_model.predict(TEST_ROWS[:0]).probabilities.shape == (0, 2)
    assert unordered.nnz == 2 * TEST_ROWS.nnz

    async def predict_each_row():
        async with neurond.AsyncClient(server.address) as async_client:
            return await asyncio.gather(*(async_client.predict(model.reference, row) for row in TEST_ROWS[:9]))

    answers = asyncio.run(predict_each_row())
    np.testing.assert_array_equal(np.concatenate([answer.probabilities for answer in answers]), expected[:9])


def test_large_matrix_is_uploaded_and_predicted_in_chunks(client, model, model_name):
    rows, labels = make_documents(4000, row_length=50)
    rows = sparse.vstack([sparse.csr_array((3, COLUMN_COUNT)), rows])
    labels = np.r_[0, 0, 0, labels]
    assert client.train(model_name, rows, labels, spec=neurond.MLP(members=1, epochs=4)).metrics["accuracy"] > 0.9
    answer = client.predict(model_name, rows)
    np.testing.assert_array_equal(answer.probabilities[-5:], client.predict(model_name, rows[-5:]).probabilities)
    assert client.evaluate(model_name, rows, labels).metrics["accuracy"] == np.mean(answer.values == labels)


def test_command_line_trains_updates_predicts_and_reports(server, model_name, tmp_path):
    def run_command(*arguments):
        environment = {"NEUROND_SERVER": server.address}
        result = CliRunner().invoke(neurond_command, list(map(str, arguments)), None, environment, False)
        assert result.exit_code == 0, result.output
        return result.stdout

    rows_path = tmp_path / f"{model_name}.npz"
    sparse.save_npz(rows_path, TEST_ROWS)
    np.save(tmp_path / "labels.npy", TEST_LABELS)
    labeled_rows = (rows_path, "--labels", tmp_path / "labels.npy")
    for _ in range(2):
        assert "1,073,741,824 numbers" in run_command("train", *labeled_rows, "--members", 1, "--epochs", 30)
    run_command("update", model_name, *labeled_rows)
    assert "accuracy" in run_command("evaluate", model_name, *labeled_rows)
    assert len(run_command("predict", model_name, rows_path).splitlines()) == 101
    assert "layer0.weight" in run_command("weights", model_name)
    run_command("report", model_name, "-o", tmp_path / "report.html")


def test_estimators_take_sparse_rows_and_sample_weights(server):
    rows, labels = make_documents(400)
    flipped_labels = np.r_[labels[:150], 1 - labels[150:]]
    sample_weight = np.r_[np.ones(150), np.zeros(250)]
    classifier = NeurondClassifier(address=server.address, **FAST_OPTIONS).fit(rows, flipped_labels, sample_weight)
    assert classifier.score(TEST_ROWS, TEST_LABELS) > 0.9
    regressor = NeurondRegressor(address=server.address, **FAST_OPTIONS).fit(rows, 100.0 * labels)
    assert regressor.score(TEST_ROWS, 100.0 * TEST_LABELS) > 0.7


def test_unsupported_operations_are_refused_by_name(client, model, model_name):
    with pytest.raises(neurond.FailedPreconditionError, match=r"explain .* sparse matrix"):
        client.explain(model.reference, TEST_ROWS)
    with pytest.raises(neurond.FailedPreconditionError, match=r"sparse matrix .* ONNX"):
        export_onnx(fetch_version(client, model.reference))
    with pytest.raises(neurond.InvalidSpecError, match="kind som does not train on a sparse matrix"):
        client.train(model_name, TEST_ROWS, spec=neurond.SOM())
    with pytest.raises(neurond.InvalidDataError, match="must be a sparse matrix or a numeric array"):
        client.predict(model.reference, {"x0": 1})


def test_stored_version_gives_recorded_answers():
    answer = neurond.load(GOLDEN_DIRECTORY / "model.safetensors").predict(GOLDEN_DIRECTORY / "rows.npz")
    np.testing.assert_allclose(answer.probabilities, json.loads((GOLDEN_DIRECTORY / "answers.json").read_text()), 1e-4)


def test_corrupt_scipy_matrix_is_rejected(client, model, tmp_path):
    arrays = {"format": "csc", "shape": (2, 2), "data": [1.0], "indices": [10**8], "indptr": [0, 1, 1]}
    np.savez(tmp_path / "rows.npz", **arrays)
    with pytest.raises(neurond.InvalidDataError, match="sparse matrix is invalid"):
        client.predict(model.reference, tmp_path / "rows.npz")


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"row_offsets": [0, 3]}, "row_offsets must ascend from 0 to the number of values, 2"),
        ({"row_offsets": [0, 2, 1, 2]}, "row_offsets must ascend"),
        ({"row_offsets": []}, "row_offsets must ascend"),
        ({"row_offsets": [0.0, 2.0]}, "row_offsets must be integers"),
        ({"column_indices": [0, COLUMN_COUNT]}, f"column index {COLUMN_COUNT} is outside"),
        ({"column_indices": [-1, 0]}, "column index -1 is outside"),
        ({"column_indices": [4, 4]}, "row 0: .* must ascend strictly"),
        ({"column_indices": [4]}, "1 column_indices for 2 values"),
        ({"values": ["a", "b"]}, "values must be real numbers"),
        ({"values": [1, 1e300]}, "row 0, column 'x7': inf is outside"),
    ],
)
def test_server_rejects_invalid_message(stub, model, changes, expected_message):
    arrays = {"row_offsets": [0, 2], "column_indices": [4, 7], "values": [1.0, 2.0]} | changes
    fields = {name: data_codec.encode_array(np.array(values), raw=False) for name, values in arrays.items()}
    data = data_pb2.Data(sparse_matrix=data_pb2.SparseMatrix(column_count=COLUMN_COUNT, **fields))
    with pytest.raises(grpc.RpcError, match=expected_message) as error:
        stub.Predict(pb.PredictRequest(model=model.reference, data=data))
    assert error.value.code() == grpc.StatusCode.INVALID_ARGUMENT
