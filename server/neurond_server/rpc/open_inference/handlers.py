"""The handlers of the Open Inference Protocol, version 2, which KServe's and Triton's clients use."""

import asyncio
import importlib.metadata
from collections.abc import Callable, Sequence

from neurond.protocol.message_converter import ANSWER_ARRAY_FIELDS
from neurond_models.data import Array, count_rows, get_default_column_name
from neurond_models.errors import DamagedVersionError, FailedPreconditionError, InvalidArgumentError, NotFoundError
from neurond_models.results import Answer, ColumnInfo, expand_image_columns
from neurond_server.rpc.call_context import CallContext
from neurond_server.rpc.open_inference import inference_pb2 as pb
from neurond_server.rpc.open_inference.parameters import decode_parameters
from neurond_server.rpc.open_inference.tensors import decode_inputs, encode_outputs, get_datatype, measure_inputs
from neurond_server.serving.call_memory import ResponseFormat
from neurond_server.serving.executor import PredictionExecutor
from neurond_server.serving.unary_batcher import SingleCall, UnaryBatcher
from neurond_server.serving.version_cache import LoadedVersion
from neurond_server.store.models import ModelStore
from neurond_server.uploads.data_size import DataSize

INFERENCE_SERVICE = pb.DESCRIPTOR.services_by_name["GRPCInferenceService"]
# Every other column type is BYTES.
_DATATYPES_BY_COLUMN_TYPE = frozendict(number="FP64", boolean="BOOL")
# In a shape, the size of an axis that has 1 entry per row.
_VARIABLE_SIZE = -1

_TensorMetadata = pb.ModelMetadataResponse.TensorMetadata


class InferenceHandlers:
    def __init__(
        self, model_store: ModelStore, executor: PredictionExecutor, batcher: UnaryBatcher, is_ready: Callable[[], bool]
    ) -> None:
        self._model_store = model_store
        self._executor = executor
        self._batcher = batcher
        self._is_ready = is_ready

    async def ServerLive(self, request: pb.ServerLiveRequest, context: CallContext) -> pb.ServerLiveResponse:
        return pb.ServerLiveResponse(live=True)

    async def ServerReady(self, request: pb.ServerReadyRequest, context: CallContext) -> pb.ServerReadyResponse:
        return pb.ServerReadyResponse(ready=self._is_ready())

    async def ServerMetadata(
        self, request: pb.ServerMetadataRequest, context: CallContext
    ) -> pb.ServerMetadataResponse:
        return pb.ServerMetadataResponse(name="neurond", version=importlib.metadata.version("neurond"))

    async def ModelReady(self, request: pb.ModelReadyRequest, context: CallContext) -> pb.ModelReadyResponse:
        try:
            await self._executor.load_version(_format_reference(request.name, request.version))
        except NotFoundError, DamagedVersionError:
            return pb.ModelReadyResponse(ready=False)
        return pb.ModelReadyResponse(ready=True)

    async def ModelMetadata(self, request: pb.ModelMetadataRequest, context: CallContext) -> pb.ModelMetadataResponse:
        loaded = await self._executor.load_version(_format_reference(request.name, request.version))
        metadata = await self._executor.run_in_thread(lambda: _build_model_metadata(loaded))
        metadata.versions.extend(map(str, await asyncio.to_thread(self._list_versions, loaded)))
        return metadata

    async def ModelConfig(self, request: pb.ModelConfigRequest, context: CallContext) -> pb.ModelConfigResponse:
        loaded = await self._executor.load_version(_format_reference(request.name, request.version))
        return pb.ModelConfigResponse(config=await self._executor.run_in_thread(lambda: _build_model_config(loaded)))

    async def ModelInfer(self, request: pb.ModelInferRequest, context: CallContext) -> pb.ModelInferResponse:
        call = _InferCall(request)
        await self._batcher.run_call(call, context.reservation)
        return call.response

    def _list_versions(self, loaded: LoadedVersion) -> list[int]:
        try:
            return self._model_store.list_versions(loaded.name, self._model_store.read_head(loaded.name))
        except OSError:  # A loaded version is still served while the store is lost.
            return [loaded.number]


