"""Renders errors.md from the exception classes and their gRPC status codes."""

from collections.abc import Iterator

from neurond.protocol.status import to_status
from neurond_models import errors

from .docstrings import parse_docstring
from .markdown import format_code, format_table

_INTRODUCTION = """\
# Error reference

Every error has a class in the `neurond` package, a reason and a gRPC status code. Programs should test the class or
the reason, because messages may change. A gRPC client reads the reason from the trailer `neurond-reason`: see
[Handle errors](../guides/grpc.md#handle-errors)."""


def render_blocks() -> Iterator[str]:
    error_types = [
        value for value in vars(errors).values() if isinstance(value, type) and issubclass(value, errors.NeurondError)
    ]
    yield _INTRODUCTION
    yield format_table(["Class", "Reason", "gRPC status", "Base classes", "Meaning"], map(_build_row, error_types))
    yield "## Attributes"
    yield format_table(
        ["Attribute", "Description"],
        (
            [format_code(f"{error_type.__name__}.{name}"), description]
            for error_type in error_types
            for name, description in parse_docstring(error_type).parse_entries("Attributes").items()
        ),
    )


def _build_row(error_type: type[errors.NeurondError]) -> list[str]:
    status_code, _, _ = to_status(error_type())
    return [
        format_code(error_type.__name__),
        format_code(error_type.reason),
        format_code(status_code.name),
        ", ".join(format_code(base.__name__) for base in error_type.__bases__),
        parse_docstring(error_type).description,
    ]
