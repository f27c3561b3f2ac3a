"""Renders settings.md from the fields of `Settings`."""

from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

from msgspec import Meta
from msgspec.structs import FieldInfo, fields

from neurond_server.settings import Settings, format_flag, format_variable_name

from .docstrings import split_default
from .markdown import format_code, format_table

_INTRODUCTION = """\
# Server settings

These are the options of `neurond serve`. Each has a flag and an environment variable, and the flag takes precedence.
An empty variable is ignored. A boolean variable is `true`, `false`, `1` or `0`.
See [Deployment](../guides/deployment.md) for examples, and [Limits](limits.md) for the limits that are fixed.

`NEUROND_TOKEN` and `NEUROND_PREDICT_TOKEN` have no flag, so that a token never appears in the process list.

The available memory and CPU cores are those of the machine, or the cgroup limits of a container if lower.\
"""
_TYPE_NAMES = frozendict({bool: "boolean", int: "integer", float: "number", str: "text", tuple[str, ...]: "list"})


def render_blocks() -> Iterator[str]:
    yield _INTRODUCTION
    header = ["Flag", "Environment variable", "Type and range", "Default", "Description"]
    yield format_table(header, map(_build_setting_row, fields(Settings)))


def _build_setting_row(field: FieldInfo) -> list[str]:
    value_type, metadata = get_args(field.type)
    description, stated_default = split_default(metadata.description)
    flags = [format_flag(field.name)]
    if field.default is True:
        flags.append(format_flag(f"no_{field.name}"))
    return [
        ", ".join(map(format_code, flags)),
        format_code(format_variable_name(field.name)),
        _describe_type(value_type, metadata),
        (metadata.extra or {}).get("default_description") or stated_default or _format_default(field.default),
        description,
    ]


def _describe_type(value_type: Any, metadata: Meta) -> str:
    if get_origin(value_type) is Literal:
        return ", ".join(map(format_code, get_args(value_type)))
    bounds = {"greater than": metadata.gt, "at least": metadata.ge, "less than": metadata.lt, "at most": metadata.le}
    constraints = [f"{relation} {bound:,.10g}" for relation, bound in bounds.items() if bound is not None]
    return ", ".join([_TYPE_NAMES[value_type], *constraints])


def _format_default(default: object) -> str:
    if isinstance(default, bool):
        return format_code(str(default).lower())
    return "none" if default in ("", ()) else format_code(default)
