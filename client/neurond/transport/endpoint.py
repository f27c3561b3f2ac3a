"""A client's connection settings: server addresses, token, TLS credentials and channel options."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import grpc

from neurond.protocol.addresses import is_loopback_host
from neurond.transport.private_server import PrivateServer
from neurond_models.errors import InvalidArgumentError

_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    # Otherwise all clients in a process share one connection, and therefore one server worker.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.enable_channelz", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # The default of 30 seconds exceeds the time for which a call is retried.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Keepalive pings detect a server that became unreachable without closing the connection.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.http2.max_frame_size", 2**22),
    ("grpc.http2.lookahead_bytes", 2**23),
)
# The gRPC target schemes whose value is a comma-separated list of IP addresses.
_IP_LIST_SCHEMES = ("ipv4:", "ipv6:")


class Endpoint:
    """The arguments of `Client`, validated and completed from the environment. No address starts a private server."""

    def __init__(
        self,
        address: str | Sequence[str] | None,
        store: str | os.PathLike[str] | None,
        token: str | None,
        tls: bool | grpc.ChannelCredentials,
        plaintext_token: bool,
    ) -> None:
        if address and store:
            raise InvalidArgumentError(
                "address and store cannot both be set: address selects a running server, and store starts a private one"
            )
        if not (address or store):
            address = os.environ.get("NEUROND_SERVER")
        self._addresses = _parse_addresses(address) if address else []
        remote_addresses = [target for target in self._addresses if not is_local_address(target)]

        token = _read_token(token)
        self.credentials = _build_credentials(tls) if self._addresses else None
        allows_plaintext_token = plaintext_token or os.environ.get("NEUROND_PLAINTEXT_TOKEN") == "1"
        if token and remote_addresses and self.credentials is None and not allows_plaintext_token:
            raise InvalidArgumentError(
                f"token would be sent to {remote_addresses[0]} in clear text. Pass tls=True or set NEUROND_TLS=1; "
                "or, on a trusted network, pass plaintext_token=True or set NEUROND_PLAINTEXT_TOKEN=1"
            )
        self.metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self.channel_options = (*_CHANNEL_OPTIONS, ("grpc.enable_http_proxy", 1 if remote_addresses else 0))

        self._private_server = None if self._addresses else PrivateServer(store or os.environ.get("NEUROND_STORE"))

    def resolve_addresses(self) -> list[str]:
        """Return the gRPC targets. For a private server, block until it accepts calls."""
        if self._private_server is None:
            return self._addresses
        return [self._private_server.wait_for_address()]

    def close(self) -> None:
        if self._private_server is not None:
            self._private_server.stop()


def is_local_address(address: str) -> bool:
    """Return whether a gRPC target is a Unix socket or has only loopback hosts. No name is resolved."""
    if address.startswith(("unix:", "unix-abstract:")):
        return True
    if address.startswith(_IP_LIST_SCHEMES):
        authorities = address.partition(":")[2].split(",")
    else:
        authorities = [re.sub(r"^dns:(///)?", "", address)]
    return all(is_loopback_host(_parse_host(authority)) for authority in authorities)


def _parse_host(authority: str) -> str:
    """Return the host of "host:port" or "[host]:port". As in gRPC, an IPv6 address without brackets has no port."""
    match = re.fullmatch(r"\[(.*)\](?::\d+)?", authority) or re.fullmatch(r"([^:]*):\d+", authority)
    return match[1] if match else authority


def _parse_addresses(address: str | Sequence[str]) -> list[str]:
    """Return the targets in `address`. A string is split at commas, unless its gRPC scheme allows commas."""
    if not isinstance(address, str):
        targets = address
    elif address.startswith((*_IP_LIST_SCHEMES, "unix:")):
        targets = [address]
    else:
        targets = address.split(",")
    addresses = [target.strip() for target in targets if target.strip()]
    if not addresses:
        raise InvalidArgumentError(f"address must name a server, such as '127.0.0.1:50051', but is {address!r}")
    return addresses


def _read_token(token: str | None) -> str:
    token = (token or os.environ.get("NEUROND_TOKEN", "")).strip()
    if not (token.isascii() and token.isprintable()):
        raise InvalidArgumentError("token must contain only printable ASCII characters")
    return token


def _build_credentials(tls: bool | grpc.ChannelCredentials) -> grpc.ChannelCredentials | None:
    """Return the channel credentials, or None for no TLS. The defaults are gRPC's root CAs and no client identity."""
    if not tls and os.environ.get("NEUROND_TLS") != "1":
        return None
    if tls and tls is not True:
        return tls
    root_certificates = _read_pem_file("NEUROND_SERVER_CA")
    private_key = _read_pem_file("NEUROND_CLIENT_KEY")
    certificate_chain = _read_pem_file("NEUROND_CLIENT_CERT")
    if (private_key is None) != (certificate_chain is None):
        raise InvalidArgumentError("set both NEUROND_CLIENT_KEY and NEUROND_CLIENT_CERT, or neither")
    return grpc.ssl_channel_credentials(root_certificates, private_key, certificate_chain)


def _read_pem_file(variable_name: str) -> bytes | None:
    """Return the contents of the file that an environment variable names, or None if the variable is unset."""
    path = os.environ.get(variable_name)
    return Path(path).read_bytes() if path else None
