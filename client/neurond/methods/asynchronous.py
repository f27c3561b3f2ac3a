"""All SDK methods as coroutines, and the functions that run them without an event loop."""

from collections.abc import AsyncGenerator, Coroutine, Iterator
from typing import Any

from neurond.methods.inference import InferenceMethods
from neurond.methods.registry import RegistryMethods
from neurond.methods.training import TrainingMethods


class AsyncMethods(TrainingMethods, InferenceMethods, RegistryMethods):
    """The methods of `AsyncClient`. With a `BlockingTransport` they never suspend, and they implement `Client`."""


def run_synchronously[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Return the result of a coroutine that never suspends."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: Result = stop.value
        return result
    raise AssertionError("a coroutine on a blocking transport suspended")


def iterate_synchronously[Item](generator: AsyncGenerator[Item]) -> Iterator[Item]:
    """Yield the items of an asynchronous generator that never suspends, and close it at the end."""
    try:
        while True:
            yield run_synchronously(generator.asend(None))
    except StopAsyncIteration:
        return
    finally:
        run_synchronously(generator.aclose())
