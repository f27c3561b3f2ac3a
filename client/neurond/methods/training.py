"""The SDK methods that train models and monitor jobs."""

import uuid
from collections.abc import AsyncGenerator, Callable, Iterable, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Literal, Self

from numpy.typing import ArrayLike

from neurond.display.progress import ProgressBar
from neurond.methods.base import BaseMethods
from neurond.protocol.message_converter import to_message
from neurond.readers.notes import warn_notes
from neurond.readers.options import DEFAULT_SPELLING, ReadOptions, Spelling
from neurond.readers.sources import (
    Source,
    find_value_formats,
    is_record_list,
    is_table,
    needs_version_columns,
    read_labeled_rows,
)
from neurond.results import Job, Model, decode_job, get_reference
from neurond.transport import rpcs
from neurond.transport.deadline import Deadline
from neurond.transport.job_waiting import run_job, watch_job_states
from neurond.v1 import service_pb2 as pb
from neurond_models.data import Data
from neurond_models.errors import InvalidArgumentError
from neurond_models.references import parse_reference
from neurond_models.results import ColumnType, Label
from neurond_models.specs import SeriesSpec, Spec

_MAX_PAGE_SIZE = 1000

# A pandas column can have an integer as its name.
type ColumnName = str | int
type Promote = bool | Literal["always", "if_better"] | None


