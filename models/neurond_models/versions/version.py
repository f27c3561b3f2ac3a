"""A trained version: its file, and the methods that run it. Numba is imported only when a method needs the network."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from neurond_models import version_file
from neurond_models.cell_issues import CellIssues
from neurond_models.data import Array, Data, count_rows, densify
from neurond_models.errors import FailedPreconditionError, InvalidArgumentError, InvalidDataError, NeurondError
from neurond_models.limits import MIN_CALIBRATION_ROWS
from neurond_models.results import Answer, Evaluation, Explanation, Forecast, Summary
from neurond_models.sparse_matrix import Features, concatenate_features, get_dense_features
from neurond_models.thresholds import validate_interval, validate_threshold
lazy from neurond_models.features.labeled_data import read_version_rows
lazy from neurond_models.features.schema import Schema
lazy from neurond_models.features.series import timeline
lazy from neurond_models.kinds.intervals.model import IntervalPredictor
lazy from neurond_models.kinds.network import SupportsDecode, SupportsPredict
lazy from neurond_models.kinds.series.network import SeriesNetwork
lazy from neurond_models.versions import evaluation
lazy from neurond_models.versions.loading import LoadedNetwork, load_for_inference
lazy from neurond_models.versions.memory import MemoryEstimate, MemoryEstimator, Workload

_PYTHON_OBJECT_BYTES = 2**18


class Version:
    """Immutable and thread-safe."""

    def __init__(self, file_bytes: bytes, summary: Summary) -> None:
        self._file_bytes = file_bytes
        self.summary = summary

    @classmethod
    def from_bytes(cls, file_bytes: bytes) -> Version:
        """Return the version in a file. Raises DamagedVersionError if the checksum or the summary is invalid."""
        version_file.verify_checksum(file_bytes)
        return cls(file_bytes, version_file.read_summary(file_bytes))

    def to_bytes(self) -> bytes:
        return self._file_bytes

    @cached_property
    def loaded_network(self) -> LoadedNetwork:
        return load_for_inference(self.summary, self._file_bytes)

    @cached_property
    def schema(self) -> Schema:
        return self.loaded_network.encoder.schema

    @property
    def nbytes(self) -> int:
        """The approximate memory of the loaded version. It grows with the peak number of concurrent calls."""
        workspace_bytes = sum(predictor.workspace_bytes for predictor in self.loaded_network.network.predictors)
        if intervals := self.loaded_network.intervals:
            workspace_bytes += intervals.workspace_bytes
        return len(self._file_bytes) + 8 * self.summary.parameters + workspace_bytes + _PYTHON_OBJECT_BYTES

    @cached_property
    def multiply_add_count(self) -> int:
        """The approximate cost of predicting one row."""
        return max(self.summary.parameters, self.loaded_network.network.multiply_add_count)

    @cached_property
    def answer_bytes_per_row(self) -> int:
        """The approximate size of one row's prediction."""
        return self._memory_estimator.answer_bytes_per_row

    def estimate_memory(self, workload: Workload) -> MemoryEstimate:
        """Return an upper estimate of the memory that `workload` allocates, without running it."""
        return self._memory_estimator.estimate(workload)

    def load_network(self) -> None:
        """Validate the file's contents and build the network now instead of on first use."""
        self.loaded_network  # noqa: B018

    def predict(self, data: Data, strict: bool = False, interval: float | None = None) -> Answer:
        """Return the answer for the rows. With `strict`, an out-of-distribution cell is an error, not a warning."""
        network = self._predicting_network
        try:
            features: Any = self.loaded_network.encoder.build_features(data)  # of a type that the network takes
        except InvalidDataError as error:
            if _is_empty_request(data, error):
                return self._build_empty_answer(interval)
            raise
        network.check_features(features)
        answer, has_out_of_distribution = self._predict_features(features, interval)
        if has_out_of_distribution:
            answer.set_cell_issues(self._find_cell_issues(features, data, strict))
        return answer

    def predict_many(
        self, requests: Sequence[Data], strict: bool = False, interval: float | None = None
    ) -> list[Answer | NeurondError]:
        """Predict all requests in one batch, and return for each what `predict` would have returned or raised."""
        if interval is not None:
            try:
                self._check_interval(interval)
            except NeurondError as error:
                return [error] * len(requests)
        results: dict[int, Answer | NeurondError] = {}
        request_features: dict[int, Any] = {}
        encoder = self.loaded_network.encoder
        for index, data in enumerate(requests):
            try:
                network = self._predicting_network
                features: Any = encoder.build_features(data)
                network.check_features(features)
                request_features[index] = features
            except NeurondError as error:
                results[index] = self._build_empty_answer(interval) if _is_empty_request(data, error) else error
        if not request_features:
            return list(results.values())

        batch: Any = concatenate_features(list(request_features.values()))
        batch_answer, has_out_of_distribution = self._predict_features(batch, interval)
        row_has_issue = []
        if has_out_of_distribution:
            row_has_issue = encoder.scaling.find_out_of_distribution(get_dense_features(batch)).any(1).tolist()
        start = 0
        for index, features in request_features.items():
            rows = slice(start, start + len(features))
            start = rows.stop
            answer = batch_answer.take_rows(rows)
            results[index] = answer
            if any(row_has_issue[rows]):
                try:
                    answer.set_cell_issues(self._find_cell_issues(features, requests[index], strict))
                except NeurondError as error:
                    results[index] = error
        return [results[index] for index in range(len(requests))]

    def apply_threshold(self, answer: Answer, threshold: float) -> None:
        """Replace the labels of `answer`, which this version predicted, with those for the decision `threshold`."""
        threshold = validate_threshold(threshold)
        target = self.loaded_network.target
        if target is None or len(target.classes) != 2:
            raise FailedPreconditionError(f"threshold requires a model with 2 classes, not {len(self.summary.classes)}")
        if answer.probabilities is None:
            raise FailedPreconditionError(
                f"threshold requires probabilities, which the kind {self.summary.spec.kind} does not predict"
            )
        answer.values = target.apply_threshold(answer.probabilities, threshold)

    def decode(self, codes: Data) -> Answer:
        """Return the rows that an autoencoder's codes represent."""
        network = self.loaded_network.network
        if not isinstance(network, SupportsDecode):
            raise FailedPreconditionError(
                f"the kind {self.summary.spec.kind} has no codes to decode; only an autoencoder does"
            )
        return Answer(network.decode(densify(codes)))

    def forecast(
        self, history: Data, horizon: int | None = None, future: Data | None = None, interval: float | None = None
    ) -> Forecast:
        """Return the next `horizon` values of each series in `history`. `future` has their covariates."""
        return self.get_series_network().forecast(history, self.summary.columns, horizon, future, interval)

    def count_series(self, history: Data) -> int:
        """Return the number of series that `forecast` would find."""
        self.get_series_network()
        if not any(column.role == "group" for column in self.summary.columns):
            return 1
        return timeline.count_series(read_version_rows(self.schema, None, history, None), self.summary.columns)

    def get_series_network(self) -> SeriesNetwork:
        """Return the network of a kind that forecasts. Raises FailedPreconditionError for any other kind."""
        network = self.loaded_network.network
        if not isinstance(network, SeriesNetwork):
            raise FailedPreconditionError(
                f"the kind {self.summary.spec.kind} does not forecast; the kinds forecaster and elman do"
            )
        return network

    def get_weights(self) -> dict[str, Array]:
        return self.loaded_network.network.export_weights()

    def evaluate(self, data: Data, labels: Data | None = None) -> Evaluation:
        """Return the metrics on these rows. Without `labels`, the target columns are taken from `data`."""
        return evaluation.evaluate_network(self.loaded_network, self.summary, data, labels, self.predict)

    def explain(self, data: Data, labels: Data | None = None, overall: bool = False, target: str = "") -> Explanation:
        """Return each column's attribution per row or, with `overall`, its importance over all rows."""
        if self.schema.sparse_encoder:
            raise FailedPreconditionError("explain does not support a model that was trained on a sparse matrix")
        if not overall:
            return evaluation.explain_rows(self.loaded_network, self.summary, data, target)
        if target:
            raise InvalidArgumentError("`overall` covers all of a model's targets, so `target` must not be set")
        return evaluation.compute_importance(self.loaded_network, self.summary, data, labels)

    @cached_property
    def _answer_columns(self) -> tuple[str, ...]:
        target = self.loaded_network.target
        return tuple(target.names) if target and len(target.names) > 1 else ()

    def _check_interval(self, interval: float) -> IntervalPredictor:
        """Return the predictor of intervals. Raises unless `interval` is valid and this version has one."""
        validate_interval(interval)
        if self.loaded_network.intervals:
            return self.loaded_network.intervals
        if self.summary.task != "regression":
            actual = "a classifier" if self.summary.task else f"the kind {self.summary.spec.kind}"
            raise FailedPreconditionError(f"interval requires a regression model, not {actual}")
        raise FailedPreconditionError(
            "this version has no prediction intervals, because an earlier release trained it or it held out fewer "
            f"than {MIN_CALIBRATION_ROWS} rows; train again with more rows, or set `validation` above 0"
        )

    @cached_property
    def _memory_estimator(self) -> MemoryEstimator:
        return MemoryEstimator(self.loaded_network)

    @cached_property
    def _predicting_network(self) -> SupportsPredict:
        network = self.loaded_network.network
        if not isinstance(network, SupportsPredict):
            raise FailedPreconditionError(
                f"a model of the kind {self.summary.spec.kind} reads a whole series, not rows; use forecast"
            )
        return network

    def _predict_features(self, features: Any, interval: float | None) -> tuple[Answer, bool]:
        answer, has_out_of_distribution = self._predicting_network.predict(features)
        answer.columns = self._answer_columns
        if interval is not None:
            self._check_interval(interval).add_bounds(features, answer, float(interval))
        return answer, has_out_of_distribution

    def _build_empty_answer(self, interval: float | None) -> Answer:
        """Return an answer with 0 rows, and the types and row shapes of any other."""
        zero_row: Any = self.loaded_network.encoder.build_zero_row()
        answer, _ = self._predict_features(zero_row, interval)
        return answer.take_rows(slice(0))

    def _find_cell_issues(self, features: Features, data: Data, strict: bool) -> CellIssues | None:
        cell_issues = self.loaded_network.encoder.find_cell_issues(get_dense_features(features), data)
        if strict and cell_issues is not None:
            raise InvalidDataError.from_issues(cell_issues)
        return cell_issues


def _is_empty_request(data: Data, error: NeurondError) -> bool:
    """Return whether `error` is due to `data` having no rows. An empty mapping is a record without its columns."""
    return (
        isinstance(error, InvalidDataError) and not count_rows(data) and (not isinstance(data, Mapping) or bool(data))
    )
