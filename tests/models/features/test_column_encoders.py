"""Encoding of each column type, in training and in prediction."""

import numpy as np
import pytest

from neurond_models.data import take_rows
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.transforms import OutputTransform
from neurond_models.errors import InvalidDataError
from neurond_models.specs import BP, MLP, Adaline
from tests.models.samples import FAST_SPEC, build_table, convert_to_records, make_customers, train_version

RNG = np.random.default_rng(0)
X, Z = RNG.normal(size=(2, 200))
Y = np.where(X > 0, "up", "down")
RECORD = convert_to_records(make_customers())[0] | {"age": 39.0, "plan": "pro"}
ENCODING_IDS = ["embedding", "standard"]


@pytest.fixture(scope="module", params=[MLP(epochs=5, members=2, hidden=(8,)), BP(epochs=5)], ids=ENCODING_IDS)
def churn_version(request):
    return train_version(make_customers(), target=["churn"], ignore=["spend"], spec=request.param)


@pytest.mark.parametrize(
    "values",
    [
        X + 1e12,
        X * 1e-25,
        X * 1e29,
        (X * 1e6).astype(np.int64) + 2**60,
        X.astype(np.float16),
        np.where(X > 0, X + 1, RNG.choice([0, 1e-40, 2e-40], 200)),
        np.datetime64("2020", "ns") + (X * 1e16).astype("m8[ns]"),
    ],
    ids=["offset", "small", "large", "large integers", "float16", "denormals", "dates"],
)
@pytest.mark.parametrize("spec", [MLP(members=2, hidden=(8,)), BP(epochs=60)], ids=ENCODING_IDS)
def test_training_learns_from_numbers_of_any_scale(values, spec):
    version = train_version(build_table(x=values, y=Y), target=["y"], spec=spec)
    assert version.summary.metrics["accuracy"] > 0.9


def test_training_learns_from_free_text():
    texts = [f"order {index} was {'good' if is_positive else 'late'}" for index, is_positive in enumerate(X > 0)]
    version = train_version(build_table(text=texts, y=Y), target=["y"], spec=Adaline(epochs=50))
    assert version.summary.metrics["accuracy"] == 1


@pytest.mark.parametrize("extra_columns", [{}, {"noise": Z}], ids=["categories only", "with numeric column"])
def test_training_learns_interaction_of_categories(extra_columns):
    first, second = RNG.choice(list("abc"), (2, 200))
    data = build_table(first=first, second=second, y=first == second, **extra_columns)
    assert train_version(data, target=["y"]).summary.metrics["accuracy"] > 0.97


def test_training_learns_high_cardinality_category():
    codes = np.arange(20_000) % 2000
    data = build_table(shop=[f"s{code}" for code in codes], y=np.sin(codes))
    assert train_version(data, target=["y"], spec=MLP(members=1, hidden=(8,))).summary.metrics["r2"] > 0.9


def test_training_learns_with_batch_size_one():
    rng = np.random.default_rng(0)
    labels = np.arange(10_000) % 3
    data = rng.normal(rng.normal(0, 0.5, (3, 20))[labels])
    assert train_version(data, labels, spec=MLP(batch_size=1, members=1)).summary.metrics["accuracy"] > 0.8


@pytest.mark.parametrize(
    "overrides",
    [
        {"plan": " pro "},
        {"age": "39"},
        {"age": 39},
        {"member": str(RECORD["member"])},
        {"member": float(RECORD["member"])},
        {"joined": RECORD["joined"] + "Z"},
        {"joined": f"{np.datetime64(RECORD['joined']) + np.timedelta64(2, 'h')}+02:00"},
        {"extra": [1, 2]},
    ],
    ids=str,
)
@pytest.mark.parametrize("repeat_count", [1, 150])
def test_equivalent_cell_formats_give_same_prediction(churn_version, overrides, repeat_count):
    records = [RECORD | overrides, RECORD | {"member": str(RECORD["member"])}] * repeat_count
    actual = churn_version.predict(records, strict=True).probabilities[0]
    expected = churn_version.predict([RECORD]).probabilities[0]
    assert actual.tolist() == expected.tolist()


def test_predict_matches_columns_regardless_of_case_and_order(churn_version):
    renamed_record = {f" {name.upper()}": cell for name, cell in reversed(RECORD.items())}
    actual = churn_version.predict([renamed_record]).probabilities
    expected = churn_version.predict([RECORD]).probabilities
    assert actual.tolist() == expected.tolist()


@pytest.mark.parametrize("spec", [MLP(members=2, hidden=(8,)), Adaline(epochs=50)], ids=ENCODING_IDS)
def test_missing_number_is_not_treated_as_zero(spec):
    data = build_table(x=np.where(Z > 1, np.nan, X + 3), y=np.where(Z > 1, 3, X + 3))
    version = train_version(data, target=["y"], spec=spec)
    answer = version.predict([{"x": None}, {"x": ""}, {"x": 0}], strict=True)
    none_prediction, empty_prediction, zero_prediction = answer.values
    assert none_prediction == empty_prediction == pytest.approx(3, abs=0.3)
    assert zero_prediction < 1.5


