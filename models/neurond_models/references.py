"""Validation of model and alias names, and parsing of model references. Only valid names reach a storage key."""

import re
from typing import NamedTuple

from neurond_models.errors import InvalidArgumentError

LIVE_ALIAS = "live"
_MAX_NAME_BYTES = 200
_NAME_PATTERN = re.compile(r"\w[\w.-]*")
_REFERENCE_PATTERN = re.compile(r"(?P<name>[^:@]*)(:(?P<version>[0-9]{1,9})|@(?P<alias>.*))?", re.DOTALL)


class Reference(NamedTuple):
    """A parsed model reference: "name:3" sets `version`, "name@alias" sets `alias`, and "name" means "name@live"."""

    name: str
    version: int | None
    alias: str | None


def is_valid_name(name: str) -> bool:
    return bool(_NAME_PATTERN.fullmatch(name)) and len(name.encode()) <= _MAX_NAME_BYTES


def check_name(name: str, field: str = "name") -> str:
    """Return `name`, or raise an InvalidArgumentError that refers to it as `field`."""
    if not is_valid_name(name):
        raise InvalidArgumentError(
            f"{field} must contain only letters, digits, '_', '-' and '.', must not start with '-' or '.', and must "
            f"be at most {_MAX_NAME_BYTES} bytes long; got {name!r:.250}"
        )
    return name


def parse_reference(text: str) -> Reference:
    match = _REFERENCE_PATTERN.fullmatch(text)
    if match is None:
        raise InvalidArgumentError(f"a model reference must be 'name', 'name:3' or 'name@alias', not {text!r:.250}")
    name = check_name(match["name"], "the model name")
    version = None if match["version"] is None else int(match["version"])
    alias = None if match["alias"] is None else check_name(match["alias"], "the alias")
    return Reference(name, version, alias)
