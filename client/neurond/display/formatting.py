"""`Section`, a titled table that terminals, reports and notebooks all render, and the text of its cells."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from neurond_models.scalars import format_label as format_label


@dataclass(frozen=True)
class Section:
    """A table with a title. `description` is shown between the two, and `header` may be empty."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    description: Sequence[str] = ()


def escape_control_characters(text: str) -> str:
    """Return `text` with control characters as escape sequences. Terminals interpret them, and XML forbids them."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def format_cell(value: Any) -> str:
    """Return a table cell as text. A float gets about 4 digits, and an exponent only if it is very large or small."""
    if value is None:
        return ""
    if not isinstance(value, float) or not math.isfinite(value):
        return format_label(value)
    if 1000 <= abs(value) < 1e12:
        return f"{value:,.0f}"
    if value == 0 or 0.001 <= abs(value) < 10:
        return f"{value:.4f}"
    return f"{value:.4g}"


def format_count(count: int, noun: str) -> str:
    """Return text such as "1 row" or "1,200 rows"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
