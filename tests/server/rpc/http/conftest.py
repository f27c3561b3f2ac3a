import pytest

from tests.server.samples import FAST_SPEC, RECORDS, populate_store
from tests.support.servers import Server


@pytest.fixture(scope="session")
def table_model(client):
    """The name of a classifier of `RECORDS` on the shared server."""
    return client.train("http-table", RECORDS, target="label", spec=FAST_SPEC).name


@pytest.fixture(scope="session")
def limited_server(tmp_path_factory, model_file):
    """A replica with low limits, 1 allowed origin, and the model "sample"."""
    store = tmp_path_factory.mktemp("limited-server")
    populate_store(store, sample=model_file.read_bytes())
    flags = "--read-only", "--max-message-mib=1", "--stall-seconds=1", "--cors-origin=https://App.example:443/"
    with Server(store, *flags, http=True) as server:
        yield server
