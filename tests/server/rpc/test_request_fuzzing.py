"""Sends generated requests to every method. Each must get a response or a client error."""

import json
import re
from pathlib import Path

import grpc
import pytest
from google.protobuf.descriptor import FieldDescriptor as Field
from google.protobuf.message_factory import GetMessageClass
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from neurond.protocol import data_codec
from tests.server.samples import FAST_SPEC, RECORDS, X, Y

PROTO_PATHS = sorted((Path(__file__).parents[3] / "protos").rglob("*.proto"))
METHOD_NAMES = [name for proto in PROTO_PATHS for name in re.findall(r"rpc (\w+)\(", proto.read_text())]
CLIENT_ERROR_CODES = {"INVALID_ARGUMENT", "NOT_FOUND", "ALREADY_EXISTS", "FAILED_PRECONDITION", "ABORTED"}
CLIENT_ERROR_CODES |= {"RESOURCE_EXHAUSTED", "DATA_LOSS"}

COLUMNS = [*RECORDS[0], "x0", "x1", "x2", "x3"]
ANY_TEXT = st.text(max_size=6)
NUMBERS = st.one_of(st.floats(-2, 2), st.floats())
CELLS = st.one_of(st.none(), st.booleans(), st.integers(), NUMBERS, ANY_TEXT, st.sampled_from(["a", "2026-01-01", []]))
RECORD_LISTS = st.one_of(
    st.lists(st.dictionaries(st.sampled_from(COLUMNS), CELLS), max_size=4),
    st.lists(
        st.fixed_dictionaries({key: st.one_of(st.just(cell), CELLS) for key, cell in RECORDS[0].items()}), max_size=4
    ),
)
REFERENCES = ["any-array", "any-table", "any-array:1", "any-table@live", "any-array:0"]
# By field name, values that pass the initial validation.
PLAUSIBLE_VALUES = {
    **dict.fromkeys(["model", "model_name", "parent"], REFERENCES),
    **dict.fromkeys(["target", "ignore", "weight", "time", "group", "key"], COLUMNS),
    "name": [*COLUMNS, "any-array", "any-table", "input"],
    "value": ["number", "category", "boolean", "date", "text"],
    "dtype": ["float32", "float64", "bool", "uint8", "int64", "uint64", "datetime64[us]"],
    "datatype": ["FP32", "FP64", "BOOL", "INT64", "BYTES"],
    "task": ["classification", "regression"],
    "encoding": ["none", "standard", "embedding"],
    "alias": ["live", "stable"],
}
VALID_DATA = [X[:6], Y[:6], X[:6, 0], RECORDS, RECORDS[:6]]


def build_field_strategy(field, depth):
    if field.message_type:
        return draw_message(field.message_type, depth + 1)
    if field.name == "records":
        return st.one_of(RECORD_LISTS.map(json.dumps), ANY_TEXT)
    if field.cpp_type == Field.CPPTYPE_STRING:
        if field.type == Field.TYPE_BYTES:
            return st.one_of(st.binary(max_size=9), st.binary(min_size=16, max_size=16))
        return st.one_of(st.sampled_from(PLAUSIBLE_VALUES.get(field.name, ["a"])), ANY_TEXT)
    if field.cpp_type in (Field.CPPTYPE_DOUBLE, Field.CPPTYPE_FLOAT):
        return NUMBERS
    if field.cpp_type == Field.CPPTYPE_BOOL:
        return st.booleans()
    maximum = 2**63 - 1 if field.cpp_type in (Field.CPPTYPE_INT64, Field.CPPTYPE_UINT64) else 2**31 - 1
    is_signed = field.cpp_type not in (Field.CPPTYPE_UINT32, Field.CPPTYPE_UINT64)
    return st.one_of(st.integers(0, 4), st.sampled_from([maximum, -maximum, -1] if is_signed else [maximum]))


@st.composite
def draw_message(draw, descriptor, depth=0):
    """Draw a message of the type `descriptor`. The fields that handlers validate first are usually valid."""
    if descriptor.name == "Data" and draw(st.booleans()):
        return GetMessageClass(descriptor).FromString(
            data_codec.encode_data(draw(st.sampled_from(VALID_DATA))).SerializeToString()
        )
    message = GetMessageClass(descriptor)()
    fields = list(descriptor.fields)
    common_fields = [field for field in fields if field.name in ("model", "model_name", "name", "data", "labels")]
    other_fields = draw(st.lists(st.sampled_from(fields), max_size=3)) if fields and depth < 6 else []
    for field in [*(field for field in common_fields if draw(st.integers(0, 4)) < 4), *other_fields]:
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, value = (draw(build_field_strategy(part, depth)) for part in field.message_type.fields)
            field_value = {key: value}
        else:
            field_value = draw(
                st.lists(build_field_strategy(field, depth), max_size=4)
                if field.is_repeated
                else build_field_strategy(field, depth)
            )
        message.MergeFrom(type(message)(**{field.name: field_value}))
    return message


@pytest.fixture(scope="module")
def channel(server):
    return server.create_channel()


def train_models(client):
    """Train the models again, because the generated requests also move aliases and delete versions."""
    client.train("any-array", X, Y, spec=FAST_SPEC)
    client.train("any-table", RECORDS, target="label")


@pytest.mark.parametrize("method_name", METHOD_NAMES)
def test_no_request_causes_hang_crash_or_internal_error(server, client, channel, method_descriptors, method_name, soak):
    [method] = [method for method in method_descriptors if method.name == method_name]
    call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
    train_models(client)
    trainer_death_count = len(server.read_log_events("trainer died"))

    @settings(
        max_examples=3000 if soak else 20, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.lists(draw_message(method.input_type), min_size=1, max_size=3 if method.client_streaming else 1))
    def send_requests(requests):
        try:
            responses = list(call((request.SerializeToString() for request in requests), timeout=120))
        except grpc.RpcError as failure:
            assert failure.code().name in CLIENT_ERROR_CODES, failure.details()  # noqa: PT017
        else:
            assert not any(b"INTERNAL" in response for response in responses if method.name == "PredictStream")

    send_requests()
    assert len(server.read_log_events("trainer died")) == trainer_death_count
