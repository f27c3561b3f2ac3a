"""Suggestions for mistyped names."""

from collections.abc import Iterable
lazy import difflib


def format_suggestion(name: str, names: Iterable[str]) -> str:
    """Return a suffix for an error message that suggests the closest of `names`, or "" if none is close to `name`."""
    candidates = {candidate.casefold(): candidate for candidate in names}
    matches = difflib.get_close_matches(name.casefold(), candidates, n=1)
    return f". Did you mean {candidates[matches[0]]!r}?" if matches else ""
