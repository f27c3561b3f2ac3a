import base64
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import grpc
import pytest

from neurond.protocol.status import ConnectionLostError, from_reason, from_status, to_status
from neurond_models import errors
from neurond_models.cell_issues import CellIssue, CellIssues

ERROR_TYPES = [value for value in vars(errors).values() if isinstance(value, type) and issubclass(value, Exception)]


def receive_rpc_error(code, message, metadata=()):
    """Return the `grpc.RpcError` that a client receives when a server aborts a call with this status."""

    def abort_call(request, context):
        context.set_trailing_metadata(metadata)
        context.abort(code, message)

    server = grpc.server(ThreadPoolExecutor(1))
    server.add_registered_method_handlers("Test", {"Fail": grpc.unary_unary_rpc_method_handler(abort_call)})
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel, pytest.raises(grpc.RpcError) as raised:
        channel.unary_unary("/Test/Fail")(b"")
    server.stop(0)
    return raised.value


@pytest.mark.parametrize("error_type", ERROR_TYPES)
def test_status_round_trip_preserves_error_type(error_type):
    rpc_error = receive_rpc_error(*to_status(error_type("message")))
    assert repr(from_status(rpc_error)) == repr(error_type("message"))
    assert (rpc_error.code() == grpc.StatusCode.INTERNAL) == (error_type is errors.NeurondError)


def test_long_message_is_truncated_and_keeps_status_code():
    rpc_error = receive_rpc_error(*to_status(errors.InvalidDataError("列\ud800, " * 5000)))
    assert rpc_error.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert rpc_error.details().endswith("...")


def test_status_without_reason_is_mapped_by_code():
    assert type(from_status(receive_rpc_error(grpc.StatusCode.UNAVAILABLE, "message"))) is ConnectionLostError


def test_from_reason_preserves_unknown_reason():
    assert from_reason("NEWER", "message").reason == "NEWER"


@pytest.mark.parametrize("detail", ["short", "x" * 150, "列" * 80, "%" * 5000, "列\ud800" * 5000], ids=range(5))
def test_cell_issues_fit_in_the_metadata_limit(detail):
    issues = tuple(CellIssue(row_index, "列", "INVALID_VALUE", detail) for row_index in range(20))
    code, message, trailers = to_status(errors.InvalidDataError.from_issues(CellIssues(issues, omitted_count=5)))
    assert len(quote(message, safe=" ,:;'\\")) + len(base64.b64encode(trailers[1][1])) < 7500
    actual = from_status(receive_rpc_error(code, message, trailers)).cell_issues
    assert actual.issues[0].row_index == 0
    assert len(actual.issues) + actual.omitted_count == 25
