from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from sklearn import metrics

from neurond_models.errors import FailedPreconditionError, InvalidSpecError
from neurond_models.onnx.export import export_onnx
from neurond_models.specs import BP, MLP, Perceptron
from neurond_models.training.live_version import LiveVersion
from neurond_models.versions.version import Version
from tests.models.samples import build_table, train_version

SPEC = MLP(epochs=10, members=1, hidden=(8,))
RNG = np.random.default_rng(0)
X = RNG.normal(size=(600, 3)).astype(np.float32)
IS_RARE = X[:, 0] + RNG.normal(size=len(X)) > 1.2


def build_labels(rare_label="Churned", frequent_label="Stayed", name="status"):
    return build_table(**{name: np.where(IS_RARE, rare_label, frequent_label)})


def train_classifier(labels=None, live=None, **options):
    live_version = live and LiveVersion("churn:1", live.summary)
    return train_version(X, labels or build_labels(), spec=replace(SPEC, **options), live_version=live_version)


@pytest.fixture(scope="module")
def live():
    return train_classifier(threshold=0.25, positive_class="Churned")


@pytest.mark.parametrize(
    ("rare_label", "frequent_label", "expected"),
    [
        ("Churned", "Stayed", "Churned"),
        ("spam", "ham", "spam"),
        ("NO", "YES", "YES"),
        (0, 1, 1),
        (2, 1, 1),
        (False, True, True),
        (0.0, 1.0, 1.0),
        (3, 7, 3),
    ],
)
def test_default_positive_class_is_affirmative_or_else_rarer(rare_label, frequent_label, expected):
    version = train_classifier(build_labels(rare_label, frequent_label), epochs=1)
    summary = Version.from_bytes(version.to_bytes()).summary
    assert summary.positive_class == summary.spec.positive_class == expected
    assert type(summary.positive_class) is type(expected)


@pytest.mark.parametrize(
    ("labels", "requested", "expected"),
    [
        (("Churned", "Stayed"), "STAYED", "Stayed"),
        ((0, 1), "0", 0),
        ((False, True), "False", False),
        ((False, True), np.False_, False),
    ],
)
def test_positive_class_matches_as_labels_do(labels, requested, expected):
    assert train_classifier(build_labels(*labels), positive_class=requested).summary.positive_class == expected


@pytest.mark.parametrize("spec", [SPEC, BP(epochs=20), Perceptron(epochs=5)])
def test_metrics_and_attributions_refer_to_positive_class(spec):
    version = train_version(X, build_labels(), spec=spec)
    answer = version.predict(X)
    scores = (answer.scores if answer.probabilities is None else answer.probabilities)[:, 0]
    evaluation = version.evaluate(X, build_labels())
    assert evaluation.positive_class == "Churned"
    assert evaluation.metrics["f1"] == pytest.approx(metrics.f1_score(IS_RARE, answer.values == "Churned"))
    assert evaluation.metrics["average_precision"] == pytest.approx(metrics.average_precision_score(IS_RARE, scores))
    assert evaluation.baseline["f1"] == 0

    explanation = version.explain(X[:50])
    assert set(explanation.explained) == {"Churned"}
    np.testing.assert_array_equal(explanation.outputs > 0, answer.values[:50] == "Churned")
    np.testing.assert_allclose(explanation.attributions.sum(1), explanation.outputs - explanation.base, atol=0.02)


def test_f1_threshold_maximizes_f1_of_positive_class():
    spec = replace(SPEC, threshold="f1")
    version = train_version(X, build_labels(), spec=spec, validation_data=X, validation_labels=build_labels())
    precisions, recalls, _ = metrics.precision_recall_curve(IS_RARE, version.predict(X).probabilities[:, 0])
    max_f1 = (2 * precisions * recalls / np.maximum(precisions + recalls, 1e-9)).max()
    assert version.summary.metrics["f1"] == pytest.approx(max_f1)


def test_threshold_applies_to_positive_class_also_in_onnx(live):
    answer = live.predict(X)
    np.testing.assert_array_equal(answer.values == "Churned", answer.probabilities[:, 0] > 0.25)
    model = onnx.load_from_string(export_onnx(live))
    assert ReferenceEvaluator(model).run(["values"], {"input": X})[0].tolist() == answer.values.tolist()
    assert {entry.key: entry.value for entry in model.metadata_props}["positive_class"] == '"Churned"'


