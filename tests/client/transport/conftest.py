import asyncio
import contextlib
import threading

import pytest

import neurond
from tests.support.nginx import Nginx


class ThreadSafeAdapter:
    """Gives an `AsyncClient` the interface of a `Client`, by running its event loop in a thread."""

    def __init__(self, address):
        self._client = neurond.AsyncClient(address)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._thread.start()

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *args, **kwargs: asyncio.run_coroutine_threadsafe(method(*args, **kwargs), self._loop).result()

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.close()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()


@pytest.fixture(params=[neurond.Client, ThreadSafeAdapter], ids=["blocking", "asyncio"])
def connect_client(request):
    """A function that returns a client for an address, once for each client class."""
    with contextlib.ExitStack() as stack:
        yield lambda address: stack.enter_context(request.param(address))


@pytest.fixture
def nginx(server, tmp_path):
    """nginx with its default limits, in front of the shared server."""
    with Nginx(tmp_path, server.address) as nginx:
        yield nginx
