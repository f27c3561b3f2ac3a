"""A version that records formats must give the same answers in every later release.

`python -m tests.models.values.test_golden_formats` wrote it. Never regenerate it to make a test pass.
"""

import json
from pathlib import Path

import numpy as np

from neurond_models.specs import MLP
from neurond_models.versions.version import Version
from tests.models.samples import build_table, train_version

GOLDEN_DIRECTORY = Path(__file__).parents[2] / "data/golden/value-formats"
ROWS = [
    {"day": "03/04/2024", "price": "1.234 €", "clock": "10:30", "store": 20, "y": "1.010 kg"},
    {"day": "2024-04-20", "price": 1010.5, "clock": "PT3600S", "store": "0.5", "y": "1.020,5"},
]


def compute_answers(version):
    return {"values": version.predict(ROWS, strict=True).values.tolist(), "mae": version.evaluate(ROWS).metrics["mae"]}


def test_golden_version_returns_recorded_answers():
    actual = compute_answers(Version.from_bytes((GOLDEN_DIRECTORY / "orders.safetensors").read_bytes()))
    for name, expected in json.loads((GOLDEN_DIRECTORY / "answers.json").read_text()).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-4, err_msg=name)


def write_golden_version():
    indices = np.random.default_rng(0).permutation(60).tolist()
    table = build_table(
        day=[f"{1 + index % 28:02}/04/2024" for index in indices],
        price=[f"1.{5 * index:03},50 €" for index in indices],
        clock=[f"{index % 24}:15" for index in indices],
        store=[["20.0", "0.50"][index % 2] for index in indices],
        y=[f"1.{index:03},5 kg" for index in indices],
    )
    version = train_version(table, target=["y"], types={"store": "category"}, spec=MLP(hidden=(4,), members=1))
    GOLDEN_DIRECTORY.mkdir()
    (GOLDEN_DIRECTORY / "orders.safetensors").write_bytes(version.to_bytes())
    (GOLDEN_DIRECTORY / "answers.json").write_text(json.dumps(compute_answers(version)) + "\n")


if __name__ == "__main__":
    write_golden_version()