class _InferCall(SingleCall):
    def __init__(self, request: pb.ModelInferRequest) -> None:
        self._request = request
        self._parameters = decode_parameters(request)
        self.strict = bool(self._parameters.get("strict"))
        self.interval = self._parameters.get("interval")
        self.reference = _format_reference(request.model_name, request.model_version)
        self.payload_bytes = request.ByteSize()

    def has_raw_payload(self) -> bool:
        request = self._request
        return bool(request.raw_input_contents) and all(tensor.datatype != "BYTES" for tensor in request.inputs)

    def measure_payload(self) -> DataSize:
        return measure_inputs(self._request, int(self.payload_bytes))

    def get_response_format(self) -> ResponseFormat:
        return ResponseFormat(is_raw=bool(self._request.raw_input_contents))

    def decode(self, loaded: LoadedVersion) -> int:
        self.data = decode_inputs(self._request, loaded.table_column_names)
        return count_rows(self.data)

    def encode_response(self, loaded: LoadedVersion, answer: Answer) -> None:
        request = self._request
        if "threshold" in self._parameters:
            loaded.version.apply_threshold(answer, self._parameters["threshold"])
        outputs = _get_outputs(answer)
        if requested_outputs := request.outputs[:]:
            outputs = _select_outputs(outputs, [output.name for output in requested_outputs])
        self.response = encode_outputs(loaded.name, loaded.number, outputs, bool(request.raw_input_contents))
        if request_id := request.id:
            self.response.id = request_id
        if answer.warnings:
            self.response.parameters["warnings"].string_param = "\n".join(answer.warnings)


def _format_reference(name: str, version: str) -> str:
    """Return the model reference for the protocol's `version`, which is a number, an alias or empty."""
    if not version:
        return name
    return f"{name}:{version}" if version.isdecimal() else f"{name}@{version}"


def _get_outputs(answer: Answer) -> dict[str, Array]:
    outputs = {}
    for name in ANSWER_ARRAY_FIELDS:
        array = getattr(answer, name)
        if array is not None:
            outputs[name] = array
    return outputs


def _select_outputs(outputs: dict[str, Array], names: list[str]) -> dict[str, Array]:
    for name in names:
        if name not in outputs:
            raise InvalidArgumentError(f"there is no output {name!r}; this version has {', '.join(outputs)}")
    return {name: outputs[name] for name in names}


def _build_model_metadata(loaded: LoadedVersion) -> pb.ModelMetadataResponse:
    summary = loaded.version.summary
    features = [column for column in expand_image_columns(summary.columns) if column.role == "feature"]
    return pb.ModelMetadataResponse(
        name=loaded.name,
        platform=f"neurond_{summary.spec.kind}",
        inputs=_describe_inputs(features, summary.columns[0].shape),
        outputs=_describe_outputs(loaded, features),
    )


def _build_model_config(loaded: LoadedVersion) -> pb.ModelConfig:
    """Return Triton's form of the metadata. `max_batch_size` stays 0, because the output "classes" has no row axis."""
    metadata = _build_model_metadata(loaded)
    config = pb.ModelConfig(name=metadata.name, platform=metadata.platform)
    for tensor in metadata.inputs:
        config.input.add(name=tensor.name, data_type=_get_config_data_type(tensor), dims=tensor.shape)
    for tensor in metadata.outputs:
        config.output.add(name=tensor.name, data_type=_get_config_data_type(tensor), dims=tensor.shape)
    return config


def _get_config_data_type(tensor: _TensorMetadata) -> str:
    return "TYPE_STRING" if tensor.datatype == "BYTES" else f"TYPE_{tensor.datatype}"


def _describe_inputs(features: Sequence[ColumnInfo], image_shape: tuple[int, ...]) -> list[_TensorMetadata]:
    """Return 1 tensor for a version that was trained on an array, or else 1 tensor per feature."""
    is_array = all(
        column.name == get_default_column_name(index) and column.type == "number"
        for index, column in enumerate(features)
    )
    if is_array or features[0].sparse_column_count:
        row_shape = image_shape or (features[0].sparse_column_count or len(features),)
        # Features are scaled in float64. FP32 would round away the variation of a column with a large mean.
        return [_TensorMetadata(name="input", datatype="FP64", shape=[_VARIABLE_SIZE, *row_shape])]
    return [
        _TensorMetadata(
            name=column.name, datatype=_DATATYPES_BY_COLUMN_TYPE.get(column.type, "BYTES"), shape=[_VARIABLE_SIZE]
        )
        for column in features
    ]


def _describe_outputs(loaded: LoadedVersion, features: Sequence[ColumnInfo]) -> list[_TensorMetadata]:
    """Return the outputs of the answer for a placeholder row, which needs no table of the outputs of each kind."""
    placeholder_row = {column.name: 1 if column.type in _DATATYPES_BY_COLUMN_TYPE else None for column in features}
    try:
        # Not `predict_rows`, which would count the placeholder row in the prediction metrics.
        answer = loaded.version.predict([] if features[0].sparse_column_count else [placeholder_row])
    except FailedPreconditionError:
        raise FailedPreconditionError(
            f"{loaded.name}:{loaded.number} has the kind {loaded.version.summary.spec.kind!r}, which does not predict "
            "rows, so the Open Inference Protocol cannot serve it; use GetModel and Forecast of neurond.v1.ModelService"
        ) from None
    outputs = []
    for name, array in _get_outputs(answer).items():
        shape = array.shape if name == "classes" else (_VARIABLE_SIZE, *array.shape[1:])
        outputs.append(_TensorMetadata(name=name, datatype=get_datatype(array), shape=shape))
    return outputs
