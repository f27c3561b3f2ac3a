"""Reads a request body, within the size limit and the memory budget."""

import asyncio
import zlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from typing import Any

from neurond_models.errors import InvalidArgumentError, TooLargeError
from neurond_server.serving.memory_budget import MemoryBudget, Reservation
from neurond_server.settings import MIB

type AsgiEvent = Mapping[str, Any]
type Receive = Callable[[], Awaitable[AsgiEvent]]

IDENTITY_ENCODING = b"identity"
_WINDOW_BITS_BY_ENCODING = frozendict({b"gzip": 16 + zlib.MAX_WBITS, b"deflate": zlib.MAX_WBITS})
ENCODINGS = (IDENTITY_ENCODING, *_WINDOW_BITS_BY_ENCODING)
_DECOMPRESSION_STEP_BYTES = MIB


class CallerDisconnectedError(Exception):
    """The connection or the stream closed before the body ended."""


class RequestBody:
    """The body of a request whose first ASGI event, `event`, has been received."""

    def __init__(self, event: AsgiEvent, receive: Receive, budget: MemoryBudget, max_bytes: int) -> None:
        self._receive = receive
        self._budget = budget
        self._max_bytes = max_bytes
        self._accept_event(event)

    def check_size(self, size_bytes: int) -> None:
        if size_bytes > self._max_bytes:
            raise TooLargeError(
                f"the request has at least {size_bytes:,} bytes, and the limit is "
                f"--max-message-mib={self._max_bytes // MIB}"
            )

    async def read(self, size_bytes: int | None, encoding: bytes = IDENTITY_ENCODING) -> bytes:
        """Return the next `size_bytes`, or all remaining bytes for None, decompressed from `encoding`."""
        chunks = self._read_chunks(size_bytes)
        if encoding != IDENTITY_ENCODING:
            chunks = _decompress_chunks(chunks, encoding)
        parts = []
        total_bytes = 0
        # Only what has arrived is reserved, so a slow sender cannot hold memory that it does not use.
        with Reservation(self._budget) as reservation:
            async for chunk in chunks:
                total_bytes += len(chunk)
                self.check_size(total_bytes)
                reservation.resize(total_bytes)
                parts.append(chunk)
        return b"".join(parts)

    def _accept_event(self, event: AsgiEvent) -> None:
        if event["type"] == "http.disconnect":
            raise CallerDisconnectedError
        self._buffer: bytes = event.get("body", b"")
        self._has_more: bool = event.get("more_body", False)

    async def _read_chunks(self, size_bytes: int | None) -> AsyncGenerator[bytes]:
        total_bytes = 0
        while True:
            chunk = self._buffer if size_bytes is None else self._buffer[: size_bytes - total_bytes]
            self._buffer = self._buffer[len(chunk) :]
            total_bytes += len(chunk)
            self.check_size(total_bytes)
            yield chunk
            if total_bytes == size_bytes or not self._has_more:
                break
            self._accept_event(await self._receive())
        if size_bytes is not None and total_bytes < size_bytes:
            raise InvalidArgumentError(f"the request ends after {total_bytes:,} of the next {size_bytes:,} bytes")


async def _decompress_chunks(chunks: AsyncGenerator[bytes], encoding: bytes) -> AsyncGenerator[bytes]:
    decompressor = zlib.decompressobj(_WINDOW_BITS_BY_ENCODING[encoding])
    error_prefix = f"the request is not valid {encoding.decode()} data"
    async for chunk in chunks:
        while True:
            try:
                output = decompressor.decompress(chunk, _DECOMPRESSION_STEP_BYTES)
            except zlib.error as error:
                raise InvalidArgumentError(f"{error_prefix}: {error}") from None
            yield output
            if decompressor.eof or len(output) < _DECOMPRESSION_STEP_BYTES:
                break
            chunk = decompressor.unconsumed_tail
            await asyncio.sleep(0)  # A chunk can expand 1,000 times, and other calls must not wait for all of it.
        if decompressor.unused_data:
            raise InvalidArgumentError(f"{error_prefix}: more bytes follow the end of the stream")
    if not decompressor.eof:
        raise InvalidArgumentError(f"{error_prefix}: the stream is truncated")
