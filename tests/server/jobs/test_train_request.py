import pytest

from neurond.v1.service_pb2 import TrainRequest
from neurond_server.jobs.train_request import serialize_request

INLINE_FIELDS = {
    "name": "m",
    "request_id": "r",
    "data": {"records": '[{"x": 1, "y": 0}]'},
    "target": ["y"],
    "types": {"x": "number", "y": "category"},
    "weights": {"w": {"shape": [1], "numbers": [0.5]}},
    "max_seconds": 2,
}
UPLOAD_FIELDS = INLINE_FIELDS | {"data": {"dataset_id": "a"}, "labels": {"records": "[]"}, "background": True}
# Job records store digests, so these values must never change.
INLINE_FINGERPRINT = "b8931ed45ffa5a2a07f07c8891ee26fc187aad72012de97c945aee267943cf6d"
UPLOAD_FINGERPRINT = "64fc0f1120e560c5c28d86f23b2d685f715c26b744e10d5078e8a1b4df3d5a62"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (INLINE_FIELDS, INLINE_FINGERPRINT),
        (INLINE_FIELDS | {"background": True}, INLINE_FINGERPRINT),
        (UPLOAD_FIELDS, UPLOAD_FINGERPRINT),
        (UPLOAD_FIELDS | {"data": {"dataset_id": "b"}}, UPLOAD_FINGERPRINT),
        (INLINE_FIELDS | {"request_id": ""}, ""),
    ],
)
def test_digest_is_stable_and_ignores_background_and_dataset_ids(fields, expected, tmp_path):
    assert serialize_request(TrainRequest(**fields), tmp_path / "request").digest == expected


def test_serialized_content_has_all_data_and_options_have_no_inline_rows(tmp_path):
    request = TrainRequest(**UPLOAD_FIELDS)
    actual = serialize_request(request, tmp_path / "request")
    assert request == TrainRequest(**UPLOAD_FIELDS)
    assert TrainRequest.FromString(actual.path.read_bytes()) == TrainRequest(**UPLOAD_FIELDS | {"background": False})
    assert actual.options == TrainRequest(**UPLOAD_FIELDS | {"labels": None, "weights": {"w": {}}})
