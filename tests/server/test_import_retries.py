"""An import that is sent again adds no second version."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

import neurond
from neurond.v1 import service_pb2 as pb
from neurond.v1 import service_pb2_grpc
from neurond_server.store.disk import DiskBackend
from neurond_server.store.models import DuplicateRequestError, ModelStore


def test_import_whose_response_is_reset_adds_one_version(client, stub, model_name, model_file):
    class ResettingProxy(service_pb2_grpc.ModelServiceServicer):
        has_reset = False

        def StageRequest(self, request, context):
            return stub.StageRequest(request)

        def ImportModel(self, requests, context):
            metadata = [header for header in context.invocation_metadata() if "staged" in header.key]
            response = stub.ImportModel(requests, metadata=metadata)
            if not self.has_reset:
                self.has_reset = True
                context.abort(grpc.StatusCode.INTERNAL, "RST_STREAM")
            return response

    with ThreadPoolExecutor(1) as pool, contextlib.ExitStack() as stack:
        proxy = grpc.server(pool)
        service_pb2_grpc.add_ModelServiceServicer_to_server(ResettingProxy(), proxy)
        address = f"127.0.0.1:{proxy.add_insecure_port('127.0.0.1:0')}"
        proxy.start()
        stack.callback(proxy.stop, None)
        assert stack.enter_context(neurond.Client(address)).import_model(model_name, model_file).version == 1
    assert client.import_model(model_name, model_file).version == 2


def test_request_id_of_deleted_version_imports_again(client, stub, model_name, model_file):
    request = pb.ImportModelRequest(name=model_name, chunk=model_file.read_bytes(), request_id="retried")
    assert [stub.ImportModel(iter([request])).model.version for _ in range(2)] == [1, 1]
    client.delete_model(model_name, all_versions=True)
    assert stub.ImportModel(iter([request])).model.version == 2


def test_overlapping_attempts_publish_one_version(tmp_path):
    with contextlib.closing(DiskBackend(tmp_path)) as backend:
        model_store = ModelStore(backend)

        def publish_version(**callbacks):
            model_store.publish_version("m", b"weights", lambda live_version: True, request_key="key", **callbacks)

        with pytest.raises(DuplicateRequestError, match="version 2"):
            publish_version(on_reserved=lambda version: publish_version())
        assert model_store.list_stored_versions("m") == [2]
