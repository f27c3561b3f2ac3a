"""A health check: `python -m neurond_server.probe` exits with status 0 if the server reports SERVING.

It locates the server from the same flags and `NEUROND_*` variables as `neurond serve`.
"""

import socket
import sys
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from neurond_server.settings import read_settings

_TIMEOUT_SECONDS = 2
_LOOPBACK_BY_WILDCARD_HOST = frozendict({"0.0.0.0": "127.0.0.1", "::": "::1"})


def main() -> None:
    settings = read_settings(sys.argv[1:])
    host = _LOOPBACK_BY_WILDCARD_HOST.get(settings.host, settings.host)
    if settings.tls_cert:  # the probe has no certificates for a TLS handshake, so it only checks that the port is open
        socket.create_connection((host, settings.port), _TIMEOUT_SECONDS).close()
        return
    address = f"[{host}]:{settings.port}" if ":" in host else f"{host}:{settings.port}"
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        stub: Any = health_pb2_grpc.HealthStub(channel)
        response = stub.Check(health_pb2.HealthCheckRequest(), timeout=_TIMEOUT_SECONDS)
    sys.exit(0 if response.status == health_pb2.HealthCheckResponse.SERVING else 1)


if __name__ == "__main__":
    main()
