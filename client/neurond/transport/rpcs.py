"""One typed descriptor for each RPC that the SDK calls: its message types, call type and routing.

The generated stub is untyped, is bound to a single channel, and cannot send a request that is already serialized.
"""

import enum
import functools
from typing import ClassVar

from google.protobuf.message import Message
lazy from grpc_health.v1 import health_pb2

from neurond.v1 import service_pb2 as pb

MODEL_SERVICE_NAME = "neurond.v1.ModelService"


class Routing(enum.Enum):
    """The servers that may receive an RPC, if the client has several addresses."""

    # The RPC changes nothing and reads no upload, so it can be retried on any server.
    ANY_SERVER = enum.auto()
    # The RPC creates or reads state that is local to a server, so it goes only to the primary server.
    PRIMARY = enum.auto()
    # Only the server that accepted the job can handle the RPC, so each is tried, starting with the primary server.
    JOB_OWNER = enum.auto()


class Rpc[RequestT: Message, ResponseT: Message]:
    has_request_stream: ClassVar[bool]

    def __init__(
        self,
        name: str,
        request_type: type[RequestT],
        response_type: type[ResponseT],
        routing: Routing = Routing.PRIMARY,
        service_name: str = MODEL_SERVICE_NAME,
    ) -> None:
        self.name = name
        self.path = f"/{service_name}/{name}"
        self.request_type = request_type
        self.response_type = response_type
        self.routing = routing


class UnaryRpc[RequestT: Message, ResponseT: Message](Rpc[RequestT, ResponseT]):
    has_request_stream = False


class ShortRpc[RequestT: Message, ResponseT: Message](UnaryRpc[RequestT, ResponseT]):
    """A frequent RPC that only reads metadata. It has no heartbeats, because a response stream adds latency."""


class ClientStreamingRpc[RequestT: Message, ResponseT: Message](Rpc[RequestT, ResponseT]):
    has_request_stream = True


class ServerStreamingRpc[RequestT: Message, ResponseT: Message](Rpc[RequestT, ResponseT]):
    has_request_stream = False


class BidirectionalRpc[RequestT: Message, ResponseT: Message](Rpc[RequestT, ResponseT]):
    has_request_stream = True


TRAIN = UnaryRpc("Train", pb.TrainRequest, pb.TrainResponse)
UPLOAD_DATASET = ClientStreamingRpc("UploadDataset", pb.UploadDatasetRequest, pb.UploadDatasetResponse)
STAGE_REQUEST = UnaryRpc("StageRequest", pb.StageRequestRequest, pb.StageRequestResponse)

GET_JOB = ShortRpc("GetJob", pb.GetJobRequest, pb.GetJobResponse)
LIST_JOBS = UnaryRpc("ListJobs", pb.ListJobsRequest, pb.ListJobsResponse)
WATCH_JOB = ServerStreamingRpc("WatchJob", pb.WatchJobRequest, pb.WatchJobResponse)
REJOIN_JOB = ServerStreamingRpc("WatchJob", pb.WatchJobRequest, pb.WatchJobResponse, Routing.JOB_OWNER)
CANCEL_JOB = UnaryRpc("CancelJob", pb.CancelJobRequest, pb.CancelJobResponse, Routing.JOB_OWNER)

PREDICT = UnaryRpc("Predict", pb.PredictRequest, pb.PredictResponse)
PREDICT_STREAM = BidirectionalRpc(
    "PredictStream", pb.PredictStreamRequest, pb.PredictStreamResponse, Routing.ANY_SERVER
)
DECODE = UnaryRpc("Decode", pb.DecodeRequest, pb.DecodeResponse)
EVALUATE = UnaryRpc("Evaluate", pb.EvaluateRequest, pb.EvaluateResponse)
EXPLAIN = UnaryRpc("Explain", pb.ExplainRequest, pb.ExplainResponse)
FORECAST = UnaryRpc("Forecast", pb.ForecastRequest, pb.ForecastResponse)
GET_WEIGHTS = ServerStreamingRpc("GetWeights", pb.GetWeightsRequest, pb.GetWeightsResponse, Routing.ANY_SERVER)

GET_MODEL = ShortRpc("GetModel", pb.GetModelRequest, pb.GetModelResponse, Routing.ANY_SERVER)
LIST_MODELS = UnaryRpc("ListModels", pb.ListModelsRequest, pb.ListModelsResponse, Routing.ANY_SERVER)
SET_ALIAS = UnaryRpc("SetAlias", pb.SetAliasRequest, pb.SetAliasResponse)
DELETE_MODEL = UnaryRpc("DeleteModel", pb.DeleteModelRequest, pb.DeleteModelResponse)
CHECK_STORE = UnaryRpc("CheckStore", pb.CheckStoreRequest, pb.CheckStoreResponse)
IMPORT_MODEL = ClientStreamingRpc("ImportModel", pb.ImportModelRequest, pb.ImportModelResponse)
EXPORT_MODEL = ServerStreamingRpc("ExportModel", pb.ExportModelRequest, pb.ExportModelResponse, Routing.ANY_SERVER)


@functools.cache
def get_health_check_rpc() -> UnaryRpc[health_pb2.HealthCheckRequest, health_pb2.HealthCheckResponse]:
    """Return the standard health check. It is not a constant, so that `grpc_health` is imported only if needed."""
    return ShortRpc(
        "Check", health_pb2.HealthCheckRequest, health_pb2.HealthCheckResponse, service_name="grpc.health.v1.Health"
    )
