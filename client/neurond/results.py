"""The descriptions of versions and jobs that the server returns."""

from dataclasses import dataclass
from typing import Any, Literal

from neurond.protocol.message_converter import from_message
from neurond.protocol.status import decode_failure
from neurond.v1 import job_pb2, model_pb2
from neurond_models.errors import FailedPreconditionError, InvalidArgumentError, NeurondError
from neurond_models.results import Progress, Summary
from neurond_models.specs import Spec
lazy from neurond.display import summary


@dataclass(frozen=True)
class Comparison:
    """The scores of a new version and the live version on `validation_data`. Lower is better.

    Attributes:
        metric: "log_loss" for classification, or "rmse" for regression.
        candidate: The score of the new version.
        live: The score of the live version.
        live_version: The number of the version that was live.
    """

    metric: str
    candidate: float
    live: float
    live_version: int


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One set of hyperparameters in a search.

    Attributes:
        number: The index of the trial in the search. Trial 0 has the default options.
        spec: The options of the trial.
        score: The cross-validation score, or None if the trial has none. Lower is better.
        weight: The fraction of the published members that have these options. 0 until all trials have ended.
        rematch: A second score, which only the searches of earlier releases computed. Otherwise None.
        seconds: The duration of 1 training run.
        error: The reason why the trial failed, or None.
    """

    number: int
    spec: Spec | None
    score: float | None
    weight: float
    rematch: float | None
    seconds: float
    error: NeurondError | None


@dataclass(frozen=True, kw_only=True)
class Leaderboard:
    """The trials of a hyperparameter search.

    Attributes:
        metric: The name of the metric that the scores measure.
        trials: The trials by ascending score, so the best is first.
        winner: The `number` of the trial with the largest `weight`, or None until all trials have ended.
        relative_cost: The multiply-adds of a prediction, divided by those of trial 0. None until all trials have
            ended, or if trial 0 failed.
    """

    metric: str
    trials: tuple[Trial, ...]
    winner: int | None
    relative_cost: float | None


@dataclass(frozen=True, kw_only=True, repr=False)
class Model(Summary):
    """One version of a named model. `promoted`, `comparison` and `leaderboard` are None unless it comes from a job.

    Attributes:
        name: The name of the model.
        version: The version number, starting at 1.
        aliases: The aliases that point at this version, such as "live".
        spec: The kind of network and its options, including those that were chosen automatically.
        task: "classification" or "regression", or None for a model without a target.
        columns: The name, type and role of each column of the training data.
        classes: The class labels of a classifier, in the order of its probabilities.
        positive_class: With 2 classes, the one that the threshold, "f1" and "average_precision" refer to. Otherwise
            None.
        metrics: The value of each metric, by name.
        baseline: The same metrics for a constant prediction.
        measured_on: A description of the rows that `metrics` was computed on.
        history: The training loss and the validation loss by epoch.
        stop_reason: The reason why training ended.
        notes: The automatic decisions that training made, such as ignoring a column.
        warnings: The likely problems that training found, such as a column that leaks the target.
        rows: The number of rows used, including those held out for validation.
        parameters: The number of parameters in the network.
        seconds: The duration of training, in seconds.
        created: The creation time, in RFC 3339 format.
        parent: A reference to the version that this one continues, or "".
        member_specs: If a search published a mixture, the spec with which each member was first trained. Otherwise
            empty.
        promoted: Whether the job made this version live.
        comparison: The scores that decided `promote="if_better"`.
        leaderboard: The trials, if the job was a search.
    """

    name: str
    version: int
    aliases: tuple[str, ...]
    promoted: bool | None = None
    comparison: Comparison | None = None
    leaderboard: Leaderboard | None = None

    @property
    def reference(self) -> str:
        """The reference "name:version", which is unaffected by changes to aliases."""
        return f"{self.name}:{self.version}"

    def __repr__(self) -> str:
        metrics = "".join(f", {name}={value:.4g}" for name, value in self.metrics.items())
        positive_class = "" if self.positive_class is None else f", positive_class={self.positive_class!r}"
        return f"<Model {self.reference}, {type(self.spec).__name__}{positive_class}{metrics}>"

    def _repr_html_(self) -> str:
        """Return the HTML that a notebook displays."""
        return "".join(map(summary.render_section_html, summary.build_model_sections(self)))


@dataclass(frozen=True, kw_only=True)
class Job:
    """A snapshot of a training run or a search. Times are in RFC 3339 format.

    Attributes:
        id: The ID of the job, which is the `request_id` that started it.
        name: The name of the model that the job trains.
        state: "queued", "running", "succeeded", "failed" or "cancelled".
        progress: The current epoch, the loss and the estimated remaining time.
        model: The published version if the job succeeded, or else None.
        error: The reason why the job failed or was canceled, or None.
        leaderboard: The trials so far if the job is a search, or else None.
        created: The time when the job was queued.
        started: The time when the job started running, or "" before that.
        finished: The time when the job ended, or "" before that.
    """

    id: str
    name: str
    state: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    progress: Progress
    model: Model | None
    error: NeurondError | None
    leaderboard: Leaderboard | None
    created: str
    started: str
    finished: str

    @property
    def done(self) -> bool:
        """Whether the job is in a final state."""
        return self.state not in ("queued", "running")

    def result(self) -> Model:
        """Return the outcome of the job, without waiting for it.

        Returns:
            The version that the job published.

        Raises:
            FailedPreconditionError: The job had not ended when this snapshot was taken.
            NeurondError: The job failed or was canceled. This is `error`.
        """
        if self.model is None:
            raise self.error or FailedPreconditionError(f"job {self.id} is still {self.state}")
        return self.model


@dataclass(frozen=True, kw_only=True)
class StoreProblem:
    """A corrupt, missing or inconsistent file in the store.

    Attributes:
        name: The name of the model.
        version: The number of the corrupt version, or None if the problem is in the model's head record.
        message: The description of the problem.
        repair: What a repair changes. Empty if it cannot fix the problem.
        repaired: Whether the repair was applied.
    """

    name: str
    version: int | None
    message: str
    repair: str
    repaired: bool


def get_reference(model: str | Model) -> str:
    """Return the reference that a method's `model` argument means. Raises InvalidArgumentError for another type."""
    if isinstance(model, Model):
        return model.reference
    if not isinstance(model, str):
        raise InvalidArgumentError(f'model must be a reference such as "churn" or "churn:3", or a Model, not {model!r}')
    return str(model)


