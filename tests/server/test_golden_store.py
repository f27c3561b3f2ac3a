"""A store in format 1 must open in every later release. Never regenerate its files to make a test pass."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import neurond

DATA_DIRECTORY = Path(__file__).parents[1] / "data"
GOLDEN_STORE = DATA_DIRECTORY / "golden/store"
RECORD = {"sepal_length": 6.3, "sepal_width": 2.9, "petal_length": 5.6, "petal_width": 1.8}
EXPECTED_PROBABILITIES = {
    "iris@staging": [0.31327856, 0.33645311, 0.35026830],
    "iris": [0.31827664, 0.17528975, 0.50643361],
    "iris:4": [0.31609720, 0.17823720, 0.50566560],
}


@pytest.fixture
def store_directory(tmp_path):
    return shutil.copytree(GOLDEN_STORE, tmp_path / "store")


@pytest.fixture
def golden_client(start_server, store_directory):
    # The default retention period would delete the golden job records.
    return start_server("--job-days", 36500, store=store_directory).create_client()


def read_keys(path):
    return set(json.loads(path.read_text()))


def test_golden_store_returns_recorded_answers_aliases_and_jobs(golden_client):
    for reference, expected in EXPECTED_PROBABILITIES.items():
        np.testing.assert_allclose(golden_client.predict(reference, [RECORD]).probabilities[0], expected, rtol=1e-4)
    aliases = {model.version: model.aliases for model in golden_client.list_models("iris")}
    assert aliases == {2: ("staging",), 3: ("live",), 4: ()}

    job_ids = [job.id for job in golden_client.list_jobs()]
    assert job_ids == ["failed", "update", "train-3", "train-2", "train-1"]
    assert golden_client.get_job("update").model.parent == "iris:3"
    assert isinstance(golden_client.get_job("failed").error, neurond.InvalidDataError)


def test_golden_store_accepts_writes_and_keeps_its_field_names(golden_client, store_directory):
    golden_client.rollback("iris")
    model = golden_client.update("iris", DATA_DIRECTORY / "iris.csv", request_id="new")
    assert (model.version, model.parent) == (5, "iris:2")

    assert read_keys(store_directory / "models/iris/head.json") == read_keys(GOLDEN_STORE / "models/iris/head.json")
    assert read_keys(store_directory / "jobs/new.json") == read_keys(GOLDEN_STORE / "jobs/update.json")
