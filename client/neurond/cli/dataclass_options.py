"""Options that are generated from dataclass fields: the hyperparameters of each `Spec`, and `Spelling`."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import Field, fields
from typing import Any, Literal, get_args, get_origin

import click

from neurond.cli.help import SectionedOption
from neurond.cli.options import CommandFunction, Decorator, add_option_group, split_list
from neurond.readers.options import Spelling
from neurond_models.specs import KINDS, Label, Spec, get_option_types

_METAVARS = {int: "INTEGER", float: "FLOAT", str: "TEXT", tuple: "N,N,...", Mapping: "LABEL=FLOAT,..."}
_SPELLING_SECTION = "File format (default: detected from the file)"


class _UnionType(click.ParamType[Any]):
    """Parses text as the first matching member of a union type. Validation is left to the dataclass."""

    name = "value"

    def __init__(self, annotations: Sequence[Any]) -> None:
        literals: list[str] = []
        value_types = []
        for annotation in annotations:
            if get_origin(annotation) is Literal:
                literals += get_args(annotation)
            else:
                value_types.append(get_origin(annotation) or annotation)
        self._literals = list(dict.fromkeys(literals))
        self._value_types = list(dict.fromkeys(value_types))

    def get_metavar(self, param: click.Parameter, ctx: click.Context) -> str:
        return "|".join([*self._literals, *(_METAVARS[value_type] for value_type in self._value_types)])

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value in self._literals:
            return value
        for value_type in self._value_types:
            with suppress(ValueError):
                return _parse_value(value_type, value)
        return value

    def shell_complete(self, ctx: click.Context, param: click.Parameter, incomplete: str) -> list[Any]:
        return click.Choice(self._literals).shell_complete(ctx, param, incomplete)


def _parse_value(value_type: Any, text: str) -> Any:
    if value_type is tuple:
        if text in ("0", "none"):
            return ()
        return tuple(int(size) for size in re.split("[,x]", text))
    if value_type is Mapping:
        pairs = [item.rsplit("=", 1) for item in split_list(text)]
        weights: dict[str, float] = {}
        for label, weight in pairs:
            if label in weights:
                raise click.BadParameter(f"{label!r} has 2 values, {weights[label]:g} and {weight}.")
            weights[label] = float(weight)
        return weights
    return value_type(text)


def format_flag(field_name: str) -> str:
    return "--" + field_name.replace("_", "-")


def _build_field_option(declarations: Sequence[Field[Any]], section: str, help_suffix: str = "") -> Decorator:
    """Return 1 option for fields that share a name. It accepts the types of all of them, and defaults to None."""
    name = declarations[0].name
    flag = format_flag(name)
    annotations = [annotation for field in declarations for annotation in get_option_types(field)]
    settings: dict[str, Any] = {
        "cls": SectionedOption,
        "section": section,
        "help": declarations[0].metadata["help"] + help_suffix,
    }
    if Label in annotations:
        return click.option(flag, metavar="LABEL", **settings)  # The server matches the text with a class.
    if bool in annotations:
        return click.option(f"{flag}/{format_flag(f'no_{name}')}", default=None, **settings)
    if annotations[0] == tuple[str, ...]:
        return click.option(flag, metavar="COLUMN,...", multiple=True, callback=_split_names, **settings)
    if get_origin(annotations[0]) is Sequence:
        return click.option(flag, multiple=True, **settings)
    return click.option(flag, type=_UnionType(annotations), **settings)


def _split_names(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> list[str] | None:
    return [name for value in values for name in split_list(value)] or None


def add_spelling_options(command: CommandFunction) -> CommandFunction:
    """Add an option for each field of `Spelling`. The command receives the parameter `spelling`."""
    return add_option_group(
        command,
        [_build_field_option([field], _SPELLING_SECTION) for field in fields(Spelling)],
        option_names=[field.name for field in fields(Spelling)],
        parameter_name="spelling",
        factory=_build_spelling,
    )


def _build_spelling(missing: Sequence[str], **values: Any) -> Spelling:
    # click passes () for a repeatable option that is absent.
    return Spelling(missing=missing or None, **values)


def build_hyperparameter_options(section: str) -> Decorator:
    """Return a decorator that adds an option for each spec field, under the heading `section`.

    The command receives the parameter `hyperparameters`, a dict of the options that were passed.
    """
    fields_by_name = _index_spec_fields()
    options = [
        _build_field_option(list(fields_by_kind.values()), section, _describe_kinds(list(fields_by_kind)))
        for fields_by_kind in fields_by_name.values()
    ]

    def add_options(command: CommandFunction) -> CommandFunction:
        return add_option_group(
            command, options, option_names=list(fields_by_name), parameter_name="hyperparameters", factory=_drop_unset
        )

    return add_options


def _drop_unset(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _describe_kinds(kinds: Sequence[str]) -> str:
    """Return the help suffix for an option of these kinds."""
    other_kinds = [kind for kind in KINDS if kind not in kinds]
    if not other_kinds:
        return ""
    if len(other_kinds) < len(kinds):
        return f" [kinds: all except {', '.join(other_kinds)}]"
    return f" [kinds: {', '.join(kinds)}]"


def _index_spec_fields() -> dict[str, dict[str, Field[Any]]]:
    """Return the fields of all specs, by field name and then by kind."""
    fields_by_name: dict[str, dict[str, Field[Any]]] = {}
    for kind, spec_type in KINDS.items():
        for field in fields(spec_type):
            fields_by_name.setdefault(field.name, {})[kind] = field
    return fields_by_name


def build_spec(kind: str, hyperparameters: Mapping[str, Any]) -> Spec:
    """Return the spec of `kind`. Raise `click.UsageError` for a hyperparameter that belongs to other kinds only."""
    fields_by_name = _index_spec_fields()
    for name in hyperparameters:
        if kind not in fields_by_name[name]:
            supported_kinds = " or ".join(fields_by_name[name])
            raise click.UsageError(f"{format_flag(name)} requires --kind {supported_kinds}, but the kind is {kind}.")
    return KINDS[kind](**hyperparameters)
