"""An endpoint only holds settings, so these tests open no connection."""

import grpc
import pytest

from neurond.transport.endpoint import Endpoint, is_local_address
from neurond_models.errors import InvalidArgumentError


def create_endpoint(address, *, token=None, tls=False):
    return Endpoint(address, None, token, tls, plaintext_token=False)


@pytest.mark.parametrize(
    "address",
    [
        "LOCALHOST",
        "dns:localhost:1",
        "dns:///127.0.0.1:1",
        "::1",
        "[::1]",
        "ipv6:[::1]:1,[::1]:2",
        "ipv4:127.0.0.1:1,127.0.0.2:1",
        "unix-abstract:name",
    ],
)
def test_loopback_target_is_local(address):
    assert is_local_address(address)


@pytest.mark.parametrize(
    "address", ["::1:80", "dns://192.0.2.1/localhost:1", "dns:localhost,localhost", "ipv6:[::1]:1,[2001:db8::1]:1"]
)
def test_target_that_may_be_remote_is_not_local(address):
    assert not is_local_address(address)


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("localhost:1, localhost:2,", ["localhost:1", "localhost:2"]),
        (["localhost:1", " "], ["localhost:1"]),
        ("ipv4:127.0.0.1:1,127.0.0.1:2", ["ipv4:127.0.0.1:1,127.0.0.1:2"]),
    ],
)
def test_address_is_split_into_targets(address, expected):
    assert create_endpoint(address).resolve_addresses() == expected


def test_address_with_only_separators_is_rejected():
    with pytest.raises(InvalidArgumentError, match="address must name a server"):
        create_endpoint(" , ")


def test_token_for_remote_address_requires_tls(monkeypatch):
    with pytest.raises(InvalidArgumentError, match=r"server\.invalid:1 in clear text"):
        create_endpoint("localhost:1,server.invalid:1", token="secret")
    assert create_endpoint("server.invalid:1", token="secret", tls=True).credentials
    monkeypatch.setenv("NEUROND_TLS", "1")
    assert create_endpoint("server.invalid:1", token="secret").credentials
    credentials = grpc.ssl_channel_credentials()
    assert create_endpoint("server.invalid:1", token="secret", tls=credentials).credentials is credentials
