"""scikit-learn estimators for the MLP. They train on a server, and predict in this process."""

# ruff: noqa: E402
from neurond.installation import require_full_package

require_full_package("neurond.sklearn", "use neurond.Client")

import os
import tempfile
import threading
import uuid
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import field, fields, make_dataclass
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, column_or_1d, validate_data

from neurond.client import Client
from neurond.local import LocalModel
from neurond.methods.registry import fetch_version
from neurond.readers.formats.sparse_matrices import convert_scipy_matrix
from neurond.readers.options import ReadOptions
from neurond.readers.sources import is_table, read_rows
from neurond_models.data import Array, Column, Data, convert_to_columns, get_default_column_name, normalize_name
from neurond_models.errors import NotFoundError
from neurond_models.features.duplicate_rows import project_sparse_rows
from neurond_models.results import Answer
from neurond_models.specs import MLP, Task
from neurond_models.versions.version import Version

_IDLE_TIMEOUT_SECONDS = 2
_MAX_MEAN_REPEAT_COUNT = 4


class _SharedServer:
    """A private server for consecutive fits, as in a grid search. It stops when it has been idle for a while."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_use_count = 0
        self._total_use_count = 0
        self._client: Client | None = None

    @contextmanager
    def acquire_client(self) -> Iterator[Client]:
        with self._lock:
            if self._client is None:
                resources = ExitStack()
                store = resources.enter_context(tempfile.TemporaryDirectory(prefix="neurond-"))
                self._client = resources.enter_context(Client(store=store))
                self._stop_server = weakref.finalize(self._client, resources.close)  # It also runs at exit.
            self._active_use_count += 1
            self._total_use_count += 1
            client = self._client
        try:
            yield client
        finally:
            with self._lock:
                self._active_use_count -= 1
                timer = threading.Timer(_IDLE_TIMEOUT_SECONDS, self._stop_if_idle, [self._total_use_count])
            timer.daemon = True
            timer.start()

    def _stop_if_idle(self, expected_use_count: int) -> None:
        """Stop the server unless it is in use, or was used again after the timer started."""
        with self._lock:
            if self._active_use_count == 0 and self._total_use_count == expected_use_count:
                self._client = None
                self._stop_server()


# By process ID, because a forked child cannot use its parent's client.
_shared_servers: dict[int, _SharedServer] = {}


def _open_client(address: str | None) -> AbstractContextManager[Client]:
    if address:
        return Client(address)
    return _shared_servers.setdefault(os.getpid(), _SharedServer()).acquire_client()


def _build_parameter_class(*excluded_names: str) -> Any:
    """Return a base class whose `__init__` takes the MLP's options. scikit-learn finds parameters in that signature."""
    types = {option.name: option.type for option in fields(MLP) if option.name not in ("task", *excluded_names)}
    types["random_state"] = int | np.random.RandomState | None
    types["address"] = str | None
    parameters = [(name, parameter_type, field(default=None)) for name, parameter_type in types.items()]
    return make_dataclass("Parameters", parameters, kw_only=True, repr=False, eq=False, module=__name__)


_ClassifierParameters = _build_parameter_class()
_RegressorParameters = _build_parameter_class("class_weight", "threshold", "positive_class")


def _resolve_seed(seed: int | None, random_state: Any) -> int | None:
    """Return the MLP's seed. An integer `random_state` is that seed, and a RandomState draws it."""
    if random_state is None:
        return seed
    if seed is not None:
        raise ValueError(f"seed and random_state are mutually exclusive, but are {seed!r} and {random_state!r}")
    generator = check_random_state(random_state)
    return random_state if isinstance(random_state, int) else int(generator.randint(2**31))


def _validate_sample_weight(sample_weight: Any, row_count: int) -> Array:
    """Return the weights, of shape (row_count,). A single number applies to every row."""
    if isinstance(sample_weight, Real):
        sample_weight = np.full(row_count, sample_weight)
    weights: Array = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, ensure_non_negative=True, input_name="sample_weight"
    )
    if weights.shape != (row_count,):
        raise ValueError(f"sample_weight has the shape {weights.shape}, expected {(row_count,)}")
    if not weights.any():
        raise ValueError("sample_weight must have at least 1 weight that is not zero")
    return weights


