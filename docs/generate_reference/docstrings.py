"""Parses Google-style docstrings and help texts."""

import inspect
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass

from .markdown import format_paragraphs

_SECTION_PATTERN = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n", re.MULTILINE)
_ENTRY_PATTERN = re.compile(r"^(\*{0,2}\w+): ", re.MULTILINE)


@dataclass(frozen=True)
class Docstring:
    """A parsed docstring.

    Attributes:
        description: The text before the first section, as Markdown.
        sections: The dedented text of each section, by title, such as "Args".
    """

    description: str
    sections: Mapping[str, str]

    @property
    def summary(self) -> str:
        """The first sentence of `description`."""
        return re.split(r"(?<=\.)\s", self.description)[0]

    def parse_entries(self, title: str) -> dict[str, str]:
        """Return the Markdown of each "name: text" entry of the section `title`, or {} if it is absent."""
        _, *parts = _ENTRY_PATTERN.split(self.sections.get(title, ""))
        return {name: format_paragraphs(text) for name, text in zip(parts[::2], parts[1::2], strict=True)}


def parse_docstring(documented: object) -> Docstring:
    """Return the parsed docstring of a class, function or property."""
    description, *parts = _SECTION_PATTERN.split(inspect.cleandoc(documented.__doc__ or ""))
    sections = {title: textwrap.dedent(text) for title, text in zip(parts[::2], parts[1::2], strict=True)}
    return Docstring(format_paragraphs(description), sections)


def split_default(help_text: str) -> tuple[str, str]:
    """Split "Description. Default: value." into ("Description.", "value"). The value is "" if none is stated."""
    description, _, default = format_paragraphs(help_text).partition(" Default: ")
    return description, default.removesuffix(".")
