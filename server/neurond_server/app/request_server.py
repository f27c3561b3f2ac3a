"""The lifecycle that the main process drives, with 1 worker or several."""

from typing import Protocol

from neurond_server.settings import Settings

# The end of the grace period has 2 phases of this length: notifying the callers of interrupted jobs, and exiting.
_SHUTDOWN_PHASE_SECONDS = 1


class RequestServer(Protocol):
    """What `GrpcServer` and `WorkerPool` both implement. The main process calls the methods in this order."""

    async def listen(self, address: str) -> None:
        """Start to serve on `address`, now or at `report_ready`."""

    async def warm_up(self) -> None:
        """Load the inference kernels."""

    async def report_ready(self) -> None:
        """Make health checks report SERVING."""

    async def stop(self, grace_seconds: float) -> None:
        """Reject new calls, and cancel those that do not end within `grace_seconds`. It may be called at any stage."""


def compute_call_grace_seconds(settings: Settings) -> float:
    """Return the time that calls in progress get to finish at shutdown."""
    return max(0, settings.grace - _SHUTDOWN_PHASE_SECONDS)


def compute_job_grace_seconds(settings: Settings) -> float:
    """Return the time that running jobs get to finish at shutdown."""
    return max(0, settings.grace - 2 * _SHUTDOWN_PHASE_SECONDS)
