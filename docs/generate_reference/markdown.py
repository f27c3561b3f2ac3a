"""Formats GitHub Flavored Markdown."""

import re
from collections.abc import Iterable, Sequence

_CODE_SPAN_PATTERN = re.compile(r"(`[^`]*`)")


def format_code(text: object) -> str:
    return f"`{text}`"


def format_code_block(language: str, code: str) -> str:
    return f"```{language}\n{code}\n```"


def format_heading_link(label: str, heading: str, page: str = "") -> str:
    """Return a link to `heading` in `page`, which defaults to the current page."""
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{label}]({page}#{anchor})"


def format_paragraphs(text: str) -> str:
    """Return plain text with 1 line per paragraph, and with "<" and "*" escaped outside code spans."""
    paragraphs = (" ".join(paragraph.split()) for paragraph in re.split(r"\n\s*\n", text.strip()))
    parts = _CODE_SPAN_PATTERN.split("\n\n".join(paragraphs))
    return "".join(part if part.startswith("`") else re.sub(r"[<*]", r"\\\g<0>", part) for part in parts)


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table, or "" if `rows` is empty."""
    lines = [_format_row(row) for row in rows]
    if not lines:
        return ""
    return "\n".join([_format_row(header), "|---" * len(header) + "|", *lines])


def _format_row(cells: Sequence[str]) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|").replace("\n\n", " ") for cell in cells) + " |"
