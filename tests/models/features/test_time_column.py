"""The time column as an optional feature."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from neurond_models.errors import InvalidDataError
from neurond_models.onnx.export import export_onnx
from neurond_models.specs import MLP, Autoencoder
from neurond_models.versions.version import Version
from tests.models.samples import FAST_SPEC, build_table, convert_to_records, train_version

RNG = np.random.default_rng(0)
DAYS = np.arange(700)
DATES = (np.datetime64("2022-01-03") + DAYS).astype("M8[us]")  # the first is a Monday
X = RNG.normal(size=len(DAYS))
Y = 5 * X + np.where(DAYS % 7 >= 5, 30, 0) + RNG.normal(size=len(DAYS))


@pytest.fixture(scope="module", params=[DATES, DAYS], ids=["date", "number"])
def version(request):
    trained = train_version(build_table(t=request.param, x=X, y=Y), target=["y"], time="t", spec=MLP(epochs=5))
    return Version.from_bytes(trained.to_bytes())


def test_calendar_features_of_time_column_are_used():
    summary = train_version(build_table(t=DATES, x=X, y=Y), target=["y"], time="t").summary
    assert summary.metrics["mae"] < 2
    assert summary.columns[0].role == "time"


@pytest.mark.parametrize(
    "data",
    [
        build_table(x=X[:2]),
        build_table(x=X[:2], t=[None, None]),
        [{"x": X[0]}, {"X": X[1], "t": None}],
        X[:2, None],
        X[:2],
        np.column_stack([[np.nan, np.nan], X[:2]]),
    ],
)
def test_absent_or_missing_time_gives_same_answer_in_every_form(version, data):
    expected = version.predict([{"x": x} for x in X[:2]]).values
    np.testing.assert_array_equal(version.predict(data, strict=True).values, expected)


def test_default_time_is_latest_with_median_weekday():
    schema = train_version(
        build_table(t=DATES, x=X, y=Y), target=["y"], time="t", spec=MLP(epochs=1, validation=0)
    ).schema
    day, day_of_year, _, hour, _ = schema.build_matrix(build_table(t=DATES[-1:], x=[0]))[0]
    assert schema.build_matrix([{"x": 0}]).tolist() == [[day, day_of_year, 3, hour, 0]]


def test_evaluate_explain_and_update_accept_rows_without_time(version):
    records = convert_to_records(build_table(x=X[:40], y=Y[:40]))
    assert version.evaluate(records).rows == 40
    assert version.explain(records).columns == ("t", "x")
    assert version.explain(records, overall=True).importance[0] == 0
    assert train_version(records, parent=version).predict(records).values.shape == (40,)


def test_other_features_are_still_required(version):
    with pytest.raises(InvalidDataError, match="has no column 'x'"):
        version.predict([{"t": None}])


def test_onnx_graph_takes_numeric_time_and_uses_default_date(version):
    session = ReferenceEvaluator(export_onnx(version))
    is_date = version.summary.columns[0].type == "date"
    rows = np.array([[0.5], [1]] if is_date else [[100, 0.5], [np.nan, 1]], np.float32)
    (actual,) = session.run(None, {"input": rows})
    np.testing.assert_allclose(actual, version.predict(rows).values, atol=1e-2)


def test_time_column_can_be_only_feature():
    version = train_version(build_table(t=DATES, y=Y), target=["y"], time="t", spec=FAST_SPEC)
    assert version.predict([{"t": "2023-01-01"}, {}]).values.shape == (2,)


def test_array_is_accepted_with_or_without_its_time_column():
    rows = np.column_stack([DAYS, X, Y])
    version = train_version(rows, target=["x2"], time="x0", spec=FAST_SPEC)
    np.testing.assert_array_equal(version.predict(rows).values, version.predict(rows[:, :2]).values)
    assert version.predict(rows[-1:, 1:2]).values.shape == (1,)


def test_autoencoder_does_not_reconstruct_time_column():
    version = train_version(build_table(t=DATES, x=X, y=Y), time="t", spec=Autoencoder(epochs=1))
    assert version.schema.column_names == ["x", "y"]
