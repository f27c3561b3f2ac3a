from neurond.v1 import data_pb2 as _data_pb2
from neurond.v1 import model_pb2 as _model_pb2
from neurond.v1 import spec_pb2 as _spec_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class JobState(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    JOB_STATE_UNSPECIFIED: _ClassVar[JobState]
    JOB_STATE_QUEUED: _ClassVar[JobState]
    JOB_STATE_RUNNING: _ClassVar[JobState]
    JOB_STATE_SUCCEEDED: _ClassVar[JobState]
    JOB_STATE_FAILED: _ClassVar[JobState]
    JOB_STATE_CANCELLED: _ClassVar[JobState]
JOB_STATE_UNSPECIFIED: JobState
JOB_STATE_QUEUED: JobState
JOB_STATE_RUNNING: JobState
JOB_STATE_SUCCEEDED: JobState
JOB_STATE_FAILED: JobState
JOB_STATE_CANCELLED: JobState

class Job(_message.Message):
    __slots__ = ("id", "name", "state", "progress", "model", "promoted", "comparison", "failure", "created", "started", "finished", "leaderboard")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    MODEL_FIELD_NUMBER: _ClassVar[int]
    PROMOTED_FIELD_NUMBER: _ClassVar[int]
    COMPARISON_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    FINISHED_FIELD_NUMBER: _ClassVar[int]
    LEADERBOARD_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    state: JobState
    progress: _model_pb2.Progress
    model: _model_pb2.Model
    promoted: bool
    comparison: Comparison
    failure: Failure
    created: str
    started: str
    finished: str
    leaderboard: Leaderboard
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., state: _Optional[_Union[JobState, str]] = ..., progress: _Optional[_Union[_model_pb2.Progress, _Mapping]] = ..., model: _Optional[_Union[_model_pb2.Model, _Mapping]] = ..., promoted: _Optional[bool] = ..., comparison: _Optional[_Union[Comparison, _Mapping]] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., created: _Optional[str] = ..., started: _Optional[str] = ..., finished: _Optional[str] = ..., leaderboard: _Optional[_Union[Leaderboard, _Mapping]] = ...) -> None: ...

class Leaderboard(_message.Message):
    __slots__ = ("metric", "trials", "winner", "relative_cost")
    METRIC_FIELD_NUMBER: _ClassVar[int]
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    WINNER_FIELD_NUMBER: _ClassVar[int]
    RELATIVE_COST_FIELD_NUMBER: _ClassVar[int]
    metric: str
    trials: _containers.RepeatedCompositeFieldContainer[Trial]
    winner: int
    relative_cost: float
    def __init__(self, metric: _Optional[str] = ..., trials: _Optional[_Iterable[_Union[Trial, _Mapping]]] = ..., winner: _Optional[int] = ..., relative_cost: _Optional[float] = ...) -> None: ...

class Trial(_message.Message):
    __slots__ = ("number", "spec", "score", "rematch", "seconds", "failure", "weight")
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    REMATCH_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    number: int
    spec: _spec_pb2.Spec
    score: float
    rematch: float
    seconds: float
    failure: Failure
    weight: float
    def __init__(self, number: _Optional[int] = ..., spec: _Optional[_Union[_spec_pb2.Spec, _Mapping]] = ..., score: _Optional[float] = ..., rematch: _Optional[float] = ..., seconds: _Optional[float] = ..., failure: _Optional[_Union[Failure, _Mapping]] = ..., weight: _Optional[float] = ...) -> None: ...

class Comparison(_message.Message):
    __slots__ = ("metric", "candidate", "live", "live_version")
    METRIC_FIELD_NUMBER: _ClassVar[int]
    CANDIDATE_FIELD_NUMBER: _ClassVar[int]
    LIVE_FIELD_NUMBER: _ClassVar[int]
    LIVE_VERSION_FIELD_NUMBER: _ClassVar[int]
    metric: str
    candidate: float
    live: float
    live_version: int
    def __init__(self, metric: _Optional[str] = ..., candidate: _Optional[float] = ..., live: _Optional[float] = ..., live_version: _Optional[int] = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("reason", "message", "cell_issues", "message_prefix", "missing_model_name", "suggested_row_count")
    REASON_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    CELL_ISSUES_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_PREFIX_FIELD_NUMBER: _ClassVar[int]
    MISSING_MODEL_NAME_FIELD_NUMBER: _ClassVar[int]
    SUGGESTED_ROW_COUNT_FIELD_NUMBER: _ClassVar[int]
    reason: str
    message: str
    cell_issues: _data_pb2.CellIssues
    message_prefix: str
    missing_model_name: str
    suggested_row_count: int
    def __init__(self, reason: _Optional[str] = ..., message: _Optional[str] = ..., cell_issues: _Optional[_Union[_data_pb2.CellIssues, _Mapping]] = ..., message_prefix: _Optional[str] = ..., missing_model_name: _Optional[str] = ..., suggested_row_count: _Optional[int] = ...) -> None: ...
