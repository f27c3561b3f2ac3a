import pickle
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn.base import clone
from sklearn.utils.estimator_checks import check_estimator

import neurond
from neurond.sklearn import NeurondClassifier, NeurondRegressor
from tests.support.servers import build_environment

PENGUINS = pd.read_csv(Path(__file__).parents[1] / "data" / "penguins.csv")

GRID_SEARCH_SCRIPT = """
import psutil
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from neurond.sklearn import NeurondClassifier

pipeline = make_pipeline(StandardScaler(), NeurondClassifier())
search = GridSearchCV(pipeline, {"neurondclassifier__hidden": [(4,), (32,)]}, cv=2, n_jobs=2, error_score="raise")
print(search.fit(*load_iris(return_X_y=True)).best_score_)
print(*(child.pid for child in psutil.Process().children(recursive=True) if "neurond_server" in str(child.cmdline())))
"""


@pytest.mark.parametrize("estimator_class", [NeurondClassifier, NeurondRegressor])
def test_estimator_passes_sklearn_checks_and_deletes_its_models(server, client, estimator_class):
    check_estimator(estimator_class(address=server.address), on_skip=None)
    assert not [model for model in client.list_models() if model.name.startswith("sklearn-")]


def test_parameters_are_mlp_options_and_address():
    option_names = {field.name for field in fields(neurond.MLP)} - {"task"}
    assert set(NeurondClassifier().get_params()) == option_names | {"address", "random_state"}
    assert repr(clone(NeurondRegressor(hidden=(8,)))) == "NeurondRegressor(hidden=(8,))"


def test_classifier_fits_frame_with_text_and_missing_values_and_is_picklable(server, tmp_path):
    rows = PENGUINS.drop(columns="species")
    labels = PENGUINS.species
    classifier = NeurondClassifier(class_weight={"Gentoo": 2}, address=server.address).fit(rows, labels)
    assert classifier.score(rows, labels) > 0.95
    assert np.array_equal(pickle.loads(pickle.dumps(classifier)).predict_proba(rows), classifier.predict_proba(rows))

    expected = classifier.predict(rows)
    with pytest.warns(UserWarning, match="feature names"):
        assert np.array_equal(classifier.predict(rows.to_numpy()), expected)
    path = tmp_path / "model.safetensors"
    path.write_bytes(classifier.exported_)
    assert np.array_equal(classifier.classes_[neurond.load(path).predict(rows).values], expected)


def test_parallel_grid_search_leaves_no_process_or_store(tmp_path):
    environment = build_environment(TMPDIR=str(tmp_path), NEUROND_STORE=str(tmp_path / "unused"))
    output = subprocess.check_output([sys.executable, "-c", GRID_SEARCH_SCRIPT], env=environment, text=True)
    score, server_process_ids = output.splitlines()
    assert float(score) > 0.85
    assert server_process_ids
    assert not list(filter(psutil.pid_exists, map(int, server_process_ids.split())))
    assert not list(tmp_path.iterdir())


def test_estimator_accepts_random_state_and_numpy_parameters(server):
    rows = np.random.default_rng(0).normal(size=(40, 2))

    def fit_and_predict(**options):
        regressor = NeurondRegressor(epochs=np.int64(2), members=1, address=server.address, **options)
        return regressor.fit(rows, rows.sum(1)).predict(rows).tolist()

    expected = fit_and_predict(seed=7, hidden=(4, 3))
    assert fit_and_predict(random_state=7, hidden=np.array([4, 3])) == expected
    assert fit_and_predict(random_state=np.random.RandomState(0), hidden=(4, 3)) != expected
    with pytest.raises(ValueError, match="seed and random_state"):
        fit_and_predict(seed=1, random_state=1)


@pytest.mark.parametrize("build_rows", [np.asarray, lambda rows: pd.DataFrame(rows, columns=["a", "sample_weight"])])
def test_classifier_follows_sample_weight_and_ignores_weight_of_absent_class(server, build_rows):
    values = np.random.default_rng(0).normal(size=(200, 2))
    is_correct = np.arange(200) % 3 == 0
    expected = values[:, 1] > 0
    labels = np.where(expected == is_correct, "high", "low")
    classifier = NeurondClassifier(class_weight={"absent": 5}, members=1, address=server.address)
    classifier.fit(build_rows(values), labels, sample_weight=np.where(is_correct, 1, 0.001))
    assert classifier.score(build_rows(values), np.where(expected, "high", "low")) > 0.85
