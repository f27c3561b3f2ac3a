"""Renders sdk.md from the signatures and docstrings of the public API."""

import inspect
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from typing import Any, get_type_hints

import neurond
from neurond.sklearn import NeurondClassifier, NeurondRegressor
from neurond_models.results import ColumnInfo, Epoch, Progress, Summary

from .annotations import format_type, format_value
from .docstrings import Docstring, parse_docstring
from .markdown import format_code, format_code_block, format_heading_link, format_paragraphs, format_table

_INTRODUCTION = """\
# Python SDK reference

The [Python SDK guide](../guides/python-sdk.md) has examples. The kinds of network are in [Specs](specs.md), and the
exceptions are in [Errors](errors.md).

`Source` is [any supported form of rows](../guides/python-sdk.md#pass-rows). `Array` is a NumPy array."""
# The classes that the fields of results have, and that `neurond` does not export.
_NESTED_RESULT_TYPES = (ColumnInfo, Epoch, Progress, Summary)
_MAX_SIGNATURE_WIDTH = 100


def render_blocks() -> Iterator[str]:
    exports = [getattr(neurond, name) for name in neurond.__all__]
    exported_types = [
        value for value in exports if isinstance(value, type) and not issubclass(value, neurond.Spec | Exception)
    ]
    dataclass_types = [*filter(is_dataclass, exported_types), *_NESTED_RESULT_TYPES]
    documented_objects: list[Any] = [
        *sorted((cls for cls in exported_types if not is_dataclass(cls)), key=lambda cls: cls is not neurond.Client),
        *filter(inspect.isfunction, exports),
        *sorted(dataclass_types, key=lambda cls: cls.__name__),
        NeurondClassifier,
        NeurondRegressor,
    ]
    yield _INTRODUCTION
    yield format_table(["Name", "Summary"], (_build_index_row(item.__name__, item) for item in documented_objects))
    for item in documented_objects:
        yield f"## {item.__name__}"
        if isinstance(item, type):
            yield from _render_class(item)
        else:
            yield from _render_callable(f"neurond.{item.__name__}", item)


def _build_index_row(heading: str, documented: object) -> list[str]:
    return [format_heading_link(format_code(heading.rpartition(".")[2]), heading), parse_docstring(documented).summary]


def _render_class(cls: type) -> Iterator[str]:
    docstring = parse_docstring(cls)
    if "Args" in docstring.sections:
        module_name = "neurond" if cls.__name__ in neurond.__all__ else cls.__module__
        yield from _render_callable(f"{module_name}.{cls.__name__}", cls)
    else:
        yield docstring.description
    yield format_table(["Attribute", "Type", "Description"], _build_attribute_rows(cls, docstring))

    methods = _find_documented_methods(cls)
    if len(methods) > 1:
        yield format_table(["Method", "Summary"], (_build_index_row(*item) for item in methods.items()))
    for heading, method in methods.items():
        yield f"### {heading}"
        yield from _render_callable(method.__name__, method)


def _list_public_members(cls: type) -> list[tuple[str, Any]]:
    """Return the public members that neurond defines in `cls` and its bases, in definition order."""
    bases = [base for base in reversed(cls.__mro__) if base.__module__.startswith("neurond")]
    return list({name: member for base in bases for name, member in vars(base).items() if name[0] != "_"}.items())


def _find_documented_methods(cls: type) -> dict[str, Callable[..., Any]]:
    """Return the methods of `cls` by qualified name. `AsyncClient` has none, because they are those of `Client`."""
    if cls is neurond.AsyncClient:
        return {}
    return {
        f"{cls.__name__}.{name}": member
        for name, member in _list_public_members(cls)
        if inspect.isfunction(member) and member.__module__.startswith("neurond")
        # A dataclass method whose docstring has no sections is an internal helper.
        if not is_dataclass(cls) or parse_docstring(member).sections
    }


def _build_attribute_rows(cls: type, docstring: Docstring) -> Iterator[list[str]]:
    descriptions = docstring.parse_entries("Attributes")
    if not descriptions:
        return
    annotations = get_type_hints(cls)
    for name, description in descriptions.items():
        type_cell = format_code(format_type(annotations[name])) if name in annotations else ""
        yield [format_code(name), type_cell, description]
    for name, member in _list_public_members(cls):
        if isinstance(member, property):
            type_cell = format_code(format_type(get_type_hints(member.fget)["return"]))
            yield [format_code(name), type_cell, parse_docstring(member).description]


def _render_callable(name: str, function: Callable[..., Any]) -> Iterator[str]:
    docstring = parse_docstring(function)
    signature = inspect.signature(function)
    yield format_code_block("python", _format_signature(name, signature, is_constructor=isinstance(function, type)))
    yield docstring.description
    yield format_table(
        ["Argument", "Type", "Default", "Description"],
        (
            _build_parameter_row(signature, parameter_name, description)
            for parameter_name, description in docstring.parse_entries("Args").items()
        ),
    )
    for title in ("Returns", "Yields"):
        if title in docstring.sections:
            yield f"**{title}:** {format_paragraphs(docstring.sections[title])}"
    if conditions := docstring.parse_entries("Raises"):
        yield "**Raises:**"
        yield "\n".join(f"- `{error_name}`: {condition}" for error_name, condition in conditions.items())


def _build_parameter_row(signature: inspect.Signature, name: str, description: str) -> list[str]:
    if name.startswith("*"):
        return [format_code(name), "", "", description]
    parameter = signature.parameters[name]
    default = "required" if parameter.default is parameter.empty else format_code(format_value(parameter.default))
    return [format_code(parameter.name), format_code(format_type(parameter.annotation)), default, description]


def _format_signature(name: str, signature: inspect.Signature, *, is_constructor: bool) -> str:
    """Return the signature without `self`, and without parameter types, which the table of arguments shows."""
    parts: list[str] = []
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        if parameter.name != "self":
            default = "" if parameter.default is parameter.empty else f"={format_value(parameter.default)}"
            parts.append(parameter.name + default)
    suffix = "" if is_constructor else f" -> {format_type(signature.return_annotation)}"
    return textwrap.fill(f"{name}({', '.join(parts)}){suffix}", _MAX_SIGNATURE_WIDTH, subsequent_indent="    ")
