"""A store in format 2 must open in every later release.

`python -m tests.server.test_golden_format_2` wrote it. Never regenerate it to make a test pass.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import neurond

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "data/golden/format-2"
# The rows have a rare level, a value beyond the training range, and no time.
SALE_ROWS = [
    {"day": "2024-03-02", "shop": "rare", "price": 5},
    {"day": "2024-09-01", "shop": "north", "price": 15},
    {"shop": "south", "price": 5},
]
ROWS_BY_MODEL = {
    "sales": SALE_ROWS,
    "churn": [{"tenure": tenure} for tenure in (0, 2, 3, 4, 9)],
    "images": np.arange(128, dtype=np.uint8).reshape(2, 8, 8),
}


def generate_sales(rng, row_count=200):
    prices = rng.uniform(0, 10, row_count)
    return {
        "day": np.datetime64("2024-01-01") + np.arange(row_count),
        "shop": ["rare", *rng.choice(["north", "south"], row_count - 1).tolist()],
        "price": prices,
        "revenue": 3 * prices + 0.1 * np.arange(row_count),
    }


def compute_answers(client, name):
    answer = client.predict(name, ROWS_BY_MODEL[name])
    arrays = {"values": answer.values, "probabilities": answer.probabilities}
    return {field: array for field, array in arrays.items() if array is not None}


@pytest.fixture
def golden_client(start_server, tmp_path):
    store_directory = shutil.copytree(GOLDEN_DIRECTORY / "store", tmp_path / "store")
    return start_server("--job-days", 36500, store=store_directory).create_client()


def test_golden_store_returns_recorded_answers(golden_client):
    for name, expected_answers in json.loads((GOLDEN_DIRECTORY / "answers.json").read_text()).items():
        for field, actual in compute_answers(golden_client, name).items():
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(actual, expected_answers[field], rtol=1e-4, atol=1e-4, err_msg=name)
            else:
                assert actual.tolist() == expected_answers[field], name
    assert golden_client.get_job("churn-1").model.positive_class == "Churned"


def test_golden_store_keeps_its_alias_history_and_replay_samples(golden_client):
    assert [golden_client.rollback("churn") for _ in range(2)] == [2, 1]
    model = golden_client.update("churn", {"tenure": [8.0, 9.0] * 20, "status": ["Stayed"] * 40})
    assert (model.promoted, model.warnings) == (True, ())


def write_golden_store():
    GOLDEN_DIRECTORY.mkdir()
    store_directory = GOLDEN_DIRECTORY / "store"
    rng = np.random.default_rng(0)
    tenures = rng.uniform(0, 10, 200)
    customers = {"tenure": tenures, "status": np.where(tenures + rng.normal(size=200) < 3, "Churned", "Stayed")}
    images = rng.integers(0, 256, (100, 8, 8), np.uint8)
    with neurond.Client(store=store_directory) as client:
        sales_spec = neurond.MLP(hidden=(4,), members=1)
        client.train("sales", generate_sales(rng), target="revenue", time="day", spec=sales_spec)
        churn_spec = neurond.MLP(hidden=(4,), members=1, threshold="f1")
        for version in (1, 2, 3):
            client.train("churn", customers, target="status", spec=churn_spec, request_id=f"churn-{version}")
        image_spec = neurond.CNN(channels=(4,), hidden=(4,), validation=0.4, epochs=200)
        # The label noise makes the network overconfident, so that the version has a calibration.
        client.train("images", images, images[:, :4].mean((1, 2)) + rng.normal(0, 10, 100) > 127, spec=image_spec)
        answers = {name: compute_answers(client, name) for name in ROWS_BY_MODEL}
    (GOLDEN_DIRECTORY / "answers.json").write_text(json.dumps(answers, default=np.ndarray.tolist) + "\n")
    for name in ("leases", "spool"):
        shutil.rmtree(store_directory / name)
    for lock_path in list(store_directory.rglob(".lock")):
        lock_path.unlink()


if __name__ == "__main__":
    write_golden_store()
