import numpy as np
import pytest

from neurond.transport.predict_batcher import MAX_QUEUED_CALLS, PendingCall, PredictBatcher
from neurond_models.errors import BusyError

ARRAY = np.zeros((2, 4), np.float32)
RECORDS = [{"size": 1}, {"size": 2}, {"size": 3}]


def test_queued_calls_with_same_model_and_layout_share_a_request():
    batcher = PredictBatcher()
    for model, data in [("a", ARRAY[:1]), ("b", ARRAY[:1]), ("a", ARRAY), ("a", RECORDS[:1]), ("a", RECORDS)]:
        batcher.add_call(PendingCall(model, data))
    actual = [(call.request.model, list(call.parts)) for call in batcher.build_next_message().calls]
    assert actual == [("a", [1, 2]), ("b", []), ("a", [1, 3])]


def test_add_call_raises_busy_error_when_queue_is_full():
    batcher = PredictBatcher()
    for _ in range(MAX_QUEUED_CALLS):
        batcher.add_call(PendingCall("a", ARRAY[:1]))
    with pytest.raises(BusyError):
        batcher.add_call(PendingCall("a", ARRAY[:1]))
