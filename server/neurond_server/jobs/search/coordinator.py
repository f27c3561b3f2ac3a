"""Runs the trials of a search within their fraction of the time limit, and selects what the final training uses."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from dataclasses import replace
from itertools import islice

from neurond.protocol.message_converter import decode_spec, to_message
from neurond.protocol.status import encode_failure
from neurond.v1 import job_pb2, model_pb2
from neurond.v1.service_pb2 import TrainRequest
from neurond_models import errors
from neurond_models.search.portfolio import DEFAULT_TRIAL, DEFAULT_TRIAL_COUNT, Options, generate_trial_options
from neurond_models.search.scores import Score
from neurond_models.search.selection import Selection, select_mixture, select_winner
from neurond_models.specs import MLP, Spec
from neurond_server.jobs.active_job import ActiveJob
from neurond_server.jobs.search.trial_executor import TrialExecutor
from neurond_server.trainer.messages import SpecOverrides

_DEFAULT_TIME_LIMIT_SECONDS = 300
_MAX_TIME_LIMIT_SECONDS = 1e9  # replaces infinity
_MAX_TRIAL_COUNT = 1000
# Fractions of the time limit: the end of the trials, and the maximum duration of 1 trial.
_TRIALS_END_FRACTION = 0.65
_MAX_TRIAL_FRACTION = 0.25
# A mixture is sized to take this fraction of the time that remains for training it.
_MIXTURE_TIME_FRACTION = 0.8
_UNTUNED_WARNING = "the search scored no trial other than the default, so this model is not tuned; see the leaderboard"


def check_search_request(request: TrainRequest) -> None:
    if request.parent or request.weights:
        raise errors.InvalidArgumentError("a search trains from scratch, so `parent` and `weights` must not be set")
    if request.search.HasField("trials") and not 1 <= request.search.trials <= _MAX_TRIAL_COUNT:
        raise errors.InvalidArgumentError(f"trials must be from 1 to {_MAX_TRIAL_COUNT:,}, not {request.search.trials}")


class SearchCoordinator:
    """Runs the search of one job, and updates its leaderboard and progress. `start_time` is from `time.monotonic`."""

    def __init__(self, active_job: ActiveJob, default_spec: Spec, start_time: float) -> None:
        request = active_job.request
        self._active_job = active_job
        self._leaderboard = active_job.job.leaderboard
        self._default_spec = default_spec
        self._start_time = start_time
        self._time_limit_seconds = min(request.max_seconds or _DEFAULT_TIME_LIMIT_SECONDS, _MAX_TIME_LIMIT_SECONDS)
        self._max_trial_seconds = _MAX_TRIAL_FRACTION * self._time_limit_seconds
        self._max_trial_count = request.search.trials or DEFAULT_TRIAL_COUNT
        self._requested_spec = decode_spec(request.spec)
        all_options = generate_trial_options(default_spec, self._requested_spec)
        self._trial_options = list(islice(all_options, self._max_trial_count))
        self._scores: dict[int, Score] = {}

    async def run_trials(self, executor_context: contextlib.AbstractAsyncContextManager[TrialExecutor]) -> None:
        """Run the trials, and record them in the leaderboard."""
        async with contextlib.AsyncExitStack() as stack, self._open_task_group() as task_group:
            executor = await stack.enter_async_context(executor_context)
            for trial_number in range(len(self._trial_options)):
                task_group.create_task(self._run_trial(executor, trial_number))

    async def select_final_overrides(self, *, allow_mixture: bool) -> SpecOverrides:
        """Select the members to publish, record their weights in the leaderboard, and return what trains them."""
        # The final training gets its reserved time even if it had to wait for a trainer.
        max_seconds = max(self._compute_remaining_seconds(), (1 - _TRIALS_END_FRACTION) * self._time_limit_seconds)
        member_count = self._default_spec.get_set_options().get("members", 1)
        if allow_mixture and isinstance(self._default_spec, MLP):
            mixture_seconds = self._compute_mixture_seconds(max_seconds)
            selection = await asyncio.to_thread(select_mixture, self._scores, member_count, max_seconds=mixture_seconds)
        else:
            selection = await asyncio.to_thread(select_winner, self._scores, member_count)
        self._record_selection(selection)

        has_tuned_score = any(trial_number != DEFAULT_TRIAL for trial_number in self._scores)
        warnings = (_UNTUNED_WARNING,) if self._max_trial_count > 1 and not has_tuned_score else ()
        if not self._scores:
            return SpecOverrides({}, max_seconds, warnings=warnings)
        options = self._get_searched_options(selection.winner)
        if len(selection.member_trials) != member_count:
            options["members"] = len(selection.member_trials)
        member_options = list(map(self._get_searched_options, selection.member_trials))
        if len(selection.weights) == 1:
            member_options = []
        return SpecOverrides(options, max_seconds, member_options, (_describe_selection(selection),), warnings)

    def report_final_progress(self, serialized_progress: bytes) -> None:
        """Report the progress of the final training, rescaled to the last phase of the job."""
        progress = model_pb2.Progress.FromString(serialized_progress)
        progress.done = _TRIALS_END_FRACTION + (1 - _TRIALS_END_FRACTION) * progress.done
        self._active_job.update_progress(progress.SerializeToString())

    @contextlib.asynccontextmanager
    async def _open_task_group(self) -> AsyncIterator[asyncio.TaskGroup]:
        """Yield a task group that is cancelled, without an error, when the time for trials has elapsed."""
        timeout_seconds = self._compute_remaining_seconds(_TRIALS_END_FRACTION)
        try:
            async with asyncio.timeout(timeout_seconds), asyncio.TaskGroup() as task_group:
                yield task_group
        except* TimeoutError:
            pass
        except* Exception as exception_group:
            raise exception_group.exceptions[0] from None

    async def _run_trial(self, executor: TrialExecutor, trial_number: int) -> None:
        """Run and record one trial. Raise any error that affects more than this trial."""
        try:
            score = await executor(SpecOverrides(self._get_searched_options(trial_number), self._max_trial_seconds))
        except asyncio.CancelledError:
            if trial_number < DEFAULT_TRIAL_COUNT:  # Hundreds of further trials may not even have started.
                self._record_trial(trial_number, errors.CancelledError("the search ended before this trial finished"))
            raise
        except (errors.InvalidSpecError, errors.DeadlineExceededError) as error:
            self._record_trial(trial_number, error)
            # An invalid default spec is the caller's error. If the default spec is too slow for a trial, the remaining
            # time is better spent training it: `DeadlineExceededError` is a `TimeoutError`, so it only ends the trials.
            if trial_number == DEFAULT_TRIAL:
                raise
        except (errors.DivergedError, errors.TooLargeError, errors.TrainerDiedError) as error:
            self._record_trial(trial_number, error)
        else:
            self._scores[trial_number] = score
            self._record_trial(trial_number, score)

    def _get_searched_options(self, trial_number: int) -> Options:
        """Return a trial's value of each option that the user left unset, except for `members`."""
        fixed_names = {"members", *(self._requested_spec.get_set_options() if self._requested_spec else ())}
        defaults = {
            name: value for name, value in self._default_spec.get_set_options().items() if name not in fixed_names
        }
        return defaults | self._trial_options[trial_number]

    def _compute_mixture_seconds(self, max_seconds: float) -> float:
        """Return the training time up to which members are added. It is 0 if the user set `members`."""
        if self._requested_spec and "members" in self._requested_spec.get_set_options():
            return 0
        training_count = 2 if self._active_job.request.time else 1  # after a time split, it is retrained on all rows
        return _MIXTURE_TIME_FRACTION * max_seconds / training_count

    def _record_trial(self, trial_number: int, outcome: Score | errors.NeurondError) -> None:
        """Add a trial to the leaderboard, which is sorted by score with failed trials last."""
        spec = replace(self._default_spec, **self._trial_options[trial_number])
        trial = to_message({"number": trial_number, "spec": spec}, job_pb2.Trial)
        if isinstance(outcome, Score):
            trial.score = outcome.value
            trial.seconds = outcome.seconds
            self._leaderboard.metric = outcome.metric
        else:
            trial.failure.CopyFrom(encode_failure(outcome))
        self._leaderboard.trials.append(trial)
        self._leaderboard.trials.sort(key=lambda trial: (trial.HasField("failure"), trial.score, trial.number))
        self._update_progress()

    def _record_selection(self, selection: Selection) -> None:
        weights = selection.weights
        for trial in self._leaderboard.trials:
            trial.weight = weights.get(trial.number, 0)
        self._leaderboard.winner = selection.winner
        if selection.relative_cost is not None:
            self._leaderboard.relative_cost = selection.relative_cost
        self._update_progress()

    def _update_progress(self) -> None:
        progress_by_time = 1 - self._compute_remaining_seconds() / self._time_limit_seconds
        progress_by_count = _TRIALS_END_FRACTION * len(self._leaderboard.trials) / len(self._trial_options)
        self._active_job.job.progress.done = min(_TRIALS_END_FRACTION, max(progress_by_time, progress_by_count))
        self._active_job.notify_change()

    def _compute_remaining_seconds(self, end_fraction: float = 1) -> float:
        """Return the seconds until `end_fraction` of the time limit has elapsed."""
        return self._start_time + end_fraction * self._time_limit_seconds - time.monotonic()


def _describe_selection(selection: Selection) -> str:
    description = f"the search selected trial {selection.winner}"
    if len(selection.weights) > 1:
        description = (
            f"the search selected a mixture of {len(selection.weights)} trials, "
            f"with {len(selection.member_trials)} members"
        )
    if selection.relative_cost is None:
        return description
    return f"{description}; a prediction takes {selection.relative_cost:.1f} times the default model's multiply-adds"
