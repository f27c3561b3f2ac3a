import contextlib
import os
import secrets
import shutil

import pytest

from tests.support import s3
from tests.support.servers import Server


def pytest_addoption(parser):
    parser.addoption("--soak", action="store_true", help="run the long form of the fault injection and load tests")


def pytest_itemcollected(item):
    if "soak" in item.fixturenames:
        item.add_marker("soak")


@pytest.fixture(scope="session")
def soak(request):
    """Whether --soak was passed. A test that uses this fixture gets the `soak` marker."""
    return request.config.getoption("--soak")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """Remove the NEUROND_* and AWS_* variables, so that no test reaches the user's server or store."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        for variable in list(os.environ):
            if variable.startswith(("NEUROND_", "AWS_")):
                monkeypatch.delenv(variable)
        monkeypatch.setenv("NEUROND_STORE", str(tmp_path_factory.mktemp("default-store")))
        yield


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """The same server as `server`, under a name that stays available to modules that override `server`."""
    with Server(tmp_path_factory.mktemp("store"), http=True) as server:
        yield server


@pytest.fixture(scope="session")
def server(shared_server):
    """A server for all tests that do not stop or reconfigure it. Use `model_name` to avoid name collisions."""
    return shared_server


@pytest.fixture(scope="session")
def client(server):
    return server.create_client()


@pytest.fixture(scope="session")
def stub(server):
    """A generated stub for `server`, with gRPC's default message size limits."""
    return server.create_stub()


@pytest.fixture
def model_name():
    """A unique model name."""
    return f"model-{secrets.token_hex(4)}"


@pytest.fixture
def start_server(tmp_path):
    """A function that starts a `Server` for this test only. By default, all its servers share 1 new store."""
    with contextlib.ExitStack() as stack:

        def start_test_server(*flags, store=tmp_path / "store", **options):
            return stack.enter_context(Server(store, *flags, **options))

        yield start_test_server


@pytest.fixture(scope="session")
def minio(isolated_environment, tmp_path_factory):
    """The port of a MinIO server. The AWS_* variables point to it for the rest of the session."""
    if not shutil.which("minio"):
        pytest.skip("requires `minio` on PATH; install conda-forge's minio-server")
    with s3.run_minio(tmp_path_factory.mktemp("minio")) as port, pytest.MonkeyPatch.context() as monkeypatch:
        for variable, value in s3.build_s3_environment(port).items():
            monkeypatch.setenv(variable, value)
        yield port


@pytest.fixture
def s3_proxy(minio):
    """A `FaultInjectingProxy` in front of MinIO."""
    with contextlib.closing(s3.FaultInjectingProxy(minio)) as proxy:
        yield proxy


@pytest.fixture(params=["directory", "bucket"])
def store(request, tmp_path):
    """The location of a new store, once for each backend: a directory path, or an s3:// URL."""
    if request.param == "directory":
        return tmp_path / "store"
    request.getfixturevalue("minio")
    return s3.create_store_url()