def decode_model(message: model_pb2.Model, **job_fields: Any) -> Model:
    """Return the version in `message`. `job_fields` are the fields of `Model` that only a job provides."""
    aliases = tuple(message.aliases)
    return from_message(
        message.summary, Model, name=message.name, version=message.version, aliases=aliases, **job_fields
    )


def decode_job(message: job_pb2.Job) -> Job:
    comparison = from_message(message.comparison, Comparison) if message.HasField("comparison") else None
    leaderboard = _decode_leaderboard(message.leaderboard) if message.HasField("leaderboard") else None
    model = None
    if message.HasField("model"):
        model = decode_model(message.model, promoted=message.promoted, comparison=comparison, leaderboard=leaderboard)
    progress = from_message(message.progress, Progress)
    return from_message(
        message, Job, progress=progress, model=model, error=_decode_error(message), leaderboard=leaderboard
    )


def _decode_leaderboard(message: job_pb2.Leaderboard) -> Leaderboard:
    trials = tuple(from_message(trial, Trial, error=_decode_error(trial)) for trial in message.trials)
    return from_message(message, Leaderboard, trials=trials)


def _decode_error(message: job_pb2.Job | job_pb2.Trial) -> NeurondError | None:
    return decode_failure(message.failure) if message.HasField("failure") else None