def test_class_weight_predictions_do_not_depend_on_positive_class():
    first, second = (train_classifier(class_weight="balanced", positive_class=name) for name in ("Churned", "Stayed"))
    np.testing.assert_array_equal(first.predict(X).values, second.predict(X).values)


def test_numeric_threshold_requires_positive_class_unless_that_is_second(live):
    assert train_classifier(build_labels("spam", "ham"), threshold=0.3).summary.positive_class == "spam"
    for live_version in (None, live):
        with pytest.raises(InvalidSpecError, match=r"requires positive_class.*'Churned'.*'Stayed'"):
            train_classifier(live=live_version, threshold=0.3)
    with pytest.raises(InvalidSpecError, match="requires positive_class"):
        train_version(X, build_labels(), parent=live, spec=MLP(threshold=0.3))


def test_invalid_positive_class_is_rejected(live):
    with pytest.raises(InvalidSpecError, match="not one of 'Churned', 'Stayed'"):
        train_classifier(positive_class="Left")
    for labels in (np.arange(len(X)) % 3, X[:, 0]):
        with pytest.raises(InvalidSpecError, match="2 classes"):
            train_classifier(build_table(y=labels), positive_class=1)
    with pytest.raises(InvalidSpecError, match="cannot change positive_class"):
        train_version(X, build_labels(), parent=live, spec=MLP(positive_class="Stayed"))


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, 0.25), ({"threshold": "default"}, None), ({"threshold": 0.4, "positive_class": "churned"}, 0.4)],
)
def test_update_preserves_positive_class(live, options, expected):
    summary = train_version(X, build_labels(), parent=live, spec=MLP(epochs=1, **options)).summary
    assert (summary.positive_class, summary.spec.threshold) == ("Churned", expected)


def test_retraining_inherits_threshold_and_positive_class(live):
    # Churned is now the more frequent class.
    summary = train_classifier(build_labels("Stayed", "Churned"), live).summary
    assert (summary.positive_class, summary.spec.threshold) == ("Churned", 0.25)
    assert sum("inherited from the live version, churn:1" in note for note in summary.notes) == 2
    assert summary.warnings == ()


def test_inherited_threshold_keeps_decision_boundary_for_other_positive_class(live):
    version = train_classifier(live=live, positive_class="Stayed")
    assert version.summary.spec.threshold == 0.75
    np.testing.assert_array_equal(version.predict(X).values, live.predict(X).values)


@pytest.mark.parametrize(
    "arguments",
    [
        {"threshold": "default"},
        {"class_weight": "balanced"},
        {"labels": build_labels(name="other")},
        {"labels": build_labels("Churned", "Kept")},
    ],
)
def test_threshold_is_not_inherited_after_opt_out_or_target_change(live, arguments):
    assert train_classifier(live=live, **arguments).summary.spec.threshold is None


def test_summary_without_positive_class_keeps_second_class_through_retraining(live):
    summary = replace(live.summary, positive_class=None, spec=replace(live.summary.spec, positive_class=None))
    retrained = train_version(X, build_labels(), spec=SPEC, live_version=LiveVersion("churn:1", summary)).summary
    assert (retrained.positive_class, retrained.spec.threshold) == ("Stayed", 0.25)


def test_lost_decision_rule_causes_warning(live):
    live_version = LiveVersion("churn:1", live.summary)
    (warning,) = train_version(X, build_labels(), spec=BP(epochs=1), live_version=live_version).summary.warnings
    assert "threshold is no longer set" in warning
    (warning,) = train_classifier(live=train_classifier(class_weight="balanced")).summary.warnings
    assert "class_weight is no longer set" in warning


def test_prediction_threshold_requires_2_classes_and_probabilities():
    for version in (
        train_version(X, build_labels(), spec=Perceptron(epochs=1)),
        train_classifier(build_table(y=np.arange(len(X)) % 3)),
        train_classifier(build_table(y=X[:, 0])),
    ):
        with pytest.raises(FailedPreconditionError, match="threshold requires"):
            version.apply_threshold(version.predict(X), 0.3)
