"""A summary that would overflow the header of a safetensors file is compressed."""

import json
from pathlib import Path

import numpy as np
import pytest

from neurond_models import version_file
from neurond_models.errors import TooLargeError
from neurond_models.versions.version import Version

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "data/golden/compressed-summary"
GOLDEN_CONTENT = (GOLDEN_DIRECTORY / "version.safetensors").read_bytes()


def test_golden_version_gives_its_recorded_answers():
    expected = json.loads((GOLDEN_DIRECTORY / "answers.json").read_text())
    actual = Version.from_bytes(GOLDEN_CONTENT).predict(np.array(expected["rows"]))
    np.testing.assert_allclose(actual.values, expected["values"], rtol=1e-4)


def test_summary_is_compressed_only_above_the_threshold(monkeypatch):
    summary = version_file.read_summary(GOLDEN_CONTENT)
    assert b"compressed_summary" not in version_file.serialize_version(summary, {})

    monkeypatch.setattr(version_file, "_MAX_PLAIN_SUMMARY_BYTES", 100)
    content = version_file.serialize_version(summary, {})
    assert b"measured_on" not in content
    assert Version.from_bytes(content).summary == summary

    monkeypatch.setattr(version_file, "_MAX_COMPRESSED_SUMMARY_BYTES", 100)
    with pytest.raises(TooLargeError, match="use shorter names"):
        version_file.serialize_version(summary, {})
