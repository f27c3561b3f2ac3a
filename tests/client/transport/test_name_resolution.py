"""A name that moves to another address is resolved again before `predict` stops retrying."""

import socket
import socketserver
import struct
import threading

import pytest

import neurond
from tests.server.samples import FAST_SPEC, X, Y
from tests.support.servers import wait_until

HEADER_BYTES = 12
A_RECORD_QUESTION = b"\0\x01\0\x01"


class DnsHandler(socketserver.BaseRequestHandler):
    """Answers each query for an IPv4 address with `server.ip_address`, and other queries with no record."""

    def handle(self):
        query, connection = self.request
        question = query[HEADER_BYTES : query.index(0, HEADER_BYTES) + 1 + len(A_RECORD_QUESTION)]
        answer = b""
        if question.endswith(A_RECORD_QUESTION):
            answer = struct.pack(">HHHIH", 0xC00C, 1, 1, 0, 4) + socket.inet_aton(self.server.ip_address)
        header = query[:2] + struct.pack(">5H", 0x8180, 1, 1 if answer else 0, 0, 0)
        connection.sendto(header + question + answer, self.client_address)


@pytest.fixture
def dns_server():
    with socketserver.UDPServer(("127.0.0.1", 0), DnsHandler) as dns_server:
        threading.Thread(target=dns_server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield dns_server
        dns_server.shutdown()


def test_name_is_resolved_again(dns_server, server, client, model_name, monkeypatch):
    client.train(model_name, X, Y, spec=FAST_SPEC)
    monkeypatch.setenv("no_grpc_proxy", "neurond.test.")
    port = server.address.rpartition(":")[2]
    dns_server.ip_address = "127.0.0.2"  # the server does not listen there
    with neurond.Client(f"dns://127.0.0.1:{dns_server.server_address[1]}/neurond.test.:{port}") as sdk:

        def try_predict():
            try:
                return sdk.predict(model_name, X)
            except neurond.UnavailableError:
                return None

        assert try_predict() is None
        dns_server.ip_address = "127.0.0.1"
        wait_until(try_predict, timeout_seconds=10)
