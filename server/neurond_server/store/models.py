"""The models in a backend: their numbered versions and their aliases.

Every change takes effect in one compare-and-swap of the model's head record. A version's files are written or deleted
only while the head record hides its number, so a crash at any point leaves either the complete change or none of it.
A lease only decides when to abort a publication. The abort is also a compare-and-swap, so a writer that was only paused
cannot commit afterward.
"""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator

import msgspec

from neurond_models.errors import DamagedVersionError, FailedPreconditionError, NotFoundError, StorageError
from neurond_models.references import LIVE_ALIAS, Reference, check_name, is_valid_name
from neurond_models.results import Summary
from neurond_server.store.backend import Backend
from neurond_server.store.head import NO_LEASE, REPAIR_HINT, Alias, HeadRecord, decode_head
lazy from neurond_models.version_file import read_summary
lazy from neurond_models.versions.version import Version

_VERSION_FILE_SUFFIX = ".safetensors"
_REPLAY_FILE_SUFFIX = ".replay"
# A safetensors file starts with the length of its header, which that library limits to 100 MB.
_HEADER_LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 10**8
# Larger version files are loaded 1 at a time, because a load needs several times the size of the file.
_MAX_CONCURRENTLY_LOADED_FILE_BYTES = 2**21

type _VersionVerifier = Callable[[str, int], object]


class DuplicateRequestError(Exception):
    def __init__(self, version: int) -> None:
        super().__init__(f"the request has already published version {version}")
        self.version = version


