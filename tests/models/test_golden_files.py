"""Backward compatibility: version files from an earlier release must load and reproduce their recorded predictions.

`python -m tests.models.test_golden_files` writes the missing golden files. Never regenerate one to make a test pass.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from neurond_models.data import take_rows
from neurond_models.engine.resources import TrainingResources
from neurond_models.specs import KINDS
from neurond_models.training.pipeline import train
from neurond_models.versions.version import Version
from tests.models.cases import CASES
from tests.models.samples import compute_answer_arrays, convert_to_records

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "data/golden/versions"


def decode_rows(document):
    if "dtype" in document:
        return np.array(document["rows"], document["dtype"])
    return document["rows"]


@pytest.mark.parametrize("kind", KINDS)
def test_golden_file_reproduces_recorded_predictions(kind):
    version = Version.from_bytes((GOLDEN_DIRECTORY / f"{kind}.safetensors").read_bytes())
    document = json.loads((GOLDEN_DIRECTORY / f"{kind}.json").read_text())
    actual = compute_answer_arrays(version, decode_rows(document))
    for name, expected in document["answers"].items():
        if actual[name].dtype.kind == "f":  # Floating-point rounding differs between CPUs.
            np.testing.assert_allclose(actual[name], expected, rtol=1e-4, atol=1e-4, err_msg=name)
        else:
            assert actual[name].tolist() == expected, name


def write_golden_files(kind):
    request = next(request for request in CASES.values() if request.spec.kind == kind)
    version = train(request, TrainingResources())
    rows = take_rows(request.data, slice(6))
    if isinstance(rows, np.ndarray):
        document = {"rows": rows.tolist(), "dtype": rows.dtype.name}
    else:
        document = {"rows": convert_to_records(rows)}
    arrays = compute_answer_arrays(version, decode_rows(document))
    document["answers"] = {name: array.tolist() for name, array in arrays.items()}
    (GOLDEN_DIRECTORY / f"{kind}.safetensors").write_bytes(version.to_bytes())
    (GOLDEN_DIRECTORY / f"{kind}.json").write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    for kind in KINDS:
        if not (GOLDEN_DIRECTORY / f"{kind}.safetensors").exists():
            write_golden_files(kind)
