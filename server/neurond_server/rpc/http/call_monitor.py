"""Cancels the calls whose caller has stalled, disconnected or exceeded its deadline.

One timer polls all calls, because a timer for each would cost about as much as a small prediction does.
"""

import asyncio
import contextlib
import time

from neurond_models.errors import CancelledError, DeadlineExceededError, NeurondError
from neurond_server.rpc.http.call import HttpCall
from neurond_server.system.tcp_peers import list_connected_peer_ports

_POLL_INTERVAL_SECONDS = 0.02
_DISCONNECT_CHECK_INTERVAL_SECONDS = 0.5


class CallMonitor:
    def __init__(self) -> None:
        self._tasks: dict[HttpCall, asyncio.Task[None] | None] = {}
        self._is_scheduled = False
        self._disconnect_check_time = 0.0

    def add_call(self, call: HttpCall) -> None:
        """Watch `call`, which runs in the current task. If that is cancelled, `call.cancellation_error` says why."""
        self._tasks[call] = asyncio.current_task()
        if not self._is_scheduled:
            self._schedule_poll()

    def remove_call(self, call: HttpCall) -> None:
        self._tasks.pop(call, None)

    def _schedule_poll(self) -> None:
        self._is_scheduled = bool(self._tasks)
        if self._is_scheduled:
            asyncio.get_running_loop().call_later(_POLL_INTERVAL_SECONDS, self._poll_calls)

    def _poll_calls(self) -> None:
        current_time = time.monotonic()
        for call in list(self._tasks):
            stall_seconds = call.limits.stall_seconds
            if current_time > call.deadline:
                message = f"the call exceeded its timeout of {call.deadline - call.start_time:.3g} s"
                self._cancel_call(call, DeadlineExceededError(message))
            elif not call.is_received and current_time - call.start_time > stall_seconds:
                message = f"the caller sent no complete message within --stall-seconds={stall_seconds:g}"
                self._cancel_call(call, DeadlineExceededError(message))
        if current_time - self._disconnect_check_time > _DISCONNECT_CHECK_INTERVAL_SECONDS:
            with contextlib.suppress(OSError):  # The process has no free file descriptor.
                self._cancel_disconnected_calls(started_before=current_time - _DISCONNECT_CHECK_INTERVAL_SECONDS)
            self._disconnect_check_time = current_time
        self._schedule_poll()

    def _cancel_disconnected_calls(self, started_before: float) -> None:
        """h2corn cancels the task of a closed HTTP/2 stream, but ignores an HTTP/1.1 connection after the body."""
        calls = [
            call for call in self._tasks if call.start_time < started_before and call.asgi_scope["http_version"] != "2"
        ]
        connected_ports = list_connected_peer_ports() if calls else set()
        for call in calls:
            _, peer_port = call.asgi_scope["client"]
            if peer_port not in connected_ports:
                self._cancel_call(call, CancelledError("the caller closed the connection"))

    def _cancel_call(self, call: HttpCall, error: NeurondError) -> None:
        call.cancellation_error = error
        if task := self._tasks.pop(call):
            task.cancel()
