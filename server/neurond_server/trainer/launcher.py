"""Starts trainers and compilers. It imports little, so that the server can call it before its own slow imports."""

import os
import threading
from collections.abc import Sequence
from typing import Literal

from neurond_server.system.child_process import ChildProcess

type StepGroup = Literal["inference", "default", "other"]

# Serving has priority, but a job still gets about 25% of a core that it shares.
_TRAINER_NICENESS_INCREMENT = 5
_MAX_NICENESS = 19
# Each takes about 200 MiB. More would mostly repeat each other's work, since the steps have kernels in common.
_MAX_COMPILER_COUNT = 6


def start_trainer() -> ChildProcess:
    """Start a trainer process with a lower scheduling priority than this process."""
    process = ChildProcess("neurond_server.trainer")
    _lower_priority(process, _TRAINER_NICENESS_INCREMENT)
    return process


def start_compilers(core_count: int, step_groups: Sequence[StepGroup], *, in_background: bool = False) -> None:
    """Start a process per core to compile the kernels of `step_groups`. `in_background` uses only idle CPU time."""
    for _ in range(min(core_count, _MAX_COMPILER_COUNT)):
        process = ChildProcess("neurond_server.trainer.compiler_process", *step_groups)
        if in_background:
            _lower_priority(process, _MAX_NICENESS)
        threading.Thread(target=process.join, daemon=True).start()


def _lower_priority(process: ChildProcess, niceness_increment: int) -> None:
    # Set before the process starts any thread: priority is per thread, and a new thread inherits it.
    os.setpriority(os.PRIO_PROCESS, process.pid, min(_MAX_NICENESS, os.nice(0) + niceness_increment))
