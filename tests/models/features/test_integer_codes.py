"""Integer columns that hold codes become categories, and those that hold quantities do not."""

import numpy as np
import pytest

from neurond_models.specs import BP, MLP
from tests.models.samples import build_table, train_version

RNG = np.random.default_rng(0)
CODES = RNG.integers(0, 200, 3000)
VALUES = RNG.permutation(90_000)[CODES]
EFFECTS = RNG.normal(size=200)[CODES]
NOISE = RNG.normal(size=len(CODES))


def infer_type(y, name="store", values=VALUES, spec=None, **request_fields):
    data = build_table(**{name: values, "x": NOISE[::-1], "y": y, "household": CODES})
    ignore = [] if "group" in request_fields else ["household"]
    version = train_version(data, target=["y"], ignore=ignore, spec=spec or MLP(epochs=1, members=1), **request_fields)
    return version.summary.columns[0].type


def test_effect_of_each_code_is_learned():
    data = build_table(store=VALUES, y=EFFECTS + 0.3 * NOISE)
    version = train_version(data, target=["y"], spec=MLP(members=2))
    assert version.summary.metrics["rmse"] < 0.4
    assert "'store' were treated as categories" in version.summary.notes[0]
    answer = version.predict([{"store": int(VALUES[0])}, {"store": float(VALUES[0])}, {"store": str(VALUES[0])}])
    assert np.ptp(answer.values) == 0
    assert answer.values[0] == pytest.approx(EFFECTS[0], abs=0.4)


def test_codes_are_detected_in_classification():
    assert infer_type(EFFECTS + NOISE > 1.5) == "category"


@pytest.mark.parametrize(
    "y", [NOISE, np.sin(VALUES / 9000) + NOISE, VALUES / 30_000 + EFFECTS], ids=["none", "wave", "trend"]
)
def test_quantity_stays_a_number(y):
    assert infer_type(y) == "number"


@pytest.mark.parametrize(("name", "expected_type"), [("store_id", "category"), ("age", "number")])
def test_few_codes_need_the_name_of_an_identifier(name, expected_type):
    assert infer_type(EFFECTS[CODES % 40] + NOISE, name, CODES % 40) == expected_type


@pytest.mark.parametrize(
    "request_fields", [{"types": {"store": "number"}}, {"group": ["household"]}, {"spec": BP(epochs=1)}]
)
def test_declared_types_groups_and_other_kinds_keep_numbers(request_fields):
    assert infer_type(EFFECTS + NOISE, **request_fields) == "number"


def test_duplicate_rows_are_not_evidence_of_codes():
    data = build_table(
        income=np.tile(RNG.permutation(9000)[:300], 4), x=np.tile(NOISE[:300], 4), y=np.tile(NOISE[-300:], 4)
    )
    assert train_version(data, target=["y"], spec=MLP(epochs=1, members=1)).summary.columns[0].type == "number"
