import gc
import signal
import subprocess
import sys
import threading

import psutil
import pytest

import neurond
from tests.server.samples import FAST_SPEC, X, Y, wait_until_running
from tests.support.servers import has_exited, wait_until


def test_private_server_persists_store_and_exits_with_client(tmp_path):
    initial_children = set(psutil.Process().children())
    with neurond.Client(store=tmp_path) as client:
        client.train("persisted", X, Y, spec=FAST_SPEC)
        (server_process,) = set(psutil.Process().children()) - initial_children
    assert has_exited(server_process)
    with neurond.Client(store=tmp_path) as client:
        assert [model.reference for model in client.list_models()] == ["persisted:1"]


def test_private_server_reports_startup_error_on_stderr(tmp_path, capfd):
    (tmp_path / "file").touch()
    with neurond.Client(store=tmp_path / "file") as client, pytest.raises(neurond.UnavailableError):
        client.list_models()
    assert "must be a directory" in capfd.readouterr().err


def test_garbage_collected_client_leaks_no_threads(server, client, model_name):
    client.train(model_name, X, Y, spec=FAST_SPEC)
    initial_threads = set(threading.enumerate())
    assert neurond.Client(server.address).predict(model_name, X).version == 1
    gc.collect()
    wait_until(lambda: set(threading.enumerate()) <= initial_threads, 10)


def test_keyboard_interrupt_cancels_job_and_leaves_client_usable(server, client, model_name):
    script = f"""
import neurond, signal
from tests.server.samples import LONG_RUNNING_SPEC, X, Y
signal.signal(signal.SIGINT, signal.default_int_handler)
client = neurond.Client({server.address!r})
try:
    client.train({model_name!r}, X, Y, spec=LONG_RUNNING_SPEC, request_id={model_name!r})
except KeyboardInterrupt:
    print(list(client.watch_job({model_name!r}))[-1].state)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True) as process:
        wait_until_running(client, model_name)
        process.send_signal(signal.SIGINT)
        assert process.communicate(timeout=30)[0] == "cancelled\n"
