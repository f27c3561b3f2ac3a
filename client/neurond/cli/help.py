"""click classes that reject repeated options, and whose help has sections and ends with examples."""

import inspect
from collections import Counter
from typing import Any

import click

_DEFAULT_SECTION = "Options"
_MAX_SHORT_HELP_LENGTH = 90


class SectionedOption(click.Option):
    """An option that is listed under the heading `section`."""

    def __init__(self, *declarations: Any, section: str, **settings: Any) -> None:
        super().__init__(*declarations, **settings)
        self.section = section


def build_repetition_error(context: click.Context, parameter: click.Parameter, count: int) -> click.UsageError:
    flags = "/".join([*parameter.opts, *parameter.secondary_opts])
    return click.UsageError(f"{flags} takes 1 value, but was passed {count} times.", context)


def _is_repeatable(parameter: click.Parameter) -> bool:
    """Return whether repeating `parameter` loses no value: it accumulates, or is a flag without a negation."""
    is_flag = isinstance(parameter, click.Option) and parameter.is_flag
    return parameter.multiple or (is_flag and not parameter.secondary_opts)


class SectionedCommand(click.Command):
    """A command whose docstring lines after "Examples:" are printed last, without rewrapping."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        description, _, examples = inspect.cleandoc(settings["help"]).partition("\nExamples:\n")
        settings["help"] = description
        super().__init__(*arguments, **settings)
        self.examples = examples

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Reject a repeated option that takes 1 value, of which click would keep only the last."""
        if not ctx.resilient_parsing:
            _, _, parameters = self.make_parser(ctx).parse_args(list(args))
            for parameter, count in Counter(parameters).items():
                if count > 1 and not _is_repeatable(parameter):
                    raise build_repetition_error(ctx, parameter, count)
        return super().parse_args(ctx, args)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        records_by_section: dict[str, list[tuple[str, str]]] = {_DEFAULT_SECTION: []}
        for parameter in self.get_params(ctx):
            record = parameter.get_help_record(ctx) if isinstance(parameter, click.Option) else None
            if record:
                section = parameter.section if isinstance(parameter, SectionedOption) else _DEFAULT_SECTION
                records_by_section.setdefault(section, []).append(record)
        for section, records in records_by_section.items():
            with formatter.section(section):
                formatter.write_dl(records)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"\nExamples:\n{self.examples}\n")


class SectionedGroup(SectionedCommand, click.Group):
    """A group that lists its commands under headings, in the order in which they were added."""

    def __init__(self, *arguments: Any, **settings: Any) -> None:
        super().__init__(*arguments, **settings)
        self.commands_by_section: dict[str, tuple[click.Command, ...]] = {}

    def add_section(self, section: str, *commands: click.Command) -> None:
        self.commands_by_section[section] = commands
        for command in commands:
            self.add_command(command)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for section, commands in self.commands_by_section.items():
            # Names are padded so that the descriptions align across sections.
            records = [(f"{item.name:<10}", item.get_short_help_str(_MAX_SHORT_HELP_LENGTH)) for item in commands]
            with formatter.section(section):
                formatter.write_dl(records)
        super().format_options(ctx, formatter)
