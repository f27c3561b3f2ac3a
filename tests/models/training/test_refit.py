"""With `time`, the metrics come from the latest rows, and the published model trains on all rows."""

import time

import numpy as np
import pytest

from neurond_models.data import take_rows
from neurond_models.engine.resources import TrainingResources
from neurond_models.specs import BP, LVQ, MLP, Adaline, Autoencoder
from tests.models.samples import assert_same_arrays, build_table, train_version

RNG = np.random.default_rng(0)
DAYS = np.arange(600)
DATES = (np.datetime64("2022-01-01") + DAYS).astype("M8[us]")
IS_LATE = DAYS >= 540
X = RNG.normal(size=600)
SHOPS = np.where(IS_LATE & (DAYS % 2 == 0), "new", RNG.choice(["a", "b"], 600))
SALES = build_table(date=DATES, shop=SHOPS, x=X, y=np.where(SHOPS == "new", 50, 0) + X + RNG.normal(size=600))


@pytest.mark.parametrize("spec", [MLP(), MLP(members=1), MLP(encoding="standard"), Adaline(), BP()], ids=repr)
def test_level_that_appears_only_in_latest_rows_is_learned(spec):
    version = train_version(SALES, target=["y"], time="date", spec=spec)
    answer = version.predict([{"date": "2023-08-20", "shop": "new", "x": 0}, {"shop": "new", "x": 0}], strict=True)
    assert answer.values == pytest.approx([50, 50], rel=0.1)
    assert "the latest by 'date'" in version.summary.measured_on
    assert version.summary.metrics["mae"] > 5  # the measured model had not seen the shop
    assert version.summary.spec.validation > 0


def test_row_without_time_gets_latest_level():
    data = build_table(date=DATES, x=X, y=np.where(IS_LATE, 50, 0) + X)
    version = train_version(data, target=["y"], time="date")
    assert version.predict([{"x": 0}, {"x": 0, "date": "2023-09-01"}]).values == pytest.approx([50, 50], rel=0.1)


@pytest.mark.parametrize(
    ("spec_type", "target"), [(Adaline, ["label"]), (LVQ, ["label"]), (Autoencoder, [])], ids=["adaline", "lvq", "ae"]
)
def test_single_network_equals_training_without_validation(spec_type, target):
    data = build_table(date=DATES, x=X, label=X > 0)
    actual = train_version(data, target=target, time="date", spec=spec_type(epochs=3))
    expected = train_version(data, target=target, time="date", spec=spec_type(epochs=3, validation=0))
    assert_same_arrays(actual.get_weights(), expected.get_weights())


def test_threshold_is_selected_on_latest_rows():
    data = build_table(date=DATES, x=X, y=X + RNG.normal(size=600) > 1)
    version = train_version(data, target=["y"], time="date", spec=MLP(members=1, epochs=5, threshold="f1"))
    assert isinstance(version.summary.spec.threshold, float)
    assert "threshold selection" in version.summary.measured_on


def test_update_learns_its_latest_rows_and_advances_default_time():
    data = build_table(date=DATES, x=X, y=np.where(DAYS >= 580, 50, 0) + X)
    parent = train_version(take_rows(data, slice(400)), target=["y"], time="date")
    version = train_version(take_rows(data, slice(400, None)), parent=parent, parent_replay_file=parent.replay_file)
    assert version.predict([{"x": 0}]).values == pytest.approx([50], rel=0.15)


def test_max_seconds_covers_both_trainings():
    spec = MLP(members=1, epochs=10**6, early_stopping=False)
    train_version(SALES, target=["y"], time="date", spec=MLP(members=1, epochs=1))  # compiles the kernels
    start_time = time.monotonic()
    summary = train_version(SALES, target=["y"], time="date", spec=spec, max_seconds=1).summary
    assert time.monotonic() - start_time < 5
    assert summary.stop_reason == "max_seconds"


def test_warning_is_given_if_no_time_remains_for_refit():
    summary = train_version(SALES, target=["y"], time="date", max_seconds=1e-9).summary
    assert any("before the model was retrained" in warning for warning in summary.warnings)


def test_progress_never_decreases():
    fractions = []
    resources = TrainingResources(report_progress=lambda progress: fractions.append(progress.done))
    train_version(SALES, resources=resources, target=["y"], time="date", spec=MLP(epochs=3))
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1
