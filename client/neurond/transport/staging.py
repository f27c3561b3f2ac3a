"""Splits a request that exceeds a proxy's size limit into the parts that StageRequest accepts."""

from collections.abc import Iterable, Iterator

from neurond.protocol.proxy_support import MESSAGE_LENGTH_PREFIX, PROXY_REQUEST_BYTES


def split_into_parts(messages: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the length-prefixed `messages` in parts of at most `PROXY_REQUEST_BYTES`."""
    buffer = bytearray()
    for message in messages:
        buffer += MESSAGE_LENGTH_PREFIX.pack(len(message))
        buffer += message
        while len(buffer) > PROXY_REQUEST_BYTES:
            yield bytes(buffer[:PROXY_REQUEST_BYTES])
            del buffer[:PROXY_REQUEST_BYTES]
    yield bytes(buffer)
