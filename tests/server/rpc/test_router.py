"""The router without gRPC, as any transport adapter uses it."""

import asyncio
from dataclasses import dataclass

import pytest
from google.protobuf import json_format

from neurond.v1 import service_pb2 as pb
from neurond_models.errors import NotFoundError
from neurond_server.rpc.auth import Scope, TokenAuthenticator
from neurond_server.rpc.handlers import MODEL_SERVICE
from neurond_server.rpc.router import RpcRouter
from neurond_server.settings import Settings, Tokens


class GetJobHandlers:
    async def GetJob(self, request, context):
        if request.id == "absent":
            raise NotFoundError("there is no job absent")
        return pb.GetJobResponse(job={"id": request.id})


class MisspelledHandlers:
    async def GetJobs(self, request, context):
        pass


@dataclass
class JsonContext:
    scope: Scope
    max_inline_parse_bytes = 0

    def estimate_request_bytes(self, message_type, payload, max_bytes):
        return len(payload)

    def parse_request(self, message_type, payload):
        return json_format.Parse(payload, message_type())

    def is_disconnect(self, error):
        return False


async def iterate_payloads(payload):
    yield payload


@pytest.fixture
def router():
    return RpcRouter(Settings(), TokenAuthenticator(Tokens(full=("s3cret",))))


@pytest.mark.parametrize(
    ("handler_groups", "method_names", "expected_message"),
    [
        ([GetJobHandlers()], {"GetJob", "Train"}, r"\['Train'\] of neurond.v1.ModelService have no handler"),
        ([GetJobHandlers(), MisspelledHandlers()], None, r"\['GetJobs'\] match no method"),
        ([GetJobHandlers(), GetJobHandlers()], {"GetJob"}, "GetJob has a second handler"),
    ],
)
def test_add_service_rejects_missing_misspelled_or_duplicate_handler(
    router, handler_groups, method_names, expected_message
):
    with pytest.raises(ValueError, match=expected_message):
        router.add_service(MODEL_SERVICE, handler_groups, method_names=method_names)


def test_json_transport_gets_authentication_responses_and_failures(router):
    router.add_service(MODEL_SERVICE, [GetJobHandlers()], method_names={"GetJob"})
    route = router.routes["/neurond.v1.ModelService/GetJob"]
    assert router.admit(route, []).code == "UNAUTHENTICATED"

    context = JsonContext(router.admit(route, [("authorization", "Bearer s3cret")]))
    assert context.scope is Scope.FULL
    assert asyncio.run(router.dispatch(route, iterate_payloads(b'{"id": "7"}'), context)).job.id == "7"
    failure = asyncio.run(router.dispatch(route, iterate_payloads(b'{"id": "absent"}'), context))
    assert (failure.code, failure.message) == ("NOT_FOUND", "there is no job absent")
    assert not router.has_finite_calls
