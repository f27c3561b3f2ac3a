"""Server reflection, as `grpc.reflection.v1` and as `grpc.reflection.v1alpha`."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool
from google.protobuf.descriptor import ServiceDescriptor
from grpc_reflection.v1alpha import reflection, reflection_pb2

from neurond_server.rpc.router import RpcRouter

_V1ALPHA_SERVICE = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]


def add_reflection_services(router: RpcRouter) -> None:
    """Add both versions of the service to `router`. They describe the services that it already has, and themselves."""
    services: list[Any] = [_register_v1_service(), _V1ALPHA_SERVICE]
    servicer = reflection.aio.ReflectionServicer([*router.service_names, *(service.full_name for service in services)])
    for service in services:
        router.add_service(service, [servicer])


def _register_v1_service() -> ServiceDescriptor:
    """Return the v1 service, which grpcio-reflection lacks. Its messages have the same encoding as v1alpha's."""
    file = descriptor_pb2.FileDescriptorProto(
        name="grpc/reflection/v1/reflection.proto",
        package="grpc.reflection.v1",
        dependency=[reflection_pb2.DESCRIPTOR.name],
        syntax="proto3",
    )
    _V1ALPHA_SERVICE.CopyToProto(file.service.add())
    pool = descriptor_pool.Default()
    pool.Add(file)
    service: ServiceDescriptor = pool.FindServiceByName("grpc.reflection.v1.ServerReflection")
    return service
