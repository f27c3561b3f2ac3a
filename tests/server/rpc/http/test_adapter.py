import gzip
import http.client
import json
import shutil
import signal
import socket
import ssl
import subprocess

import psutil
import pytest
import trustme

from tests.server.samples import X, populate_store
from tests.support.http_client import send_request
from tests.support.servers import find_free_port, wait_until

PREDICT_PATH = "/v1/models/sample/predict"
BODY = {"data": X[:2].tolist()}


@pytest.mark.parametrize(
    ("body", "headers", "expected_failure"),
    [
        (b" " * 3_000_000, {}, (413, "TOO_LARGE")),
        (iter([b" " * 600_000] * 2), {}, (413, "TOO_LARGE")),
        (gzip.compress(b" " * 30_000_000), {"content-encoding": "GZIP"}, (413, "TOO_LARGE")),
        (gzip.compress(b"{}")[:-1], {"content-encoding": "gzip"}, (400, "INVALID_ARGUMENT")),
        (b"{}", {"content-encoding": "br"}, (415, "UNIMPLEMENTED")),
    ],
    ids=["declared length", "chunked", "decompressed", "truncated", "unknown encoding"],
)
def test_oversized_or_undecodable_body_is_rejected(limited_server, body, headers, expected_failure):
    assert send_request(limited_server, PREDICT_PATH, body, headers).failure == expected_failure
    assert send_request(limited_server, PREDICT_PATH, BODY).status == 200


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
@pytest.mark.parametrize(("path", "expected_reason"), [(PREDICT_PATH, "TOO_LARGE"), ("/absent", "NOT_FOUND")])
def test_curl_gets_an_early_rejection_over_http2(limited_server, path, expected_reason):
    command = [
        "curl",
        "-sS",
        "--noproxy",
        "*",
        "--http2-prior-knowledge",
        "--json",
        "@-",
        limited_server.http_address + path,
    ]
    for _ in range(5):
        output = subprocess.check_output(command, input=b" " * 2_000_000, timeout=60)
        assert json.loads(output)["reason"] == expected_reason


def test_oversized_headers_are_rejected(limited_server):
    assert send_request(limited_server, "/healthz", headers={"padding": "x" * 40_000}).status == 431


def test_stalled_senders_time_out(limited_server):
    connections = [http.client.HTTPConnection(limited_server.http_address, timeout=60) for _ in range(2)]
    for connection, partial_body in zip(connections, [b"", b'{"data"'], strict=True):
        connection.request(
            "POST", PREDICT_PATH, partial_body, {"content-type": "application/json", "content-length": 99}
        )
    with socket.create_connection(limited_server.http_address.split(":"), timeout=60) as header_sender:
        header_sender.sendall(b"GET /healthz HTTP/1.1\r\nhost: loc")
        assert not header_sender.recv(99).startswith(b"HTTP/1.1 200")
    for connection in connections:
        response = connection.getresponse()
        assert (response.status, response.headers["neurond-reason"]) == (408, "DEADLINE_EXCEEDED")
        connection.close()


def test_stalled_reader_is_disconnected(limited_server):
    body = json.dumps({"data": [[0] * 4] * 20_000}).encode()
    head = f"POST {PREDICT_PATH} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        connection.connect(("127.0.0.1", int(limited_server.http_address.rpartition(":")[2])))
        connection.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        assert connection.recv(12) == b"HTTP/1.1 200"
        process = psutil.Process(limited_server.process.pid)
        wait_until(lambda: connection.getsockname() not in [each.raddr for each in process.net_connections()])


def test_workers_apply_tls_tokens_metrics_and_graceful_shutdown(start_server, tmp_path, model_file):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    context = ssl.create_default_context(cafile=tmp_path / "ca")
    populate_store(tmp_path / "store", sample=model_file.read_bytes())
    metrics_port = find_free_port()
    flags = [f"--tls-cert={tmp_path}/pem", f"--tls-key={tmp_path}/pem", f"--tls-client-ca={tmp_path}/ca"]
    flags += ["--workers=2", "--read-only", f"--metrics-port={metrics_port}"]
    server = start_server(*flags, http=True, env={"NEUROND_TOKEN": "full", "NEUROND_PREDICT_TOKEN": "predict"})

    def get_status(path, token, body=None):
        headers = {"authorization": token and f"Bearer {token}"}
        return send_request(server, path, body, headers, ssl_context=context).status

    with pytest.raises(OSError):  # noqa: PT011
        get_status("/healthz", None)
    authority.issue_cert("caller@example.com").configure_cert(context)
    assert [get_status(path, None) for path in ("/healthz", "/readyz", "/openapi.json", "/v2")] == [200, 200, 401, 401]
    assert [get_status("/v1/models", token) for token in (None, "other", "predict", "full")] == [401, 401, 403, 200]
    assert [get_status(PREDICT_PATH, token, BODY) for token in (None, "predict")] == [401, 200]
    assert get_status("/v1/models/sample", "predict") == 200

    def read_metrics():
        connection = http.client.HTTPConnection("127.0.0.1", metrics_port)
        connection.request("GET", "/metrics")
        return connection.getresponse().read().decode()

    wait_until(lambda: 'neurond_calls_total{code="OK",method="Predict"} 1.0' in read_metrics())

    # The server has started the request once it sends "100 Continue".
    connection = http.client.HTTPSConnection(server.http_address, timeout=60, context=context)
    body = b'{"data": [[1, 2, 3, 4]]}'
    headers = {"authorization": "Bearer full", "content-type": "application/json", "content-length": len(body)}
    connection.request("POST", PREDICT_PATH, b"", headers | {"expect": "100-continue"})
    assert connection.sock.recv(99).startswith(b"HTTP/1.1 100")
    server.process.send_signal(signal.SIGTERM)
    wait_until(lambda: server.read_log_events("stopping"))
    connection.send(body)
    assert connection.getresponse().status == 200
    connection.close()
    assert server.process.wait(20) == 0
