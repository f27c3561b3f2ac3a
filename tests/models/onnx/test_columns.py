"""Exported graphs with categorical and date columns must match `Version.predict`."""

import hashlib

import numpy as np
import onnx
import pytest

from neurond_models.errors import FailedPreconditionError
from neurond_models.onnx.columns import find_hashed_columns
from neurond_models.onnx.export import export_onnx
from neurond_models.specs import MLP, Autoencoder
from tests.models.onnx.runtimes import assert_outputs_match, run_onnxruntime, run_reference_evaluator
from tests.models.samples import FAST_SPEC, build_table, train_version

RNG = np.random.default_rng(0)
ROW_COUNT = 240
CITIES = np.array(["Paris", "Zürich", "new york", "20", ""], object)[RNG.integers(5, size=ROW_COUNT)]
CITIES[7] = "Hamlet"
DATES = np.datetime64("1968-06-01", "s") + RNG.integers(3 * 365 * 86400, size=ROW_COUNT)
SIZES = RNG.normal(size=ROW_COUNT) + 1e6
COLUMNS = {
    "city": CITIES,
    "date": DATES,
    "size": SIZES,
    "values": np.array(["a", "b"], object)[RNG.integers(2, size=ROW_COUNT)],
    "is_new": RNG.random(ROW_COUNT) < 0.5,
}
Y = SIZES - 1e6 + 3 * (CITIES == "Paris") - 2 * (CITIES == "") + DATES.astype(np.int64) / 3e7

TEST_CITIES = ["Paris", "PARIS", " Paris", "Zu\u0308rich", "New York", "20", "20.0", "", "N/A", "NaN", "Oslo", "Paris"]
TEST_COLUMNS = {name: values[:12].copy() for name, values in COLUMNS.items()} | {"city": np.array(TEST_CITIES, object)}
TEST_COLUMNS["date"][:3] = ["NaT", "1972-02-29T23:59:59", "1950-01-01"]
TEST_COLUMNS["size"][3] = np.nan
TEST_COLUMNS["values"][4:6] = ["", "c"]

CASES = {
    "embedding": {"spec": MLP(epochs=20, members=2), "labels": Y},
    "one_hot": {"spec": MLP(epochs=20, encoding="standard", hidden=(8,)), "labels": np.sign(Y).astype(np.int64)},
    "time_column": {"spec": MLP(epochs=20, members=2), "labels": Y, "time": "date"},
    "autoencoder": {"spec": Autoencoder(epochs=5, code_size=3)},
}
RUNTIMES = [run_reference_evaluator, run_onnxruntime]


def build_inputs(columns):
    inputs = {}
    for name, values in columns.items():
        if values.dtype.kind == "M":
            values = (values - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        inputs["input_values" if name == "values" else name] = values if values.dtype == object else np.float64(values)
    return inputs


@pytest.fixture(scope="module", params=CASES)
def version(request):
    return train_version(build_table(**COLUMNS), **CASES[request.param])


@pytest.mark.parametrize("run_model", RUNTIMES)
def test_graph_matches_version_for_known_missing_and_unseen_values(version, run_model):
    outputs = run_model(export_onnx(version), build_inputs(TEST_COLUMNS))
    assert_outputs_match(outputs, version.predict(build_table(**TEST_COLUMNS)))


def test_graph_omits_rare_level_and_accepts_its_hash(version):
    model_bytes = export_onnx(version)
    assert b"Paris" in model_bytes
    assert b"hamlet" not in model_bytes.lower()
    is_one_hot = version.summary.spec.encoding != "embedding"
    assert find_hashed_columns(version.loaded_network.encoder) == (["city"] if is_one_hot else [])

    columns = {name: values[7:8] for name, values in COLUMNS.items()}
    level_hash = hashlib.blake2b(b"city\0Hamlet", digest_size=8).hexdigest()
    inputs = build_inputs(columns) | {"city": np.array([f"#{level_hash}"], object)}
    assert_outputs_match(run_reference_evaluator(model_bytes, inputs), version.predict(build_table(**columns)))


@pytest.mark.parametrize("run_model", RUNTIMES)
def test_date_is_optional_input_if_it_is_time_column_of_numeric_table(run_model):
    sizes = np.float32(SIZES - 1e6)
    version = train_version(build_table(date=DATES, size=sizes), Y, time="date", spec=MLP(epochs=20, members=2))
    model_bytes = export_onnx(version)
    inputs = {"input": sizes[:12, None]}
    assert_outputs_match(run_model(model_bytes, inputs), version.predict(build_table(size=sizes[:12])))
    dates = {"date": TEST_COLUMNS["date"]}
    expected = version.predict(build_table(size=sizes[:12], **dates))
    assert_outputs_match(run_model(model_bytes, inputs | build_inputs(dates)), expected)


def test_inputs_are_in_column_order(version):
    names = [value.name for value in onnx.load_from_string(export_onnx(version)).graph.input]
    assert names == ["city", "date", "size", "input_values", "is_new"]


def test_export_rejects_text_column_by_name():
    notes = np.array([f"the parcel number {index} arrived late and wet" for index in range(ROW_COUNT)], object)
    version = train_version(build_table(city=CITIES, note=notes), Y, types={"note": "text"}, spec=FAST_SPEC)
    with pytest.raises(FailedPreconditionError, match=r"text.* 'note'$"):
        export_onnx(version)
