"""Converts a version's weights to the messages of GetWeights."""

from collections.abc import Iterator, Mapping

import numpy as np

from neurond.protocol.data_codec import CHUNK_BYTES, encode_array
from neurond.v1 import service_pb2 as pb
from neurond_models.data import Array

# The approximate size of a string's tag and length in a protobuf message.
_STRING_OVERHEAD_BYTES = 4


def encode_weights(weights: Mapping[str, Array], number: int, raw: bool) -> Iterator[pb.GetWeightsResponse]:
    """Yield the responses for version `number`. Small tensors share a message, and a large one is split."""
    response = pb.GetWeightsResponse(version=number)
    response_bytes = 0
    for name, tensor in weights.items():
        for chunk in _split_into_chunks(tensor.reshape(-1)):
            if response_bytes > CHUNK_BYTES // 2:
                yield response
                response = pb.GetWeightsResponse(version=number)
                response_bytes = 0
            chunk_message = response.tensors.add(name=name, shape=tensor.shape)
            encode_array(chunk, raw, chunk_message.values)
            # `ByteSize` serializes the message, so it is skipped for a chunk that fills a response by itself.
            response_bytes += chunk.nbytes if chunk.nbytes > CHUNK_BYTES // 2 else chunk_message.ByteSize()
    yield response


def _split_into_chunks(values: Array) -> list[Array]:
    """Return at least 1 consecutive slice of the 1-D array `values`, each of about `CHUNK_BYTES`."""
    if values.dtype != object:
        return [values] if values.nbytes < CHUNK_BYTES else np.array_split(values, 1 + values.nbytes // CHUNK_BYTES)
    end_offsets = np.cumsum([_STRING_OVERHEAD_BYTES + len(text.encode()) for text in values])
    chunk_indices = end_offsets // CHUNK_BYTES
    return np.split(values, 1 + np.flatnonzero(np.diff(chunk_indices)))
