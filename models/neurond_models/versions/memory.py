"""Upper estimates of the memory that a version's methods allocate, so that a server can reject a call in advance.

A kind needs no code here: the estimates derive from its schema and from `Network.predictors`. A column type or a result
that adds memory per row must add a term.
"""

from functools import cached_property
from typing import Literal, NamedTuple

from neurond_models import limits
from neurond_models.encoding.ngram_encoder import MAX_FOLDED_CHUNK_LENGTH
from neurond_models.engine.graph import count_buffer_floats
from neurond_models.explain.word_attributions import MAX_WORD_LENGTH, MAX_WORDS_PER_ROW
from neurond_models.features.column_encoders import MAX_TEXT_LENGTH
from neurond_models.kinds.layered.network import EnsembleNetwork
from neurond_models.kinds.series.network import MAX_EVALUATED_VALUES, SeriesNetwork
from neurond_models.kinds.series.origins import CHUNK_CELLS
from neurond_models.versions.loading import LoadedNetwork

type Operation = Literal["predict", "decode", "evaluate", "explain", "importance", "forecast"]

_FLOAT64_BYTES = 8
# A float64 in the feature matrix, and another in the encoded column that it is copied from.
_FEATURE_BYTES = 2 * _FLOAT64_BYTES
# The masks and the float32 copy that find out-of-distribution cells. They are needed for a matrix too.
_RANGE_CHECK_BYTES = 6
# A cell's reference and length, and the temporary copies of both.
_TEXT_CELL_BYTES = 48
# For a character of the current chunk: its code point, and the table rows, slots and entries of its n-grams.
_CHUNK_CHARACTER_BYTES = 192
# The Python objects of a word in an explanation, and its part of the response.
_WORD_OBJECT_BYTES = 400
_WORD_RESULT_BYTES = 4 * MAX_WORD_LENGTH + 64
# The indices and the copies of an array's nonzero value, for a version that was trained on a sparse matrix.
_SPARSE_CONVERSION_BYTES = 40
# The probe's output, its exponential, a mask and the temporary columns of an interval.
_INTERVAL_BYTES_PER_VALUE = 6 * _FLOAT64_BYTES
# Labels, row indices, losses and sort buffers.
_METRIC_BYTES_PER_ROW = 96
# These follow the batch sizes in `neurond_models.explain`.
_MAX_PATH_POINT_COUNT = 258
_MIN_PATH_BUFFER_FLOATS = 2**17
_MAX_PERMUTATION_ROWS = 5000
_MAX_PERMUTATION_REPEATS = 10
_MAX_PERMUTATION_BATCH_ROWS = 1000
_MAX_PERMUTATION_BUFFER_FLOATS = 2**22
# A float32 activation, its gradient and the temporary copies of both.
_EXPLANATION_BYTES_PER_FLOAT = 24
# The temporary arrays for a cell of a window, and for a value that a backtest forecasts.
_WINDOW_BYTES_PER_CELL = 32
_BACKTEST_VALUE_BYTES = 12 * _FLOAT64_BYTES


class Workload(NamedTuple):
    """What determines the memory of one call to a version."""

    operation: Operation
    row_count: int
    # Whether the rows are an array that the kernels read in place, if all the version's columns are numeric.
    is_matrix: bool = False
    # The number of results among which the rows are divided. Each repeats the class labels.
    result_count: int = 1
    # Of a forecast. None is the version's horizon, and 1 series per row.
    horizon: int | None = None
    series_count: int | None = None
    has_interval: bool = False


class MemoryEstimate(NamedTuple):
    # Everything that the method allocates, including its result.
    working_bytes: int
    # The size of the result's arrays, and their element count.
    result_bytes: int
    result_value_count: int


