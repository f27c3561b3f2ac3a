"""The options of the trials of a search."""

from dataclasses import replace
from itertools import islice

import pytest

from neurond_models.engine.resources import TrainingResources
from neurond_models.search.cross_validation import resolve_default_spec
from neurond_models.search.portfolio import generate_trial_options
from neurond_models.specs import BP, CNN, LVQ, MLP, Adaline, Perceptron
from neurond_models.training.pipeline import SearchOutcome, train
from tests.models.samples import build_request, make_blobs, train_version

X, Y = make_blobs(200)


@pytest.mark.parametrize("spec_type", [MLP, BP, Perceptron, Adaline, LVQ, CNN])
def test_trials_start_with_defaults_and_preserve_requested_options(spec_type):
    data, labels = make_blobs(200, (8, 8)) if spec_type is CNN else (X, Y)
    requested_spec = spec_type(epochs=3)
    request = build_request(data=data, labels=labels, spec=requested_spec)
    default_spec = resolve_default_spec(request, TrainingResources())
    all_options = islice(generate_trial_options(default_spec, requested_spec), 40)
    specs = [replace(default_spec, **options) for options in all_options]  # raises if an option is invalid
    assert specs[0] == default_spec
    assert len(set(specs)) == len(specs) >= 8
    assert {(spec.epochs, spec.seed, spec.validation) for spec in specs} == {(3, 0, default_spec.validation)}


def test_trials_end_when_no_option_is_free():
    spec = Perceptron(epochs=3, batch_size=8, seed=0, learning_rate=1)
    assert list(generate_trial_options(spec, spec)) == [{}]


def test_update_treats_tuned_learning_rate_as_default():
    tuned_version = train(
        build_request(data=X, labels=Y, spec=BP(epochs=2)), TrainingResources(), SearchOutcome({"learning_rate": 0.4})
    )
    assert tuned_version.summary.spec.learning_rate == 0.4
    assert train_version(X[:20], Y[:20], parent=tuned_version).summary.spec.learning_rate < 0.05
