"""Decides which web pages may call the server. Any page can send requests to its user's loopback address."""

import functools
from collections.abc import Mapping
from urllib.parse import urlsplit

from neurond.protocol.addresses import is_loopback_host
from neurond_server.rpc.http.failures import HeaderPairs, RejectedRequestError, format_header
from neurond_server.settings import Settings

_FOREIGN_FETCH_SITES = (b"cross-site", b"same-site")
_EXPOSED_HEADERS = b"neurond-reason, retry-after, inference-header-content-length"
_PREFLIGHT_CACHE_SECONDS = b"600"


class BrowserPolicy:
    def __init__(self, settings: Settings, has_tokens: bool) -> None:
        self._origins = frozenset(origin.encode() for origin in settings.cors_origin)
        self._origin_hosts = frozenset(_parse_host_name(origin.partition("://")[2]) for origin in settings.cors_origin)
        self._has_tokens = has_tokens
        # DNS rebinding points a page's own host name at loopback. The page then lacks the token and the certificate.
        self._checks_host = not has_tokens and not settings.tls_cert and is_loopback_host(settings.host)
        self._is_allowed_host_cached = functools.lru_cache(64)(self._is_allowed_host)

    def check_request(self, headers: Mapping[bytes, bytes]) -> HeaderPairs:
        """Return the CORS headers of the response, or raise `RejectedRequestError`."""
        if self._checks_host and not self._is_allowed_host_cached(headers.get(b"host", b"")):
            raise RejectedRequestError(
                "PERMISSION_DENIED",
                "a server without a token requires a Host header of localhost, a loopback address or the host of a "
                f"--cors-origin, not {format_header(headers.get(b'host'))}",
            )
        origin = headers.get(b"origin")
        if origin is None:
            # A browser sends no Origin for an image, a script or a link.
            if headers.get(b"sec-fetch-site") in _FOREIGN_FETCH_SITES and not self._has_tokens:
                raise RejectedRequestError("PERMISSION_DENIED", "a request from another site needs an Origin header")
            return ()
        if origin not in self._origins:
            raise RejectedRequestError(
                "PERMISSION_DENIED", f"the origin {format_header(origin)} is not a --cors-origin"
            )
        return [
            (b"access-control-allow-origin", origin),
            (b"access-control-expose-headers", _EXPOSED_HEADERS),
            (b"vary", b"origin"),
        ]

    def _is_allowed_host(self, host: bytes) -> bool:
        name = _parse_host_name(host.decode("latin-1"))
        return name is not None and (is_loopback_host(name) or name in self._origin_hosts)


def build_preflight_headers(headers: Mapping[bytes, bytes]) -> HeaderPairs:
    """Return the headers that answer the preflight request of an allowed origin."""
    return [
        (b"access-control-allow-methods", b"GET, POST"),
        (b"access-control-allow-headers", headers.get(b"access-control-request-headers", b"content-type")),
        (b"access-control-max-age", _PREFLIGHT_CACHE_SECONDS),
    ]


def _parse_host_name(authority: str) -> str | None:
    try:
        url = urlsplit(f"//{authority}")
    except ValueError:
        return None
    return url.hostname if url.netloc == authority and url.username is None else None
