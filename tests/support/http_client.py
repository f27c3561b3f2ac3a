"""A small HTTP client for tests."""

import contextlib
import http.client
import json
from typing import Any, NamedTuple


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def failure(self) -> tuple[int, str]:
        """The status and the reason of an error."""
        return self.status, self.json["reason"]


def send_request(server, path, body=None, headers=None, method=None, ssl_context=None):
    """Send a GET request, or a POST request with `body`, which is bytes or a JSON value. A None header is omitted."""
    default_headers = {} if body is None else {"content-type": "application/json"}
    headers = {name: value for name, value in (default_headers | (headers or {})).items() if value is not None}
    if isinstance(body, dict | list):
        body = json.dumps(body).encode()
    if ssl_context:
        connection = http.client.HTTPSConnection(server.http_address, timeout=60, context=ssl_context)
    else:
        connection = http.client.HTTPConnection(server.http_address, timeout=60)
    with contextlib.closing(connection):
        connection.request(method or ("GET" if body is None else "POST"), path, body, headers)
        response = connection.getresponse()
        return Response(response.status, response.headers, response.read())