class MemoryEstimator:
    def __init__(self, loaded: LoadedNetwork) -> None:
        self._network = loaded.network
        self._schema = loaded.encoder.schema
        self._ngrams = loaded.encoder.ngrams
        self._feature_count = loaded.encoder.feature_count
        classes = loaded.target.classes if loaded.target else ()
        label_sizes = [_FLOAT64_BYTES + len(str(label).encode()) for label in classes]
        self._class_count = len(classes)
        target_names = loaded.target.names if loaded.target else ()
        # The class labels and the target names, which every result repeats.
        self._classes_bytes = sum(label_sizes) + sum(_FLOAT64_BYTES + len(name.encode()) for name in target_names)
        self._target_count = len(target_names)
        predictors = self._network.predictors
        self._output_count = sum(predictor.output_count for predictor in predictors)
        self._output_bytes = sum(predictor.output_bytes_per_row for predictor in predictors)
        self._label_bytes = max(label_sizes, default=0) * self._target_count

    @property
    def answer_bytes_per_row(self) -> int:
        return self._output_bytes + self._label_bytes

    def estimate(self, workload: Workload) -> MemoryEstimate:
        row_count = workload.row_count
        is_in_place = workload.is_matrix and self._schema.is_all_numeric
        input_bytes = row_count * self._feature_count * (_RANGE_CHECK_BYTES + (0 if is_in_place else _FEATURE_BYTES))
        if self._schema.sparse_encoder and workload.is_matrix:
            input_bytes += row_count * self._schema.sparse_encoder.column_count * _SPARSE_CONVERSION_BYTES
        input_bytes += self._estimate_text_bytes(row_count)
        answer_bytes = row_count * self.answer_bytes_per_row
        # A head may copy the outputs once, as float64.
        prediction_bytes = input_bytes + 3 * answer_bytes
        label_bytes = row_count * _METRIC_BYTES_PER_ROW * max(1, self._target_count)
        column_count = len(self._schema.column_names)

        if isinstance(self._network, SeriesNetwork) and workload.operation in ("evaluate", "forecast"):
            return self._estimate_series(self._network, workload, 2 * input_bytes + label_bytes)
        match workload.operation:
            case "predict" | "decode":
                result_bytes = answer_bytes + workload.result_count * self._classes_bytes
                value_count = row_count * (self._output_count + 1) + workload.result_count * self._class_count
                bound_count = 2 * row_count * self._target_count if workload.has_interval else 0
                bound_bytes = bound_count * _FLOAT64_BYTES
                working_bytes = prediction_bytes + bound_bytes + bound_count // 2 * _INTERVAL_BYTES_PER_VALUE
                return MemoryEstimate(working_bytes, result_bytes + bound_bytes, value_count + bound_count)
            case "evaluate":
                # The confusion matrix is mostly zeros, which encode at about half the cost of other values.
                value_count = self._class_count**2 // 2 + 3 * self._class_count
                working_bytes = prediction_bytes + label_bytes + self._class_count**2 * _FLOAT64_BYTES
                return _add_float_result(working_bytes, value_count, self._classes_bytes)
            case "explain":
                path_floats = max(_MIN_PATH_BUFFER_FLOATS, _MAX_PATH_POINT_COUNT * self._member_floats)
                path_bytes = self._member_count * path_floats * _EXPLANATION_BYTES_PER_FLOAT
                value_count = row_count * (column_count + 3)
                text_bytes = row_count * self._label_bytes
                if self._ngrams:
                    # The weights and the gradients of each n-gram of a chunk.
                    path_bytes += self._count_chunk_characters(row_count) * 32 * self._ngrams.embedding_width
                    path_bytes += row_count * MAX_WORDS_PER_ROW * _WORD_OBJECT_BYTES
                    text_bytes += row_count * MAX_WORDS_PER_ROW * _WORD_RESULT_BYTES
                return _add_float_result(prediction_bytes + path_bytes, value_count, text_bytes)
            case "importance":
                return _add_float_result(label_bytes + self._estimate_permutation_bytes(row_count), column_count)
            case "forecast":
                return MemoryEstimate(0, 0, 0)  # the version refuses the call

    def _estimate_series(self, network: SeriesNetwork, workload: Workload, panel_bytes: int) -> MemoryEstimate:
        windowing = network.windowing
        covariate_count = len(windowing.schema.expanded_features[0])
        panel_bytes += workload.row_count * covariate_count * _FEATURE_BYTES * 2
        origin_count = workload.row_count if workload.series_count is None else workload.series_count
        chunk_cells = min(origin_count * windowing.cells_per_origin, CHUNK_CELLS + windowing.cells_per_origin)
        working_bytes = panel_bytes + chunk_cells * _WINDOW_BYTES_PER_CELL
        value_count = origin_count * max(1, workload.horizon or windowing.config.horizon) * windowing.target_count
        if workload.operation == "evaluate":
            return MemoryEstimate(working_bytes + min(value_count, MAX_EVALUATED_VALUES) * _BACKTEST_VALUE_BYTES, 0, 0)
        value_count = min(value_count, limits.MAX_FORECAST_VALUES)
        # The result has 5 arrays: the values, the baseline, 2 bounds and the times.
        return _add_float_result(
            working_bytes + value_count * (4 + 3 * covariate_count) * _FLOAT64_BYTES, 5 * value_count
        )

    @cached_property
    def _member_count(self) -> int:
        return len(self._network.ensemble.members) if isinstance(self._network, EnsembleNetwork) else 0

    @cached_property
    def _member_floats(self) -> int:
        """The number of activations of 1 row in the largest ensemble member."""
        if not isinstance(self._network, EnsembleNetwork):
            return 0
        return self._feature_count + max(map(count_buffer_floats, self._network.ensemble.members))

    def _count_chunk_characters(self, row_count: int) -> int:
        """Return the most characters whose n-grams are in memory at once."""
        assert self._ngrams is not None
        max_row_length = len(self._ngrams.column_indices) * (MAX_TEXT_LENGTH + 1)
        return min(row_count * max_row_length, max(MAX_FOLDED_CHUNK_LENGTH, max_row_length))

    def _estimate_text_bytes(self, row_count: int) -> int:
        if self._ngrams is None:
            return 0
        cell_bytes = row_count * len(self._ngrams.column_indices) * _TEXT_CELL_BYTES
        return cell_bytes + self._count_chunk_characters(row_count) * _CHUNK_CHARACTER_BYTES

    def _estimate_permutation_bytes(self, row_count: int) -> int:
        sample_size = min(_MAX_PERMUTATION_ROWS, _MAX_PERMUTATION_REPEATS * row_count)
        batch_size = min(_MAX_PERMUTATION_BATCH_ROWS, sample_size)
        buffer_floats = min(_MAX_PERMUTATION_BUFFER_FLOATS, batch_size * self._member_count * self._member_floats)
        return (
            sample_size * self._feature_count * _FEATURE_BYTES
            + self._estimate_text_bytes(sample_size)
            + batch_size * (self._member_count + 3) * self._output_bytes
            + buffer_floats * _EXPLANATION_BYTES_PER_FLOAT
        )


def _add_float_result(working_bytes: int, value_count: int, text_bytes: int = 0) -> MemoryEstimate:
    result_bytes = value_count * _FLOAT64_BYTES + text_bytes
    return MemoryEstimate(working_bytes + result_bytes, result_bytes, value_count)