class TrainingMethods(BaseMethods):
    # The 4 methods that start a job repeat their parameters, because editors can only complete explicit ones.

    async def train(
        self,
        name: str,
        data: Source,
        labels: Source = None,
        *,
        target: ColumnName | Sequence[ColumnName] = (),
        spec: Spec | None = None,
        ignore: ColumnName | Sequence[ColumnName] = (),
        types: Mapping[str, ColumnType] | Mapping[int, ColumnType] | None = None,
        weight: ColumnName | None = None,
        time: ColumnName | None = None,
        group: ColumnName | Sequence[ColumnName] | None = None,
        validation_data: Source = None,
        classes: Sequence[Label] | None = None,
        parent: str | Model | None = None,
        weights: Mapping[str, ArrayLike] | None = None,
        max_seconds: float | None = None,
        promote: Promote = None,
        replay: bool = True,
        request_id: str | None = None,
        spelling: Spelling | None = None,
        progress: bool | None = None,
    ) -> Model:
        """Train a new version and wait for it. Ctrl-C, or canceling the asyncio task, cancels the job.

        The call reconnects if it loses its connection. A job without a caller is canceled after 30 seconds.

        Args:
            name: The model that gets the new version. It is created if it does not exist.
            data: The training rows: a file, a directory with 1 subdirectory of images per class, a data frame, an
                array, a SciPy sparse matrix, records or a dict of columns.
            labels: The target values, 1 per row, if `data` does not contain them.
            target: The name of the target column in `data`, or several names.
            spec: The kind of network and its options, such as `neurond.MLP(epochs=10)`. The default is an MLP, or a
                CNN for images. Unset options are chosen from the data.
            ignore: The names of the columns to exclude from the features.
            types: Types by column name, which override the inferred types: "number", "category", "boolean", "date"
                or "text".
            weight: The name of a column of row weights.
            time: The name of a column that orders the rows. The metrics come from the latest rows, and the
                published model is then trained on all rows. It is also a feature, which prediction does not require.
            group: The name of a column of group IDs, or several names whose values together identify a group. The rows
                of a group are either all held out or all trained on.
            validation_data: The rows to validate on, instead of a fraction of `data`. If `labels` is set, this is a
                tuple (rows, labels).
            classes: All class labels, if later updates will have classes that `data` lacks.
            parent: A reference to the version whose training to continue.
            weights: The initial weights by name, as `get_weights` returns them.
            max_seconds: The time limit for training. When it expires, the best weights so far are published.
            promote: Whether the new version becomes the live version. By default it does, unless it is an update that
                may have forgotten its parent's rows. "always" is the same as True. With "if_better", it does only if
                it beats the live version on `validation_data`.
            replay: Whether the server stores a bounded sample of the rows, which updates train on again so that they
                do not forget them. It is never exported. With False, an update also ignores its parent's sample.
            request_id: The ID of the job. Repeating a call with the same ID creates no second version. The default
                is a random ID.
            spelling: The format options for an ambiguous file.
            progress: Whether to show a progress bar. By default it is shown in a terminal or a notebook.

        Returns:
            The new version, with its `metrics` and `warnings`.

        Raises:
            InvalidArgumentError: An argument has an invalid value.
            InvalidDataError: The rows or the labels cannot be read, or cannot be used for training.
            InvalidSpecError: An option of `spec` is out of range, or is incompatible with the data.
            DivergedError: The loss grew by orders of magnitude, or became infinite or NaN.
            NotFoundError: `parent` does not exist.
            AlreadyExistsError: `request_id` belongs to a different request.
            CancelledError: The job was canceled by `cancel_job`.
            BusyError: The server's job queue is full.
        """
        return await self._run_job(_JobArguments.from_locals(locals()))

    async def submit(
        self,
        name: str,
        data: Source,
        labels: Source = None,
        *,
        target: ColumnName | Sequence[ColumnName] = (),
        spec: Spec | None = None,
        ignore: ColumnName | Sequence[ColumnName] = (),
        types: Mapping[str, ColumnType] | Mapping[int, ColumnType] | None = None,
        weight: ColumnName | None = None,
        time: ColumnName | None = None,
        group: ColumnName | Sequence[ColumnName] | None = None,
        validation_data: Source = None,
        classes: Sequence[Label] | None = None,
        parent: str | Model | None = None,
        weights: Mapping[str, ArrayLike] | None = None,
        max_seconds: float | None = None,
        promote: Promote = None,
        replay: bool = True,
        request_id: str | None = None,
        spelling: Spelling | None = None,
        progress: bool | None = None,
    ) -> Job:
        """Start training in the background, and return as soon as the job is queued.

        The arguments are those of `train`. `progress` has no effect.

        Returns:
            The job. Pass its `id` to `wait_job`, `watch_job`, `get_job` or `cancel_job`.

        Raises:
            InvalidArgumentError: An argument has an invalid value, or the rows cannot be read. An error that occurs
                during training is reported in the job's `error` instead.
            AlreadyExistsError: `request_id` belongs to a different request.
            BusyError: The server's job queue is full.
        """
        return await self._submit_job(_JobArguments.from_locals(locals()))

    async def tune(
        self,
        name: str,
        data: Source,
        labels: Source = None,
        *,
        target: ColumnName | Sequence[ColumnName] = (),
        spec: Spec | None = None,
        ignore: ColumnName | Sequence[ColumnName] = (),
        types: Mapping[str, ColumnType] | Mapping[int, ColumnType] | None = None,
        weight: ColumnName | None = None,
        time: ColumnName | None = None,
        group: ColumnName | Sequence[ColumnName] | None = None,
        validation_data: Source = None,
        classes: Sequence[Label] | None = None,
        parent: str | Model | None = None,
        weights: Mapping[str, ArrayLike] | None = None,
        max_seconds: float | None = None,
        promote: Promote = None,
        replay: bool = True,
        request_id: str | None = None,
        spelling: Spelling | None = None,
        progress: bool | None = None,
        trials: int | None = None,
    ) -> Model:
        """Cross-validate a portfolio of hyperparameters, train a mixture of the best ones, and wait for it.

        The other arguments are those of `train`, except that `parent` and `weights` must be None.

        Args:
            spec: The kind of network, and the options to keep fixed. Unset options are searched.
            max_seconds: The total time limit for the search and the final training. The default is 300.
            trials: The maximum number of trials, up to 1,000. The default is 8.

        Returns:
            The new version. Its `leaderboard` lists the trials.

        Raises:
            InvalidArgumentError: The kind of network cannot be tuned, or there are too few rows to cross-validate.
            NeurondError: Any error that `train` raises.
        """
        return await self._run_job(_JobArguments.from_locals(locals(), is_search=True))

    async def submit_tuning(
        self,
        name: str,
        data: Source,
        labels: Source = None,
        *,
        target: ColumnName | Sequence[ColumnName] = (),
        spec: Spec | None = None,
        ignore: ColumnName | Sequence[ColumnName] = (),
        types: Mapping[str, ColumnType] | Mapping[int, ColumnType] | None = None,
        weight: ColumnName | None = None,
        time: ColumnName | None = None,
        group: ColumnName | Sequence[ColumnName] | None = None,
        validation_data: Source = None,
        classes: Sequence[Label] | None = None,
        parent: str | Model | None = None,
        weights: Mapping[str, ArrayLike] | None = None,
        max_seconds: float | None = None,
        promote: Promote = None,
        replay: bool = True,
        request_id: str | None = None,
        spelling: Spelling | None = None,
        progress: bool | None = None,
        trials: int | None = None,
    ) -> Job:
        """Start a hyperparameter search in the background, and return as soon as the job is queued.

        The arguments are those of `tune`. `progress` has no effect.

        Returns:
            The job. `get_job` returns its `leaderboard`, which grows as trials finish.

        Raises:
            NeurondError: Any error that `submit` raises.
        """
        return await self._submit_job(_JobArguments.from_locals(locals(), is_search=True))

    async def update(
        self,
        model: str | Model,
        data: Source,
        labels: Source = None,
        *,
        spec: Spec | None = None,
        validation_data: Source = None,
        max_seconds: float | None = None,
        promote: Promote = None,
        replay: bool = True,
        request_id: str | None = None,
        spelling: Spelling | None = None,
        progress: bool | None = None,
    ) -> Model:
        """Continue the training of a version on new rows, and wait for the new version.

        The update also trains on the version's replay sample, unless `spec` sets `learning_rate`.
        The other arguments are those of `train`.

        Args:
            model: The version to continue: "name:3", "name@alias", or "name" for the live version.
            data: The new rows, which must have the columns that the version uses.
            spec: The options to change. It must have the kind of the version.

        Returns:
            The new version of the same model. Its `parent` refers to the version that was continued.

        Raises:
            NotFoundError: `model` does not exist.
            AbortedError: Another version became live during the update. It is safe to repeat the call.
            NeurondError: Any other error that `train` raises.
        """
        return await self.train(
            parse_reference(get_reference(model)).name,
            data,
            labels,
            parent=model,
            spec=spec,
            validation_data=validation_data,
            max_seconds=max_seconds,
            promote=promote,
            replay=replay,
            request_id=request_id,
            spelling=spelling,
            progress=progress,
        )

    async def get_job(self, job_id: str) -> Job:
        """Return the current state of a job.

        Args:
            job_id: The `id` of a job, or the `request_id` that started it.

        Returns:
            The job, with its `model` if it succeeded and its `error` if it failed.

        Raises:
            NotFoundError: The job does not exist.
        """
        response = await self._call(rpcs.GET_JOB, pb.GetJobRequest(id=job_id))
        return decode_job(response.job)

    async def list_jobs(self, name: str = "", *, limit: int | None = None) -> list[Job]:
        """List jobs, newest first.

        Args:
            name: The model whose jobs to list. By default, the jobs of all models are listed.
            limit: The maximum number of jobs to return. By default there is no limit.

        Returns:
            The jobs, without model summaries and leaderboards. Use `get_job` for those.

        Raises:
            DeadlineExceededError: Fetching all pages took longer than the client's `timeout`.
        """
        request = pb.ListJobsRequest(name=name, page_size=min(limit or _MAX_PAGE_SIZE, _MAX_PAGE_SIZE))
        jobs: list[Job] = []
        async for page in self._fetch_pages(rpcs.LIST_JOBS, request):
            jobs.extend(map(decode_job, page.jobs))
            if limit is not None and len(jobs) >= limit:
                break
        return jobs[:limit]

    async def watch_job(self, job_id: str) -> AsyncGenerator[Job]:
        """Yield the states of a job until it ends. The client's `timeout` does not apply.

        Args:
            job_id: The `id` of a job, or the `request_id` that started it.

        Yields:
            The current state, then the state after each change. A slow consumer gets only the latest state.

        Raises:
            NotFoundError: The job does not exist.
        """
        async with aclosing(watch_job_states(self._transport, job_id)) as states:
            async for job in states:
                yield decode_job(job)

    async def wait_job(self, job_id: str, *, progress: bool | None = None) -> Model:
        """Wait for a job to end. The client's `timeout` does not apply, and Ctrl-C leaves the job running.

        Args:
            job_id: The `id` of a job, or the `request_id` that started it.
            progress: Whether to show a progress bar. By default it is shown in a terminal or a notebook.

        Returns:
            The version that the job published.

        Raises:
            NotFoundError: The job does not exist.
            CancelledError: The job was canceled.
            NeurondError: The job failed. This is the job's `error`.
        """
        with ProgressBar(progress) as progress_bar:
            async with aclosing(self.watch_job(job_id)) as job_states:
                async for job in job_states:
                    progress_bar.show_job(job)
        return job.result()

    async def cancel_job(self, job_id: str) -> Job:
        """Cancel a job and wait for it to stop. A job that has already ended is unchanged.

        Args:
            job_id: The `id` of a job, or the `request_id` that started it.

        Returns:
            The job in its final state.

        Raises:
            NotFoundError: The job does not exist.
            FailedPreconditionError: The job runs on a server that is not among this client's addresses.
        """
        response = await self._call(rpcs.CANCEL_JOB, pb.CancelJobRequest(id=job_id))
        return decode_job(response.job)

    async def _submit_job(self, arguments: _JobArguments) -> Job:
        deadline = Deadline(self._timeout)
        request, notes = await self._build_train_request(arguments, deadline)
        warn_notes(notes)
        request.background = True
        response = await self._call(rpcs.TRAIN, request, deadline)
        return decode_job(response.job)

    async def _run_job(self, arguments: _JobArguments) -> Model:
        request, notes = await self._build_train_request(arguments, Deadline(self._timeout))
        with ProgressBar(arguments.progress) as progress_bar:
            on_progress = (lambda job: progress_bar.show_job(decode_job(job))) if progress_bar.is_visible else None
            job = await run_job(self._transport, request, on_progress)
        model = decode_job(job).result()
        return replace(model, notes=(*notes, *model.notes))

    async def _build_train_request(
        self, arguments: _JobArguments, deadline: Deadline
    ) -> tuple[pb.TrainRequest, list[str]]:
        """Return the request, and the notes about the parts of its files that were skipped."""
        request = to_message(_build_option_fields(arguments), pb.TrainRequest, raw=True)
        validation_rows, _ = _split_validation_data(arguments)
        sources = (arguments.data, validation_rows)
        parent = None
        if arguments.parent and any(
            needs_version_columns(rows, arguments.spelling) or is_record_list(rows) for rows in sources
        ):
            parent = await self._fetch_model(arguments.parent, deadline)
        notes: list[str] = []
        data_fields = await self._transport.run_blocking(lambda: _read_data_fields(arguments, parent, notes.append))
        for field_name, data in data_fields.items():
            getattr(request, field_name).CopyFrom(await self._encode_or_upload(data, deadline))
        return request, notes


