"""Converts between dataclasses and the protobuf messages that have the same fields.

Conversion is driven by field names and descriptors, so a new option, kind or result needs no change here. A `Spec` maps
to the oneof member that is named after its kind. An enum value maps to its name in lower case, without the prefix.
"""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, get_args, get_type_hints

import numpy as np
from google.protobuf import json_format
from google.protobuf.descriptor import EnumDescriptor, FieldDescriptor
from google.protobuf.message import Message

from neurond.protocol import data_codec
from neurond.v1 import data_pb2, service_pb2, spec_pb2
from neurond_models.cell_issues import CellIssues
from neurond_models.errors import InvalidArgumentError, InvalidDataError, InvalidSpecError
from neurond_models.results import Answer, Label
from neurond_models.specs import KINDS, Spec

# The names of the fields of `Answer` that hold arrays.
ANSWER_ARRAY_FIELDS = tuple(
    field.name
    for field in service_pb2.PredictResponse.DESCRIPTOR.fields
    if field.message_type is data_pb2.Array.DESCRIPTOR
)
_LABEL_FIELDS_BY_TYPE = {bool: "boolean", int: "integer", float: "number", str: "text"}
# Protobuf cannot distinguish an empty repeated field from an unset one, so an empty spec option is encoded as [0].
_EMPTY_LIST_SENTINEL = (0,)


def to_message[M: Message](value: Any, message_type: type[M], *, raw: bool = False) -> M:
    """Return a message built from a spec, a dataclass or a mapping by field name. None leaves a field unset.

    With `raw`, numeric `Array` fields are encoded as bytes instead of lists.
    """
    message = message_type()
    _write_message(message, value, raw)
    return message


def from_message[T](message: Message, dataclass_type: type[T], /, **overrides: Any) -> T:
    """Return a dataclass built from the fields of `message` with the same names, and from `overrides`."""
    descriptors = message.DESCRIPTOR.fields_by_name
    field_values = {
        name: _read_field(message, descriptors[name], nested_type)
        for name, nested_type in _get_nested_types(dataclass_type).items()  # type: ignore[arg-type]
        if name in descriptors and name not in overrides
    }
    return dataclass_type(**field_values, **overrides)


def decode_spec(message: spec_pb2.Spec) -> Spec | None:
    """Return the validated spec, or None if `message` sets no kind."""
    kind = message.WhichOneof("kind")
    if kind is None:
        return None
    options_message = getattr(message, kind)
    options = {}
    for field, _ in options_message.ListFields():
        value = _read_field(options_message, field, None)
        options[field.name] = () if value == _EMPTY_LIST_SENTINEL else value
    if message.muon:
        if options.get("optimizer") != "adamw":
            raise InvalidSpecError(f"muon requires the optimizer 'adamw', not {options.get('optimizer')!r:.50}")
        options["optimizer"] = "muon"
    return KINDS[kind](**options)


def encode_answer(answer: Answer, raw: bool, out: service_pb2.PredictResponse) -> None:
    """Write `answer` into `out`. This is a faster `to_message` for the predict path."""
    out.version = answer.version
    for name in ANSWER_ARRAY_FIELDS:
        array = getattr(answer, name)
        if array is not None:
            data_codec.encode_array(array, raw, getattr(out, name))
    if answer.columns:
        out.columns.extend(answer.columns)
    if answer.warnings:
        out.warnings.extend(answer.warnings)
        if answer.cell_issues is not None:
            _write_message(out.cell_issues, answer.cell_issues, raw)


def decode_answer(message: service_pb2.PredictResponse) -> Answer:
    """Return the answer in `message`, with writable arrays. This is a faster `from_message` for the predict path."""
    field_values: dict[str, Any] = {}
    for field, value in message.ListFields():
        name = field.name
        if name in ANSWER_ARRAY_FIELDS:
            field_values[name] = data_codec.decode_array(value).copy()
        elif name == "cell_issues":
            field_values[name] = from_message(value, CellIssues)
        else:
            field_values[name] = tuple(value) if field.is_repeated else value
    return Answer(**field_values)


def decode_label(message: data_pb2.Label) -> Label:
    field_name = message.WhichOneof("value")
    if field_name is None:
        raise InvalidDataError(f"a class label must set one of {', '.join(_LABEL_FIELDS_BY_TYPE.values())}")
    label: Label = getattr(message, field_name)
    return label


def _write_message(message: Any, value: Any, raw: bool) -> None:
    message.SetInParent()
    if isinstance(value, Message):
        message.CopyFrom(value)
        return
    match message.DESCRIPTOR.name:
        case "Array":
            data_codec.encode_array(np.asarray(value), raw, message)
        case "Data":
            data_codec.encode_data(value, message)
        case "Label":
            _write_label(message, value)
        case "Value":
            json_format.ParseDict(dict(value) if isinstance(value, Mapping) else value, message)
        case "Spec":
            _write_spec(message, value, raw)
        case _:
            _write_fields(message, value, raw)


