"""Cooperative cancellation of inference. Long loops call `check_cancelled`, so that no signature needs a token."""

from collections.abc import Callable
from contextvars import ContextVar
from threading import Event

from neurond_models.errors import CancelledError

_cancel_event: ContextVar[Event | None] = ContextVar("cancel_event", default=None)


def run_cancellable[T](function: Callable[[], T], cancel_event: Event) -> T:
    """Return `function()`, in which `check_cancelled` raises once any thread has set `cancel_event`."""
    with _cancel_event.set(cancel_event):
        return function()


def check_cancelled() -> None:
    """Raise CancelledError if the enclosing `run_cancellable` was cancelled. Without one, do nothing."""
    cancel_event = _cancel_event.get()
    if cancel_event is not None and cancel_event.is_set():
        raise CancelledError("the call was cancelled")
