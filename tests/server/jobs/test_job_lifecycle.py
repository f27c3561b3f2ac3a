import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import neurond
from neurond.v1 import service_pb2 as pb
from tests.server.samples import (
    FAST_SPEC,
    LONG_RUNNING_SPEC,
    SMALL_MLP_OPTIONS,
    X,
    Y,
    build_train_request,
    capture_rpc_failure,
    wait_until_running,
)
from tests.support.servers import has_exited, wait_until


def list_model_names(client):
    return [model.name for model in client.list_models()]


def start_long_running_job(client, model_name):
    job = client.submit(model_name, X, Y, spec=LONG_RUNNING_SPEC)
    return wait_until_running(client, job.id)


def test_watch_job_yields_progress_and_final_version(client, model_name):
    job = client.submit(model_name, X, Y, spec=LONG_RUNNING_SPEC, max_seconds=0.7)
    assert not job.done
    *updates, final_job = client.watch_job(job.id)
    progress_reports = [update.progress for update in updates if update.progress.epoch]
    assert progress_reports
    assert all(progress.rows_per_second > 0 and progress.loss > 0 for progress in progress_reports)
    assert (final_job.state, final_job.model.version, final_job.model.stop_reason) == ("succeeded", 1, "max_seconds")
    assert final_job.created <= final_job.started <= final_job.finished
    assert client.get_job(job.id).model.metrics == final_job.model.metrics


def test_cancelled_job_publishes_nothing(client, model_name):
    job = start_long_running_job(client, model_name)
    assert client.cancel_job(job.id).state == "cancelled"
    with pytest.raises(neurond.CancelledError):
        client.wait_job(job.id)
    assert model_name not in list_model_names(client)


def test_trainer_that_ignores_cancellation_is_replaced(server, client, model_name):
    job = start_long_running_job(client, model_name)
    trainers = server.find_child_processes("trainer")
    for trainer in trainers:
        trainer.suspend()
    assert client.cancel_job(job.id).state == "cancelled"
    wait_until(lambda: any(map(has_exited, trainers)))
    for trainer in server.find_child_processes("trainer"):
        trainer.resume()
    assert client.train(model_name, X, Y, spec=FAST_SPEC).version == 1


def test_cancelling_finished_job_has_no_effect(client, model_name):
    client.train(model_name, X, Y, spec=FAST_SPEC, request_id=model_name)
    assert client.cancel_job(model_name).state == "succeeded"


def test_job_is_cancelled_when_caller_disconnects_and_can_be_retried(client, stub, model_name):
    request = build_train_request(model_name, LONG_RUNNING_SPEC, request_id=model_name, max_seconds=1)
    call = stub.Train.future(request)
    wait_until_running(client, model_name)
    call.cancel()
    with pytest.raises(neurond.CancelledError, match="caller disconnected"):
        client.wait_job(model_name)
    assert stub.Train(request).job.model.version == 1


def test_requests_with_same_request_id_create_one_version(client, model_name):
    def train_version():
        return client.train(model_name, X, Y, spec=FAST_SPEC, request_id=model_name).version

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(lambda _: train_version(), range(4))) == [1] * 4
    assert train_version() == 1
    assert len(client.list_models(model_name)) == len(client.list_jobs(model_name)) == 1
    with pytest.raises(neurond.AlreadyExistsError):
        client.train(model_name, X, 1 - Y, spec=FAST_SPEC, request_id=model_name)


def test_diverged_training_fails_job_and_publishes_nothing(client, model_name):
    spec = neurond.MLP(task="regression", optimizer="sgd", learning_rate=1000, epochs=50, **SMALL_MLP_OPTIONS)
    with pytest.raises(neurond.DivergedError, match="epoch"):
        client.train(model_name, X, X[:, 0] * 3, spec=spec)
    [job] = client.list_jobs(model_name)
    assert (job.state, job.error.reason, job.model) == ("failed", "DIVERGED", None)
    assert model_name not in list_model_names(client)


