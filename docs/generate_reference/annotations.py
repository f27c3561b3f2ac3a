"""Formats type annotations and default values as Python source text."""

import json
from types import NoneType
from typing import Any, Literal, TypeAliasType, Union, get_args, get_origin

# These aliases are shown by name. Any other alias is replaced by its value.
_OPAQUE_ALIAS_NAMES = frozenset({"Array", "ArrayLike", "Source"})


def format_value(value: object) -> str:
    """Return `repr(value)`, with double quotes around a string."""
    return json.dumps(value) if isinstance(value, str) else repr(value)


def format_type(annotation: Any) -> str:
    """Return `annotation` without module names. A `Literal` is shown as a union of its values."""
    if isinstance(annotation, TypeAliasType) and annotation.__name__ not in _OPAQUE_ALIAS_NAMES:
        return format_type(annotation.__value__)
    if annotation is None or annotation is NoneType:
        return "None"
    if annotation is Ellipsis:
        return "..."
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return " | ".join(map(format_value, arguments))
    if origin is Union:
        return " | ".join(map(format_type, arguments))
    if origin is not None:
        return f"{origin.__name__}[{', '.join(map(format_type, arguments))}]"
    return str(annotation.__name__)
