"""The transport-independent view of a call in progress."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Protocol

from google.protobuf.message import Message

from neurond_models.errors import DeadlineExceededError
from neurond_server.rpc.auth import Scope
from neurond_server.serving.memory_budget import Reservation


class TransportContext(Protocol):
    """What a transport adapter implements for the router."""

    @property
    def scope(self) -> Scope:
        """The scope of the caller's token."""

    @property
    def send(self) -> Callable[[Message], Awaitable[None]]:
        """The function that sends 1 message of a response stream. Await each send before the next."""

    @property
    def max_inline_parse_bytes(self) -> float:
        """The size above which a single request is parsed in a thread."""

    def get_peer(self) -> str:
        """Return the address and port of the caller's connection."""

    def estimate_request_bytes(self, message_type: type[Message], payload: bytes, max_bytes: int) -> int:
        """Return the memory of `payload` and its parsed form, or any larger value if it exceeds `max_bytes`.

        It may be called in a thread.
        """

    def parse_request[M: Message](self, message_type: type[M], payload: bytes) -> M:
        """Return the message that `payload` encodes, or raise `InvalidArgumentError`."""

    def is_disconnect(self, error: Exception) -> bool:
        """Return whether the call that raised `error` has lost its caller."""

    def add_done_callback(self, callback: Callable[[], None]) -> None:
        """Call `callback` on the event loop once the response has been sent, or the caller has disconnected."""


class CallContext:
    """What a handler can use. It is the handler's second argument, after the request."""

    __slots__ = ("_stall_seconds", "request_bytes", "reservation", "scope", "transport")

    def __init__(self, transport: TransportContext, reservation: Reservation, stall_seconds: float) -> None:
        self.transport = transport
        self.scope = transport.scope
        # It covers a single request when the handler starts. The handler of a request stream reserves what it keeps.
        self.reservation = reservation
        # The memory of the latest request message.
        self.request_bytes = 0
        self._stall_seconds = stall_seconds

    async def send_response(self, response: Message) -> None:
        """Send 1 message of a response stream. Raise DeadlineExceededError if the caller does not read it."""
        await self.apply_stall_timeout(self.transport.send(response), "read")

    async def apply_stall_timeout[T](self, transfer: Awaitable[T], caller_action: str) -> T:
        try:
            async with asyncio.timeout(self._stall_seconds):
                return await transfer
        except TimeoutError:
            raise DeadlineExceededError(
                f"the caller {caller_action} no message within --stall-seconds={self._stall_seconds:g}"
            ) from None
