from google.protobuf import struct_pb2 as _struct_pb2
from neurond.v1 import data_pb2 as _data_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Spec(_message.Message):
    __slots__ = ("mlp", "bp", "perceptron", "adaline", "cnn", "autoencoder", "competitive", "som", "lvq", "hopfield", "elman", "forecaster", "muon")
    MLP_FIELD_NUMBER: _ClassVar[int]
    BP_FIELD_NUMBER: _ClassVar[int]
    PERCEPTRON_FIELD_NUMBER: _ClassVar[int]
    ADALINE_FIELD_NUMBER: _ClassVar[int]
    CNN_FIELD_NUMBER: _ClassVar[int]
    AUTOENCODER_FIELD_NUMBER: _ClassVar[int]
    COMPETITIVE_FIELD_NUMBER: _ClassVar[int]
    SOM_FIELD_NUMBER: _ClassVar[int]
    LVQ_FIELD_NUMBER: _ClassVar[int]
    HOPFIELD_FIELD_NUMBER: _ClassVar[int]
    ELMAN_FIELD_NUMBER: _ClassVar[int]
    FORECASTER_FIELD_NUMBER: _ClassVar[int]
    MUON_FIELD_NUMBER: _ClassVar[int]
    mlp: MLP
    bp: BP
    perceptron: Perceptron
    adaline: Adaline
    cnn: CNN
    autoencoder: Autoencoder
    competitive: Competitive
    som: SOM
    lvq: LVQ
    hopfield: Hopfield
    elman: Elman
    forecaster: Forecaster
    muon: bool
    def __init__(self, mlp: _Optional[_Union[MLP, _Mapping]] = ..., bp: _Optional[_Union[BP, _Mapping]] = ..., perceptron: _Optional[_Union[Perceptron, _Mapping]] = ..., adaline: _Optional[_Union[Adaline, _Mapping]] = ..., cnn: _Optional[_Union[CNN, _Mapping]] = ..., autoencoder: _Optional[_Union[Autoencoder, _Mapping]] = ..., competitive: _Optional[_Union[Competitive, _Mapping]] = ..., som: _Optional[_Union[SOM, _Mapping]] = ..., lvq: _Optional[_Union[LVQ, _Mapping]] = ..., hopfield: _Optional[_Union[Hopfield, _Mapping]] = ..., elman: _Optional[_Union[Elman, _Mapping]] = ..., forecaster: _Optional[_Union[Forecaster, _Mapping]] = ..., muon: _Optional[bool] = ...) -> None: ...

class MLP(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "batch_size", "learning_rate", "validation", "task", "hidden", "momentum", "activation", "optimizer", "schedule", "dropout", "weight_decay", "averaging", "early_stopping", "members", "class_weight", "threshold", "positive_class", "embedding_rate")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    AVERAGING_FIELD_NUMBER: _ClassVar[int]
    EARLY_STOPPING_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    CLASS_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    POSITIVE_CLASS_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_RATE_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    batch_size: int
    learning_rate: float
    validation: float
    task: str
    hidden: _containers.RepeatedScalarFieldContainer[int]
    momentum: float
    activation: str
    optimizer: str
    schedule: str
    dropout: float
    weight_decay: float
    averaging: bool
    early_stopping: bool
    members: int
    class_weight: _struct_pb2.Value
    threshold: _struct_pb2.Value
    positive_class: _data_pb2.Label
    embedding_rate: float
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., task: _Optional[str] = ..., hidden: _Optional[_Iterable[int]] = ..., momentum: _Optional[float] = ..., activation: _Optional[str] = ..., optimizer: _Optional[str] = ..., schedule: _Optional[str] = ..., dropout: _Optional[float] = ..., weight_decay: _Optional[float] = ..., averaging: _Optional[bool] = ..., early_stopping: _Optional[bool] = ..., members: _Optional[int] = ..., class_weight: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., threshold: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., positive_class: _Optional[_Union[_data_pb2.Label, _Mapping]] = ..., embedding_rate: _Optional[float] = ...) -> None: ...