def test_list_jobs_paginates_newest_first(client, stub, model_name):
    for index in range(3):
        client.train(model_name, X, Y, spec=FAST_SPEC, request_id=f"{model_name}-{index}")
    first_page = stub.ListJobs(pb.ListJobsRequest(name=model_name, page_size=2))
    second_page = stub.ListJobs(pb.ListJobsRequest(name=model_name, page_size=2, page_token=first_page.next_page_token))
    assert [job.model.version for job in first_page.jobs] == [3, 2]
    assert [job.model.version for job in second_page.jobs] == [1]
    assert not second_page.next_page_token


@pytest.mark.parametrize(
    ("fields", "expected_code", "expected_message"),
    [
        ({"name": "../x"}, "INVALID_ARGUMENT", "name"),
        ({"request_id": "../x"}, "INVALID_ARGUMENT", "request_id"),
        ({"data": None}, "INVALID_ARGUMENT", "data"),
        ({"data": X[:0], "labels": Y[:0]}, "INVALID_ARGUMENT", "row"),
        ({"labels": Y[:-1]}, "INVALID_ARGUMENT", "199"),
        ({"labels": np.ones_like(Y, bool)}, "INVALID_ARGUMENT", "one"),
        ({"labels": np.where(np.arange(200) == 7, np.nan, X[:, 0])}, "INVALID_ARGUMENT", "row 7"),
        ({"data": np.where(np.arange(200)[:, None] == 7, np.inf, X)}, "INVALID_ARGUMENT", "row 7"),
        ({"max_seconds": float("nan")}, "INVALID_ARGUMENT", "max_seconds"),
        ({"promote": "if_better"}, "INVALID_ARGUMENT", "validation_data"),
        ({"parent": "nobody"}, "NOT_FOUND", "nobody"),
        ({"spec": neurond.MLP(hidden=(1_000_000, 1_000_000))}, "RESOURCE_EXHAUSTED", "network"),
    ],
)
def test_invalid_request_reports_cause_and_stores_nothing(
    server, stub, model_name, fields, expected_code, expected_message
):
    request = build_train_request(**{"name": model_name} | fields)
    code, reason, message = capture_rpc_failure(lambda: stub.Train(request))
    assert code == expected_code, message
    assert reason
    assert expected_message in message
    assert not (server.store / "models" / model_name).exists()
    assert stub.Train(build_train_request(model_name)).job.model.version == 1


def test_array_whose_byte_length_differs_from_shape_is_rejected(stub, model_name):
    request = build_train_request(model_name)
    request.data.array.shape[1] = 5
    code, reason, _ = capture_rpc_failure(lambda: stub.Train(request))
    assert (code, reason) == ("INVALID_ARGUMENT", "INVALID_DATA")


def test_queue_is_bounded_and_killed_trainer_is_replaced(start_server):
    server = start_server("--trainers", 1, "--max-queued-jobs", 2)
    client = server.create_client()
    running_job = start_long_running_job(client, "a")
    cancelled_job = client.submit("b", X, Y, spec=FAST_SPEC)
    queued_job = client.submit("c", X, Y, spec=FAST_SPEC)
    with pytest.raises(neurond.BusyError, match="queue is full"):
        client.submit("d", X, Y, spec=FAST_SPEC)
    assert client.get_job(queued_job.id).state == "queued"
    assert client.cancel_job(cancelled_job.id).state == "cancelled"

    [trainer] = server.find_child_processes("trainer")
    trainer.kill()
    with pytest.raises(neurond.TrainerDiedError, match="SIGKILL"):
        client.wait_job(running_job.id)
    assert client.wait_job(queued_job.id).version == 1
    assert list_model_names(client) == ["c"]


def test_job_is_visible_from_another_server_and_fails_when_its_server_dies(server, client, start_server, model_name):
    owning_server = start_server("--trainers", 1, store=server.store)
    jobs = [owning_server.create_client().submit(model_name, X, Y, spec=LONG_RUNNING_SPEC) for _ in range(2)]
    wait_until_running(client, jobs[0].id)
    with pytest.raises(neurond.FailedPreconditionError, match="another server"):
        client.cancel_job(jobs[0].id)

    [trainer] = owning_server.find_child_processes("trainer")
    owning_server.stop(signal.SIGKILL)
    assert [(job.state, job.error.reason) for job in client.list_jobs(model_name)] == [("failed", "INTERRUPTED")] * 2
    wait_until(lambda: has_exited(trainer))
