"""A job survives a lost connection, and ends when its caller is gone."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import neurond
from neurond.transport import job_waiting
from neurond.v1 import service_pb2 as pb
from tests.server.samples import (
    LONG_RUNNING_SPEC,
    X,
    Y,
    build_train_request,
    capture_rpc_failure,
    wait_until_running,
)
from tests.support.nginx import Nginx
from tests.support.servers import wait_until


def wait_for_heartbeat(client, job_id):
    wait_until_running(client, job_id)
    time.sleep(0.4)


def test_train_and_wait_job_reconnect_after_proxy_restart(connect_client, client, nginx, model_name):
    sdk = connect_client(nginx.address)
    with ThreadPoolExecutor() as pool:
        training = pool.submit(
            sdk.train, model_name, X, Y, spec=LONG_RUNNING_SPEC, max_seconds=2, request_id=model_name
        )
        wait_until_running(client, model_name)
        waiting = pool.submit(sdk.wait_job, model_name)
        wait_for_heartbeat(client, model_name)
        nginx.stop()
        time.sleep(0.3)
        nginx.start()
        assert training.result().reference == waiting.result().reference == f"{model_name}:1"


def test_rejoined_job_outlasts_reconnect_seconds(client, stub, model_name):
    call = stub.Train.future(
        build_train_request(model_name, LONG_RUNNING_SPEC, request_id=model_name, reconnect_seconds=1)
    )
    wait_until_running(client, model_name)
    call.cancel()
    states = stub.WatchJob(pb.WatchJobRequest(id=model_name, reconnect_seconds=1))
    next(states)
    time.sleep(1.3)
    assert client.get_job(model_name).state == "running"
    states.cancel()
    with pytest.raises(neurond.CancelledError, match="its caller disconnected"):
        client.wait_job(model_name)  # an observer does not keep the job running


def test_reconnect_seconds_has_maximum(stub, model_name):
    code, _, message = capture_rpc_failure(lambda: stub.Train(build_train_request(model_name, reconnect_seconds=3601)))
    assert (code, message) == ("INVALID_ARGUMENT", "reconnect_seconds must be at most 3600, not 3601")


def test_close_cancels_job_only_without_other_callers(connect_client, client, nginx, model_name):
    clients = [connect_client(nginx.address) for _ in range(2)]
    with ThreadPoolExecutor() as pool:
        for sdk in clients:
            pool.submit(sdk.train, model_name, X, Y, spec=LONG_RUNNING_SPEC, request_id=model_name)
        wait_for_heartbeat(client, model_name)
        clients[0].close()
        time.sleep(0.2)
        assert client.get_job(model_name).state == "running"
        clients[1].close()
    wait_until(lambda: client.get_job(model_name).state == "cancelled", job_waiting._RECONNECT_TIMEOUT_SECONDS)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL], ids=lambda number: number.name)
def test_signal_to_command_cancels_job(client, nginx, model_name, tmp_path, signal_number, soak):
    if signal_number == signal.SIGKILL and not soak:
        pytest.skip("the server waits 30 seconds for the caller; requires --soak")
    path = tmp_path / "rows.csv"
    path.write_text("x,y\n" + "".join(f"{row[0]},{label}\n" for row, label in zip(X, Y, strict=True)))
    options = ["--name", model_name, "--target", "y", "--epochs", "10000000", "--no-early-stopping", "--members", "1"]
    command = [sys.executable, "-c", "from neurond.cli import neurond; neurond()", "--server", nginx.address]
    with subprocess.Popen([*command, "train", path, *options]) as process:
        try:
            [job] = wait_until(lambda: client.list_jobs(model_name))
            process.send_signal(signal_number)
            process.wait(60)
        finally:
            process.kill()
    timeout_seconds = 60 if signal_number == signal.SIGKILL else job_waiting._RECONNECT_TIMEOUT_SECONDS
    wait_until(lambda: client.get_job(job.id).state == "cancelled", timeout_seconds)


@pytest.mark.parametrize("has_proxy", [True, False], ids=["nginx", "direct"])
def test_waiting_fails_on_unresponsive_server(start_server, model_name, tmp_path, monkeypatch, soak, has_proxy):
    if not (soak or has_proxy):
        pytest.skip("gRPC's keepalive takes 20 seconds; requires --soak")
    if not soak:
        monkeypatch.setattr(job_waiting, "_WATCH_TIMEOUT_SECONDS", 0.5)
        monkeypatch.setattr(job_waiting, "_RECONNECT_TIMEOUT_SECONDS", 1)
    server = start_server()
    client = server.create_client()
    with (
        Nginx(tmp_path, server.address, 60 if soak else 1) as nginx,
        neurond.Client(nginx.address if has_proxy else server.address) as sdk,
        ThreadPoolExecutor() as pool,
    ):
        training = pool.submit(sdk.train, model_name, X, Y, spec=LONG_RUNNING_SPEC, request_id=model_name)
        wait_until(lambda: client.list_jobs(model_name))
        waiting = pool.submit(sdk.wait_job, model_name)
        time.sleep(0.5)
        server.process.send_signal(signal.SIGSTOP)
        for future in (training, waiting):
            with pytest.raises(neurond.UnavailableError, match=f"did not report the state of job {model_name}"):
                future.result()
