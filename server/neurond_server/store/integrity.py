"""Finds corrupt and missing files in a store, and repairs head records. It never changes or deletes a version."""

import bisect
import contextlib
import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from neurond.v1.job_pb2 import JOB_STATE_SUCCEEDED, Job
from neurond_models.errors import DamagedVersionError, NotFoundError
from neurond_models.references import LIVE_ALIAS, check_name
from neurond_server.store.backend import Backend
from neurond_server.store.head import Alias, HeadRecord, check_head_format, decode_head
from neurond_server.store.jobs import JobStore
from neurond_server.store.models import ModelStore

# In place of a version number, the model's head record.
_HEAD_RECORD = 0
_NEXT_VERSION_PATTERN = re.compile(rb'"next": ?(\d{1,9})\b')

# A model name, and a version number or `_HEAD_RECORD`.
type FileKey = tuple[str, int]


class StoreProblem(NamedTuple):
    name: str
    # None if the problem is in the head record.
    version: int | None
    message: str
    # What a repair changes. Empty if it cannot fix the problem.
    repair: str = ""
    repaired: bool = False


class StoreChecker:
    """Every method blocks on the backend. Other servers may use the store meanwhile."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._model_store = ModelStore(backend)
        self._job_store = JobStore(backend)

    def check_files(
        self, model_name: str, start_after: FileKey | None, repair: bool
    ) -> Iterator[tuple[FileKey, list[StoreProblem]]]:
        """Yield the key and the problems of each file after `start_after`. An empty `model_name` selects all models."""
        start_key = start_after or ("", _HEAD_RECORD)
        start_name, _ = start_key
        names = self._model_store.list_model_names()
        if model_name:
            if check_name(model_name) not in names:
                raise NotFoundError.from_model_name(model_name)
            names = [model_name]
        for name in names[bisect.bisect_left(names, start_name) :]:
            if name != start_name:
                yield (name, _HEAD_RECORD), self._check_head(name, repair)
            for version in self._model_store.list_stored_versions(name):
                if (name, version) > start_key:
                    yield (name, version), self._check_version(name, version)

    def _check_version(self, name: str, version: int) -> list[StoreProblem]:
        try:
            self._model_store.load_version(name, version)
        except NotFoundError:
            pass  # It was deleted after the listing.
        except DamagedVersionError as error:
            return [StoreProblem(name, version, str(error))]
        return []

    def _check_head(self, name: str, repair: bool) -> list[StoreProblem]:
        while True:
            content = self._model_store.read_head_bytes(name)
            stored_versions = self._model_store.list_stored_versions(name)
            if self._model_store.read_head_bytes(name) != content:
                continue  # The listing may not match the record.
            if content is None and not stored_versions:
                return []
            try:
                check_head_format(content or b"", name)
            except DamagedVersionError as error:
                return [StoreProblem(name, None, str(error))]
            head = _try_decode_head(content, name)
            is_corrupt = head is None and content is not None
            if head is None:
                head, problems = self._rebuild_head(name, content, stored_versions)
            else:
                problems = self._correct_head(name, head, stored_versions)
            if not repair or not problems:
                return problems
            if is_corrupt and content:
                # It may still show the operator where the aliases pointed. A full disk must not prevent the repair.
                with contextlib.suppress(OSError):
                    self._backend.compare_and_swap(f"models/{name}/head.{secrets.token_hex(4)}.corrupt", None, content)
            if self._model_store.replace_head(name, content, head):
                return [problem._replace(repaired=True) for problem in problems]

    def _rebuild_head(
        self, name: str, content: bytes | None, stored_versions: Sequence[int]
    ) -> tuple[HeadRecord, list[StoreProblem]]:
        """Return a replacement for the corrupt or missing record `content`, and the problem."""
        jobs = self._read_jobs(name)
        head = HeadRecord.create()
        # The newest version may have been deleted, and its number must not be reused.
        used_versions = [0, *stored_versions, *(job.model.version for job in jobs)]
        next_version_match = _NEXT_VERSION_PATTERN.search(content or b"")
        head.next_version = max(max(used_versions) + 1, int(next_version_match[1]) if next_version_match else 1)

        unpromoted_versions = {
            job.model.version for job in jobs if job.state == JOB_STATE_SUCCEEDED and not job.promoted
        }
        candidates = sorted(stored_versions, key=lambda version: (version not in unpromoted_versions, version))
        repair = "rebuild it from the version files, without aliases"
        if live_version := self._find_intact_version(name, reversed(candidates)):
            head.set_alias(LIVE_ALIAS, live_version)
            repair = f"rebuild it from the version files, with {name}:{live_version} as live and no other alias"
        state = "missing" if content is None else "corrupt"
        return head, [StoreProblem(name, None, f"the head record of {name!r} is {state}", repair)]

    def _correct_head(self, name: str, head: HeadRecord, stored_versions: Sequence[int]) -> list[StoreProblem]:
        """Make `head` consistent with `stored_versions`, and return a problem for each change."""
        problems = []
        if stored_versions and stored_versions[-1] >= head.next_version:
            message = f"the head record of {name!r} is older than {name}:{stored_versions[-1]}"
            problems.append(StoreProblem(name, None, message, "make the newer versions visible"))
            head.next_version = stored_versions[-1] + 1
        visible_versions = list(filter(head.is_visible, stored_versions))
        for alias_name, alias in list(head.aliases.items()):
            missing_versions = set(alias.targets).difference(visible_versions)
            if not missing_versions:
                continue
            targets = [target for target in alias.targets if target not in missing_versions]
            if alias.version in missing_versions:
                message = f"{name}@{alias_name} points at {name}:{alias.version}, which is missing"
                new_target = self._find_intact_version(name, targets)
                targets = targets[targets.index(new_target) :] if new_target else []
                repair = f"roll it back to {name}:{new_target}" if new_target else "remove the alias"
            else:
                message = f"the history of {name}@{alias_name} has the missing versions {sorted(missing_versions)}"
                repair = "make rollbacks skip them"
            problems.append(StoreProblem(name, None, message, repair))
            head.deletion_count += 1
            if targets:
                head.aliases[alias_name] = Alias.from_targets(targets)
            else:
                del head.aliases[alias_name]
        return problems

    def _find_intact_version(self, name: str, versions: Iterable[int]) -> int | None:
        return next((version for version in versions if not self._check_version(name, version)), None)

    def _read_jobs(self, name: str) -> list[Job]:
        """Return the readable records of the jobs that trained the model `name`."""
        jobs = []
        for entry in self._job_store.list_entries(lambda entry: entry.name == name):
            with contextlib.suppress(DamagedVersionError):
                if record := self._job_store.read_record(entry.id):
                    jobs.append(record.job)
        return jobs


def _try_decode_head(content: bytes | None, name: str) -> HeadRecord | None:
    """Return the record, or None if it is missing or corrupt."""
    try:
        head = decode_head(content or b"", name)
    except DamagedVersionError:
        return None
    # Every field has a default, so any JSON object decodes.
    return None if head == HeadRecord() else head