def _write_label(message: data_pb2.Label, value: Any) -> None:
    label = value.item() if isinstance(value, np.generic) else value
    if type(label) not in _LABEL_FIELDS_BY_TYPE:
        raise InvalidDataError(f"a class label must be a string, a number or a boolean, not {value!r}")
    if type(label) is int and label >= 2**63:
        message.unsigned_integer = label
    else:
        setattr(message, _LABEL_FIELDS_BY_TYPE[type(label)], label)


def _write_spec(message: spec_pb2.Spec, spec: Any, raw: bool) -> None:
    if not isinstance(spec, Spec):
        raise InvalidSpecError(f"spec must be a spec such as neurond.MLP(), not {spec!r}")
    options = {name: _EMPTY_LIST_SENTINEL if value == () else value for name, value in spec.get_set_options().items()}
    if options.get("optimizer") == "muon":
        options["optimizer"] = "adamw"
        message.muon = True
    _write_message(getattr(message, spec.kind), options, raw)


def _write_fields(message: Message, source: Any, raw: bool) -> None:
    """Write the items of a mapping, or the fields of a dataclass, to the fields of `message` with the same names."""
    if not isinstance(source, Mapping):
        source = {field.name: getattr(source, field.name) for field in dataclasses.fields(source)}
    for name, value in source.items():
        if value is None:
            continue
        try:
            _write_field(message, message.DESCRIPTOR.fields_by_name[name], value, raw)
        except InvalidArgumentError:  # a ValueError that already has a specific message
            raise
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"{name} cannot be {value!r:.200}: {error}") from None


def _write_field(message: Message, field: Any, value: Any, raw: bool) -> None:
    container = getattr(message, field.name)
    if _is_map_field(field):
        if field.message_type.fields_by_name["value"].message_type:
            for key, item in value.items():
                _write_message(container[key], item, raw)
        else:
            container.update(value)
    elif field.is_repeated and field.message_type:
        for item in value:
            _write_message(container.add(), item, raw)
    elif field.is_repeated:
        container.extend(value)
    elif field.message_type:
        _write_message(container, value, raw)
    elif field.enum_type:
        setattr(message, field.name, _get_enum_numbers(field.enum_type)[value])
    else:
        setattr(message, field.name, value)


def _read_field(message: Message, field: Any, nested_type: type | None) -> Any:
    """Return a field as a Python value: a dict for a map, a tuple if it is repeated, and None if it is unset."""
    value = getattr(message, field.name)
    if _is_map_field(field):
        value_field = field.message_type.fields_by_name["value"]
        return {key: _read_item(value[key], value_field, nested_type) for key in sorted(value)}
    if field.is_repeated:
        return tuple(_read_item(item, field, nested_type) for item in value)
    if field.has_presence and not message.HasField(field.name):
        return None
    return _read_item(value, field, nested_type)


def _read_item(item: Any, field: Any, nested_type: Any) -> Any:
    """Return one item of `field` as a Python value. An unknown enum number gives None."""
    if field.enum_type:
        return next((name for name, number in _get_enum_numbers(field.enum_type).items() if number == item), None)
    if field.message_type is None:
        return item
    match field.message_type.name:
        case "Array":
            return np.require(data_codec.decode_array(item, field.name), requirements="W")
        case "Label":
            return decode_label(item)
        case "Value":
            return _read_json_value(item, field.name)
        case "Spec":
            return decode_spec(item)
    return from_message(item, nested_type)


def _read_json_value(message: Message, field_name: str) -> Any:
    try:
        return json_format.MessageToDict(message)
    except ValueError as error:  # raised for NaN and infinity
        raise InvalidSpecError(f"{field_name}: {error}") from None


def _is_map_field(field: FieldDescriptor) -> bool:
    return field.message_type is not None and field.message_type.GetOptions().map_entry


@functools.cache
def _get_enum_numbers(enum_type: EnumDescriptor) -> dict[str, int]:
    """Return the number of each value by its short name, such as "if_better" for PROMOTE_IF_BETTER."""
    prefix = enum_type.values[0].name.removesuffix("UNSPECIFIED")
    return {value.name.removeprefix(prefix).lower(): value.number for value in enum_type.values}


@functools.cache
def _get_nested_types(dataclass_type: type) -> dict[str, type | None]:
    """Return, for each field name, the first dataclass in the field's annotation, or None."""
    annotations = get_type_hints(dataclass_type)
    return {field.name: _find_dataclass_type(annotations[field.name]) for field in dataclasses.fields(dataclass_type)}


def _find_dataclass_type(annotation: Any) -> type | None:
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        return annotation
    for argument in get_args(annotation):
        if dataclass_type := _find_dataclass_type(argument):
            return dataclass_type
    return None