class CNN(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "batch_size", "learning_rate", "validation", "task", "hidden", "momentum", "activation", "optimizer", "schedule", "dropout", "weight_decay", "averaging", "early_stopping", "members", "class_weight", "threshold", "channels", "kernel_size", "shift", "positive_class", "embedding_rate")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    AVERAGING_FIELD_NUMBER: _ClassVar[int]
    EARLY_STOPPING_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    CLASS_WEIGHT_FIELD_NUMBER: _ClassVar[int]
    THRESHOLD_FIELD_NUMBER: _ClassVar[int]
    CHANNELS_FIELD_NUMBER: _ClassVar[int]
    KERNEL_SIZE_FIELD_NUMBER: _ClassVar[int]
    SHIFT_FIELD_NUMBER: _ClassVar[int]
    POSITIVE_CLASS_FIELD_NUMBER: _ClassVar[int]
    EMBEDDING_RATE_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    batch_size: int
    learning_rate: float
    validation: float
    task: str
    hidden: _containers.RepeatedScalarFieldContainer[int]
    momentum: float
    activation: str
    optimizer: str
    schedule: str
    dropout: float
    weight_decay: float
    averaging: bool
    early_stopping: bool
    members: int
    class_weight: _struct_pb2.Value
    threshold: _struct_pb2.Value
    channels: _containers.RepeatedScalarFieldContainer[int]
    kernel_size: int
    shift: int
    positive_class: _data_pb2.Label
    embedding_rate: float
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., task: _Optional[str] = ..., hidden: _Optional[_Iterable[int]] = ..., momentum: _Optional[float] = ..., activation: _Optional[str] = ..., optimizer: _Optional[str] = ..., schedule: _Optional[str] = ..., dropout: _Optional[float] = ..., weight_decay: _Optional[float] = ..., averaging: _Optional[bool] = ..., early_stopping: _Optional[bool] = ..., members: _Optional[int] = ..., class_weight: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., threshold: _Optional[_Union[_struct_pb2.Value, _Mapping]] = ..., channels: _Optional[_Iterable[int]] = ..., kernel_size: _Optional[int] = ..., shift: _Optional[int] = ..., positive_class: _Optional[_Union[_data_pb2.Label, _Mapping]] = ..., embedding_rate: _Optional[float] = ...) -> None: ...

class Autoencoder(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "batch_size", "learning_rate", "validation", "code_size", "hidden", "momentum", "activation", "optimizer", "schedule", "dropout", "weight_decay", "averaging", "early_stopping")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    CODE_SIZE_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    SCHEDULE_FIELD_NUMBER: _ClassVar[int]
    DROPOUT_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    AVERAGING_FIELD_NUMBER: _ClassVar[int]
    EARLY_STOPPING_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    batch_size: int
    learning_rate: float
    validation: float
    code_size: int
    hidden: _containers.RepeatedScalarFieldContainer[int]
    momentum: float
    activation: str
    optimizer: str
    schedule: str
    dropout: float
    weight_decay: float
    averaging: bool
    early_stopping: bool
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., code_size: _Optional[int] = ..., hidden: _Optional[_Iterable[int]] = ..., momentum: _Optional[float] = ..., activation: _Optional[str] = ..., optimizer: _Optional[str] = ..., schedule: _Optional[str] = ..., dropout: _Optional[float] = ..., weight_decay: _Optional[float] = ..., averaging: _Optional[bool] = ..., early_stopping: _Optional[bool] = ...) -> None: ...

class BP(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "batch_size", "learning_rate", "validation", "task", "hidden", "momentum", "optimizer", "target_error")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    MOMENTUM_FIELD_NUMBER: _ClassVar[int]
    OPTIMIZER_FIELD_NUMBER: _ClassVar[int]
    TARGET_ERROR_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    batch_size: int
    learning_rate: float
    validation: float
    task: str
    hidden: _containers.RepeatedScalarFieldContainer[int]
    momentum: float
    optimizer: str
    target_error: float
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., task: _Optional[str] = ..., hidden: _Optional[_Iterable[int]] = ..., momentum: _Optional[float] = ..., optimizer: _Optional[str] = ..., target_error: _Optional[float] = ...) -> None: ...

