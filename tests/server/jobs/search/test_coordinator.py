import asyncio
import time
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import neurond
from tests.server.samples import FAST_SPEC, LONG_RUNNING_SPEC, X, Y, build_train_request, capture_rpc_failure
from tests.support.servers import wait_until

FAST_SEARCH_SPEC = neurond.MLP(epochs=2, members=2)
LONG_RUNNING_SEARCH_SPEC = replace(LONG_RUNNING_SPEC, validation=0.2)


def list_trials(client, job):
    leaderboard = client.get_job(job.id).leaderboard
    return leaderboard.trials if leaderboard else ()


def test_better_trials_are_published(client, model_name):
    spec = neurond.MLP(epochs=2, encoding="standard")  # too few epochs for the default learning rate
    model = client.tune(model_name, X, Y, spec=spec, trials=14, request_id=model_name)
    default_model = client.train("untuned", X, Y, spec=spec)
    leaderboard = model.leaderboard
    trials_by_number = {trial.number: trial for trial in leaderboard.trials}
    assert sorted(trials_by_number) == list(range(14))
    scores = [trial.score for trial in leaderboard.trials]
    assert scores == sorted(scores)
    assert trials_by_number[0].spec == default_model.spec
    assert {(trial.spec.epochs, trial.spec.encoding) for trial in leaderboard.trials} == {(2, "standard")}

    winner = trials_by_number[leaderboard.winner]
    member_count = model.spec.members
    assert model.spec == replace(winner.spec, members=member_count)
    expected_specs = [
        replace(trial.spec, members=member_count)
        for trial in leaderboard.trials
        for _ in range(round(member_count * trial.weight))
    ]
    assert Counter(model.member_specs or [model.spec] * member_count) == Counter(expected_specs)
    assert 0 < leaderboard.relative_cost <= 8
    assert f"{leaderboard.relative_cost:.1f} times" in model.notes[0]
    assert model.metrics["log_loss"] < default_model.metrics["log_loss"]
    assert model.measured_on.endswith("hyperparameter search")
    assert not model.warnings
    assert model.promoted is True
    assert client.get_job(model_name).leaderboard == leaderboard


def test_mixture_keeps_requested_member_count_and_can_be_updated(client, model_name):
    labels = np.sin(2 * X[:, 0]) + np.random.default_rng(0).normal(size=len(X))
    model = client.tune(model_name, X, labels, spec=neurond.MLP(epochs=20, members=6), trials=8)
    assert len(model.member_specs) == model.spec.members == 6
    assert len(set(model.member_specs)) > 1
    assert client.get_model(model_name).member_specs == model.member_specs
    assert client.update(model_name, X[:50], labels[:50]).member_specs == model.member_specs


def test_search_supports_request_id_and_promote_if_better(server, client, model_name):
    async def tune_model(**arguments):
        async with neurond.AsyncClient(server.address) as async_client:
            return await async_client.tune(model_name, X, Y, spec=FAST_SEARCH_SPEC, trials=2, **arguments)

    live_model = client.train(model_name, X, Y)
    arguments = {"request_id": model_name, "promote": "if_better", "validation_data": (X, Y)}
    model = asyncio.run(tune_model(**arguments))
    retried_model = asyncio.run(tune_model(**arguments))
    assert model.version == retried_model.version
    assert (model.promoted, model.comparison.live_version) == (False, live_model.version)
    assert "held-out rows" in model.measured_on  # validation_data decides the promotion, so the search did not use it
    validated_model = asyncio.run(tune_model(validation_data=(X[:50], Y[:50])))
    assert validated_model.measured_on.startswith("50 rows of validation_data")


def test_search_continues_after_diverged_trials(client, model_name):
    spec = replace(
        FAST_SPEC,
        task="regression",
        optimizer="sgd",
        validation=0.5,
        activation="relu",
        weight_decay=0,
        encoding="none",
        schedule="constant",
    )
    model = client.tune(model_name, X * 7, X[:, 0], spec=spec, trials=12)
    errors_by_number = {trial.number: trial.error for trial in model.leaderboard.trials}
    assert isinstance(errors_by_number[0], neurond.DivergedError)
    assert errors_by_number[model.leaderboard.winner] is None


def test_winner_keeps_its_member_count_when_more_members_exceed_memory_limit(start_server):
    client = start_server("--job-memory-mib", 5, "--trainers", 1).create_client()
    model = client.tune("a", X, Y, spec=neurond.MLP(epochs=1), trials=20)
    assert any(isinstance(trial.error, neurond.TooLargeError) for trial in model.leaderboard.trials)
    assert model.spec in [trial.spec for trial in model.leaderboard.trials if trial.error is None]


def test_default_spec_is_trained_in_remaining_time_when_its_trial_times_out(client, model_name):
    start_time = time.monotonic()
    model = client.tune(model_name, X, Y, spec=LONG_RUNNING_SEARCH_SPEC, max_seconds=1.5)
    assert time.monotonic() - start_time < 30  # without the time limit, it would run for hours
    assert (model.stop_reason, model.leaderboard.winner) == ("max_seconds", 0)
    assert all(trial.error for trial in model.leaderboard.trials)
    assert "options" not in model.measured_on
    assert "not tuned" in model.warnings[0]


def test_other_jobs_run_during_search_and_cancellation_releases_trainers(client, model_name):
    job = client.submit_tuning(model_name, X, Y, spec=neurond.MLP(epochs=20), trials=1000, max_seconds=3600)
    wait_until(lambda: list_trials(client, job))
    assert client.train(model_name, X, Y, spec=FAST_SPEC).version == 1
    assert 0 < client.get_job(job.id).progress.done < 0.65
    cancelled_job = client.cancel_job(job.id)
    assert (cancelled_job.state, cancelled_job.leaderboard.winner) == ("cancelled", None)
    assert client.train(model_name, X, Y, spec=FAST_SPEC).version == 2


@pytest.mark.parametrize("fields", [{"labels": Y[:-1]}, {"data": np.full_like(X, np.inf)}, {"spec": neurond.CNN()}])
def test_search_and_training_report_same_error_for_invalid_data(stub, model_name, fields):
    fields = {"spec": FAST_SEARCH_SPEC} | fields
    actual = capture_rpc_failure(lambda: stub.Train(build_train_request(model_name, **fields, search={})))
    expected = capture_rpc_failure(lambda: stub.Train(build_train_request(model_name, **fields)))
    assert actual == expected


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"spec": neurond.SOM()}, "the kind som cannot be tuned; these can: mlp, cnn, forecaster, bp"),
        ({"spec": FAST_SPEC}, "a `validation` above 0"),
        ({"data": X[:20], "labels": Y[:20]}, "at least 30 rows"),
        ({"parent": "any"}, "parent"),
        ({"search": {"trials": 0}}, "trials must be from 1 to 1,000"),
        ({"labels": np.arange(200) % 3, "spec": replace(FAST_SEARCH_SPEC, threshold=0.3)}, "two classes"),
    ],
)
def test_invalid_search_request_is_rejected(stub, model_name, fields, expected_message):
    request = build_train_request(model_name, **{"spec": FAST_SEARCH_SPEC, "search": {}} | fields)
    code, _, message = capture_rpc_failure(lambda: stub.Train(request))
    assert code == "INVALID_ARGUMENT"
    assert expected_message in message
