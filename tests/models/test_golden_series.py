"""Stored versions that forecast dated series must keep their forecasts, which also depend on how windows are encoded.

`python -m tests.models.test_golden_series` writes the missing golden files. Never regenerate one to make a test pass.
"""

import json
from pathlib import Path

import numpy as np
import pytest

from neurond_models.data import take_rows
from neurond_models.specs import Elman, Forecaster
from neurond_models.versions.version import Version
from tests.models.samples import build_table, train_version

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "data/golden/series"
OPTIONS = {"horizon": 3, "hidden": (4,), "members": 1, "seasons": (4, 12), "learning_rate": 0.02}
SPECS = {"forecaster": Forecaster(covariates=("price",), window=12, **OPTIONS), "elman": Elman(window=5, **OPTIONS)}
STEPS = np.delete(np.arange(63), [17, 52])
PRICES = 1 + STEPS * 7 % 5 / 4
ROWS = build_table(
    day=np.datetime64("2024-01-01", "us") + STEPS.astype("timedelta64[D]"),
    price=PRICES,
    units=(30 + STEPS) * (1 + STEPS % 4 / 8) - 5 * PRICES + STEPS**2 % 11,
)
HISTORY = take_rows(ROWS, np.s_[:-3])


def compute_answers(version):
    future = ROWS if isinstance(version.summary.spec, Forecaster) else None
    forecast = version.forecast(HISTORY, future=future, interval=0.9)
    return {name: getattr(forecast, name).tolist() for name in ("values", "lower", "upper", "baseline")}


@pytest.mark.parametrize("kind", SPECS)
def test_golden_version_reproduces_recorded_forecast(kind):
    actual = compute_answers(Version.from_bytes((GOLDEN_DIRECTORY / f"{kind}.safetensors").read_bytes()))
    for name, expected in json.loads((GOLDEN_DIRECTORY / f"{kind}.json").read_text()).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-4, err_msg=name)


def write_golden_files(kind):
    version = train_version(HISTORY, target=["units"], spec=SPECS[kind])
    GOLDEN_DIRECTORY.mkdir(exist_ok=True)
    (GOLDEN_DIRECTORY / f"{kind}.safetensors").write_bytes(version.to_bytes())
    (GOLDEN_DIRECTORY / f"{kind}.json").write_text(json.dumps(compute_answers(version)) + "\n")


if __name__ == "__main__":
    for kind in SPECS:
        if not (GOLDEN_DIRECTORY / f"{kind}.safetensors").exists():
            write_golden_files(kind)
