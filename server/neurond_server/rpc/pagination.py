"""Keyset pagination. A page token is the key of the last entry returned, so insertions and deletions shift no page."""

import base64
from typing import Any

import msgspec

from neurond_models.errors import InvalidArgumentError

_DEFAULT_PAGE_SIZE = 100
_MAX_PAGE_SIZE = 1000


def encode_page_token(last_key: object) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode(last_key)).decode()


def decode_page_token(page_token: str, key_type: Any) -> Any:
    """Return the key, a `key_type`, after which the page starts. Return None for the first page."""
    if not page_token:
        return None
    try:
        return msgspec.json.decode(base64.urlsafe_b64decode(page_token), type=key_type)
    except ValueError:
        raise InvalidArgumentError(
            f"page_token must be the next_page_token of a previous response, not {page_token!r:.100}"
        ) from None


def resolve_page_size(requested_size: int) -> int:
    if requested_size < 0:
        raise InvalidArgumentError(f"page_size must be at least 0, not {requested_size}")
    return min(requested_size or _DEFAULT_PAGE_SIZE, _MAX_PAGE_SIZE)
