"""Chooses the length and the thread count of each slice of training, from the times of the previous slices.

Whether another thread speeds up a step depends on the latency between cores and on the load, and both change during a
run. So a short slice, a *probe*, occasionally tries half or twice as many threads. The weights do not depend on this.
"""

import math
from dataclasses import dataclass

# Compiled code returns to Python about this often, so that a run can be cancelled and members can share a thread.
_SLICE_SECONDS = 0.05
_PROBE_SECONDS = 0.004  # much longer than waking a thread takes
# The time between probes is a multiple of a probe's duration. Each probe that is slower multiplies that factor.
_INTERVAL_FACTOR_AFTER_CHANGE = 4
_INTERVAL_GROWTH = 8
_MAX_INTERVAL_FACTOR = 128
_MIN_DIVISIBLE_STEP_SECONDS = 5e-6  # the barriers of a shorter step cost more than another thread can save


@dataclass(frozen=True)
class SlicePlan:
    thread_count: int
    step_count: int
    is_probe: bool = False


class SlicePlanner:
    """The arguments are estimates, which apply only until the first slices have been timed."""

    def __init__(self, thread_count: int, step_seconds: float) -> None:
        self._thread_count = thread_count
        self._step_seconds = step_seconds  # in the latest slice that was not a probe
        self._step_seconds_by_thread_count: dict[int, float] = {}  # ordered from the oldest measurement
        self._seconds_since_probe = 0.0
        self._interval_factor = 1

    def plan_slice(self, max_thread_count: int) -> SlicePlan:
        thread_count = min(self._thread_count, max_thread_count)
        alternatives = {math.ceil(thread_count / 2)}
        if self._step_seconds >= _MIN_DIVISIBLE_STEP_SECONDS:
            alternatives.add(min(2 * thread_count, max_thread_count))
        alternatives.discard(thread_count)
        measurements = self._step_seconds_by_thread_count
        if not measurements:
            return SlicePlan(thread_count, self._count_steps(_PROBE_SECONDS))
        if not alternatives:
            return SlicePlan(thread_count, self._count_steps(_SLICE_SECONDS))

        interval_seconds = self._interval_factor * max(_PROBE_SECONDS, self._step_seconds)
        if self._seconds_since_probe >= interval_seconds:
            # Those that have never been timed come first, and then the least recently timed.
            candidates = [*sorted(alternatives - measurements.keys()), *filter(alternatives.__contains__, measurements)]
        else:
            # The load has changed if an alternative was faster than the latest slice.
            candidates = [count for count in alternatives if measurements.get(count, math.inf) < self._step_seconds]
        if candidates and self._seconds_since_probe:
            return SlicePlan(candidates[0], self._count_steps(_PROBE_SECONDS), is_probe=True)
        return SlicePlan(thread_count, self._count_steps(min(_SLICE_SECONDS, interval_seconds)))

    def record_slice(self, plan: SlicePlan, step_count: int, step_seconds: float) -> None:
        """Record the time per step of a slice. `step_count` is less than planned if a checkpoint ended the slice."""
        seconds = step_count * step_seconds
        if step_count < plan.step_count and seconds < _PROBE_SECONDS / 2:
            return  # too short for a reliable time
        self._step_seconds_by_thread_count.pop(plan.thread_count, None)
        self._step_seconds_by_thread_count[plan.thread_count] = step_seconds
        if not plan.is_probe:
            self._step_seconds = step_seconds
            self._seconds_since_probe += seconds
            return
        self._seconds_since_probe = 0
        if step_seconds < self._step_seconds:
            self._thread_count = plan.thread_count
            self._step_seconds = step_seconds
            self._interval_factor = _INTERVAL_FACTOR_AFTER_CHANGE
        else:
            self._interval_factor = min(_MAX_INTERVAL_FACTOR, self._interval_factor * _INTERVAL_GROWTH)

    def _count_steps(self, seconds: float) -> int:
        return math.ceil(seconds / self._step_seconds)