class ModelStore:
    """Every method blocks on the backend. A `version` parameter is a version number."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.map_concurrently = backend.map_concurrently
        self._large_file_lock = threading.Lock()

    def list_model_names(self) -> list[str]:
        """Return the sorted model names. They include deleted models, which have no versions."""
        return sorted(filter(is_valid_name, self._backend.list_names("models")))

    def read_head_bytes(self, model_name: str) -> bytes | None:
        """Return the encoded head record, or None if there is none. Every change to the model changes these bytes."""
        return self._backend.get(_build_head_key(model_name))

    def read_head(self, model_name: str) -> HeadRecord:
        """Return the head record, which is empty for a model that does not exist."""
        content = self.read_head_bytes(check_name(model_name))
        return HeadRecord() if content is None else decode_head(content, model_name)

    def list_versions(self, model_name: str, head: HeadRecord) -> list[int]:
        """Return the visible versions in ascending order."""
        return list(filter(head.is_visible, self.list_stored_versions(model_name)))

    def list_stored_versions(self, model_name: str) -> list[int]:
        """Return the versions that have a file, visible or not, in ascending order."""
        file_names = self._backend.list_names(f"models/{model_name}")
        stems = (file_name.removesuffix(_VERSION_FILE_SUFFIX) for file_name in file_names)
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def require_versions(self, model_name: str, head: HeadRecord) -> list[int]:
        """Return the visible versions in ascending order, or raise `NotFoundError` if there are none."""
        versions = self.list_versions(model_name, head)
        if not versions:
            self._check_head_not_lost(model_name)
            raise NotFoundError.from_model_name(model_name)
        return versions

    def has_version(self, model_name: str, version: int, head: HeadRecord) -> bool:
        if not head.is_visible(version):
            return False
        return self._backend.get(_build_version_key(model_name, version), max_bytes=1) is not None

    def resolve_version(self, reference: Reference, head: HeadRecord | None = None) -> int:
        """Return the version that `reference` names according to `head`, by default the current head record."""
        model_name, version, alias = reference
        head = head or self.read_head(model_name)
        if version is None:
            alias = alias or LIVE_ALIAS
            if target_version := head.get_alias_target(alias):
                return target_version
            missing_item = f"alias {alias!r}"
        else:
            if self.has_version(model_name, version, head):
                return version
            missing_item = f"version {version}"
        newest_version = self.require_versions(model_name, head)[-1]
        raise NotFoundError(
            f"{model_name!r} has no {missing_item}; its newest version is {model_name}:{newest_version}"
        )

    def read_version_bytes(self, model_name: str, version: int, max_bytes: int | None = None) -> bytes:
        """Return the content of a version file, truncated to `max_bytes`."""
        content = self._backend.get(_build_version_key(model_name, version), max_bytes)
        if content is None:
            raise NotFoundError(f"{model_name!r} has no version {version}")
        return content

    def read_replay_bytes(self, model_name: str, version: int) -> bytes | None:
        """Return the replay sample of a version, or None if it has none. It holds training rows: never serve it."""
        return self._backend.get(_build_replay_key(model_name, version))

    def load_version(self, model_name: str, version: int, *, with_network: bool = False) -> Version:
        """Return a version whose checksum is verified. `with_network` also builds its network."""
        with prefix_version_errors(f"{model_name}:{version}"), contextlib.ExitStack() as locks:
            content = self.read_version_bytes(model_name, version, _MAX_CONCURRENTLY_LOADED_FILE_BYTES)
            if len(content) == _MAX_CONCURRENTLY_LOADED_FILE_BYTES:
                del content
                locks.enter_context(self._large_file_lock)
                content = self.read_version_bytes(model_name, version)
            loaded_version = Version.from_bytes(content)
            if with_network:
                loaded_version.load_network()
            return loaded_version

    def read_version_summary(self, model_name: str, version: int) -> Summary:
        """Return the summary of a version. A small file is validated in full; of a large one, the header is read."""
        content = self.read_version_bytes(model_name, version, self._backend.small_read_bytes)
        with prefix_version_errors(f"{model_name}:{version}"):
            if len(content) < self._backend.small_read_bytes:
                return Version.from_bytes(content).summary
            header_length = int.from_bytes(content[:_HEADER_LENGTH_BYTES], "little")
            header_end = _HEADER_LENGTH_BYTES + min(header_length, _MAX_HEADER_BYTES)
            if header_end > len(content):
                content = self.read_version_bytes(model_name, version, header_end)
            return read_summary(content)

    def publish_version(
        self,
        model_name: str,
        content: bytes,
        should_promote: Callable[[int | None], bool],
        on_reserved: Callable[[int], None] = lambda version: None,
        replay_content: bytes | None = None,
        request_key: str = "",
    ) -> tuple[int, bool]:
        """Store a version file and its replay sample durably. Return its number and whether it was promoted to live.

        `should_promote` receives the version that is live at commit time. `on_reserved` receives the new version
        number before anything is visible. If either raises an exception, nothing is published. Raise
        `DuplicateRequestError` if a version was already published with a non-empty `request_key`.
        """

        def check_request_key(head: HeadRecord) -> None:
            existing_version = head.get_request_version(request_key)
            if existing_version and self.has_version(model_name, existing_version, head):
                raise DuplicateRequestError(existing_version)

        def reserve_version(head: HeadRecord) -> int:
            check_request_key(head)
            reserved_version = head.next_version
            head.hidden_versions[reserved_version] = lease_id
            head.next_version += 1
            return reserved_version

        def commit_version(head: HeadRecord) -> bool:
            if head.hidden_versions.pop(version, None) != lease_id:
                raise StorageError(
                    f"this server's lease on the store expired while it published {model_name}:{version}"
                )
            if request_key:
                check_request_key(head)  # The first attempt may have been in progress during the reservation.
                head.record_request(request_key, version)
            is_promoted = should_promote(head.get_alias_target(LIVE_ALIAS))
            if is_promoted:
                head.set_alias(LIVE_ALIAS, version)
            return is_promoted

        # A failure would discard the training, so it is worth waiting for a store that is throttled or unreachable.
        with self._backend.retry_for_lease_period():
            lease_id = self._backend.acquire_lease()
            self._delete_abandoned_versions(model_name)
            version = self._update_head(model_name, reserve_version)
            try:
                on_reserved(version)
                if not self._backend.compare_and_swap(_build_version_key(model_name, version), None, content):
                    # Unhide the existing file, or the abort below would delete it.
                    self._update_head(model_name, lambda head: head.hidden_versions.pop(version))
                    raise StorageError(
                        f"{model_name}:{version} already exists, so the model's head record was out of date"
                    )
                replay_key = _build_replay_key(model_name, version)
                if replay_content is not None and not self._backend.compare_and_swap(replay_key, None, replay_content):
                    raise StorageError(f"{replay_key} already exists, so the model's head record was out of date")
                return version, self._update_head(model_name, commit_version)
            except Exception:
                with contextlib.suppress(
                    OSError
                ):  # the version then stays hidden, and is deleted once this lease expires
                    self.abort_versions(model_name, {version})
                raise

    def abort_versions(self, model_name: str, versions: Collection[int]) -> None:
        """Abort those of `versions` that are not yet committed, and delete the files of those that are not visible."""

        def mark_aborted(head: HeadRecord) -> list[int]:
            for version in versions:
                head.abort_version(version)
            return [
                version for version in versions if version in head.hidden_versions or version in head.aborted_versions
            ]

        self._delete_version_files(model_name, self._update_head(model_name, mark_aborted))

    def set_alias(
        self, reference: Reference, alias: str, verify_target: _VersionVerifier | None = None
    ) -> tuple[int, int | None]:
        """Point `alias` at the version that `reference` names. Return its new target and its old target.

        `verify_target` receives the model name and the new target. If it raises an exception, nothing changes.
        """

        def update_alias(head: HeadRecord) -> tuple[int, int | None]:
            new_target = self.resolve_version(reference, head)
            if verify_target:
                verify_target(reference.name, new_target)
            old_target = head.get_alias_target(alias)
            head.set_alias(alias, new_target)
            return new_target, old_target

        return self._update_head(reference.name, update_alias)

    def roll_back_alias(
        self, model_name: str, alias: str, verify_target: _VersionVerifier | None = None
    ) -> tuple[int, int]:
        """Remove the current target from the history of `alias`. Return its new target and its old target."""

        def update_alias(head: HeadRecord) -> tuple[int, int]:
            old_target = self.resolve_version(Reference(model_name, None, alias), head)
            history = head.aliases[alias].targets[1:]
            if not history:
                raise FailedPreconditionError(f"{model_name}@{alias} has no previous target to roll back to")
            if verify_target:
                verify_target(model_name, history[0])
            head.aliases[alias] = Alias.from_targets(history)
            return history[0], old_target

        return self._update_head(model_name, update_alias)

    def remove_alias(self, model_name: str, alias: str) -> tuple[None, int]:
        """Remove `alias`. Return its new target, which is None, and its old target."""

        def update_alias(head: HeadRecord) -> tuple[None, int]:
            old_target = self.resolve_version(Reference(model_name, None, alias), head)
            del head.aliases[alias]
            return None, old_target

        return self._update_head(model_name, update_alias)

    def delete_version(self, reference: Reference) -> list[int]:
        """Delete a version that no alias points at. Return a list with its number."""

        def select_versions(head: HeadRecord) -> list[int]:
            version = self.resolve_version(reference, head)
            if alias_names := head.list_aliases(version):
                raise FailedPreconditionError(
                    f"{reference.name}:{version} is the target of {', '.join(map(repr, alias_names))}; "
                    "move or remove the alias first, or delete all versions"
                )
            return [version]

        return self._delete_versions(reference.name, select_versions)

    def prune_versions(self, model_name: str, keep_count: int) -> list[int]:
        """Delete all but the newest `keep_count` versions and each alias's current and previous target.

        Return the deleted versions.
        """

        def select_versions(head: HeadRecord) -> list[int]:
            protected_versions: set[int | None] = set()
            for alias in head.aliases.values():
                protected_versions |= {alias.version, alias.previous_version}
            versions = self.require_versions(model_name, head)
            old_versions = versions[:-keep_count] if keep_count else versions
            return [version for version in old_versions if version not in protected_versions]

        return self._delete_versions(model_name, select_versions)

    def delete_all_versions(self, model_name: str) -> list[int]:
        """Delete every version and alias of a model. Return the deleted versions."""

        def select_versions(head: HeadRecord) -> list[int]:
            head.aliases.clear()
            return self.require_versions(model_name, head)

        return self._delete_versions(model_name, select_versions)

    def replace_head(self, model_name: str, expected: bytes | None, head: HeadRecord) -> bool:
        """Store `head` as the next revision if the encoded record is still `expected`. Return whether it was stored."""
        head.revision += 1
        is_stored = self._backend.compare_and_swap(_build_head_key(model_name), expected, msgspec.json.encode(head))
        if is_stored:
            self._backend.notify_change(model_name)
        return is_stored

    def _delete_versions(self, model_name: str, select_versions: Callable[[HeadRecord], list[int]]) -> list[int]:
        def hide_versions(head: HeadRecord) -> list[int]:
            versions = select_versions(head)
            head.hidden_versions |= dict.fromkeys(versions, NO_LEASE)
            head.remove_from_alias_histories(versions)
            head.deletion_count += 1
            return versions

        self._delete_abandoned_versions(model_name)
        deleted_versions = self._update_head(model_name, hide_versions)
        self._delete_version_files(model_name, deleted_versions)
        return deleted_versions

    def _delete_abandoned_versions(self, model_name: str) -> None:
        """Clean up the publications and deletions that dead processes left incomplete."""
        hidden_versions = self.read_head(model_name).hidden_versions
        expired_lease_ids = {
            lease_id
            for lease_id in set(hidden_versions.values())
            if lease_id == NO_LEASE or not self._backend.is_lease_held(lease_id)
        }
        if expired_lease_ids:
            versions = {version for version, lease_id in hidden_versions.items() if lease_id in expired_lease_ids}
            with contextlib.suppress(PermissionError):  # the versions stay hidden, which blocks no other change
                self.abort_versions(model_name, versions)

    def _delete_version_files(self, model_name: str, deleted_versions: Collection[int]) -> None:
        """Delete the files of versions that are not visible, and then remove them from `hidden_versions`."""

        def remove_hidden_entries(head: HeadRecord) -> None:
            for version in deleted_versions:
                head.hidden_versions.pop(version, None)

        self._backend.delete(
            build_key(model_name, version)
            for version in deleted_versions
            for build_key in (_build_replay_key, _build_version_key)
        )
        self._update_head(model_name, remove_hidden_entries)

    def _update_head[T](self, model_name: str, update: Callable[[HeadRecord], T]) -> T:
        """Apply `update` to the current head record and return its result. Retry if another writer commits first."""
        while True:
            content = self.read_head_bytes(check_name(model_name))
            if content is None:
                self._check_head_not_lost(model_name)
            head = HeadRecord.create() if content is None else decode_head(content, model_name)
            result = update(head)
            if self.replace_head(model_name, content, head):
                return result

    def _check_head_not_lost(self, model_name: str) -> None:
        """Raise `DamagedVersionError` if the model has version files but no head record."""
        # In this order, because a concurrent first publication writes the head record before the file.
        if self.list_stored_versions(model_name) and self.read_head_bytes(model_name) is None:
            raise DamagedVersionError(f"the head record of {model_name!r} is missing; {REPAIR_HINT}")


@contextlib.contextmanager
def prefix_version_errors(version_name: str) -> Iterator[None]:
    """Prefix a `DamagedVersionError` with `version_name`, such as "iris:3", which a version file does not contain."""
    try:
        yield
    except DamagedVersionError as error:
        raise DamagedVersionError(f"{version_name} cannot be used: {error}") from None


def _build_head_key(model_name: str) -> str:
    return f"models/{model_name}/head.json"


def _build_version_key(model_name: str, version: int) -> str:
    return f"models/{model_name}/{version}{_VERSION_FILE_SUFFIX}"


def _build_replay_key(model_name: str, version: int) -> str:
    return f"models/{model_name}/{version}{_REPLAY_FILE_SUFFIX}"
