import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from tests.server.samples import capture_rpc_failure

Response = health_pb2.HealthCheckResponse
SERVICE_NAMES = [
    "",
    "neurond.changes",
    "neurond.v1.ModelService",
    "inference.GRPCInferenceService",
    "grpc.health.v1.Health",
]


@pytest.fixture(scope="module")
def health_stub(server):
    return health_pb2_grpc.HealthStub(server.create_channel())


def test_check_and_list_report_every_service_as_serving(health_stub):
    expected = dict.fromkeys(SERVICE_NAMES, Response(status=Response.SERVING))
    assert {name: health_stub.Check(health_pb2.HealthCheckRequest(service=name)) for name in SERVICE_NAMES} == expected
    assert dict(health_stub.List(health_pb2.HealthListRequest()).statuses) == expected


def test_unknown_service_fails_check_and_is_reported_by_watch(health_stub):
    request = health_pb2.HealthCheckRequest(service="absent")
    assert capture_rpc_failure(lambda: health_stub.Check(request))[0] == "NOT_FOUND"
    call = health_stub.Watch(request)
    assert next(call).status == Response.SERVICE_UNKNOWN
    call.cancel()
