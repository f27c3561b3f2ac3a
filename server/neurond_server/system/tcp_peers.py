"""Inspects and closes the TCP connections of this process, including those that a native library owns."""

import contextlib
import ipaddress
import select
import socket
from collections.abc import Iterable, Iterator
from pathlib import Path
from urllib.parse import unquote

# Linux reports a peer's FIN as POLLRDHUP, and other systems as POLLHUP.
_PEER_CLOSED_EVENT = getattr(select, "POLLRDHUP", select.POLLHUP)


def list_connected_peer_ports() -> set[int]:
    """Return the remote port of each connection that its peer has neither closed nor reset."""
    descriptors = _list_descriptors()
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, _PEER_CLOSED_EVENT)
    open_descriptors = descriptors.difference(descriptor for descriptor, _ in poller.poll(0))
    return {port for _, _, port in _iterate_connections(open_descriptors)}


def disconnect_peer(peer: str) -> None:
    """Shut down the connection to a gRPC peer, such as "ipv4:127.0.0.1:54321". Its owner then closes it."""
    scheme, _, address = unquote(peer).partition(":")
    if scheme not in ("ipv4", "ipv6"):
        return
    peer_host, _, peer_port = address.rpartition(":")
    with contextlib.suppress(OSError):  # The connection has closed, or the process has no free file descriptor.
        for connection, host, port in _iterate_connections(_list_descriptors()):
            if port == int(peer_port) and _parse_host(host) == _parse_host(peer_host):
                connection.shutdown(socket.SHUT_RDWR)


def _parse_host(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host.strip("[]").partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address


def _list_descriptors() -> set[int]:
    return {int(path.name) for path in Path("/dev/fd").iterdir()}


def _iterate_connections(descriptors: Iterable[int]) -> Iterator[tuple[socket.socket, str, int]]:
    """Yield each connected TCP socket, with its remote host and port. It is valid only until the next one."""
    for descriptor in descriptors:
        with contextlib.suppress(OSError):  # It is not a connected socket.
            connection = socket.socket(fileno=descriptor)
            try:
                if connection.family in (socket.AF_INET, socket.AF_INET6):
                    host, port, *_ = connection.getpeername()
                    yield connection, host, port
            finally:
                connection.detach()
