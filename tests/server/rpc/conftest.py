import pytest
from google.protobuf.descriptor_pool import DescriptorPool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase


@pytest.fixture(scope="session")
def method_descriptors(server):
    """Every method that reflection reports, in a separate pool: our generated stubs conflict with tritonclient's."""
    database = ProtoReflectionDescriptorDatabase(server.create_channel())
    pool = DescriptorPool(database)
    return [method for service in database.get_services() for method in pool.FindServiceByName(service).methods]
