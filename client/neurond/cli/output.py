"""Prints results to standard output, as tables or JSON, and diagnostics to standard error."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import click
lazy import msgspec

from neurond.display import summary
from neurond.display.formatting import Section, escape_control_characters, format_cell
from neurond_models.cell_issues import CellIssues, format_warnings
from neurond_models.errors import InvalidDataError, NeurondError
from neurond_models.specs import Spec
lazy from neurond.results import Model

_NOT_PROMOTED_EXIT_CODE = 3
_SECTION_INDENT = "  "


def print_stderr(message: str) -> None:
    click.echo(escape_control_characters(message), err=True)


def format_error(error: NeurondError) -> str:
    """Return the message of `error`, with rows numbered from 1 as data rows of a file."""
    if isinstance(error, InvalidDataError) and error.cell_issues is not None:
        return str(InvalidDataError.from_issues(error.cell_issues, error.message_prefix, file_rows=True))
    return str(error)


def print_warnings(cell_issues: CellIssues | None, warnings: Sequence[str] = ()) -> None:
    """Print a result's warnings, with rows numbered from 1 as data rows of a file.

    `warnings` ends with the text of `cell_issues`. Only the entries before that are printed from it.
    """
    cell_warnings = format_warnings(cell_issues, file_rows=True)
    dataset_warnings = warnings[: len(warnings) - len(cell_warnings)]
    for warning in (*dataset_warnings, *cell_warnings):
        print_stderr(f"Warning: {warning}")


def print_model(model: Model, as_json: bool) -> None:
    if as_json:
        print_json(model)
    else:
        print_sections(summary.build_model_sections(model))


def print_trained_model(model: Model, as_json: bool, *, promotion_requested: bool) -> None:
    """Print the version that a job created, and exit with status 3 if a requested promotion did not happen."""
    print_model(model, as_json)
    comparison = model.comparison
    if comparison:
        print_stderr(
            f"Validation {comparison.metric} (lower is better): {comparison.candidate:.4g} for {model.reference}, "
            f"{comparison.live:.4g} for {model.name}:{comparison.live_version}."
        )
    if promotion_requested and not model.promoted:
        print_stderr(f"{model.reference} was saved, but not promoted to the live version.")
        click.get_current_context().exit(_NOT_PROMOTED_EXIT_CODE)


def print_sections(sections: Iterable[Section]) -> None:
    for index, section in enumerate(sections):
        if index > 0:
            click.echo()
        click.secho(escape_control_characters(section.title), bold=True)
        for line in section.description:
            click.echo(_SECTION_INDENT + escape_control_characters(line))
        print_table(section.header, section.rows, indent=_SECTION_INDENT)


def print_table(header: Sequence[str], rows: Sequence[Sequence[Any]], indent: str = "") -> None:
    """Print aligned columns. A column that contains a number is right-aligned."""
    all_rows = [header, *rows] if header else rows
    padded_columns = [_pad_column(column) for column in zip(*all_rows, strict=True)]
    for index, cells in enumerate(zip(*padded_columns, strict=True)):
        line = indent + "  ".join(cells).rstrip()
        if header and index == 0:
            click.secho(line, dim=True)
        else:
            click.echo(line)


def _pad_column(values: Sequence[Any]) -> list[str]:
    is_numeric = any(type(value) in (int, float) for value in values)
    texts = [escape_control_characters(format_cell(value)) for value in values]
    column_width = max(map(_compute_display_width, texts))
    padded_texts = []
    for text in texts:
        padding = " " * (column_width - _compute_display_width(text))
        padded_texts.append(padding + text if is_numeric else text + padding)
    return padded_texts


def _compute_display_width(text: str) -> int:
    """Return the number of terminal columns: 0 for a combining mark, 2 for a wide character and 1 for any other."""
    if text.isascii():
        return len(text)
    width = 0
    for character in text:
        if not unicodedata.combining(character):
            width += 2 if unicodedata.east_asian_width(character) in ("W", "F") else 1
    return width


def print_json(value: Any) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(_to_builtins(value)), indent=2))


def print_result(as_json: bool, json_value: Mapping[str, Any], message: str) -> None:
    """Print `json_value` if `as_json` is true, and otherwise `message`."""
    if as_json:
        print_json(json_value)
    else:
        click.echo(escape_control_characters(message))


def _to_builtins(value: Any) -> Any:
    """Return `value` as nested dicts, lists and scalars."""
    if isinstance(value, Spec):
        return {"kind": value.kind, **_to_builtins(value.get_set_options())}
    if isinstance(value, NeurondError):
        return {"reason": value.reason, "message": str(value)}
    if is_dataclass(value):
        return {field.name: _to_builtins(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {key: _to_builtins(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_to_builtins(item) for item in value]
    if hasattr(value, "tolist"):  # a NumPy array or scalar, detected without importing NumPy
        return value.tolist()
    return value
