"""The commands that the supervisor sends to a trainer, and the trainer's replies."""

from typing import Any

import msgspec

from neurond.protocol.status import decode_failure, encode_failure
from neurond.v1 import job_pb2
from neurond_models.errors import NeurondError
from neurond_models.search.scores import Score


class SpecOverrides(msgspec.Struct):
    """What a search overrides in a request: the time limit, and the fields that `SearchOutcome` documents."""

    options: dict[str, Any]
    max_seconds: float
    member_options: list[dict[str, Any]] = []
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()


class TrainerCommand(msgspec.Struct, tag=True):
    """A message from the supervisor to a trainer."""


class WarmupCommand(TrainerCommand):
    """Compile or load the default kernels, load the other cached ones, and reply with `WarmupResult`."""


class TrainCommand(TrainerCommand, kw_only=True):
    """Train a version, sending `ProgressReport` messages, and reply with `TrainResult` or `TaskFailure`."""

    request_path: str  # the file of a serialized service_pb2.TrainRequest
    upload_directory: str
    thread_count: int = 1
    memory_bytes: int
    # For an update, the file of the version to continue, and its name, such as "iris:3".
    parent_file: bytes | None = None
    parent_reference: str = ""
    parent_replay_file: bytes | None = None
    # The name of the live version, and its serialized model_pb2.Summary.
    live_version_reference: str = ""
    live_version_summary: bytes | None = None
    # For PROMOTE_IF_BETTER, the file of the live version to compare the new version with.
    live_version_file: bytes | None = None
    overrides: SpecOverrides | None = None


class PlanCommand(TrainCommand):
    """Validate the request of a search, and reply with `PlanResult` or `TaskFailure`."""


class TrialCommand(TrainCommand):
    """Cross-validate one trial, and reply with `TrialResult` or `TaskFailure`."""


class CancelCommand(TrainerCommand):
    """Stop the current task, which then replies with `TaskFailure`."""


class TrainerReply(msgspec.Struct, tag=True):
    """A message from a trainer to the supervisor."""


class WarmupResult(TrainerReply):
    pass


class ProgressReport(TrainerReply):
    progress: bytes  # a serialized model_pb2.Progress


class TrainResult(TrainerReply):
    version_file: bytes
    summary: bytes  # a serialized model_pb2.Summary
    comparison: bytes | None  # a serialized job_pb2.Comparison
    # `TrainedVersion` documents these two.
    replay_file: bytes | None = None
    may_have_forgotten: bool = False


class PlanResult(TrainerReply):
    default_spec: dict[str, Any]  # the spec that training would use without a search, in its JSON form


class TrialResult(TrainerReply):
    score: Score


class TaskFailure(TrainerReply):
    failure: bytes  # a serialized job_pb2.Failure

    @classmethod
    def from_error(cls, error: NeurondError) -> TaskFailure:
        return cls(encode_failure(error).SerializeToString())

    def to_error(self) -> NeurondError:
        return decode_failure(job_pb2.Failure.FromString(self.failure))


class LimitExceeded(TaskFailure):
    """The task has exceeded a limit and is still running, so the supervisor must kill the trainer."""
