"""Decides whether the version that a job trained becomes live."""

from dataclasses import dataclass

from neurond.v1.job_pb2 import Job
from neurond.v1.service_pb2 import PROMOTE_IF_BETTER, PROMOTE_NEVER, PROMOTE_UNSPECIFIED, TrainRequest
from neurond_models.errors import AbortedError
from neurond_models.references import LIVE_ALIAS, parse_reference
from neurond_server.store.models import ModelStore


@dataclass(frozen=True)
class PromotionContext:
    """A job's promotion policy, and the state of the store when the job started."""

    model_name: str
    # A value of the enum `Promote`.
    policy: int
    initial_live_number: int | None
    # The model name and version number from which an update continues.
    parent: tuple[str, int] | None

    @classmethod
    def from_request(cls, request: TrainRequest, model_store: ModelStore) -> PromotionContext:
        """Read the store. Raise `AbortedError` if the job would replace a live version newer than its parent."""
        head = model_store.read_head(request.name)
        live_number = head.get_alias_target(LIVE_ALIAS)
        if not request.parent:
            return cls(request.name, request.promote, live_number, None)
        reference = parse_reference(request.parent)
        parent_head = head if reference.name == request.name else None
        parent_number = model_store.resolve_version(reference, parent_head)
        context = cls(request.name, request.promote, live_number, (reference.name, parent_number))
        if context._is_unconditional_update and live_number is not None and live_number > parent_number:
            raise context._build_conflict_error(live_number)
        return context

    @property
    def comparison_version(self) -> tuple[str, int] | None:
        """The model name and number of the version that the new one must outperform, if any."""
        if self.policy == PROMOTE_IF_BETTER and self.initial_live_number is not None:
            return self.model_name, self.initial_live_number
        return None

    def should_promote(self, job: Job, live_number: int | None, *, may_have_forgotten: bool) -> bool:
        """Return whether the new version becomes live. `live_number` is the live version at the time of publishing."""
        if may_have_forgotten and self.policy == PROMOTE_UNSPECIFIED:
            return False
        has_live_changed = live_number != self.initial_live_number
        if self.policy == PROMOTE_IF_BETTER:
            if has_live_changed:
                return False
            return live_number is None or job.comparison.candidate < job.comparison.live
        if self._is_unconditional_update and has_live_changed:
            raise self._build_conflict_error(live_number)
        return self.policy != PROMOTE_NEVER

    @property
    def _is_unconditional_update(self) -> bool:
        """Whether the job updates its own model and is promoted with any score, so it could undo another change."""
        if self.parent is None:
            return False
        parent_name, _ = self.parent
        return parent_name == self.model_name and self.policy not in (PROMOTE_NEVER, PROMOTE_IF_BETTER)

    def _build_conflict_error(self, live_number: int | None) -> AbortedError:
        assert self.parent is not None
        _, parent_number = self.parent
        change = "was removed" if live_number is None else f"has moved to {self.model_name}:{live_number}"
        return AbortedError(
            f"the alias 'live' {change}, and an update of {self.model_name}:{parent_number} would undo that; "
            f"update {self.model_name!r} again, or update without promoting"
        )