@dataclass(frozen=True, kw_only=True)
class _JobArguments:
    """The arguments of `train`, `submit`, `tune` or `submit_tuning`."""

    name: str
    data: Source
    labels: Source
    target: Sequence[str]
    spec: Spec | None
    ignore: Sequence[str]
    types: Mapping[str, ColumnType] | None
    weight: str | None
    time: str | None
    group: Sequence[str]
    validation_data: Source
    classes: Sequence[Label] | None
    parent: str | None
    weights: Mapping[str, ArrayLike] | None
    max_seconds: float | None
    promote: Promote
    replay: bool
    request_id: str | None
    spelling: Spelling | None
    progress: bool | None
    trials: int | None = None
    is_search: bool = False

    @classmethod
    def from_locals(cls, variables: Mapping[str, Any], *, is_search: bool = False) -> Self:
        """Return the arguments of a method, from its `locals()` on entry."""
        # A debugger can add variables, such as `__return__`.
        arguments = {name: value for name, value in variables.items() if name in cls.__dataclass_fields__}
        for name in ("target", "ignore", "group"):
            arguments[name] = _convert_names(arguments[name])
        for name in ("weight", "time"):
            arguments[name] = _convert_name(arguments[name])
        if isinstance(arguments["types"], Mapping):
            arguments["types"] = {_convert_name(name): value for name, value in arguments["types"].items()}
        if arguments["parent"] is not None:
            arguments["parent"] = get_reference(arguments["parent"])
        return cls(**arguments, is_search=is_search)


