"""StageRequest, and calls that read a staged request, through plain gRPC."""

import pytest

from neurond.protocol.proxy_support import MESSAGE_LENGTH_PREFIX, STAGED_REQUEST_HEADER
from neurond.v1 import service_pb2 as pb
from neurond_models.errors import TooLargeError
from neurond_server.settings import MIB, Settings
from neurond_server.uploads.staged_requests import StagedRequests
from neurond_server.uploads.upload_directory import UploadDirectory
from tests.server.samples import build_train_request, capture_rpc_failure
from tests.support.servers import wait_until


def train_from_staged_request(stub, staged_id):
    return stub.Train(pb.TrainRequest(), metadata=[(STAGED_REQUEST_HEADER, staged_id)])


def test_parts_can_repeat_and_are_deleted_after_use(server, stub, model_name):
    message = build_train_request(model_name).SerializeToString()
    content = MESSAGE_LENGTH_PREFIX.pack(len(message)) + message
    staged_id = stub.StageRequest(pb.StageRequestRequest(content=content[:100])).id
    for _ in range(2):
        stub.StageRequest(pb.StageRequestRequest(id=staged_id, offset=100, content=content[100:]))
    assert train_from_staged_request(stub, staged_id).job.model.name == model_name
    wait_until(lambda: not list(server.store.glob(f"spool/*/{staged_id}")))


@pytest.mark.parametrize(
    ("content", "expected_code"),
    [(b"\0", "INVALID_ARGUMENT"), (b"\0\0\0\x09abc", "INVALID_ARGUMENT"), (b"\xff" * 4, "RESOURCE_EXHAUSTED")],
)
def test_malformed_content_is_rejected(stub, content, expected_code):
    staged_id = stub.StageRequest(pb.StageRequestRequest(content=content)).id
    assert capture_rpc_failure(lambda: train_from_staged_request(stub, staged_id))[0] == expected_code


@pytest.mark.parametrize("staged_id", ["..", "staged-" + "0" * 32])
def test_unknown_id_is_not_found(stub, staged_id):
    assert capture_rpc_failure(lambda: train_from_staged_request(stub, staged_id))[0] == "NOT_FOUND"
    assert capture_rpc_failure(lambda: stub.StageRequest(pb.StageRequestRequest(id=staged_id)))[0] == "NOT_FOUND"


def test_offset_cannot_leave_gap(stub):
    _, _, message = capture_rpc_failure(lambda: stub.StageRequest(pb.StageRequestRequest(offset=5)))
    assert message == "offset must be at most 0, the size received so far, not 5"


def test_total_size_is_limited(tmp_path):
    staged_requests = StagedRequests(Settings(max_upload_mib=1), UploadDirectory(tmp_path))
    staged_id = staged_requests.write_part("", 0, bytes(MIB))
    with pytest.raises(TooLargeError, match="--max-upload-mib"):
        staged_requests.write_part(staged_id, MIB, b"x")
