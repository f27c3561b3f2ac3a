"""The loopback test that the client and the server share."""

import ipaddress


def is_loopback_host(host: str) -> bool:
    """Return whether `host` is "localhost" in any case, or a loopback IP address without brackets, port or zone.

    The result decides whether a token is required or may be sent in plain text, so no name is resolved and every
    other input gives False.
    """
    if host.lower() == "localhost":
        return True
    # `ipaddress` accepts any text as a zone, and a resolver may treat "::1%example.com" as a host name.
    if "%" in host:
        return False
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
