"""Invariants that every kind must satisfy. The training requests are in `cases.py`."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from neurond_models import specs, version_file
from neurond_models.data import convert_to_columns, count_rows, take_rows
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import InvalidDataError
from neurond_models.training.pipeline import train
from neurond_models.versions.version import Version
from tests.models.cases import CASES, MULTITHREADED_CASES
from tests.models.samples import (
    assert_same_arrays,
    compute_answer_arrays,
    convert_to_records,
    get_answer_arrays,
    train_version,
)

parametrize_all_cases = pytest.mark.parametrize("case", CASES)
parametrize_non_series_cases = pytest.mark.parametrize(
    "case", [case for case, request in CASES.items() if not isinstance(request.spec, specs.SeriesSpec)]
)


@cache
def train_case(case):
    return train(CASES[case], TrainingResources())


def train_update(case, parent):
    request = CASES[case]
    return train_version(request.data, request.labels, parent=parent, parent_reference="m:1")


def reload_version(version):
    return Version.from_bytes(version.to_bytes())


def assert_same_tensors(actual_version, expected_version):
    assert_same_arrays(
        version_file.read_tensors(actual_version.to_bytes()), version_file.read_tensors(expected_version.to_bytes())
    )


def assert_same_predictions(actual, expected):
    assert_same_arrays(get_answer_arrays(actual), get_answer_arrays(expected))


def test_cases_cover_all_kinds():
    assert {request.spec.kind for request in CASES.values()} == set(specs.KINDS)


@parametrize_all_cases
def test_summary_records_requested_options_and_training_results(case):
    request = CASES[case]
    summary = train_case(case).summary
    assert type(summary.spec) is type(request.spec)
    assert summary.spec.get_set_options().items() >= request.spec.get_set_options().items()
    assert summary.rows == count_rows(request.data)
    assert summary.parameters > 0
    assert summary.metrics
    assert summary.measured_on


@parametrize_all_cases
def test_resolved_spec_reproduces_weights(case):
    version = train_case(case)
    retrained = train(replace(CASES[case], spec=version.summary.spec), TrainingResources())
    assert_same_arrays(retrained.get_weights(), version.get_weights())


@parametrize_all_cases
def test_serialization_round_trip_preserves_version(case):
    version = train_case(case)
    data = CASES[case].data
    reloaded = reload_version(version)
    assert reloaded.summary == version.summary
    assert_same_arrays(reloaded.get_weights(), version.get_weights())
    assert_same_arrays(compute_answer_arrays(reloaded, data), compute_answer_arrays(version, data))


@parametrize_all_cases
def test_update_is_identical_for_reloaded_parent_and_does_not_mutate_parent(case):
    parent = train_case(case)
    data = CASES[case].data
    parent_arrays = compute_answer_arrays(parent, data)
    child = train_update(case, parent)
    assert_same_tensors(train_update(case, reload_version(parent)), child)
    assert_same_arrays(compute_answer_arrays(parent, data), parent_arrays)
    assert child.summary.parent == "m:1"
    assert child.summary.columns == parent.summary.columns
    assert child.summary.classes == parent.summary.classes
    assert compute_answer_arrays(reload_version(child), data)["values"].shape == parent_arrays["values"].shape


@parametrize_non_series_cases
def test_predictions_for_training_rows_are_finite_and_have_no_warnings(case):
    data = CASES[case].data
    prediction = train_case(case).predict(data)
    assert not prediction.warnings
    for array in get_answer_arrays(prediction).values():
        assert len(array) == count_rows(data)
        if array.dtype.kind == "f":
            assert np.isfinite(array).all()


@parametrize_non_series_cases
def test_prediction_is_independent_of_batch(case):
    version = train_case(case)
    data = CASES[case].data
    full_prediction = version.predict(data)
    rng = np.random.default_rng(0)
    for batch_size in [*range(1, 20), 95, 96, 97, 700]:
        row_indices = rng.integers(count_rows(data), size=batch_size)
        assert_same_predictions(version.predict(take_rows(data, row_indices)), full_prediction.take_rows(row_indices))


@parametrize_non_series_cases
def test_prediction_is_independent_of_input_format(case):
    version = train_case(case)
    data = CASES[case].data
    expected = get_answer_arrays(version.predict(data))
    columns = convert_to_columns(data)
    records = convert_to_records(columns)
    equivalent_inputs = [columns, dict(reversed(columns.items())), records]
    if isinstance(data, np.ndarray):
        equivalent_inputs += [data.astype(dtype) for dtype in ("u1", "i1", "i8", "f2", "f4", "f8", ">f4", object, str)]
        equivalent_inputs += [np.asfortranarray(data), data.repeat(2, 0)[::2]]
    for equivalent_input in equivalent_inputs:
        assert_same_arrays(get_answer_arrays(version.predict(equivalent_input)), expected)

    repeated_arrays = get_answer_arrays(version.predict(records * 5))
    assert_same_arrays({name: array[-count_rows(data) :] for name, array in repeated_arrays.items()}, expected)


@parametrize_non_series_cases
def test_predict_many_returns_separate_result_or_error_per_input(case):
    version = train_case(case)
    data = CASES[case].data
    first_input = take_rows(data, slice(3))
    last_input = convert_to_records(convert_to_columns(take_rows(data, slice(3, 8))))
    results = version.predict_many([first_input, [{"unknown_column": 1}], last_input])
    assert_same_predictions(results[0], version.predict(first_input))
    assert isinstance(results[1], InvalidDataError)
    assert_same_predictions(results[2], version.predict(last_input))


@parametrize_non_series_cases
def test_predict_is_thread_safe(case):
    version = train_case(case)
    data = CASES[case].data
    batches = [take_rows(data, np.random.default_rng(seed).integers(count_rows(data), size=500)) for seed in range(8)]
    with ThreadPoolExecutor(4) as pool:
        predictions = list(pool.map(version.predict, batches))
    for batch, actual in zip(batches, predictions, strict=True):
        assert_same_predictions(actual, version.predict(batch))


@parametrize_all_cases
def test_multithreaded_training_on_disk_backed_arrays_produces_same_tensors(case, tmp_path):
    class DiskBackedResources(TrainingResources):
        def allocate_array(self, shape, dtype):
            return TrainingResources(memory_bytes=0, scratch_directory=tmp_path).allocate_array(shape, dtype)

    assert_same_tensors(train(CASES[case], DiskBackedResources(thread_count=3)), train_case(case))


@pytest.mark.parametrize("case", MULTITHREADED_CASES)
def test_training_is_independent_of_thread_count(case):
    request = MULTITHREADED_CASES[case]
    expected = train(request, TrainingResources())
    initial_threads = set(threading.enumerate())
    observed_threads = set()

    def record_threads(progress):
        observed_threads.update(threading.enumerate())

    for thread_count in (2, 3):
        observed_threads.clear()
        actual = train(request, TrainingResources(thread_count=thread_count, report_progress=record_threads))
        assert len(observed_threads - initial_threads) > 1, f"{case} is too small to use {thread_count} threads"
        assert_same_tensors(actual, expected)
        assert actual.summary.history == expected.summary.history
        assert actual.summary.metrics == expected.summary.metrics


@parametrize_all_cases
def test_progress_callback_exception_aborts_training_without_leaking_threads(case):
    def cancel_training(progress):
        raise InterruptedError

    initial_thread_count = threading.active_count()
    with pytest.raises(InterruptedError):
        train(CASES[case], TrainingResources(thread_count=2, report_progress=cancel_training))
    assert threading.active_count() <= initial_thread_count
