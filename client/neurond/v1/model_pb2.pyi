from neurond.v1 import data_pb2 as _data_pb2
from neurond.v1 import spec_pb2 as _spec_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Model(_message.Message):
    __slots__ = ("name", "version", "aliases", "summary")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    ALIASES_FIELD_NUMBER: _ClassVar[int]
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    name: str
    version: int
    aliases: _containers.RepeatedScalarFieldContainer[str]
    summary: Summary
    def __init__(self, name: _Optional[str] = ..., version: _Optional[int] = ..., aliases: _Optional[_Iterable[str]] = ..., summary: _Optional[_Union[Summary, _Mapping]] = ...) -> None: ...

class Summary(_message.Message):
    __slots__ = ("spec", "task", "columns", "classes", "metrics", "baseline", "measured_on", "history", "stop_reason", "notes", "warnings", "rows", "parameters", "seconds", "created", "parent", "positive_class", "member_specs")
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
    SPEC_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    CLASSES_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    BASELINE_FIELD_NUMBER: _ClassVar[int]
    MEASURED_ON_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    STOP_REASON_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    ROWS_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    CREATED_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    POSITIVE_CLASS_FIELD_NUMBER: _ClassVar[int]
    MEMBER_SPECS_FIELD_NUMBER: _ClassVar[int]
    spec: _spec_pb2.Spec
    task: str
    columns: _containers.RepeatedCompositeFieldContainer[ColumnInfo]
    classes: _containers.RepeatedCompositeFieldContainer[_data_pb2.Label]
    metrics: _containers.ScalarMap[str, float]
    baseline: _containers.ScalarMap[str, float]
    measured_on: str
    history: _containers.RepeatedCompositeFieldContainer[Epoch]
    stop_reason: str
    notes: _containers.RepeatedScalarFieldContainer[str]
    warnings: _containers.RepeatedScalarFieldContainer[str]
    rows: int
    parameters: int
    seconds: float
    created: str
    parent: str
    positive_class: _data_pb2.Label
    member_specs: _containers.RepeatedCompositeFieldContainer[_spec_pb2.Spec]
    def __init__(self, spec: _Optional[_Union[_spec_pb2.Spec, _Mapping]] = ..., task: _Optional[str] = ..., columns: _Optional[_Iterable[_Union[ColumnInfo, _Mapping]]] = ..., classes: _Optional[_Iterable[_Union[_data_pb2.Label, _Mapping]]] = ..., metrics: _Optional[_Mapping[str, float]] = ..., baseline: _Optional[_Mapping[str, float]] = ..., measured_on: _Optional[str] = ..., history: _Optional[_Iterable[_Union[Epoch, _Mapping]]] = ..., stop_reason: _Optional[str] = ..., notes: _Optional[_Iterable[str]] = ..., warnings: _Optional[_Iterable[str]] = ..., rows: _Optional[int] = ..., parameters: _Optional[int] = ..., seconds: _Optional[float] = ..., created: _Optional[str] = ..., parent: _Optional[str] = ..., positive_class: _Optional[_Union[_data_pb2.Label, _Mapping]] = ..., member_specs: _Optional[_Iterable[_Union[_spec_pb2.Spec, _Mapping]]] = ...) -> None: ...

class ColumnInfo(_message.Message):
    __slots__ = ("name", "type", "role", "note", "shape", "shades", "decimal", "date_order", "unit", "sparse_column_count")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    ROLE_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    SHADES_FIELD_NUMBER: _ClassVar[int]
    DECIMAL_FIELD_NUMBER: _ClassVar[int]
    DATE_ORDER_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    SPARSE_COLUMN_COUNT_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    role: str
    note: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    shades: _containers.RepeatedScalarFieldContainer[float]
    decimal: str
    date_order: str
    unit: str
    sparse_column_count: int
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., role: _Optional[str] = ..., note: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., shades: _Optional[_Iterable[float]] = ..., decimal: _Optional[str] = ..., date_order: _Optional[str] = ..., unit: _Optional[str] = ..., sparse_column_count: _Optional[int] = ...) -> None: ...

class Epoch(_message.Message):
    __slots__ = ("epoch", "loss", "validation_loss")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_LOSS_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    loss: float
    validation_loss: float
    def __init__(self, epoch: _Optional[int] = ..., loss: _Optional[float] = ..., validation_loss: _Optional[float] = ...) -> None: ...

class Progress(_message.Message):
    __slots__ = ("epoch", "epochs", "done", "loss", "validation_loss", "rows_per_second", "seconds_left")
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    LOSS_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_LOSS_FIELD_NUMBER: _ClassVar[int]
    ROWS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    SECONDS_LEFT_FIELD_NUMBER: _ClassVar[int]
    epoch: int
    epochs: int
    done: float
    loss: float
    validation_loss: float
    rows_per_second: float
    seconds_left: float
    def __init__(self, epoch: _Optional[int] = ..., epochs: _Optional[int] = ..., done: _Optional[float] = ..., loss: _Optional[float] = ..., validation_loss: _Optional[float] = ..., rows_per_second: _Optional[float] = ..., seconds_left: _Optional[float] = ...) -> None: ...
