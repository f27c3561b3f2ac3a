"""Large predict calls, split into chunks so that transfer overlaps with computation and memory stays bounded."""

import time
from collections import deque

import numpy as np

from neurond.protocol import data_codec
from neurond.protocol.answer_merging import merge_answers, shift_answer_rows, shift_error_rows
from neurond.transport.predict_batcher import TARGET_MESSAGE_BYTES, PendingCall, PredictOptions
from neurond.transport.predict_stream import PredictStreamClient
from neurond_models.data import Data, count_rows
from neurond_models.errors import TooLargeError
from neurond_models.references import parse_reference
from neurond_models.results import Answer
from neurond_models.sparse_matrix import SparseMatrix

_PREDICT_CHUNK_BYTES = 640 * 1024
_MAX_CHUNKS_IN_FLIGHT = 4
# A table with at most this many rows is never split, which saves a small call the cost of estimating its size.
_MAX_UNCHUNKED_ROWS = 256


def needs_chunking(data: Data) -> bool:
    """Return whether `data` should be sent with `predict_in_chunks`."""
    if isinstance(data, np.ndarray | SparseMatrix):
        return data.nbytes > _PREDICT_CHUNK_BYTES
    return count_rows(data) > _MAX_UNCHUNKED_ROWS and data_codec.estimate_encoded_bytes(data) > _PREDICT_CHUNK_BYTES


def reduce_chunk_row_count(error: TooLargeError, row_count: int, max_row_count: int | None) -> int:
    """Return the rows per chunk for the next attempt, after `max_row_count` caused `error`. Raise it if none can help.

    The first attempt may have failed only because it was batched with other calls, so the second need not be smaller.
    """
    if error.suggested_row_count is None or max_row_count == 1:
        raise error
    return min(error.suggested_row_count, row_count if max_row_count is None else max_row_count // 2)


async def predict_in_chunks(
    stream: PredictStreamClient,
    model: str,
    data: Data,
    options: PredictOptions,
    timeout: float | None,
    max_row_count: int | None,
) -> Answer:
    """Return one version's answer for all rows of `data`. `timeout` is in seconds and covers all chunks."""
    deadline = None if timeout is None else time.monotonic() + timeout
    answers = await _collect_chunk_answers(stream, model, data, options, deadline, max_row_count)
    if len({answer.version for answer in answers}) > 1:  # the alias moved between two chunks
        pinned_reference = f"{parse_reference(model).name}:{answers[-1].version}"
        answers = await _collect_chunk_answers(stream, pinned_reference, data, options, deadline, max_row_count)
    return merge_answers(answers)


async def _collect_chunk_answers(
    stream: PredictStreamClient,
    model: str,
    data: Data,
    options: PredictOptions,
    deadline: float | None,
    max_row_count: int | None,
) -> list[Answer]:
    """Return the answer for each chunk, in order. Row indices in warnings and errors refer to `data`."""
    answers: list[Answer] = []
    # Each call, with the index in `data` of its first row.
    in_flight: deque[tuple[PendingCall, int]] = deque()

    async def receive_chunk() -> None:
        call, row_offset = in_flight[0]
        timeout = None if deadline is None else deadline - time.monotonic()
        with shift_error_rows(row_offset):
            answer = await stream.wait_for_answer(call, timeout)
        answers.append(shift_answer_rows(answer, row_offset))
        in_flight.popleft()  # last, so that the call is cancelled if waiting for it raises

    try:
        sent_row_count = 0
        for chunk in data_codec.split_data(data, _PREDICT_CHUNK_BYTES, max_row_count):
            with shift_error_rows(sent_row_count):
                call = PendingCall(model, chunk, options)
                if max_row_count is not None:
                    # This ends the message. The server would otherwise predict several chunks as 1 batch again.
                    call.byte_count = max(call.byte_count, TARGET_MESSAGE_BYTES)
                stream.send_call(call)
            in_flight.append((call, sent_row_count))
            sent_row_count += count_rows(chunk)
            if len(in_flight) == _MAX_CHUNKS_IN_FLIGHT:
                await receive_chunk()
        while in_flight:
            await receive_chunk()
    finally:
        for call, _ in in_flight:
            stream.cancel_call(call)
    return answers
