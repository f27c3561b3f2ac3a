"""Data, specs, requests and helper functions shared by the server's tests."""

import contextlib
import os

import grpc
import numpy as np
import pytest

import neurond
from neurond.protocol.message_converter import to_message
from neurond.v1 import service_pb2 as pb
from neurond_server.store.disk import DiskBackend
from neurond_server.store.models import ModelStore
from neurond_server.store.s3 import S3Backend
from tests.support.servers import wait_until

X = np.random.default_rng(0).normal(size=(200, 4)).astype(np.float32)
Y = (X[:, 0] + X[:, 1] > 0).astype(np.int64)
RECORDS = [
    {"size": index % 7, "colour": "abc"[index % 3], "day": f"2026-01-{index + 1:02}", "label": index % 2}
    for index in range(30)
]

SMALL_MLP_OPTIONS = {"hidden": (8,), "members": 1, "encoding": "standard", "validation": 0}
FAST_SPEC = neurond.MLP(epochs=5, **SMALL_MLP_OPTIONS)
LONG_RUNNING_SPEC = neurond.MLP(epochs=10_000_000, early_stopping=False, **SMALL_MLP_OPTIONS)

# A command prefix that makes file permissions apply to root, by dropping CAP_DAC_OVERRIDE.
DROP_PRIVILEGES_PREFIX = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


def build_train_request(name, spec=FAST_SPEC, **fields):
    return to_message({"name": name, "data": X, "labels": Y, "spec": spec} | fields, pb.TrainRequest, raw=True)


def build_predict_request(model, rows=X[:2]):
    return to_message({"model": model, "data": rows}, pb.PredictRequest, raw=True)


def wait_until_running(client, job_id):
    """Wait until the job reports an epoch, and return it. Fail if it ends first."""

    def get_running_job():
        try:
            job = client.get_job(job_id)
        except neurond.NotFoundError:
            return None
        assert not job.done, job
        return job if job.progress.epoch else None

    return wait_until(get_running_job)


def capture_rpc_failure(call):
    """Run `call`, which must fail, and return the status code's name, the reason and the message."""

    def run_to_completion():
        response = call()
        if isinstance(response, grpc.Call):
            list(response)  # a response stream raises only when it is read

    with pytest.raises(grpc.RpcError) as exception_info:
        run_to_completion()
    error = exception_info.value
    metadata = dict(error.trailing_metadata() or ())
    return error.code().name, metadata.get("neurond-reason"), error.details()


def have_equal_weights(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[key], second[key]) for key in first)


def open_store_backend(store, lease_seconds=30):
    """Return the backend for `store`, which is an s3:// URL as a string or a directory as a `Path`."""
    if isinstance(store, str):
        return S3Backend(store, lease_seconds)
    return DiskBackend(store)


def populate_store(store, **version_files):
    """Publish a live version for each `model_name=file_bytes` argument, without a server."""
    with contextlib.closing(open_store_backend(store)) as backend:
        for model_name, content in version_files.items():
            ModelStore(backend).publish_version(model_name, content, lambda live: True)


def list_uploads(server):
    """Return the paths of the uploads in the server's spool. Each name ends in a 32-digit hexadecimal ID."""
    return list((server.store / "spool").glob("*/*" + "[0-9a-f]" * 32))
