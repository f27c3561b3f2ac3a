import pytest
from obstore.exceptions import BaseError

from neurond_server.store.s3_requests import ErrorDetails, build_client, parse_error_details
from tests.support import s3


def capture_error_details(send):
    with pytest.raises((BaseError, FileNotFoundError)) as exception_info:
        send()
    return parse_error_details(exception_info.value)


def test_obstore_error_message_contains_http_status_and_s3_code(s3_proxy, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_proxy.environment["AWS_ENDPOINT_URL"])
    client = build_client(s3.create_store_url(), read_timeout_seconds=30)
    assert capture_error_details(lambda: client.get("key")) == ErrorDetails(404, "NoSuchKey", False)

    client.put("key", b"value")
    actual = capture_error_details(lambda: client.put("key", b"value", mode="create"))
    assert actual == ErrorDetails(412, "PreconditionFailed", False)

    s3_proxy.interceptor = lambda request, send: (503, [], b"")
    assert capture_error_details(lambda: client.get("key")) == ErrorDetails(503, None, False)

    s3_proxy.interceptor = lambda request, send: None
    assert capture_error_details(lambda: client.get("key")) == ErrorDetails(None, None, False)
