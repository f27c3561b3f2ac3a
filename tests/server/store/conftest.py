import pytest

from neurond_server.store.models import ModelStore
from tests.server.samples import open_store_backend


@pytest.fixture
def open_backend(store):
    """Return a function that opens the store with a new lease on each call, as another server would."""
    backends = []

    def open_new_backend(**options):
        backend = open_store_backend(store, **options)
        backends.append(backend)
        return backend

    yield open_new_backend
    for backend in backends:
        backend.close()


@pytest.fixture
def backend(open_backend):
    return open_backend()


@pytest.fixture
def model_store(backend):
    return ModelStore(backend)