def _canonicalize_rows(rows: Any, labels: Array, weights: Array | None) -> tuple[Any, Array, Array | None]:
    """Return the rows in an order that depends only on their values, with small integer weights as repetitions.

    scikit-learn requires that such weights give the same model as repeated rows in any order.
    """
    keys = project_sparse_rows(convert_scipy_matrix(rows)) if sparse.issparse(rows) else rows
    table = np.ascontiguousarray(np.column_stack([keys, labels.astype(np.float32)]))
    indices = np.argsort(table.view(f"V{table[0].nbytes}").ravel(), kind="stable")
    if weights is not None and weights.mean() <= _MAX_MEAN_REPEAT_COUNT and (weights == weights.round()).all():
        indices = indices.repeat(weights[indices].astype(np.int64))
        weights = None
    return rows[indices], labels[indices], None if weights is None else weights[indices]


def _append_weight_column(rows: Any, weights: Array) -> tuple[Data, str]:
    """Return the rows with `weights` as their last column, and the name of that column."""
    if sparse.issparse(rows):
        return sparse.hstack([rows, sparse.csr_array(weights[:, None])], "csr"), get_default_column_name(rows.shape[1])
    if isinstance(rows, np.ndarray):
        return np.column_stack([rows, weights]), get_default_column_name(rows.shape[1])
    columns = convert_to_columns(read_rows(rows, ReadOptions(purpose="training")))
    name = "sample_weight"
    while name in map(normalize_name, columns):
        name += "_"
    return {**columns, name: Column(weights)}, name


class _Estimator(BaseEstimator):  # type: ignore[misc]
    def _train_model(self, rows: Any, labels: Array, sample_weight: Any, task: Task, **option_overrides: Any) -> None:
        check_consistent_length(rows, labels)
        # A parameter grid or distribution yields NumPy arrays and scalars.
        options = {
            name: value.tolist() if isinstance(value, np.ndarray | np.generic) else value
            for name, value in (self.get_params(deep=False) | option_overrides).items()
        }
        address = options.pop("address")
        options["seed"] = _resolve_seed(options["seed"], options.pop("random_state"))
        spec = MLP(task=task, **options)
        weights = None if sample_weight is None else _validate_sample_weight(sample_weight, len(labels))
        if isinstance(rows, np.ndarray) or sparse.issparse(rows):
            rows, labels, weights = _canonicalize_rows(rows, labels, weights)
        weight_name = None
        if weights is not None:
            rows, weight_name = _append_weight_column(rows, weights)
        model_name = f"sklearn-{uuid.uuid4().hex}"
        with _open_client(address) as client:
            try:
                model = client.train(
                    model_name, rows, labels, spec=spec, weight=weight_name, replay=False, progress=False
                )
                version = fetch_version(client, model.reference)
            finally:
                with suppress(NotFoundError):
                    client.delete_model(model_name, all_versions=True)
        self.exported_ = version.to_bytes()
        self.model_ = LocalModel(version)

    def _validate_training_rows(self, rows: Any) -> Any:
        """Return a data frame with named columns unchanged, so that it can have text and dates, or else a matrix."""
        if is_table(rows) and getattr(rows, "ndim", 2) == 2:
            validate_data(self, rows, skip_check_array=True)
            if hasattr(self, "feature_names_in_"):
                return rows
        return validate_data(self, rows, accept_sparse="csr", ensure_all_finite="allow-nan")

    def _validate_prediction_rows(self, rows: Any) -> Any:
        """Return the rows with column names if the training rows had names, or else as an array."""
        if sparse.issparse(rows) or not hasattr(self, "feature_names_in_"):
            return validate_data(self, rows, reset=False, accept_sparse="csr", ensure_all_finite="allow-nan")
        validate_data(self, rows, reset=False, skip_check_array=True)
        if is_table(rows) and all(isinstance(name, str) for name in rows.columns):
            return rows
        return dict(zip(self.feature_names_in_, np.asarray(rows).T, strict=True))

    def _predict_rows(self, rows: Any) -> Answer:
        check_is_fitted(self)
        return self.model_.predict(self._validate_prediction_rows(rows))

    def _check_labels_present(self, labels: Any) -> None:
        if labels is None:
            # scikit-learn's estimator checks match this wording.
            raise ValueError(f"{type(self).__name__} requires y to be passed, but the target y is None")

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "model_"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "exported_" in state:
            self.model_ = LocalModel(Version.from_bytes(self.exported_))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags


class NeurondClassifier(_ClassifierParameters, ClassifierMixin, _Estimator):  # type: ignore[misc, valid-type]
    """An MLP classifier with the scikit-learn interface.

    Args:
        address: The server to train on. By default, a private server starts with a temporary store.
        random_state: An alternative to `seed`: an integer, or a `RandomState` from which each fit draws a seed.
        **options: The options of `neurond.MLP`, except `task`. As in scikit-learn, `positive_class` defaults to the
            second of `classes_`.

    Attributes:
        classes_: The class labels, in the order of the columns of `predict_proba`.
        exported_: The contents of the trained version's safetensors file.
        model_: The trained version, as `neurond.load` returns it. It predicts indices into `classes_`.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the classifier.

        Args:
            X: The rows, of shape (row_count, feature_count). A data frame with named columns can have text and dates.
                A sparse matrix stays sparse.
            y: The class labels, of shape (row_count,).
            sample_weight: The nonnegative weight of each row, of shape (row_count,). By default they are equal.

        Returns:
            This estimator.

        Raises:
            ValueError: `X`, `y` or an option is invalid.
            NeurondError: Training failed on the server.
        """
        rows = self._validate_training_rows(X)
        self._check_labels_present(y)
        labels = column_or_1d(y, warn=True)
        check_classification_targets(labels)
        self.classes_, class_indices = np.unique(labels, return_inverse=True)
        self._train_model(
            rows,
            class_indices,
            sample_weight,
            "classification",
            class_weight=self._encode_class_weight(),
            positive_class=self._encode_positive_class(),
        )
        return self

    def predict(self, X: Any) -> Any:
        """Predict the class of each row.

        Args:
            X: The rows, with the same columns as in `fit`.

        Returns:
            The class labels, of shape (row_count,).

        Raises:
            NotFittedError: `fit` has not been called.
            ValueError: `X` does not match the training columns.
        """
        class_indices = self._predict_rows(X).values
        return self.classes_[class_indices]

    def predict_proba(self, X: Any) -> Any:
        """Predict the probability of each class for each row.

        Args:
            X: The rows, with the same columns as in `fit`.

        Returns:
            The probabilities, of shape (row_count, class_count), in the order of `classes_`.

        Raises:
            NotFittedError: `fit` has not been called.
            ValueError: `X` does not match the training columns.
        """
        probabilities = np.asarray(self._predict_rows(X).probabilities, np.float64)
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def _encode_positive_class(self) -> int | None:
        """Return the class index of `positive_class`, or None if it is unset."""
        if self.positive_class is None:
            return None
        labels: list[Any] = self.classes_.tolist()
        if self.positive_class not in labels:
            raise ValueError(f"positive_class is {self.positive_class!r}, which does not occur in y")
        return labels.index(self.positive_class)

    def _encode_class_weight(self) -> Any:
        """Return `class_weight`, with class indices as the keys if it is a mapping."""
        if not isinstance(self.class_weight, Mapping):
            return self.class_weight
        # A label that does not occur in y has no effect, since a fold can lack a class.
        return {index: self.class_weight.get(label, 1) for index, label in enumerate(self.classes_.tolist())}


class NeurondRegressor(_RegressorParameters, RegressorMixin, _Estimator):  # type: ignore[misc, valid-type]
    """An MLP regressor for 1 or more targets, with the scikit-learn interface.

    Args:
        address: The server to train on. By default, a private server starts with a temporary store.
        random_state: An alternative to `seed`: an integer, or a `RandomState` from which each fit draws a seed.
        **options: The options of `neurond.MLP`, except `task`, `class_weight`, `threshold` and `positive_class`.

    Attributes:
        exported_: The contents of the trained version's safetensors file.
        model_: The trained version, as `neurond.load` returns it.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train the regressor.

        Args:
            X: The rows, of shape (row_count, feature_count). A data frame with named columns can have text and dates.
                A sparse matrix stays sparse.
            y: The target values, of shape (row_count,) or (row_count, target_count).
            sample_weight: The nonnegative weight of each row, of shape (row_count,). By default they are equal.

        Returns:
            This estimator.

        Raises:
            ValueError: `X`, `y` or an option is invalid.
            NeurondError: Training failed on the server.
        """
        rows = self._validate_training_rows(X)
        self._check_labels_present(y)
        targets = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._train_model(rows, targets, sample_weight, "regression")
        self._target_shape = targets.shape[1:]
        return self

    def predict(self, X: Any) -> Any:
        """Predict the target values of each row.

        Args:
            X: The rows, with the same columns as in `fit`.

        Returns:
            The predictions, of shape (row_count,) or (row_count, target_count), like `y` in `fit`.

        Raises:
            NotFittedError: `fit` has not been called.
            ValueError: `X` does not match the training columns.
        """
        return self._predict_rows(X).values.reshape(-1, *self._target_shape)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
