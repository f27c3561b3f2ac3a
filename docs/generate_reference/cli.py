"""Renders cli.md from the click commands."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence

import click

from neurond.cli import neurond as root_group
from neurond.cli.help import SectionedCommand, SectionedOption

from .docstrings import split_default
from .markdown import format_code, format_code_block, format_heading_link, format_paragraphs, format_table

_INTRODUCTION = """\
# Command line reference

The [command line guide](../guides/command-line.md) covers output formats and exit statuses. `neurond COMMAND --help`
prints the options of 1 command, and `neurond --version` prints the version."""
_SHARED_OPTIONS_INTRODUCTION = """\
Each command above lists the groups that it accepts, with their defaults. The range and the default of a
hyperparameter depend on the kind of network: see [Specs](specs.md)."""
_MAX_SUMMARY_LENGTH = 120


def render_blocks() -> Iterator[str]:
    headings_by_table = _collect_shared_tables()
    yield _INTRODUCTION
    yield format_paragraphs(root_group.help or "")
    yield format_table(
        ["Command", "Summary"],
        (
            [format_heading_link(f"`{name}`", f"neurond {name}"), command.get_short_help_str(_MAX_SUMMARY_LENGTH)]
            for name, command in root_group.commands.items()
        ),
    )
    for section, commands in root_group.commands_by_section.items():
        yield f"## {section}"
        for command in commands:
            yield from _render_command(command, headings_by_table)

    yield "## Shared options"
    yield _SHARED_OPTIONS_INTRODUCTION
    for table, heading in headings_by_table.items():
        yield f"### {heading}"
        yield table


def _render_command(command: click.Command, headings_by_table: Mapping[str, str]) -> Iterator[str]:
    yield f"### neurond {command.name}"
    usage = command.collect_usage_pieces(click.Context(command))
    yield format_code_block("text", " ".join([f"neurond {command.name}", *usage]))
    yield format_paragraphs(command.help or "")
    if command.name == "serve":
        yield "Its options are the [server settings](settings.md)."

    options_by_section = _group_options(command)
    yield _format_option_table(options_by_section.pop("", []))
    if options_by_section:
        yield "Shared options:"
        yield "\n".join(
            f"- {format_heading_link(section, headings_by_table[_format_option_table(options)])}"
            for section, options in options_by_section.items()
        )
    if isinstance(command, SectionedCommand) and command.examples:
        yield format_code_block("sh", textwrap.dedent(command.examples).strip())


def _group_options(command: click.Command) -> dict[str, list[click.Option]]:
    """Return the visible options by help section. The key of the command's own options is ""."""
    options_by_section: dict[str, list[click.Option]] = {}
    for parameter in command.params:
        if isinstance(parameter, click.Option) and not parameter.hidden:
            section = parameter.section if isinstance(parameter, SectionedOption) else ""
            options_by_section.setdefault(section, []).append(parameter)
    return options_by_section


def _collect_shared_tables() -> dict[str, str]:
    """Return the heading of each distinct option table of a named help section, by the Markdown of the table."""
    headings_by_table: dict[str, str] = {}
    for command in root_group.commands.values():
        for section, options in _group_options(command).items():
            if section:
                headings_by_table.setdefault(_format_option_table(options), section.partition(" (")[0])
    return headings_by_table


def _format_option_table(options: Sequence[click.Option]) -> str:
    rows = [_build_option_row(option) for option in options]
    header = ["Option and type", "Description", "Default"]
    # The title of a shared section states the default of all its options.
    column_count = len(header) if any(row[-1] for row in rows) else len(header) - 1
    return format_table(header[:column_count], (row[:column_count] for row in rows))


def _build_option_row(option: click.Option) -> list[str]:
    description, default = split_default(option.help or "")
    if option.required:
        default = "required"
    elif option.is_flag and not option.secondary_opts:
        default = "off"
    declaration = ", ".join([*option.opts, *option.secondary_opts])
    if not option.is_flag:
        metavar = option.make_metavar(click.Context(root_group))
        declaration += f" {metavar.removesuffix(' RANGE')}"
    return [format_code(declaration), " ".join([description, *_describe_constraints(option)]), default]


def _describe_constraints(option: click.Option) -> Iterator[str]:
    if isinstance(option.type, click.IntRange | click.FloatRange):
        if option.type.min is not None:
            yield f"{'Greater than' if option.type.min_open else 'At least'} {option.type.min}."
        if option.type.max is not None:
            yield f"{'Less than' if option.type.max_open else 'At most'} {option.type.max}."
    if option.multiple:
        yield "Repeatable."
