"""Ensembles whose members have different specs."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from neurond_models import version_file
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import DamagedVersionError, InvalidSpecError
from neurond_models.kinds.layered.calibration import SCALE_KEY
from neurond_models.onnx.export import export_onnx
from neurond_models.specs import CNN, MLP
from neurond_models.training.pipeline import SearchOutcome, train
from neurond_models.versions.version import Version
from tests.models.samples import build_request, build_table, make_blobs, train_version

GOLDEN_DIRECTORY = Path(__file__).parents[2] / "data/golden/mixture"
X, Y = make_blobs(240, class_count=2)
OTHER_OPTIONS = {"hidden": (24, 16, 8), "activation": "relu", "epochs": 6, "batch_size": 16, "learning_rate": 0.03}
OPTIONS = {"members": 4, "hidden": (8,), "epochs": 3, "batch_size": 32, "learning_rate": 0.01, "early_stopping": False}


def train_mixture(thread_count=1, options=OPTIONS, other_options=OTHER_OPTIONS, **request_fields):
    request = build_request(**{"data": X, "labels": Y} | request_fields)
    outcome = SearchOutcome(options, [{}, other_options, {}, other_options])
    return train(request, TrainingResources(thread_count=thread_count), outcome)


def read_tensors(version):
    return version_file.read_tensors(version.to_bytes())


@pytest.fixture(scope="module")
def mixture():
    return train_mixture()


def test_each_member_equals_that_of_an_ensemble_with_its_spec(mixture):
    loaded = Version.from_bytes(mixture.to_bytes())
    weights = loaded.get_weights()
    for index, spec in enumerate(loaded.summary.member_specs[:2]):
        expected_weights = train_version(X, Y, spec=spec).get_weights()
        for name in [name for name in expected_weights if name.startswith(f"member{index}.")]:
            np.testing.assert_array_equal(weights[name], expected_weights[name])
    assert [spec.hidden for spec in loaded.summary.member_specs] == [(8,), (24, 16, 8)] * 2


def test_weights_are_independent_of_thread_count(mixture):
    np.testing.assert_equal(train_mixture(thread_count=3).get_weights(), mixture.get_weights())


def test_progress_increases_to_1_over_all_groups():
    reports = []
    outcome = SearchOutcome(OPTIONS, [{}, OTHER_OPTIONS, {}, {}])
    train(build_request(data=X, labels=Y), TrainingResources(report_progress=reports.append), outcome)
    fractions = [report.done for report in reports]
    assert fractions == sorted(fractions)
    assert fractions[-1] == pytest.approx(1)


def test_attributions_sum_to_output_and_onnx_matches_predict(mixture):
    explanation = mixture.explain(X[:5])
    np.testing.assert_allclose(explanation.attributions.sum(1), explanation.outputs - explanation.base, atol=0.05)
    assert mixture.explain(X, Y, overall=True).importance.max() > 0
    session = ReferenceEvaluator(onnx.load_from_string(export_onnx(mixture)))
    (actual,) = session.run(["probabilities"], {session.input_names[0]: X.astype(np.float32)})
    np.testing.assert_allclose(actual, mixture.predict(X).probabilities, atol=1e-5)


@pytest.mark.parametrize("has_replay", [True, False])
def test_update_keeps_each_members_options(mixture, has_replay):
    replay_file = mixture.replay_file if has_replay else None
    updated = train_version(X[:64] + 3, Y[:64], parent=mixture, parent_replay_file=replay_file, spec=MLP(epochs=1))
    assert updated.summary.member_specs == mixture.summary.member_specs
    assert updated.get_weights()["member1.layer2.weight"].shape == (16, 8)
    step_counts = read_tensors(updated)["state.steps"] - (0 if has_replay else read_tensors(mixture)["state.steps"])
    assert step_counts[1] > 1.5 * step_counts[0]  # its batch_size is half as large


def test_refit_after_time_split_keeps_the_mixture_and_its_threshold():
    data = build_table(a=X[:, 0], b=X[:, 1], y=Y, day=np.arange(len(X)))
    version = train_mixture(data=data, labels=None, target=["y"], time="day", spec=MLP(threshold="f1"))
    assert 0 < version.summary.spec.threshold < 1
    assert Version.from_bytes(version.to_bytes()).get_weights()["member3.layer2.weight"].shape == (16, 8)


def test_cnn_mixture_is_calibrated():
    images, _ = make_blobs(80, (8, 8))
    labels = np.random.default_rng(0).integers(0, 2, 80)
    options = {"members": 4, "epochs": 15, "learning_rate": 0.01}
    version = train_mixture(1, options, {"channels": (8, 8), "hidden": (16,)}, data=images, labels=labels, spec=CNN())
    assert read_tensors(version)[SCALE_KEY] < 1
    assert version.summary.metrics["log_loss"] <= version.summary.baseline["log_loss"] + 0.01


@pytest.mark.parametrize("member_indices", [(0, 1), (1, 0, 1, 0)])
def test_member_specs_that_do_not_match_the_tensors_are_rejected(mixture, member_indices):
    specs = tuple(mixture.summary.member_specs[index] for index in member_indices)
    content = version_file.serialize_version(replace(mixture.summary, member_specs=specs), read_tensors(mixture))
    with pytest.raises(DamagedVersionError):
        Version.from_bytes(content).predict(X)


def test_small_embedding_rate_keeps_embeddings_linear():
    def compute_learned_magnitude(embedding_rate):
        version = train_version(X, Y, spec=MLP(optimizer="adamw", members=1, epochs=3, embedding_rate=embedding_rate))
        return np.abs(read_tensors(version)["embedding.learned"]).mean()

    assert compute_learned_magnitude(0.05) < 0.1 * compute_learned_magnitude(None)
    with pytest.raises(InvalidSpecError, match="embedding_rate requires"):
        train_version(X, Y, spec=MLP(encoding="standard", embedding_rate=1))


def test_golden_mixture_gives_its_recorded_answers_and_can_be_updated():
    version = Version.from_bytes((GOLDEN_DIRECTORY / "model.safetensors").read_bytes())
    expected = json.loads((GOLDEN_DIRECTORY / "answers.json").read_text())
    np.testing.assert_allclose(version.predict(X[:8]).probabilities, expected, atol=1e-5)
    assert train_version(X[:40], Y[:40], parent=version).summary.member_specs == version.summary.member_specs


if __name__ == "__main__":
    GOLDEN_DIRECTORY.mkdir()
    golden_version = train_mixture(other_options=OTHER_OPTIONS | {"hidden": (8, 8), "embedding_rate": 0.5})
    (GOLDEN_DIRECTORY / "model.safetensors").write_bytes(golden_version.to_bytes())
    probabilities = golden_version.predict(X[:8]).probabilities
    (GOLDEN_DIRECTORY / "answers.json").write_text(json.dumps(probabilities.tolist()) + "\n")
