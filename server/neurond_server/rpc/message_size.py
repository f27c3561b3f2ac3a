"""Parses a protobuf request, and first estimates its memory, because parsing can enlarge it 100 times."""

import functools
from typing import Any, NamedTuple

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message

from neurond_models.errors import InvalidArgumentError

# A smaller payload is not scanned.
SMALL_PAYLOAD_BYTES = 2**14
# The payload, the parsed message, and the copies that reading a field or the message's size makes.
_COPY_COUNT = 4
# A parsed element, and the Python object that it decodes to.
_MESSAGE_BYTES = 320
_ELEMENT_BYTES = 64
# Per byte of a packed field: an element is widened to 8 bytes in a growing buffer, in a list and in an array.
_PACKED_BYTE_COSTS = frozendict({FieldDescriptor.TYPE_DOUBLE: 4, FieldDescriptor.TYPE_FLOAT: 10})
_PACKED_VARINT_BYTE_COST = 32
_VARINT, _FIXED_64, _LENGTH_DELIMITED, _FIXED_32 = 0, 1, 2, 5
# Protobuf rejects deeper messages.
_MAX_DEPTH = 100


class _FieldCost(NamedTuple):
    element_bytes: int = 0
    bytes_per_packed_byte: int = 0
    message_descriptor: Any = None


_UNKNOWN_FIELD_COST = _FieldCost()


def parse_message[M: Message](message_type: type[M], payload: bytes) -> M:
    try:
        return message_type.FromString(payload)
    except DecodeError:
        raise InvalidArgumentError(
            f"the message is not a valid {message_type.__name__}, or is nested too deeply"
        ) from None


def estimate_message_bytes(descriptor: Any, payload: bytes, max_bytes: int) -> int:
    """Return the memory that `payload` needs when it is parsed and decoded. The scan stops above `max_bytes`."""
    total_bytes = _COPY_COUNT * len(payload)
    if len(payload) <= SMALL_PAYLOAD_BYTES:
        return total_bytes
    # The field costs and the end offset of each enclosing message.
    parents: list[tuple[dict[int, _FieldCost], int]] = []
    costs = _get_field_costs(descriptor)
    end = len(payload)
    offset = 0
    try:
        while total_bytes <= max_bytes:
            if offset >= end:
                costs, end = parents.pop()
                continue
            tag, offset = _read_varint(payload, offset)
            element_bytes, bytes_per_packed_byte, message_descriptor = costs.get(tag >> 3, _UNKNOWN_FIELD_COST)
            # Even a field that needs no memory is charged, which bounds the duration of the scan.
            total_bytes += element_bytes or _ELEMENT_BYTES
            wire_type = tag & 7
            if wire_type == _LENGTH_DELIMITED:
                length, offset = _read_varint(payload, offset)
                if message_descriptor is not None and len(parents) < _MAX_DEPTH:
                    parents.append((costs, end))
                    costs = _get_field_costs(message_descriptor)
                    end = offset + length
                else:
                    total_bytes += bytes_per_packed_byte * min(length, len(payload) - offset)
                    offset += length
            elif wire_type == _VARINT:
                _, offset = _read_varint(payload, offset)
            elif wire_type == _FIXED_64:
                offset += 8
            elif wire_type == _FIXED_32:
                offset += 4
    except IndexError:  # The payload has ended. If it is truncated, the parser reports that.
        pass
    return total_bytes


def _read_varint(payload: bytes, offset: int) -> tuple[int, int]:
    """Return the integer at `offset`, and the offset after it."""
    value = payload[offset]
    if value < 0x80:
        return value, offset + 1
    value = 0
    for index in range(10):
        byte = payload[offset + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            break
    return value, offset + index + 1


@functools.cache
def _get_field_costs(descriptor: Any) -> dict[int, _FieldCost]:
    """Return the costs by field number."""
    costs = {}
    for field in descriptor.fields:
        if field.message_type is not None:
            costs[field.number] = _FieldCost(_MESSAGE_BYTES, message_descriptor=field.message_type)
        elif field.is_repeated and field.type not in (FieldDescriptor.TYPE_STRING, FieldDescriptor.TYPE_BYTES):
            byte_cost = _PACKED_BYTE_COSTS.get(field.type, _PACKED_VARINT_BYTE_COST)
            costs[field.number] = _FieldCost(bytes_per_packed_byte=byte_cost)
    return costs
