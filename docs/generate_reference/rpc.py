"""Renders rpc.md from the .proto files and their comments."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    EnumDescriptorProto,
    FieldDescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    ServiceDescriptorProto,
)

from .markdown import format_code, format_heading_link, format_paragraphs, format_table

# The path of an element in a file descriptor: alternating field numbers and indices. See `SourceCodeInfo.Location`.
type ElementPath = tuple[int, ...]
type Comments = Mapping[ElementPath, str]

_INTRODUCTION = """\
# gRPC reference

This page lists the RPCs and messages of [the package `neurond.v1`](../../protos/neurond/v1). The
[gRPC guide](../guides/grpc.md) has examples, and [Errors](errors.md) lists the status codes."""
_PROTO_DIRECTORY = Path(__file__).parents[2] / "protos"
_PACKAGE_PREFIX = ".neurond.v1."


def render_blocks() -> Iterator[str]:
    yield _INTRODUCTION
    # The file that defines the service is first.
    for file in sorted(_compile_protos(), key=lambda file: (not file.service, file.name)):
        yield from _render_file(file)


def _compile_protos() -> list[FileDescriptorProto]:
    """Return the file descriptors with their comments, which the generated stubs omit."""
    names = [str(path.relative_to(_PROTO_DIRECTORY)) for path in _PROTO_DIRECTORY.glob("neurond/v1/*.proto")]
    with tempfile.TemporaryDirectory() as directory:
        output_path = Path(directory, "descriptors.binpb")
        options = ["--proto_path=.", "--include_source_info", f"--descriptor_set_out={output_path}"]
        subprocess.run([sys.executable, "-m", "grpc_tools.protoc", *options, *names], cwd=_PROTO_DIRECTORY, check=True)
        return list(FileDescriptorSet.FromString(output_path.read_bytes()).file)


def _render_file(file: FileDescriptorProto) -> Iterator[str]:
    comments = {
        tuple(location.path): format_paragraphs(location.leading_comments or location.trailing_comments)
        for location in file.source_code_info.location
    }
    yield f"## {Path(file.name).name}"
    yield comments[file.SYNTAX_FIELD_NUMBER,]
    for index, service in enumerate(file.service):
        yield from _render_service(service, (file.SERVICE_FIELD_NUMBER, index), comments)
    for index, enum in enumerate(file.enum_type):
        yield from _render_enum(enum.name, enum, (file.ENUM_TYPE_FIELD_NUMBER, index), comments)
    for index, message in enumerate(file.message_type):
        yield from _render_message(message.name, message, (file.MESSAGE_TYPE_FIELD_NUMBER, index), comments)


def _render_service(service: ServiceDescriptorProto, path: ElementPath, comments: Comments) -> Iterator[str]:
    yield f"### {service.name}"
    yield comments[path]
    yield format_table(
        ["RPC", "Request", "Response", "Description"],
        (
            [
                format_code(method.name),
                ("stream of " if method.client_streaming else "") + _format_type_link(method.input_type),
                ("stream of " if method.server_streaming else "") + _format_type_link(method.output_type),
                comments[*path, service.METHOD_FIELD_NUMBER, index],
            ]
            for index, method in enumerate(service.method)
        ),
    )


def _render_enum(name: str, enum: EnumDescriptorProto, path: ElementPath, comments: Comments) -> Iterator[str]:
    yield f"### {name}"
    yield comments[path]
    yield format_table(
        ["Value", "Number", "Description"],
        (
            [format_code(value.name), str(value.number), comments[*path, enum.VALUE_FIELD_NUMBER, index]]
            for index, value in enumerate(enum.value)
        ),
    )


def _render_message(name: str, message: DescriptorProto, path: ElementPath, comments: Comments) -> Iterator[str]:
    yield f"### {name}"
    yield comments[path]
    yield format_table(
        ["Field", "Number", "Type", "Description"],
        (
            [
                format_code(field.name),
                str(field.number),
                _format_field_type(field, message),
                comments[*path, message.FIELD_FIELD_NUMBER, index],
            ]
            for index, field in enumerate(message.field)
        ),
    )
    for index, oneof in enumerate(message.oneof_decl):
        # The synthetic oneof of an optional field has no source location.
        if comment := comments.get((*path, message.ONEOF_DECL_FIELD_NUMBER, index)):
            yield f"Oneof `{oneof.name}`: {comment}"
    for index, enum in enumerate(message.enum_type):
        yield from _render_enum(f"{name}.{enum.name}", enum, (*path, message.ENUM_TYPE_FIELD_NUMBER, index), comments)
    for index, nested in enumerate(message.nested_type):
        if not nested.options.map_entry:
            nested_path = (*path, message.NESTED_TYPE_FIELD_NUMBER, index)
            yield from _render_message(f"{name}.{nested.name}", nested, nested_path, comments)


def _format_field_type(field: FieldDescriptorProto, message: DescriptorProto) -> str:
    for nested in message.nested_type:
        if nested.options.map_entry and field.type_name.endswith(f".{nested.name}"):
            key_type, value_type = map(_format_element_type, nested.field)
            return f"map of {key_type} to {value_type}"
    element_type = _format_element_type(field)
    if field.label == field.LABEL_REPEATED:
        return f"repeated {element_type}"
    if field.proto3_optional:
        return f"optional {element_type}"
    if field.HasField("oneof_index"):
        return f"{element_type}, in oneof `{message.oneof_decl[field.oneof_index].name}`"
    return element_type


def _format_element_type(field: FieldDescriptorProto) -> str:
    if field.type_name:
        return _format_type_link(field.type_name)
    return format_code(FieldDescriptorProto.Type.Name(field.type).removeprefix("TYPE_").lower())


def _format_type_link(full_name: str) -> str:
    """Return a link to a message or enum of this package, or the name of one from another package."""
    if not full_name.startswith(_PACKAGE_PREFIX):
        return format_code(full_name.removeprefix("."))
    name = full_name.removeprefix(_PACKAGE_PREFIX)
    return format_heading_link(format_code(name), name)
