import pytest

from neurond.protocol.addresses import is_loopback_host


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST", "127.0.0.1", "127.255.0.9", "::1", "::ffff:127.0.0.1"])
def test_is_loopback_host_accepts_loopback(host):
    assert is_loopback_host(host)


@pytest.mark.parametrize(
    "host",
    [
        "",
        "0.0.0.0",
        "::",
        "192.0.2.1",
        "::ffff:192.0.2.1",
        "::1:80",
        "::1%example.com",
        "0127.0.0.1",
        "127.0.0.1.example.com",
        "localhost.example.com",
        "localho\N{LATIN SMALL LETTER LONG S}t",
        "localhost ",
    ],
)
def test_is_loopback_host_rejects_other_hosts(host):
    assert not is_loopback_host(host)
