import pytest

from tests.server.samples import FAST_SPEC, X, Y


@pytest.fixture(scope="session")
def model_file(shared_server, tmp_path_factory):
    """Return the path of a small classifier of `X`, so that a test with its own server need not wait for a trainer."""
    path = tmp_path_factory.mktemp("exported") / "sample.safetensors"
    client = shared_server.create_client()
    model = client.train("sample", X, Y, spec=FAST_SPEC)
    client.export_model(model.reference, path)
    return path


@pytest.fixture
def three_version_model(client, model_name, model_file):
    """Return the name of a model with versions 1, 2 and 3, of which 3 is live."""
    for _ in range(3):
        client.import_model(model_name, model_file)
    return model_name
