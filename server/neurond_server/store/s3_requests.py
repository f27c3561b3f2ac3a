"""Requests to S3 through obstore: the client, retries and error translation."""

import contextlib
import errno
import os
import random
import re
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple

from obstore.exceptions import BaseError
from obstore.store import S3Store

REQUEST_TIMEOUT_SECONDS = 5
# How long a request is retried if the object store does not answer it. A throttled one has the request timeout.
_UNREACHABLE_RETRY_SECONDS = 0.75
_FIRST_BACKOFF_SECONDS = 0.02
_MAX_BACKOFF_SECONDS = 4
# In addition to 5xx. S3 returns 409 for one of two overlapping conditional puts.
_RETRYABLE_STATUSES = (408, 409, 429)
# These can also arrive with the status 400, or for 1 key in the successful response to a delete.
_RETRYABLE_CODES = ("InternalError", "RequestTimeout", "ServiceUnavailable", "SlowDown")
_WRONG_REGION_CODES = (
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
    "InvalidRegion",
    "PermanentRedirect",
)
_PROXY_OPTIONS = ("proxy_url", "proxy_ca_certificate", "proxy_excludes")

# The time that the requests in an `extend_retries` context may still spend on failed attempts.
_retry_budget_seconds = ContextVar("retry_budget_seconds", default=0.0)


class ErrorDetails(NamedTuple):
    # None if no response arrived, or if the error concerns 1 key of a delete.
    http_status: int | None
    # The code in the response body, such as "NoSuchKey".
    s3_code: str | None
    lacks_ca_certificates: bool


class S3RequestError(OSError):
    """A failed request. It omits obstore's message, which has the endpoint and may quote a credential or signature."""

    def __init__(self, details: ErrorDetails, key: str) -> None:
        status = details.http_status
        self.s3_code = details.s3_code
        self.is_unreachable = status is None and self.s3_code is None
        self.is_denied = status == 403 or self.s3_code == "AccessDenied"
        self.is_retryable = (
            self.is_unreachable
            or self.s3_code in _RETRYABLE_CODES
            or (status is not None and (status >= 500 or status in _RETRYABLE_STATUSES))
        )
        if self.is_unreachable:
            message = "the object store cannot be reached"
        elif self.s3_code in _WRONG_REGION_CODES:
            message = f"AWS_REGION is not the bucket's region (the object store returned {self.s3_code})"
        else:
            message = f"the object store returned {self.s3_code or status}"
        if details.lacks_ca_certificates:  # obstore requires them even for HTTP without TLS
            message += " without this system's CA certificates, which are missing"
        super().__init__(errno.EIO, message, key)


def build_client(url: str, read_timeout_seconds: int) -> S3Store:
    """Return a client that takes its endpoint, region, credentials and proxy from the environment variables."""
    # `allow_http` takes effect only for an endpoint that starts with "http://".
    options: Any = {"allow_http": True, "read_timeout": f"{read_timeout_seconds}s", "timeout": "1h"}
    # `client_options` replaces the options that obstore reads from the AWS_* variables.
    options |= {name: value for name in _PROXY_OPTIONS if (value := os.environ.get(f"AWS_{name.upper()}"))}
    return send_request("", lambda: S3Store.from_url(url, client_options=options, retry_config={"max_retries": 0}))


def extend_retries(total_seconds: float) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which this thread's requests share `total_seconds` for retries."""
    return _retry_budget_seconds.set(total_seconds)


def send_request[T](key: str, send: Callable[[], T]) -> T:
    """Return `send()`, retrying transient failures. Raise an `S3RequestError` that names `key` otherwise.

    obstore's own retries do not cover a connection that breaks during a conditional put.
    """
    start_time = time.monotonic()
    budget_seconds = _retry_budget_seconds.get()
    backoff_seconds = _FIRST_BACKOFF_SECONDS
    is_first_attempt = True
    while True:
        try:
            return send()
        except (BaseError, FileNotFoundError) as error:
            request_error = S3RequestError(parse_error_details(error), key)
        # Raised outside the `except` block, so that obstore's error does not become its context.
        if not request_error.is_retryable:
            raise request_error
        elapsed_seconds = time.monotonic() - start_time
        # A connection that breaks late in a slow request is also retried once.
        is_brief = request_error.is_unreachable and not is_first_attempt
        min_retry_seconds = _UNREACHABLE_RETRY_SECONDS if is_brief else REQUEST_TIMEOUT_SECONDS
        remaining_seconds = max(budget_seconds, min_retry_seconds) - elapsed_seconds
        # The jitter keeps servers that were throttled together from retrying together.
        delay_seconds = min(random.uniform(backoff_seconds / 2, backoff_seconds), remaining_seconds)
        _retry_budget_seconds.set(max(0, budget_seconds - elapsed_seconds - max(0, delay_seconds)))
        if remaining_seconds <= 0:
            raise request_error
        time.sleep(delay_seconds)
        backoff_seconds = min(2 * backoff_seconds, _MAX_BACKOFF_SECONDS)
        is_first_attempt = False


def parse_error_details(error: Exception) -> ErrorDetails:
    """Return the details in the message of an obstore error.

    obstore's exceptions have no attributes, and their types are too coarse: `FileNotFoundError` stands for both a
    missing key and a missing bucket.
    """
    message = str(error)
    status_match = re.search(r"status code: (\d+)", message)
    code_match = re.search(r"(?:<Code>|\(code: )(\w+)", message)
    s3_code = code_match[1] if code_match else None
    if "redirect without LOCATION" in message:  # obstore drops the body of S3's 301 response
        s3_code = "PermanentRedirect"
    return ErrorDetails(
        http_status=int(status_match[1]) if status_match else None,
        s3_code=s3_code,
        lacks_ca_certificates="No CA certificates" in message,
    )