@pytest.mark.parametrize(
    ("column_name", "cell", "expected_message"),
    [("plan", "gold", "'gold' was not seen"), ("age", 1e4, "far outside"), ("age", None, "missing")],
)
def test_out_of_distribution_cell_warns_or_raises_when_strict(churn_version, column_name, cell, expected_message):
    records = [RECORD, RECORD | {column_name: cell}]
    answer = churn_version.predict(records)
    (warning,) = answer.warnings
    assert warning.startswith(f"row 1, column {column_name!r}")
    assert expected_message in warning
    assert np.isfinite(answer.probabilities).all()
    with pytest.raises(InvalidDataError, match=expected_message):
        churn_version.predict(records, strict=True)

    first_answer, second_answer = churn_version.predict_many([records[:1], records[1:]])
    assert not first_answer.warnings
    assert second_answer.warnings == (warning.replace("row 1", "row 0"),)


def test_outlier_in_constant_column_produces_warning():
    version = train_version(np.c_[X, 0 * X], Y, spec=BP(epochs=1))
    (warning,) = version.predict(np.array([[0, 0], [0, 1], [0, 500]])).warnings
    assert warning.startswith("row 2, column 'x1'")


def test_warnings_are_truncated(churn_version):
    warnings = churn_version.predict([RECORD | {"plan": "gold"}] * 1000).warnings
    assert len(warnings) < 30
    assert f"{1001 - len(warnings)} more" in warnings[-1]


@pytest.mark.parametrize(
    ("column_name", "cell"),
    [("age", "old"), ("age", "1_0"), ("age", np.inf), ("age", 10**400), ("age", [1]), ("member", 2), ("joined", "May")],
    ids=lambda value: str(value)[:8],
)
@pytest.mark.parametrize("row_index", [1, 300])
def test_invalid_cell_raises_with_row_and_column(churn_version, column_name, cell, row_index):
    with pytest.raises(InvalidDataError, match=f"row {row_index}, column '{column_name}'"):
        churn_version.predict([RECORD] * row_index + [RECORD | {column_name: cell}])


def test_missing_column_raises_with_column_name(churn_version):
    incomplete_record = {name: cell for name, cell in RECORD.items() if name != "plan"}
    for data in ([RECORD, incomplete_record], build_table(age=X)):
        with pytest.raises(InvalidDataError, match=r"no column .*'plan'"):
            churn_version.predict(data)


def test_overflowing_input_never_produces_nan():
    data = np.c_[X, Z] * 1e-12
    outlier = np.array([[1e30, -1e30]])
    embedding_version = train_version(data, Y, spec=FAST_SPEC)
    assert np.isfinite(embedding_version.predict(outlier).probabilities).all()
    standard_version = train_version(data, Y, spec=BP(epochs=1))
    for method in (standard_version.predict, standard_version.explain):
        with pytest.raises(InvalidDataError, match="row 0, column 'x0'"):
            method(outlier)


def test_large_table_is_quantized_to_uint16_with_exact_category_codes():
    encoder = train_version(make_customers(), target=["churn"], spec=FAST_SPEC).loaded_network.encoder
    small_table = make_customers(300, seed=1)
    row_indices = np.arange(2**22 // len(encoder.schema.feature_names) + 1) % 300
    exact = encoder.encode_rows(small_table, TrainingResources()).values
    quantized = encoder.encode_rows(take_rows(small_table, row_indices), TrainingResources(thread_count=2))
    assert quantized.values.dtype == np.uint16

    actual = Predictor(quantized.scaling, [[]], OutputTransform.create(exact.shape[1])).predict(quantized.values)[0]
    expected = exact[row_indices]
    is_categorical = encoder.schema.level_counts > 0
    np.testing.assert_allclose(actual, expected, atol=2**-9)
    np.testing.assert_array_equal(actual[:, is_categorical], expected[:, is_categorical])


def test_level_matches_regardless_of_case_and_character_width():
    cities = np.where(X > 0, "Oslo", "Straße").tolist()
    uniform_version, mixed_case_version = (
        train_version(build_table(city=cells, z=Z, y=Y), target=["y"], spec=FAST_SPEC)
        for cells in (cities, [cities[0].upper(), *cities[1:]])
    )
    expected = uniform_version.predict([{"city": city, "z": 0} for city in ("Oslo", "Straße", "Oslo")]).probabilities
    for version in (uniform_version, mixed_case_version):
        answer = version.predict([{"city": city, "z": 0} for city in ("OSLO", "STRASSE", "\uff2fslo")], strict=True)
        np.testing.assert_array_equal(answer.probabilities, expected)


def test_frequent_levels_that_differ_only_in_case_remain_distinct():
    version = train_version(build_table(unit=np.where(X > 0, "mW", "MW"), z=Z, y=Y), target=["y"], spec=MLP(members=1))
    answer = version.predict([{"unit": unit, "z": 0} for unit in ("mW", "MW", "mw")])
    assert answer.values[:2].tolist() == ["up", "down"]
    assert answer.warnings == ("row 2, column 'unit': 'mw' was not seen in training",)
