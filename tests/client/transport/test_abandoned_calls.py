from concurrent.futures import Future

import numpy as np

from neurond.transport.predict_batcher import PendingCall, PredictBatcher


def test_merged_call_is_cancelled_after_its_last_caller_and_stream_after_its_last_call():
    batcher = PredictBatcher()
    calls = [PendingCall(model, np.zeros((1, 4))) for model in ("a", "a", "b")]
    for call in calls:
        call.future = Future()
        batcher.add_call(call)
    merged_id = batcher.build_next_message().calls[0].id
    batcher.cancel_call(calls[0])
    assert not batcher.has_next_message
    batcher.cancel_call(calls[1])
    assert batcher.build_next_message().cancelled_ids == [merged_id]
    assert not batcher.is_stream_abandoned
    batcher.cancel_call(calls[2])
    assert batcher.is_stream_abandoned
