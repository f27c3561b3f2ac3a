"""A client that was created before a fork either works in the child or raises at once."""

import subprocess
import sys

from tests.server.samples import FAST_SPEC, X, Y

PREAMBLE = """
import asyncio, os, signal, sys
import numpy as np
import neurond

address, model, store = sys.argv[1:]
rows = np.zeros((1, 4))

def run_in_child(function):
    if os.fork() == 0:
        signal.alarm(30)
        try:
            print(function())
        except neurond.NeurondError as error:
            print(error.reason)
        sys.exit()
    assert os.wait()[1] == 0
"""


def run_script(script, *arguments):
    command = [sys.executable, "-c", PREAMBLE + script, *arguments]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout.split()


def test_child_reconnects_or_raises(server, client, model_name, tmp_path):
    client.train(model_name, X, Y, spec=FAST_SPEC)
    script = """
client = neurond.Client(address)
get_versions = lambda: client.predict(model, rows).version + client.get_model(model).version
get_versions()
private_client = neurond.Client(store=store)
async_client = neurond.AsyncClient(address)
run_in_child(get_versions)
run_in_child(private_client.list_models)
run_in_child(lambda: asyncio.run(async_client.get_model(model)).version)

runner = asyncio.Runner()
runner.run(async_client.predict(model, rows))
run_in_child(lambda: asyncio.run(async_client.predict(model, rows)))
run_in_child(lambda: asyncio.run(neurond.AsyncClient(address).get_model(model)))
print(get_versions(), private_client.list_models(), runner.run(async_client.predict(model, rows)).version)
"""
    output = run_script(script, server.address, model_name, tmp_path)
    assert output == ["2", "[]", "1", "FAILED_PRECONDITION", "FAILED_PRECONDITION", "2", "[]", "1"]
