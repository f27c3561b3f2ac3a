"""Renders specs.md from the fields and docstrings of the spec classes."""

import re
from collections.abc import Iterator
from dataclasses import Field, fields
from typing import Any, Literal, get_origin

from neurond_models.specs import KINDS, Spec, get_option_types

from .annotations import format_type
from .docstrings import parse_docstring
from .markdown import format_code, format_heading_link, format_table

_INTRODUCTION = """\
# Spec reference

A spec selects a kind of network and sets its hyperparameters, as in `neurond.MLP(hidden=(128,), learning_rate=0.01)`.
The command line equivalent is `--kind mlp --hidden 128 --learning-rate 0.01`.
[Choosing a network](../guides/choosing-a-network.md) compares the kinds.

Every option is a keyword argument, and is `None` unless you set it. Training replaces `None` with the default below,
and `Model.spec` records the value used. A value out of range raises `InvalidSpecError`."""
# Matches the start of the first sentence that contains the word "default".
_DEFAULT_SENTENCE_PATTERN = re.compile(r"(?<=\. )(?=(?:(?!\. ).)*\b[Dd]efault\b)")


def render_blocks() -> Iterator[str]:
    yield _INTRODUCTION
    yield format_table(
        ["Class", "`--kind`", "Summary"],
        (
            [format_heading_link(format_code(cls.__name__), cls.__name__), f"`{kind}`", parse_docstring(cls).summary]
            for kind, cls in KINDS.items()
        ),
    )
    for spec_type in KINDS.values():
        yield f"## {spec_type.__name__}"
        yield parse_docstring(spec_type).description
        yield format_table(["Option", "Type", "Description and range", "Default"], _build_option_rows(spec_type))


def _build_option_rows(spec_type: type[Spec]) -> Iterator[list[str]]:
    entries = parse_docstring(spec_type).parse_entries("Attributes")
    for field in fields(spec_type):
        parts = _DEFAULT_SENTENCE_PATTERN.split(entries.get(field.name, ""), maxsplit=1)
        if len(parts) != 2:
            raise ValueError(f"the docstring of {spec_type.__name__} must state the default of {field.name}")
        description, default = parts
        type_cell = format_code(_format_option_type(field))
        yield [
            format_code(field.name),
            type_cell,
            description.strip(),
            re.sub(r"^(Default|The default is) ", "", default),
        ]


def _format_option_type(field: Field[Any]) -> str:
    """Return the type without None. A `Literal` is shown as str, because a kind may accept only some of its values."""
    return " | ".join(
        "str" if get_origin(option_type) is Literal else format_type(option_type)
        for option_type in get_option_types(field)
    )
