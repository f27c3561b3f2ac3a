"""The head record: the only mutable state of a model. Its encoded field names are a stored format."""

import contextlib
import itertools
import secrets
from collections.abc import Collection, Iterable
from typing import Self

import msgspec

from neurond_models.errors import DamagedVersionError

FORMAT_VERSION = 1
# Replaces the lease ID of a hidden version that is marked for deletion. Any process may delete its file.
NO_LEASE = ""
REPAIR_HINT = "run 'neurond check --repair' to rebuild it"
_MAX_ALIAS_HISTORY_LENGTH = 20
_MAX_REQUEST_KEY_COUNT = 16


class Alias(msgspec.Struct, omit_defaults=True):
    version: int
    previous_version: int | None = msgspec.field(default=None, name="previous")
    # The targets before `previous_version`, newest first.
    earlier_versions: tuple[int, ...] = msgspec.field(default=(), name="earlier")

    @classmethod
    def from_targets(cls, targets: Iterable[int]) -> Self:
        """Return the alias whose targets, newest first, are `targets` without consecutive duplicates."""
        version, *history = (target for target, _ in itertools.groupby(targets))
        return cls(version, history[0] if history else None, tuple(history[1:_MAX_ALIAS_HISTORY_LENGTH]))

    @property
    def targets(self) -> list[int]:
        """The current target, and then the targets to which successive rollbacks return."""
        if self.previous_version is None:
            return [self.version]
        return [self.version, self.previous_version, *self.earlier_versions]


class HeadRecord(msgspec.Struct):
    format_version: int = msgspec.field(default=FORMAT_VERSION, name="format")
    # Random, and set once. It distinguishes this model from a model with the same name in another store.
    model_id: str = msgspec.field(default="", name="origin")
    # Incremented by every change, so that a record never repeats and equal bytes imply that nothing has changed.
    revision: int = 0
    # The version number that the next publication reserves.
    next_version: int = msgspec.field(default=1, name="next")
    aliases: dict[str, Alias] = {}
    # Versions that are being written or deleted, with the writer's lease ID or `NO_LEASE`. Readers ignore them.
    hidden_versions: dict[int, str] = msgspec.field(default_factory=dict, name="hidden")
    # Versions whose publication was aborted. They never become visible, even if a paused writer stores the file later.
    aborted_versions: set[int] = msgspec.field(default_factory=set, name="void")
    # Incremented by every deletion, so that a server knows when to check that its cached versions still exist.
    deletion_count: int = msgspec.field(default=0, name="deletions")
    # The versions of the latest imports by request key, oldest first, so that a retry adds no second version.
    versions_by_request_key: dict[str, int] | msgspec.UnsetType = msgspec.field(default=msgspec.UNSET, name="imports")

    @classmethod
    def create(cls) -> Self:
        """Return the record of a new model."""
        return cls(model_id=secrets.token_hex(8))

    def is_successor_of(self, previous: HeadRecord) -> bool:
        """Return whether this record continues the history of `previous`.

        False means that the store was emptied, restored or replaced, so a version number may now name another file.
        """
        return previous.model_id in ("", self.model_id) and self.revision >= previous.revision

    def is_visible(self, version: int) -> bool:
        """Return whether readers may use `version`, provided that its file exists."""
        return (
            version < self.next_version and version not in self.hidden_versions and version not in self.aborted_versions
        )

    def abort_version(self, version: int) -> None:
        """Prevent `version` from being committed, if its publication is still in progress."""
        if self.hidden_versions.get(version, NO_LEASE) != NO_LEASE:
            self.hidden_versions[version] = NO_LEASE
            self.aborted_versions.add(version)

    def get_request_version(self, request_key: str) -> int | None:
        return (self.versions_by_request_key or {}).get(request_key)

    def record_request(self, request_key: str, version: int) -> None:
        entries = [*(self.versions_by_request_key or {}).items(), (request_key, version)]
        self.versions_by_request_key = dict(entries[-_MAX_REQUEST_KEY_COUNT:])

    def get_alias_target(self, alias: str) -> int | None:
        """Return the version that `alias` points at, or None if the alias does not exist."""
        return self.aliases[alias].version if alias in self.aliases else None

    def set_alias(self, alias: str, version: int) -> None:
        old_targets = self.aliases[alias].targets if alias in self.aliases else []
        self.aliases[alias] = Alias.from_targets([version, *old_targets])

    def remove_from_alias_histories(self, versions: Collection[int]) -> None:
        """Make rollbacks skip `versions`, which must not be the current target of any alias."""
        for name, alias in self.aliases.items():
            self.aliases[name] = Alias.from_targets(target for target in alias.targets if target not in versions)

    def list_aliases(self, version: int) -> list[str]:
        """Return the sorted names of the aliases that point at `version`."""
        return sorted(name for name, alias in self.aliases.items() if alias.version == version)


class _RecordFormat(msgspec.Struct):
    format: int = FORMAT_VERSION


def check_head_format(content: bytes, model_name: str) -> None:
    """Raise `DamagedVersionError` if a later release wrote the record. Its other fields may have any form."""
    with contextlib.suppress(msgspec.DecodeError, UnicodeDecodeError):
        format_version = msgspec.json.decode(content, type=_RecordFormat).format
        if format_version > FORMAT_VERSION:
            raise DamagedVersionError(
                f"{model_name!r} is stored in format {format_version}, but this release reads format {FORMAT_VERSION}"
            )


def decode_head(content: bytes, model_name: str) -> HeadRecord:
    check_head_format(content, model_name)
    try:
        return msgspec.json.decode(content, type=HeadRecord)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DamagedVersionError(f"the head record of {model_name!r} is corrupt ({error}); {REPAIR_HINT}") from None
