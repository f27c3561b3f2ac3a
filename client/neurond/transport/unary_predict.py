"""Predicts with unary calls that each fit a proxy's size limit, for rows that the proxy refused on a stream."""

import math
from collections.abc import Iterator

from neurond.protocol import data_codec
from neurond.protocol.answer_merging import merge_answers, shift_answer_rows, shift_error_rows
from neurond.protocol.message_converter import decode_answer
from neurond.protocol.proxy_support import PROXY_REQUEST_BYTES
from neurond.transport import rpcs
from neurond.transport.base import Transport
from neurond.transport.deadline import Deadline
from neurond.v1 import data_pb2
from neurond.v1 import service_pb2 as pb
from neurond_models.data import Data, count_rows, take_rows
from neurond_models.references import parse_reference
from neurond_models.results import Answer


async def predict_in_unary_calls(
    transport: Transport, request: pb.PredictRequest, data: Data, deadline: Deadline, max_row_count: int | None
) -> Answer:
    """Return one version's answer for all rows of `data`. `request` has the options, and is modified."""
    answers = []
    row_offset = 0
    for chunk in data_codec.split_data(data, max_row_count=max_row_count):
        for message, row_count in _encode_within_limit(chunk):
            request.data.CopyFrom(message)
            with shift_error_rows(row_offset):
                response = await transport.call_rpc(rpcs.PREDICT, request, deadline.get_remaining_seconds())
            answers.append(shift_answer_rows(decode_answer(response), row_offset))
            request.model = f"{parse_reference(request.model).name}:{response.version}"  # the alias can move
            row_offset += row_count
    return merge_answers(answers)


def _encode_within_limit(data: Data) -> Iterator[tuple[data_pb2.Data, int]]:
    """Yield consecutive rows as messages, with their row counts. Only a single row can exceed the limit."""
    message = data_codec.encode_data(data)
    row_count = count_rows(data)
    chunk_count = min(math.ceil(message.ByteSize() / PROXY_REQUEST_BYTES), row_count)
    if chunk_count <= 1:
        yield message, row_count
        return
    chunk_row_count = math.ceil(row_count / chunk_count)
    for start in range(0, row_count, chunk_row_count):
        yield from _encode_within_limit(take_rows(data, slice(start, start + chunk_row_count)))