class Perceptron(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "batch_size", "learning_rate", "validation")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    batch_size: int
    learning_rate: float
    validation: float
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ...) -> None: ...

class Adaline(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "batch_size", "learning_rate", "validation", "task")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    TASK_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    batch_size: int
    learning_rate: float
    validation: float
    task: str
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., task: _Optional[str] = ...) -> None: ...

class Competitive(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "units")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    UNITS_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    units: int
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., units: _Optional[int] = ...) -> None: ...

class SOM(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "grid", "topology", "radius")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    GRID_FIELD_NUMBER: _ClassVar[int]
    TOPOLOGY_FIELD_NUMBER: _ClassVar[int]
    RADIUS_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    grid: _containers.RepeatedScalarFieldContainer[int]
    topology: str
    radius: float
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., grid: _Optional[_Iterable[int]] = ..., topology: _Optional[str] = ..., radius: _Optional[float] = ...) -> None: ...

class LVQ(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "batch_size", "learning_rate", "validation", "prototypes")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    PROTOTYPES_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    batch_size: int
    learning_rate: float
    validation: float
    prototypes: int
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., prototypes: _Optional[int] = ...) -> None: ...

class Hopfield(_message.Message):
    __slots__ = ("rule",)
    RULE_FIELD_NUMBER: _ClassVar[int]
    rule: str
    def __init__(self, rule: _Optional[str] = ...) -> None: ...

class Elman(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "batch_size", "learning_rate", "validation", "hidden", "window", "differences", "members", "activation", "horizon", "seasons", "allow_negative")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    DIFFERENCES_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    SEASONS_FIELD_NUMBER: _ClassVar[int]
    ALLOW_NEGATIVE_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    batch_size: int
    learning_rate: float
    validation: float
    hidden: _containers.RepeatedScalarFieldContainer[int]
    window: int
    differences: bool
    members: int
    activation: str
    horizon: int
    seasons: _containers.RepeatedScalarFieldContainer[int]
    allow_negative: bool
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., hidden: _Optional[_Iterable[int]] = ..., window: _Optional[int] = ..., differences: _Optional[bool] = ..., members: _Optional[int] = ..., activation: _Optional[str] = ..., horizon: _Optional[int] = ..., seasons: _Optional[_Iterable[int]] = ..., allow_negative: _Optional[bool] = ...) -> None: ...

class Forecaster(_message.Message):
    __slots__ = ("epochs", "seed", "encoding", "batch_size", "learning_rate", "validation", "hidden", "window", "covariates", "members", "activation", "horizon", "seasons", "allow_negative", "weight_decay")
    EPOCHS_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ENCODING_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEARNING_RATE_FIELD_NUMBER: _ClassVar[int]
    VALIDATION_FIELD_NUMBER: _ClassVar[int]
    HIDDEN_FIELD_NUMBER: _ClassVar[int]
    WINDOW_FIELD_NUMBER: _ClassVar[int]
    COVARIATES_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    ACTIVATION_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    SEASONS_FIELD_NUMBER: _ClassVar[int]
    ALLOW_NEGATIVE_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_DECAY_FIELD_NUMBER: _ClassVar[int]
    epochs: int
    seed: int
    encoding: str
    batch_size: int
    learning_rate: float
    validation: float
    hidden: _containers.RepeatedScalarFieldContainer[int]
    window: int
    covariates: _containers.RepeatedScalarFieldContainer[str]
    members: int
    activation: str
    horizon: int
    seasons: _containers.RepeatedScalarFieldContainer[int]
    allow_negative: bool
    weight_decay: float
    def __init__(self, epochs: _Optional[int] = ..., seed: _Optional[int] = ..., encoding: _Optional[str] = ..., batch_size: _Optional[int] = ..., learning_rate: _Optional[float] = ..., validation: _Optional[float] = ..., hidden: _Optional[_Iterable[int]] = ..., window: _Optional[int] = ..., covariates: _Optional[_Iterable[str]] = ..., members: _Optional[int] = ..., activation: _Optional[str] = ..., horizon: _Optional[int] = ..., seasons: _Optional[_Iterable[int]] = ..., allow_negative: _Optional[bool] = ..., weight_decay: _Optional[float] = ...) -> None: ...
