"""The trainer: a child process that runs one task at a time. It never accesses the store."""

import contextlib
import gc
import queue
import threading
from collections.abc import Callable
from pathlib import Path

from neurond.protocol.message_converter import to_message
from neurond.v1 import model_pb2
from neurond_models.engine.resources import TrainingResources
from neurond_models.errors import CancelledError
from neurond_models.results import Progress
from neurond_models.training import warmup
from neurond_server.logs import start_logging
from neurond_server.system.cgroup_limits import read_core_limit
from neurond_server.system.child_process import ParentConnection
from neurond_server.trainer import tasks
from neurond_server.trainer.launcher import start_compilers
from neurond_server.trainer.limit_monitor import LimitMonitor
from neurond_server.trainer.messages import (
    CancelCommand,
    LimitExceeded,
    PlanCommand,
    ProgressReport,
    TrainCommand,
    TrainerReply,
    TrialCommand,
    WarmupCommand,
    WarmupResult,
)


def _handle_command(
    command: WarmupCommand | TrainCommand, report_progress: Callable[[Progress], None], parent: ParentConnection
) -> TrainerReply:
    if isinstance(command, WarmupCommand):
        warmup.warm_default_kernels()
        if not warmup.load_other_kernels():
            start_compilers(read_core_limit(), ["other"], in_background=True)
        gc.freeze()
        return WarmupResult()
    with LimitMonitor(command.memory_bytes, lambda error: parent.send(LimitExceeded.from_error(error))) as monitor:
        return tasks.capture_failure(lambda: _run_task(command, report_progress, monitor))


def _run_task(task: TrainCommand, report_progress: Callable[[Progress], None], monitor: LimitMonitor) -> TrainerReply:
    upload_directory = Path(task.upload_directory)
    resources = TrainingResources(
        thread_count=task.thread_count,
        memory_bytes=task.memory_bytes,
        scratch_directory=upload_directory if upload_directory.exists() else None,
        report_progress=report_progress,
    )
    match task:
        case PlanCommand():
            return tasks.plan_search(task, resources, monitor)
        case TrialCommand():
            assert task.overrides is not None
            return tasks.run_trial(tasks.decode_request(task), task.overrides, resources)
        case _:
            return tasks.train_version(task, resources, monitor)


def main() -> None:
    start_logging("error")
    with contextlib.suppress(OSError):  # makes Linux's out-of-memory killer select a trainer, not the server
        Path("/proc/self/oom_score_adj").write_text("1000")
    parent = ParentConnection()
    cancel_requested = threading.Event()
    commands: queue.SimpleQueue[WarmupCommand | TrainCommand] = queue.SimpleQueue()

    def receive_commands() -> None:
        while True:
            command = parent.receive(WarmupCommand | TrainCommand | PlanCommand | TrialCommand | CancelCommand)
            if isinstance(command, CancelCommand):
                cancel_requested.set()
            else:
                cancel_requested.clear()
                commands.put(command)
            del command  # do not keep its rows in memory while waiting for the next command

    def report_progress(progress: Progress) -> None:
        if cancel_requested.is_set():
            raise CancelledError("the job was cancelled")
        parent.send(ProgressReport(to_message(progress, model_pb2.Progress).SerializeToString()))

    threading.Thread(target=receive_commands, daemon=True).start()
    gc.freeze()
    while True:
        parent.send(_handle_command(commands.get(), report_progress, parent))
        gc.collect(1)  # a reference cycle could keep a deleted upload mapped, and so its disk space allocated


if __name__ == "__main__":
    main()
