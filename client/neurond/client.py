"""`Client` and `AsyncClient`, which have the same methods on different transports."""

import os
import weakref
from collections.abc import Sequence
from typing import Self

import grpc

from neurond.methods.asynchronous import AsyncMethods, run_synchronously
from neurond.methods.blocking import BlockingMethods
from neurond.transport.base import AsyncTransport, BlockingTransport
from neurond.transport.endpoint import Endpoint


class Client(BlockingMethods):
    """A thread-safe, blocking client of a neurond server. Use it in a `with` statement, or call `close`.

    Besides the errors that it documents, any method can raise `UnavailableError` if no server is reachable,
    `DeadlineExceededError` after `timeout`, `UnauthenticatedError` or `PermissionDeniedError` for the token,
    `BusyError`, `StorageError`, and `ReadOnlyError` for a change sent to a read-only replica.

    Args:
        address: The server, such as "127.0.0.1:50051". Several servers that share a store can be a list or a
            comma-separated string. The default is `NEUROND_SERVER`. If that is unset too, a private server starts.
        store: The private server's directory, or "s3://bucket/prefix". The default is `NEUROND_STORE`, or else a
            directory in the user's data directory.
        token: The bearer token for every call. The default is `NEUROND_TOKEN`.
        tls: True for TLS with the default certificate authorities, or the result of `grpc.ssl_channel_credentials`.
            `NEUROND_TLS=1` is equivalent to True.
        plaintext_token: Whether to allow sending the token to another machine without TLS.
        timeout: The maximum duration of a method call in seconds, in total for all its requests. Time spent on an
            upload or waiting for a job does not count. By default there is no limit.

    Raises:
        InvalidArgumentError: Both `address` and `store` are set, or the token would be sent to another machine
            without TLS and `plaintext_token` is False.
    """

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        store: str | os.PathLike[str] | None = None,
        token: str | None = None,
        tls: bool | grpc.ChannelCredentials = False,
        plaintext_token: bool = False,
        timeout: float | None = None,
    ) -> None:
        methods = AsyncMethods(BlockingTransport(Endpoint(address, store, token, tls, plaintext_token)), timeout)
        super().__init__(methods)
        # Without this, the threads of an open stream would outlive a client that is never closed.
        weakref.finalize(self, lambda: run_synchronously(methods.close()))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


class AsyncClient(AsyncMethods):
    """An asyncio client of a neurond server. Use it in an `async with` statement, or await `close`.

    The arguments and the errors are those of `Client`, and so are the methods, which are coroutines. `watch_job` is
    an asynchronous generator. The client is bound to the event loop that first uses it.
    """

    def __init__(
        self,
        address: str | Sequence[str] | None = None,
        *,
        store: str | os.PathLike[str] | None = None,
        token: str | None = None,
        tls: bool | grpc.ChannelCredentials = False,
        plaintext_token: bool = False,
        timeout: float | None = None,
    ) -> None:
        super().__init__(AsyncTransport(Endpoint(address, store, token, tls, plaintext_token)), timeout)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        await self.close()