def encode_promotion(promote: Promote) -> str:
    """Return the name of the protocol's `Promote` value."""
    if promote not in (None, True, False, "always", "if_better"):
        raise InvalidArgumentError(f'promote must be None, True, False, "always" or "if_better", not {promote!r}')
    if promote is None:
        return "unspecified"
    if isinstance(promote, str):
        return promote
    return "always" if promote else "never"


def _build_option_fields(arguments: _JobArguments) -> dict[str, Any]:
    """Return the fields of a `TrainRequest`, except the rows and the labels."""
    return {
        "name": arguments.name,
        "spec": arguments.spec,
        "types": arguments.types,
        "weight": arguments.weight,
        "time": arguments.time,
        **_build_group_fields(arguments.group),
        "classes": arguments.classes,
        "parent": arguments.parent,
        "weights": arguments.weights,
        "max_seconds": arguments.max_seconds,
        "target": arguments.target,
        "ignore": arguments.ignore,
        "promote": encode_promotion(arguments.promote),
        "replay": None if arguments.replay else False,
        "request_id": arguments.request_id or uuid.uuid4().hex,
        "search": {"trials": arguments.trials} if arguments.is_search else None,
    }


def _build_group_fields(names: Sequence[str]) -> dict[str, Any]:
    """Return `group` for 1 name, so that a name and a list of it are the same request, or else `group_columns`."""
    return {"group": names[0]} if len(names) == 1 else {"group_columns": names}


