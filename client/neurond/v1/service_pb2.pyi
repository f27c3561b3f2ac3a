from neurond.v1 import data_pb2 as _data_pb2
from neurond.v1 import job_pb2 as _job_pb2
from neurond.v1 import model_pb2 as _model_pb2
from neurond.v1 import spec_pb2 as _spec_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Promote(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PROMOTE_UNSPECIFIED: _ClassVar[Promote]
    PROMOTE_ALWAYS: _ClassVar[Promote]
    PROMOTE_NEVER: _ClassVar[Promote]
    PROMOTE_IF_BETTER: _ClassVar[Promote]

class AliasAction(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ALIAS_ACTION_UNSPECIFIED: _ClassVar[AliasAction]
    ALIAS_ACTION_POINT: _ClassVar[AliasAction]
    ALIAS_ACTION_ROLL_BACK: _ClassVar[AliasAction]
    ALIAS_ACTION_REMOVE: _ClassVar[AliasAction]
PROMOTE_UNSPECIFIED: Promote
PROMOTE_ALWAYS: Promote
PROMOTE_NEVER: Promote
PROMOTE_IF_BETTER: Promote
ALIAS_ACTION_UNSPECIFIED: AliasAction
ALIAS_ACTION_POINT: AliasAction
ALIAS_ACTION_ROLL_BACK: AliasAction
ALIAS_ACTION_REMOVE: AliasAction

class TrainRequest(_message.Message):
    __slots__ = ("name", "data", "labels", "target", "spec", "ignore", "types", "weight", "time", "group", "validation_data", "validation_labels", "classes", "parent", "weights", "max_seconds", "promote", "background", "request_id", "search", "replay", "group_columns", "reconnect_seconds")
    class TypesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    class WeightsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _data_pb2.Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...
    NAME_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    IGNORE_FIELD_NUMBER: _ClassVar[int]
    TYPES_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    GROUP_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_DATA_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_LABELS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    MAX_SECONDS_FIELD_NUMBER: _ClassVar[int]
    PROMOTE_FIELD_NUMBER: _ClassVar[int]
    BACKGROUND_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    SEARCH_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    GROUP_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    RECONNECT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    name: str
    data: _data_pb2.Data
    labels: _data_pb2.Data
    target: _containers.RepeatedScalarFieldContainer[str]
    spec: _spec_pb2.Spec
    ignore: _containers.RepeatedScalarFieldContainer[str]
    types: _containers.ScalarMap[str, str]
    weight: str
    time: str
    group: str
    validation_data: _data_pb2.Data
    validation_labels: _data_pb2.Data
    classes: _containers.RepeatedCompositeFieldContainer[_data_pb2.Label]
    parent: str
    weights: _containers.MessageMap[str, _data_pb2.Array]
    max_seconds: float
    promote: Promote
    background: bool
    request_id: str
    search: Search
    replay: bool
    group_columns: _containers.RepeatedScalarFieldContainer[str]
    reconnect_seconds: int
    def __init__(self, name: _Optional[str] = ..., data: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., labels: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., target: _Optional[_Iterable[str]] = ..., spec: _Optional[_Union[_spec_pb2.Spec, _Mapping]] = ..., ignore: _Optional[_Iterable[str]] = ..., types: _Optional[_Mapping[str, str]] = ..., weight: _Optional[str] = ..., time: _Optional[str] = ..., group: _Optional[str] = ..., validation_data: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., validation_labels: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., classes: _Optional[_Iterable[_Union[_data_pb2.Label, _Mapping]]] = ..., parent: _Optional[str] = ..., weights: _Optional[_Mapping[str, _data_pb2.Array]] = ..., max_seconds: _Optional[float] = ..., promote: _Optional[_Union[Promote, str]] = ..., background: _Optional[bool] = ..., request_id: _Optional[str] = ..., search: _Optional[_Union[Search, _Mapping]] = ..., replay: _Optional[bool] = ..., group_columns: _Optional[_Iterable[str]] = ..., reconnect_seconds: _Optional[int] = ...) -> None: ...

class Search(_message.Message):
    __slots__ = ("trials",)
    TRIALS_FIELD_NUMBER: _ClassVar[int]
    trials: int
    def __init__(self, trials: _Optional[int] = ...) -> None: ...

class TrainResponse(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.Job
    def __init__(self, job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ...) -> None: ...

class UploadDatasetRequest(_message.Message):
    __slots__ = ("data", "once")
    DATA_FIELD_NUMBER: _ClassVar[int]
    ONCE_FIELD_NUMBER: _ClassVar[int]
    data: _data_pb2.Data
    once: bool
    def __init__(self, data: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., once: _Optional[bool] = ...) -> None: ...

class UploadDatasetResponse(_message.Message):
    __slots__ = ("dataset_id", "rows")
    DATASET_ID_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    dataset_id: str
    rows: int
    def __init__(self, dataset_id: _Optional[str] = ..., rows: _Optional[int] = ...) -> None: ...

class StageRequestRequest(_message.Message):
    __slots__ = ("id", "offset", "content")
    ID_FIELD_NUMBER: _ClassVar[int]
    OFFSET_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    id: str
    offset: int
    content: bytes
    def __init__(self, id: _Optional[str] = ..., offset: _Optional[int] = ..., content: _Optional[bytes] = ...) -> None: ...

class StageRequestResponse(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class GetJobRequest(_message.Message):
    __slots__ = ("id",)
    ID_FIELD_NUMBER: _ClassVar[int]
    id: str
    def __init__(self, id: _Optional[str] = ...) -> None: ...

class GetJobResponse(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.Job
    def __init__(self, job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ("name", "page_size", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    page_size: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ("jobs", "next_page_token")
    JOBS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[_job_pb2.Job]
    next_page_token: str
    def __init__(self, jobs: _Optional[_Iterable[_Union[_job_pb2.Job, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class WatchJobRequest(_message.Message):
    __slots__ = ("id", "reconnect_seconds")
    ID_FIELD_NUMBER: _ClassVar[int]
    RECONNECT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    id: str
    reconnect_seconds: int
    def __init__(self, id: _Optional[str] = ..., reconnect_seconds: _Optional[int] = ...) -> None: ...

class WatchJobResponse(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.Job
    def __init__(self, job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ...) -> None: ...

class CancelJobRequest(_message.Message):
    __slots__ = ("id", "if_abandoned")
    ID_FIELD_NUMBER: _ClassVar[int]
    IF_ABANDONED_FIELD_NUMBER: _ClassVar[int]
    id: str
    if_abandoned: bool
    def __init__(self, id: _Optional[str] = ..., if_abandoned: _Optional[bool] = ...) -> None: ...

class CancelJobResponse(_message.Message):
    __slots__ = ("job",)
    JOB_FIELD_NUMBER: _ClassVar[int]
    job: _job_pb2.Job
    def __init__(self, job: _Optional[_Union[_job_pb2.Job, _Mapping]] = ...) -> None: ...

class PredictRequest(_message.Message):
    __slots__ = ("model", "data", "strict", "raw", "threshold", "interval")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    STRICT_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    model: str
    data: _data_pb2.Data
    strict: bool
    raw: bool
    threshold: float
    interval: float
    def __init__(self, model: _Optional[str] = ..., data: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., strict: _Optional[bool] = ..., raw: _Optional[bool] = ..., threshold: _Optional[float] = ..., interval: _Optional[float] = ...) -> None: ...

class PredictResponse(_message.Message):
    __slots__ = ("version", "values", "probabilities", "scores", "classes", "warnings", "codes", "cell_issues", "lower", "upper", "columns")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    PROBABILITIES_FIELD_NUMBER: _ClassVar[int]
    SCORES_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    CODES_FIELD_NUMBER: _ClassVar[int]
    CELL_ISSUES_FIELD_NUMBER: _ClassVar[int]
    LOWER_FIELD_NUMBER: _ClassVar[int]
    UPPER_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    version: int
    values: _data_pb2.Array
    probabilities: _data_pb2.Array
    scores: _data_pb2.Array
    classes: _data_pb2.Array
    warnings: _containers.RepeatedScalarFieldContainer[str]
    codes: _data_pb2.Array
    cell_issues: _data_pb2.CellIssues
    lower: _data_pb2.Array
    upper: _data_pb2.Array
    columns: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[int] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., probabilities: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., scores: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., classes: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., warnings: _Optional[_Iterable[str]] = ..., codes: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., cell_issues: _Optional[_Union[_data_pb2.CellIssues, _Mapping]] = ..., lower: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., upper: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., columns: _Optional[_Iterable[str]] = ...) -> None: ...

class PredictStreamRequest(_message.Message):
    __slots__ = ("calls", "max_response_bytes", "cancelled_ids")
    CALLS_FIELD_NUMBER: _ClassVar[int]
    MAX_RESPONSE_BYTES_FIELD_NUMBER: _ClassVar[int]
    CANCELLED_IDS_FIELD_NUMBER: _ClassVar[int]
    calls: _containers.RepeatedCompositeFieldContainer[PredictCall]
    max_response_bytes: int
    cancelled_ids: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, calls: _Optional[_Iterable[_Union[PredictCall, _Mapping]]] = ..., max_response_bytes: _Optional[int] = ..., cancelled_ids: _Optional[_Iterable[int]] = ...) -> None: ...

class PredictStreamResponse(_message.Message):
    __slots__ = ("results",)
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    results: _containers.RepeatedCompositeFieldContainer[PredictResult]
    def __init__(self, results: _Optional[_Iterable[_Union[PredictResult, _Mapping]]] = ...) -> None: ...

class PredictCall(_message.Message):
    __slots__ = ("id", "request", "parts")
    ID_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    id: int
    request: PredictRequest
    parts: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, id: _Optional[int] = ..., request: _Optional[_Union[PredictRequest, _Mapping]] = ..., parts: _Optional[_Iterable[int]] = ...) -> None: ...

class PredictResult(_message.Message):
    __slots__ = ("id", "response", "failure", "parts")
    ID_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    PARTS_FIELD_NUMBER: _ClassVar[int]
    id: int
    response: PredictResponse
    failure: _job_pb2.Failure
    parts: _containers.RepeatedCompositeFieldContainer[PredictResult]
    def __init__(self, id: _Optional[int] = ..., response: _Optional[_Union[PredictResponse, _Mapping]] = ..., failure: _Optional[_Union[_job_pb2.Failure, _Mapping]] = ..., parts: _Optional[_Iterable[_Union[PredictResult, _Mapping]]] = ...) -> None: ...

class DecodeRequest(_message.Message):
    __slots__ = ("model", "data", "raw")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    model: str
    data: _data_pb2.Data
    raw: bool
    def __init__(self, model: _Optional[str] = ..., data: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., raw: _Optional[bool] = ...) -> None: ...

class DecodeResponse(_message.Message):
    __slots__ = ("version", "values")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    version: int
    values: _data_pb2.Array
    def __init__(self, version: _Optional[int] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class EvaluateRequest(_message.Message):
    __slots__ = ("model", "data", "labels")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    model: str
    data: _data_pb2.Data
    labels: _data_pb2.Data
    def __init__(self, model: _Optional[str] = ..., data: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., labels: _Optional[_Union[_data_pb2.Data, _Mapping]] = ...) -> None: ...

class EvaluateResponse(_message.Message):
    __slots__ = ("version", "rows", "metrics", "baseline", "classes", "precision", "recall", "confusion", "warnings", "cell_issues", "positive_class")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class BaselineEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    PRECISION_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    CONFUSION_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    CELL_ISSUES_FIELD_NUMBER: _ClassVar[int]
    POSITIVE_CLASS_FIELD_NUMBER: _ClassVar[int]
    version: int
    rows: int
    metrics: _containers.ScalarMap[str, float]
    baseline: _containers.ScalarMap[str, float]
    classes: _data_pb2.Array
    precision: _data_pb2.Array
    recall: _data_pb2.Array
    confusion: _data_pb2.Array
    warnings: _containers.RepeatedScalarFieldContainer[str]
    cell_issues: _data_pb2.CellIssues
    positive_class: _data_pb2.Label
    def __init__(self, version: _Optional[int] = ..., rows: _Optional[int] = ..., metrics: _Optional[_Mapping[str, float]] = ..., baseline: _Optional[_Mapping[str, float]] = ..., classes: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., precision: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., recall: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., confusion: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., warnings: _Optional[_Iterable[str]] = ..., cell_issues: _Optional[_Union[_data_pb2.CellIssues, _Mapping]] = ..., positive_class: _Optional[_Union[_data_pb2.Label, _Mapping]] = ...) -> None: ...

class ExplainRequest(_message.Message):
    __slots__ = ("model", "data", "labels", "overall", "target")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    LABELS_FIELD_NUMBER: _ClassVar[int]
    OVERALL_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    model: str
    data: _data_pb2.Data
    labels: _data_pb2.Data
    overall: bool
    target: str
    def __init__(self, model: _Optional[str] = ..., data: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., labels: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., overall: _Optional[bool] = ..., target: _Optional[str] = ...) -> None: ...

class ExplainResponse(_message.Message):
    __slots__ = ("version", "columns", "attributions", "outputs", "base", "explained", "importance", "words")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTIONS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    BASE_FIELD_NUMBER: _ClassVar[int]
    EXPLAINED_FIELD_NUMBER: _ClassVar[int]
    IMPORTANCE_FIELD_NUMBER: _ClassVar[int]
    WORDS_FIELD_NUMBER: _ClassVar[int]
    version: int
    columns: _containers.RepeatedScalarFieldContainer[str]
    attributions: _data_pb2.Array
    outputs: _data_pb2.Array
    base: _data_pb2.Array
    explained: _data_pb2.Array
    importance: _data_pb2.Array
    words: _containers.RepeatedCompositeFieldContainer[WordAttribution]
    def __init__(self, version: _Optional[int] = ..., columns: _Optional[_Iterable[str]] = ..., attributions: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., outputs: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., base: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., explained: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., importance: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., words: _Optional[_Iterable[_Union[WordAttribution, _Mapping]]] = ...) -> None: ...

class WordAttribution(_message.Message):
    __slots__ = ("row_index", "column", "word", "attribution")
    ROW_INDEX_FIELD_NUMBER: _ClassVar[int]
    COLUMN_FIELD_NUMBER: _ClassVar[int]
    WORD_FIELD_NUMBER: _ClassVar[int]
    ATTRIBUTION_FIELD_NUMBER: _ClassVar[int]
    row_index: int
    column: str
    word: str
    attribution: float
    def __init__(self, row_index: _Optional[int] = ..., column: _Optional[str] = ..., word: _Optional[str] = ..., attribution: _Optional[float] = ...) -> None: ...

class ForecastRequest(_message.Message):
    __slots__ = ("model", "history", "horizon", "future", "interval", "raw")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    FUTURE_FIELD_NUMBER: _ClassVar[int]
    INTERVAL_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    model: str
    history: _data_pb2.Data
    horizon: int
    future: _data_pb2.Data
    interval: float
    raw: bool
    def __init__(self, model: _Optional[str] = ..., history: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., horizon: _Optional[int] = ..., future: _Optional[_Union[_data_pb2.Data, _Mapping]] = ..., interval: _Optional[float] = ..., raw: _Optional[bool] = ...) -> None: ...

class ForecastResponse(_message.Message):
    __slots__ = ("version", "values", "baseline", "columns", "groups", "warnings", "cell_issues", "lower", "upper", "group_columns", "keys", "times", "time_column")
    class KeysEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: _data_pb2.Array
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    CELL_ISSUES_FIELD_NUMBER: _ClassVar[int]
    LOWER_FIELD_NUMBER: _ClassVar[int]
    UPPER_FIELD_NUMBER: _ClassVar[int]
    GROUP_COLUMNS_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    TIMES_FIELD_NUMBER: _ClassVar[int]
    TIME_COLUMN_FIELD_NUMBER: _ClassVar[int]
    version: int
    values: _data_pb2.Array
    baseline: _data_pb2.Array
    columns: _containers.RepeatedScalarFieldContainer[str]
    groups: _data_pb2.Array
    warnings: _containers.RepeatedScalarFieldContainer[str]
    cell_issues: _data_pb2.CellIssues
    lower: _data_pb2.Array
    upper: _data_pb2.Array
    group_columns: _containers.RepeatedScalarFieldContainer[str]
    keys: _containers.MessageMap[str, _data_pb2.Array]
    times: _data_pb2.Array
    time_column: str
    def __init__(self, version: _Optional[int] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., baseline: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., columns: _Optional[_Iterable[str]] = ..., groups: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., warnings: _Optional[_Iterable[str]] = ..., cell_issues: _Optional[_Union[_data_pb2.CellIssues, _Mapping]] = ..., lower: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., upper: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., group_columns: _Optional[_Iterable[str]] = ..., keys: _Optional[_Mapping[str, _data_pb2.Array]] = ..., times: _Optional[_Union[_data_pb2.Array, _Mapping]] = ..., time_column: _Optional[str] = ...) -> None: ...

class GetWeightsRequest(_message.Message):
    __slots__ = ("model", "raw")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    model: str
    raw: bool
    def __init__(self, model: _Optional[str] = ..., raw: _Optional[bool] = ...) -> None: ...

class GetWeightsResponse(_message.Message):
    __slots__ = ("version", "tensors")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    TENSORS_FIELD_NUMBER: _ClassVar[int]
    version: int
    tensors: _containers.RepeatedCompositeFieldContainer[TensorPiece]
    def __init__(self, version: _Optional[int] = ..., tensors: _Optional[_Iterable[_Union[TensorPiece, _Mapping]]] = ...) -> None: ...

class TensorPiece(_message.Message):
    __slots__ = ("name", "shape", "values")
    NAME_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    name: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    values: _data_pb2.Array
    def __init__(self, name: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., values: _Optional[_Union[_data_pb2.Array, _Mapping]] = ...) -> None: ...

class GetModelRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class GetModelResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: _model_pb2.Model
    def __init__(self, model: _Optional[_Union[_model_pb2.Model, _Mapping]] = ...) -> None: ...

class ListModelsRequest(_message.Message):
    __slots__ = ("name", "page_size", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PAGE_SIZE_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    page_size: int
    page_token: str
    def __init__(self, name: _Optional[str] = ..., page_size: _Optional[int] = ..., page_token: _Optional[str] = ...) -> None: ...

class ListModelsResponse(_message.Message):
    __slots__ = ("models", "next_page_token", "damaged")
    MODELS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    DAMAGED_FIELD_NUMBER: _ClassVar[int]
    models: _containers.RepeatedCompositeFieldContainer[_model_pb2.Model]
    next_page_token: str
    damaged: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, models: _Optional[_Iterable[_Union[_model_pb2.Model, _Mapping]]] = ..., next_page_token: _Optional[str] = ..., damaged: _Optional[_Iterable[str]] = ...) -> None: ...

class SetAliasRequest(_message.Message):
    __slots__ = ("model", "alias", "action")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ALIAS_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    model: str
    alias: str
    action: AliasAction
    def __init__(self, model: _Optional[str] = ..., alias: _Optional[str] = ..., action: _Optional[_Union[AliasAction, str]] = ...) -> None: ...

class SetAliasResponse(_message.Message):
    __slots__ = ("version", "previous")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    version: int
    previous: int
    def __init__(self, version: _Optional[int] = ..., previous: _Optional[int] = ...) -> None: ...

class DeleteModelRequest(_message.Message):
    __slots__ = ("model", "all_versions", "keep")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    ALL_VERSIONS_FIELD_NUMBER: _ClassVar[int]
    KEEP_FIELD_NUMBER: _ClassVar[int]
    model: str
    all_versions: bool
    keep: int
    def __init__(self, model: _Optional[str] = ..., all_versions: _Optional[bool] = ..., keep: _Optional[int] = ...) -> None: ...

class DeleteModelResponse(_message.Message):
    __slots__ = ("versions",)
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    versions: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, versions: _Optional[_Iterable[int]] = ...) -> None: ...

class CheckStoreRequest(_message.Message):
    __slots__ = ("name", "repair", "page_token")
    NAME_FIELD_NUMBER: _ClassVar[int]
    REPAIR_FIELD_NUMBER: _ClassVar[int]
    PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    name: str
    repair: bool
    page_token: str
    def __init__(self, name: _Optional[str] = ..., repair: _Optional[bool] = ..., page_token: _Optional[str] = ...) -> None: ...

class CheckStoreResponse(_message.Message):
    __slots__ = ("problems", "next_page_token")
    PROBLEMS_FIELD_NUMBER: _ClassVar[int]
    NEXT_PAGE_TOKEN_FIELD_NUMBER: _ClassVar[int]
    problems: _containers.RepeatedCompositeFieldContainer[StoreProblem]
    next_page_token: str
    def __init__(self, problems: _Optional[_Iterable[_Union[StoreProblem, _Mapping]]] = ..., next_page_token: _Optional[str] = ...) -> None: ...

class StoreProblem(_message.Message):
    __slots__ = ("name", "version", "message", "repair", "repaired")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    REPAIR_FIELD_NUMBER: _ClassVar[int]
    REPAIRED_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    message: str
    repair: str
    repaired: bool
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., message: _Optional[str] = ..., repair: _Optional[str] = ..., repaired: _Optional[bool] = ...) -> None: ...

class ImportModelRequest(_message.Message):
    __slots__ = ("name", "promote", "chunk", "request_id")
    NAME_FIELD_NUMBER: _ClassVar[int]
    PROMOTE_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    REQUEST_ID_FIELD_NUMBER: _ClassVar[int]
    name: str
    promote: Promote
    chunk: bytes
    request_id: str
    def __init__(self, name: _Optional[str] = ..., promote: _Optional[_Union[Promote, str]] = ..., chunk: _Optional[bytes] = ..., request_id: _Optional[str] = ...) -> None: ...

class ImportModelResponse(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: _model_pb2.Model
    def __init__(self, model: _Optional[_Union[_model_pb2.Model, _Mapping]] = ...) -> None: ...

class ExportModelRequest(_message.Message):
    __slots__ = ("model",)
    MODEL_FIELD_NUMBER: _ClassVar[int]
    model: str
    def __init__(self, model: _Optional[str] = ...) -> None: ...

class ExportModelResponse(_message.Message):
    __slots__ = ("version", "chunk")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    version: int
    chunk: bytes
    def __init__(self, version: _Optional[int] = ..., chunk: _Optional[bytes] = ...) -> None: ...
