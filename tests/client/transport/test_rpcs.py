import pytest

from neurond.transport import rpcs
from neurond.v1 import service_pb2

MODEL_SERVICE_RPCS = [value for value in vars(rpcs).values() if isinstance(value, rpcs.Rpc)]


@pytest.mark.parametrize("rpc", [*MODEL_SERVICE_RPCS, rpcs.get_health_check_rpc()], ids=lambda rpc: rpc.name)
def test_rpc_matches_its_proto_definition(rpc):
    full_name = rpc.path.removeprefix("/").replace("/", ".")
    method = service_pb2.DESCRIPTOR.pool.FindMethodByName(full_name)
    assert rpc.request_type.DESCRIPTOR is method.input_type
    assert rpc.response_type.DESCRIPTOR is method.output_type
    assert rpc.has_request_stream == method.client_streaming
    assert isinstance(rpc, rpcs.ServerStreamingRpc | rpcs.BidirectionalRpc) == method.server_streaming


def test_every_method_has_an_rpc():
    method_names = set(service_pb2.DESCRIPTOR.services_by_name["ModelService"].methods_by_name)
    assert {rpc.name for rpc in MODEL_SERVICE_RPCS} == method_names
