from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Array(_message.Message):
    __slots__ = ("shape", "dtype", "raw", "numbers", "integers", "booleans", "texts")
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    RAW_FIELD_NUMBER: _ClassVar[int]
    NUMBERS_FIELD_NUMBER: _ClassVar[int]
    INTEGERS_FIELD_NUMBER: _ClassVar[int]
    BOOLEANS_FIELD_NUMBER: _ClassVar[int]
    TEXTS_FIELD_NUMBER: _ClassVar[int]
    shape: _containers.RepeatedScalarFieldContainer[int]
    dtype: str
    raw: bytes
    numbers: _containers.RepeatedScalarFieldContainer[float]
    integers: _containers.RepeatedScalarFieldContainer[int]
    booleans: _containers.RepeatedScalarFieldContainer[bool]
    texts: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, shape: _Optional[_Iterable[int]] = ..., dtype: _Optional[str] = ..., raw: _Optional[bytes] = ..., numbers: _Optional[_Iterable[float]] = ..., integers: _Optional[_Iterable[int]] = ..., booleans: _Optional[_Iterable[bool]] = ..., texts: _Optional[_Iterable[str]] = ...) -> None: ...

class Column(_message.Message):
    __slots__ = ("name", "values", "levels", "missing", "value_format", "categorical")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    LEVELS_FIELD_NUMBER: _ClassVar[int]
    MISSING_FIELD_NUMBER: _ClassVar[int]
    VALUE_FORMAT_FIELD_NUMBER: _ClassVar[int]
    CATEGORICAL_FIELD_NUMBER: _ClassVar[int]
    name: str
    values: Array
    levels: _containers.RepeatedScalarFieldContainer[str]
    missing: _containers.RepeatedScalarFieldContainer[int]
    value_format: ValueFormat
    categorical: bool
    def __init__(self, name: _Optional[str] = ..., values: _Optional[_Union[Array, _Mapping]] = ..., levels: _Optional[_Iterable[str]] = ..., missing: _Optional[_Iterable[int]] = ..., value_format: _Optional[_Union[ValueFormat, _Mapping]] = ..., categorical: _Optional[bool] = ...) -> None: ...

class ValueFormat(_message.Message):
    __slots__ = ("decimal", "date_order", "unit")
    DECIMAL_FIELD_NUMBER: _ClassVar[int]
    DATE_ORDER_FIELD_NUMBER: _ClassVar[int]
    UNIT_FIELD_NUMBER: _ClassVar[int]
    decimal: str
    date_order: str
    unit: str
    def __init__(self, decimal: _Optional[str] = ..., date_order: _Optional[str] = ..., unit: _Optional[str] = ...) -> None: ...

class Columns(_message.Message):
    __slots__ = ("columns",)
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    columns: _containers.RepeatedCompositeFieldContainer[Column]
    def __init__(self, columns: _Optional[_Iterable[_Union[Column, _Mapping]]] = ...) -> None: ...

class SparseMatrix(_message.Message):
    __slots__ = ("column_count", "row_offsets", "column_indices", "values")
    COLUMN_COUNT_FIELD_NUMBER: _ClassVar[int]
    ROW_OFFSETS_FIELD_NUMBER: _ClassVar[int]
    COLUMN_INDICES_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    column_count: int
    row_offsets: Array
    column_indices: Array
    values: Array
    def __init__(self, column_count: _Optional[int] = ..., row_offsets: _Optional[_Union[Array, _Mapping]] = ..., column_indices: _Optional[_Union[Array, _Mapping]] = ..., values: _Optional[_Union[Array, _Mapping]] = ...) -> None: ...

class Data(_message.Message):
    __slots__ = ("array", "columns", "records", "dataset_id", "sparse_matrix")
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    COLUMNS_FIELD_NUMBER: _ClassVar[int]
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    DATASET_ID_FIELD_NUMBER: _ClassVar[int]
    SPARSE_MATRIX_FIELD_NUMBER: _ClassVar[int]
    array: Array
    columns: Columns
    records: str
    dataset_id: str
    sparse_matrix: SparseMatrix
    def __init__(self, array: _Optional[_Union[Array, _Mapping]] = ..., columns: _Optional[_Union[Columns, _Mapping]] = ..., records: _Optional[str] = ..., dataset_id: _Optional[str] = ..., sparse_matrix: _Optional[_Union[SparseMatrix, _Mapping]] = ...) -> None: ...

class Label(_message.Message):
    __slots__ = ("text", "integer", "number", "boolean", "unsigned_integer")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    BOOLEAN_FIELD_NUMBER: _ClassVar[int]
    UNSIGNED_INTEGER_FIELD_NUMBER: _ClassVar[int]
    text: str
    integer: int
    number: float
    boolean: bool
    unsigned_integer: int
    def __init__(self, text: _Optional[str] = ..., integer: _Optional[int] = ..., number: _Optional[float] = ..., boolean: _Optional[bool] = ..., unsigned_integer: _Optional[int] = ...) -> None: ...

class CellIssue(_message.Message):
    __slots__ = ("row_index", "column_name", "reason", "detail", "other_row_index")
    ROW_INDEX_FIELD_NUMBER: _ClassVar[int]
    COLUMN_NAME_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    OTHER_ROW_INDEX_FIELD_NUMBER: _ClassVar[int]
    row_index: int
    column_name: str
    reason: str
    detail: str
    other_row_index: int
    def __init__(self, row_index: _Optional[int] = ..., column_name: _Optional[str] = ..., reason: _Optional[str] = ..., detail: _Optional[str] = ..., other_row_index: _Optional[int] = ...) -> None: ...

class CellIssues(_message.Message):
    __slots__ = ("issues", "omitted_count")
    ISSUES_FIELD_NUMBER: _ClassVar[int]
    OMITTED_COUNT_FIELD_NUMBER: _ClassVar[int]
    issues: _containers.RepeatedCompositeFieldContainer[CellIssue]
    omitted_count: int
    def __init__(self, issues: _Optional[_Iterable[_Union[CellIssue, _Mapping]]] = ..., omitted_count: _Optional[int] = ...) -> None: ...