def _read_data_fields(
    arguments: _JobArguments, parent: Model | None, report_note: Callable[[str], object]
) -> dict[str, Data]:
    """Return the rows and the labels of a `TrainRequest`, by field name."""
    spec = parent.spec if parent else arguments.spec
    options = ReadOptions(
        purpose="training",
        spelling=arguments.spelling or DEFAULT_SPELLING,
        columns=parent.columns if parent else None,
        target=arguments.target,
        types=arguments.types or {},
        ignore=arguments.ignore,
        supervised=getattr(spec, "supervised", True),
        is_series=isinstance(spec, SeriesSpec),
        time_name=arguments.time or "",
        auxiliary_names=[name for name in (arguments.weight, arguments.time, *arguments.group) if name],
        report_note=report_note,
    )
    fields: dict[str, Data | None] = {}
    if arguments.data is not None:
        fields["data"], fields["labels"] = read_labeled_rows(arguments.data, arguments.labels, options)
    validation_rows, validation_labels = _split_validation_data(arguments)
    if arguments.validation_data is not None:
        value_formats = {}
        if parent is None and is_table(validation_rows) and (rows := fields.get("data")) is not None:
            value_formats = find_value_formats(rows, options)
        validation_dataset = read_labeled_rows(
            validation_rows,
            validation_labels,
            replace(
                options,
                purpose="evaluation",
                value_formats=value_formats,
                report_note=lambda note: report_note(f"validation_data: {note}"),
            ),
        )
        fields["validation_data"], fields["validation_labels"] = validation_dataset
    return {field_name: data for field_name, data in fields.items() if data is not None}


def _split_validation_data(arguments: _JobArguments) -> tuple[Source, Source]:
    """Return the validation rows and their labels. Either can be None."""
    validation_data = arguments.validation_data
    if isinstance(validation_data, tuple) and len(validation_data) == 2 and arguments.labels is not None:
        return validation_data
    return validation_data, None


def _convert_names(names: Any) -> Any:
    """Return 1 name, several or None as a list. A value of another type is unchanged, for the request to reject."""
    if names is None:
        return []
    names = _convert_name(names)
    if isinstance(names, str):
        return [names]
    return list(map(_convert_name, names)) if isinstance(names, Iterable) else names


def _convert_name(name: Any) -> Any:
    return str(name) if isinstance(name, Integral) and not isinstance(name, bool) else name
