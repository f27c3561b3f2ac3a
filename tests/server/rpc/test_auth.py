import grpc
import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

import neurond
from tests.server.samples import X, capture_rpc_failure, populate_store
from tests.support.servers import Server

FULL_TOKEN = "full-s3cret"
PREDICT_TOKEN = "predict-s3cret"
PUBLIC_METHODS = {"Check", "Watch", "List"}
PREDICT_METHODS = {
    *PUBLIC_METHODS,
    *("Predict", "PredictStream", "Decode", "Forecast", "GetModel", "ServerReflectionInfo"),
    *("ServerLive", "ServerReady", "ServerMetadata", "ModelReady", "ModelMetadata", "ModelConfig", "ModelInfer"),
}


@pytest.fixture(scope="module")
def token_server(tmp_path_factory, model_file):
    directory = tmp_path_factory.mktemp("token-server")
    populate_store(directory / "store", sample=model_file.read_bytes())
    (directory / "tokens").write_text(f"{PREDICT_TOKEN}\n")
    flags = "--predict-token-file", directory / "tokens", "--log-level", "debug"
    with Server(directory / "store", *flags, env={"NEUROND_TOKEN": FULL_TOKEN}) as server:
        yield server


@pytest.fixture
def pem_directory(tmp_path):
    """A directory with a CA certificate, and the server and client certificates and keys that the CA issued."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    for role, identity in {"server": "127.0.0.1", "client": "caller@example.com"}.items():
        certificate = authority.issue_cert(identity)
        certificate.cert_chain_pems[0].write_to_path(tmp_path / f"{role}.cert")
        certificate.private_key_pem.write_to_path(tmp_path / f"{role}.key")
    return tmp_path


def get_status_code(channel, method, token):
    """Return the status of a call with 1 empty message, or "OK" if it gets a first response."""
    path = f"/{method.containing_service.full_name}/{method.name}"
    metadata = [("authorization", f"Bearer {token}")] if token else []
    call = channel.stream_stream(path)(iter([b""]), metadata=metadata)
    try:
        next(call, None)
    except grpc.RpcError:
        return call.code().name
    call.cancel()
    return "OK"


def build_tls_flags(pem_directory):
    return "--tls-cert", pem_directory / "server.cert", "--tls-key", pem_directory / "server.key"


@pytest.mark.parametrize(
    ("token", "allowed_methods", "rejection_code"),
    [
        ("", PUBLIC_METHODS, "UNAUTHENTICATED"),
        (FULL_TOKEN[:-1], PUBLIC_METHODS, "UNAUTHENTICATED"),
        (PREDICT_TOKEN, PREDICT_METHODS, "PERMISSION_DENIED"),
    ],
)
def test_token_allows_only_methods_in_its_scope(
    token_server, method_descriptors, token, allowed_methods, rejection_code
):
    channel = token_server.create_channel()
    codes = {method.name: get_status_code(channel, method, token) for method in method_descriptors}
    assert {"Train", "ModelInfer", "Check", "ServerReflectionInfo"} <= codes.keys()
    assert {name for name, code in codes.items() if code == rejection_code} == codes.keys() - allowed_methods


def test_full_token_reaches_handler_of_every_method(token_server, method_descriptors):
    channel = token_server.create_channel()
    codes = {method.name: get_status_code(channel, method, FULL_TOKEN) for method in method_descriptors}
    assert set(codes.values()) <= {"OK", "INVALID_ARGUMENT"}, codes


def test_predict_token_gets_predictions_and_schema_but_no_training_details(token_server):
    client = token_server.create_client(token=PREDICT_TOKEN)
    assert client.predict("sample", X).version == 1
    model = client.get_model("sample")
    assert [column.name for column in model.columns][:4] == ["x0", "x1", "x2", "x3"]
    assert model.classes == (0, 1)
    assert (model.metrics, model.history, model.notes, model.rows, model.spec) == ({}, (), (), 0, neurond.MLP())
    assert token_server.create_client(token=FULL_TOKEN).get_model("sample").rows == len(X)


def test_tokens_and_rows_do_not_reach_log_or_child_process(token_server):
    client = token_server.create_client(token=FULL_TOKEN)
    with pytest.raises(neurond.InvalidDataError, match="confidential"):
        client.predict("sample", [{"x0": "confidential", "x1": 1, "x2": 1, "x3": 1}])
    with pytest.raises(neurond.UnauthenticatedError):
        token_server.create_client(token="wrong-s3cret").list_models()
    [trainer] = token_server.find_child_processes("trainer")
    assert token_server.read_log_events("call ended")
    assert "s3cret" not in token_server.read_log()
    assert "confidential" not in token_server.read_log()
    assert "s3cret" not in str([trainer.cmdline(), trainer.environ()])


def test_tls_server_rejects_plaintext_connection(start_server, pem_directory):
    server = start_server(*build_tls_flags(pem_directory))
    credentials = grpc.ssl_channel_credentials((pem_directory / "ca").read_bytes())
    assert server.create_client(tls=credentials).list_models() == []
    health_stub = health_pb2_grpc.HealthStub(server.create_channel())
    assert capture_rpc_failure(lambda: health_stub.Check(health_pb2.HealthCheckRequest()))[0] == "UNAVAILABLE"


def test_mutual_tls_requires_client_certificate(start_server, pem_directory, monkeypatch):
    server = start_server(*build_tls_flags(pem_directory), "--tls-client-ca", pem_directory / "ca")
    monkeypatch.setenv("NEUROND_SERVER_CA", str(pem_directory / "ca"))
    with pytest.raises(neurond.UnavailableError):
        server.create_client(tls=True).list_models()
    monkeypatch.setenv("NEUROND_CLIENT_CERT", str(pem_directory / "client.cert"))
    monkeypatch.setenv("NEUROND_CLIENT_KEY", str(pem_directory / "client.key"))
    assert server.create_client(tls=True).list_models() == []
