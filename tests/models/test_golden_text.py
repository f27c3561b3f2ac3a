"""A version with n-grams must give the same answers in every later release, and under every Python version.

`python -m tests.models.test_golden_text` wrote it. Never regenerate it to make a test pass.
"""

import json
from pathlib import Path

import numpy as np

from neurond_models.specs import MLP
from neurond_models.versions.version import Version
from tests.models.samples import build_table, train_version

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "data/golden/ngrams"
PHRASES = ["Straße café", "call 0800-12", "很好吃。", "อร่อย", "맛있다", "दिल", "جيد، جدا", "😀!", "it's bad bad"]
# The second column is long enough to have prefixes instead of substrings.
ROWS = [{"title": f"{phrase} x", "body": f"{phrase} {PHRASES[0]} " * 20} for phrase in PHRASES]


def test_golden_version_returns_recorded_answers():
    version = Version.from_bytes((GOLDEN_DIRECTORY / "version.safetensors").read_bytes())
    expected = json.loads((GOLDEN_DIRECTORY / "answers.json").read_text())
    np.testing.assert_allclose(version.predict(ROWS).values, expected, atol=1e-4)


def write_golden_version():
    table = build_table(
        title=[row["title"] for row in ROWS], body=[row["body"] for row in ROWS], y=np.linspace(0, 1, len(ROWS))
    )
    version = train_version(table, target=["y"], types={"title": "text", "body": "text"}, spec=MLP(members=1))
    GOLDEN_DIRECTORY.mkdir()
    (GOLDEN_DIRECTORY / "version.safetensors").write_bytes(version.to_bytes())
    (GOLDEN_DIRECTORY / "answers.json").write_text(json.dumps(version.predict(ROWS).values.tolist()) + "\n")


if __name__ == "__main__":
    write_golden_version()
