"""Converts the bodies of the plain JSON routes to requests. The keys are derived from the request's descriptor."""

import contextlib
import functools
import re
from collections.abc import Callable
from typing import Annotated, Any

import msgspec
import numpy as np
from google.protobuf.descriptor import FieldDescriptor

from neurond.protocol.data_codec import encode_data
from neurond.v1 import data_pb2
from neurond_models.data import Data, convert_to_columns
from neurond_models.errors import InvalidArgumentError, InvalidDataError
from neurond_server.rpc.http.call import decode_json, parse_json_message

# The key that may replace the name of a request's first `Data` field.
RECORDS_KEY = "records"
# The route sets these fields.
_RESERVED_FIELD_NAMES = ("model", "raw")
_TYPES_BY_FIELD_TYPE = frozendict(
    {
        FieldDescriptor.TYPE_BOOL: bool,
        FieldDescriptor.TYPE_DOUBLE: float,
        FieldDescriptor.TYPE_STRING: str,
        FieldDescriptor.TYPE_INT32: Annotated[int, msgspec.Meta(ge=-(2**31), le=2**31 - 1)],
        FieldDescriptor.TYPE_UINT32: Annotated[int, msgspec.Meta(ge=0, le=2**32 - 1)],
    }
)
_RECORDS_PATTERN = re.compile(rb"\[\s*[{\]]")
_NULL_JSON = msgspec.Raw(b"null")
_NUMBER_TYPES = frozenset({int, float, type(None)})


class BodyFormat:
    """The JSON body for `request_type`: a list of rows for each `Data` field, and a value for each other field."""

    def __init__(self, request_type: Any) -> None:
        self._request_type = request_type
        fields = request_type.DESCRIPTOR.fields
        self.data_names = [field.name for field in fields if field.message_type is data_pb2.Data.DESCRIPTOR]
        self.option_types = {
            field.name: _get_option_type(field)
            for field in fields
            if field.name not in (*_RESERVED_FIELD_NAMES, *self.data_names)
        }
        self._fixed_fields = {"raw": True} if "raw" in request_type.DESCRIPTOR.fields_by_name else {}
        struct_fields: list[Any] = [(name, msgspec.Raw, _NULL_JSON) for name in (RECORDS_KEY, *self.data_names)]
        struct_fields += [(name, value_type | None, None) for name, value_type in self.option_types.items()]
        body_type = msgspec.defstruct("Body", struct_fields, forbid_unknown_fields=True)
        self._decode = msgspec.json.Decoder(body_type).decode

    def select_parsed_json(self, payload: bytes) -> bytes:
        """Return the rows that are not records. The handler reserves the memory of records, and can wait for it."""
        values = msgspec.structs.astuple(decode_json(self._decode, payload))
        texts = [memoryview(value) for value in values if isinstance(value, msgspec.Raw)]
        return b"".join([text for text in texts if not _RECORDS_PATTERN.match(text)])

    def parse_request(self, model: str, payload: bytes) -> Any:
        fields = msgspec.structs.asdict(decode_json(self._decode, payload))
        records = fields.pop(RECORDS_KEY)
        rows_name = self.data_names[0]
        if (records == _NULL_JSON) == (fields[rows_name] == _NULL_JSON):
            raise InvalidArgumentError(
                f"the body must have exactly 1 of the keys {RECORDS_KEY!r} and {rows_name!r}, "
                'as in {"records": [{"column": 1.5}]}'
            )
        rows = {name: fields.pop(name) for name in self.data_names}
        request = self._request_type(model=model, **self._fixed_fields, **fields)
        if records != _NULL_JSON:
            _write_rows(bytes(records), RECORDS_KEY, getattr(request, rows_name))
        for name, raw_rows in rows.items():
            if raw_rows != _NULL_JSON:
                _write_rows(bytes(raw_rows), name, getattr(request, name))
        return request


get_body_format: Callable[[Any], BodyFormat] = functools.cache(BodyFormat)


def _get_option_type(field: Any) -> Any:
    item_type = _TYPES_BY_FIELD_TYPE[field.type]
    return list[item_type] if field.is_repeated else item_type  # type: ignore[valid-type]


def _write_rows(json_text: bytes, key: str, out: data_pb2.Data) -> None:
    """Write a list of objects as records, which the handler parses, and another list as an array.

    An object is a `Data` message, which gives access to its other forms.
    """
    if json_text.startswith(b"{") and key != RECORDS_KEY:
        parse_json_message(json_text, out)
    elif not json_text.startswith(b"["):
        raise InvalidDataError(f"{key} must be a list of rows, not {json_text[:60].decode(errors='replace')}")
    elif _RECORDS_PATTERN.match(json_text):
        out.records = decode_json(bytes.decode, json_text)
    else:
        encode_data(_convert_to_array(decode_json(msgspec.json.decode, json_text), key), out)


def _convert_to_array(rows: list[Any], key: str) -> Data:
    try:
        cells = np.array(rows, object)
        cell_types = set(map(type, cells.ravel()))
        if list in cell_types:
            raise ValueError("the nested lists differ in length")
        if cell_types == {int}:
            with contextlib.suppress(OverflowError):  # JavaScript writes a float below 1e21 without an exponent.
                return cells.astype(np.int64)
        if cell_types <= _NUMBER_TYPES:
            return cells.astype(np.float64)
    except (ValueError, OverflowError) as error:
        raise InvalidDataError(f"{key} must be a list of objects, or an array of equal rows: {error}") from None
    return convert_to_columns(cells)
