"""Selects the server of one worker."""

from neurond_server.app.grpc_server import GrpcServer
from neurond_server.app.runtime_resources import RuntimeResources
from neurond_server.app.services import Services
from neurond_server.settings import Settings
lazy from neurond_server.app.http_server import DualPortServer


def create_worker_server(settings: Settings, services: Services, resources: RuntimeResources) -> GrpcServer:
    return DualPortServer(settings, services, resources) if settings.http_port else GrpcServer(settings, services)
