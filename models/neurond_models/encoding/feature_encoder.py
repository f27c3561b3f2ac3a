"""The preprocessing that is fitted on the training rows and stored in a version.

A row passes through these forms:

    columns            as the caller sent them
    features           numbers and level codes, from `Schema.build_matrix`
    encoded features   scaled, and then passed through `input_layers`; training reads this form
    dense inputs       one-hot encoded by `one_hot_layers`, or embedded

Text also becomes sparse inputs, through `NgramEncoder`. They bypass these steps.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurond_models import limits
from neurond_models.cell_issues import MAX_LISTED_ISSUES, CellIssue, CellIssues
from neurond_models.data import Array, Data, count_rows, take_rows
from neurond_models.encoding.ngram_encoder import NgramEncoder, select_texts
from neurond_models.encoding.scaling import FeatureStatistics, fit_knots
from neurond_models.engine.graph import AnyLayer
from neurond_models.engine.layers.embedding import KnotLookup
from neurond_models.engine.layers.inputs import FillMissing, OneHot
from neurond_models.engine.objective import ScaledMatrix
from neurond_models.engine.predictor import Predictor
from neurond_models.engine.resources import TrainingResources
from neurond_models.engine.transforms import SCALING_ROW_COUNT, InputScaling, OutputTransform
from neurond_models.errors import InvalidDataError
from neurond_models.features.column_encoders import CategoryEncoder, factorize_column
from neurond_models.features.schema import Schema
from neurond_models.features.sparse_encoder import SparseEncoder
from neurond_models.features.validation import check_magnitude
from neurond_models.kernels.runtime.thread_pool import AffinityThreadPool
from neurond_models.sparse_matrix import (
    SPARSE_COLUMN_NAME,
    Features,
    SparseFeatures,
    SparseMatrix,
    TextFeatures,
    get_dense_features,
)
from neurond_models.specs import Encoding
from neurond_models.version_file import get_checked_tensor

_MIN_QUANTIZED_VALUES = 2**22


@dataclass(frozen=True)
class FeatureEncoder:
    schema: Schema
    scaling: InputScaling
    knots: list[Array] | None  # per feature, if the encoding is "embedding"
    ngrams: NgramEncoder | None = None  # only with that encoding

    @classmethod
    def fit(cls, data: Data, row_indices: Array, statistics: FeatureStatistics, encoding: Encoding) -> FeatureEncoder:
        """Return an encoder fitted only on `row_indices`, which `statistics` describes."""
        match encoding:
            case "none":
                return cls(statistics.schema, statistics.build_scaling(0, 1), None)
            case "standard":
                scaling = statistics.build_scaling(statistics.means, statistics.compute_standard_scales())
                return cls(statistics.schema, scaling, None)
            case "embedding":
                return cls(statistics.schema, *fit_knots(data, row_indices, statistics))

    @classmethod
    def fit_sparse(cls, matrix: SparseMatrix, row_indices: Array, encoding: Encoding) -> FeatureEncoder:
        """Return an encoder that has only sparse inputs."""
        sparse_encoder = SparseEncoder.fit(matrix, row_indices, standardize=encoding == "standard")
        return cls(Schema((), sparse_encoder=sparse_encoder), InputScaling.create_identity(0), None)

    @classmethod
    def from_tensors(cls, schema: Schema, tensors: Mapping[str, Array], encoding: Encoding) -> FeatureEncoder:
        """Return the encoder of a version file. Raises ValueError if the tensors do not match `schema`."""
        feature_count = len(schema.feature_names)
        scaling = InputScaling(get_checked_tensor(tensors, "encoder.scaling", (SCALING_ROW_COUNT, feature_count)))
        if encoding != "embedding":
            return cls(schema, scaling, None)

        knot_counts = get_checked_tensor(tensors, "encoder.knot_counts", (feature_count,), np.int64)
        all_knots = get_checked_tensor(tensors, "encoder.knots", (int(knot_counts.sum()),))
        is_in_range = (knot_counts >= 0) & (knot_counts <= len(all_knots))
        if not is_in_range.all() or ((knot_counts == 0) != (schema.level_counts > 0)).any():
            raise ValueError("tensor 'encoder.knot_counts' does not match the column types")
        knots = np.split(all_knots, knot_counts.cumsum()[:-1])
        if not np.isfinite(all_knots).all() or not all((np.diff(values) > 0).all() for values in knots):
            raise ValueError("tensor 'encoder.knots' is not finite and increasing")
        return cls(schema, scaling, knots, NgramEncoder.from_tensors(schema, tensors))

    def to_tensors(self) -> dict[str, Array]:
        tensors = {"encoder.scaling": self.scaling.matrix}
        if self.knots is not None:
            tensors["encoder.knot_counts"] = np.array([len(values) for values in self.knots], np.int64)
            tensors["encoder.knots"] = np.concatenate(self.knots)
        return tensors | (self.ngrams.to_tensors() if self.ngrams else {})

    @property
    def feature_count(self) -> int:
        return len(self.schema.feature_names)

    @property
    def dense_input_count(self) -> int:
        """The number of inputs after one-hot encoding."""
        return int(np.maximum(self.schema.level_counts, 1).sum())

    @cached_property
    def knot_lookup(self) -> KnotLookup | None:
        if self.knots is None:
            return None
        return KnotLookup(self.knots, self.schema.level_counts, self.scaling.may_be_missing)

    @property
    def input_layers(self) -> list[AnyLayer]:
        """Turn scaled features into encoded features."""
        return [self.knot_lookup or FillMissing()]

    @property
    def one_hot_layers(self) -> list[AnyLayer]:
        """Turn encoded features into dense inputs, in a network that has no embedding."""
        return [OneHot(self.schema.level_counts)] if self.schema.level_counts.any() else []

    def get_dense_input_scaling(self) -> tuple[Array, Array]:
        """Return the float64 shift and multiplier of each dense input, which is (x - shift) * multiplier."""
        if sparse_encoder := self.schema.sparse_encoder:
            return np.zeros(sparse_encoder.input_count), sparse_encoder.multipliers.astype(np.float64)
        repeats = np.maximum(self.schema.level_counts, 1)
        return self.scaling.shift.repeat(repeats), self.scaling.multiplier.astype(np.float64).repeat(repeats)

    def build_features(self, data: Data) -> Features:
        """Return what the network takes."""
        if self.ngrams is None:
            return self.schema.build_features(data)
        dense = self.schema.build_matrix(data)
        return TextFeatures(
            dense, select_texts(self.schema, data, self.ngrams.column_indices), self.ngrams.encode_chunks
        )

    def build_zero_row(self) -> Features:
        """Return features of 1 row that are all 0."""
        features = self.schema.build_zero_row()
        if self.ngrams is None:
            return features
        texts = np.full((1, len(self.ngrams.column_indices)), "", object)
        return TextFeatures(get_dense_features(features), texts, self.ngrams.encode_chunks)

    def encode_ngrams(self, data: Data, resources: TrainingResources) -> SparseMatrix | None:
        """Return the sparse inputs of the text in `data`, which must be valid, or None if there are no `ngrams`."""
        if self.ngrams is None:
            return None
        return self.ngrams.encode_dataset(select_texts(self.schema, data, self.ngrams.column_indices), resources)

    def encode_rows(self, data: Data, resources: TrainingResources, *, is_finite_array: bool = False) -> ScaledMatrix:
        """Return the encoded features of `data`. An array that is known to be finite is used without a copy."""
        if self.schema.sparse_encoder:
            features = self.schema.build_features(data)
            assert isinstance(features, SparseFeatures)
            return ScaledMatrix(features.dense, self.scaling, features.sparse)
        if is_finite_array and self.knots is None:
            return ScaledMatrix(self.schema.build_matrix(data), self.scaling)

        row_count = count_rows(data)
        dtype, multipliers = self._select_storage(row_count)
        encoded = resources.allocate_array((row_count, self.feature_count), dtype)
        rounding_offset = 0.5 if dtype == np.uint16 else 0.0
        transform = OutputTransform.create(self.feature_count, factor=multipliers, offset=rounding_offset)
        predictor = Predictor(self.scaling, [[]], transform, input_layers=self.input_layers, dtype=dtype)

        def encode_chunk(start: int, chunk: Array) -> None:
            _, has_out_of_distribution = predictor.predict(chunk, encoded[start : start + len(chunk)])
            if has_out_of_distribution:
                check_magnitude(chunk, self.schema.feature_names, start)

        starts = range(0, row_count, self.schema.chunk_row_count)
        chunks = self.schema.iterate_chunks(data)
        if len(starts) == 1:
            encode_chunk(0, next(chunks))
        else:
            with AffinityThreadPool(resources.thread_count) as thread_pool:
                list(thread_pool.map(encode_chunk, starts, chunks, buffersize=resources.thread_count + 1))
        scaling = InputScaling.from_statistics(np.zeros(self.feature_count), multipliers)
        return ScaledMatrix(encoded, scaling, self.encode_ngrams(data, resources))

    def check_features(self, features: Array) -> None:
        """Raise InvalidDataError for a value that would overflow inside the network."""
        check_magnitude(features, self.schema.feature_names)
        if self.knots is not None:
            return  # `KnotLookup` clips its inputs
        overflows = np.argwhere(np.abs(self.scaling.apply(features)) > limits.MAX_MAGNITUDE)
        if overflows.size:
            row_index, feature_index = overflows[0]
            detail = f"{features[row_index, feature_index]} is too far outside the range seen in training to predict"
            name = self.schema.feature_names[feature_index]
            raise InvalidDataError.from_cell(row_index, name, "OUT_OF_RANGE", detail)

    def find_cell_issues(self, features: Array, data: Data) -> CellIssues | None:
        """Return the out-of-distribution cells of `data`, whose feature matrix is `features`, or None if it has none.

        Raises as `check_features` does.
        """
        self.check_features(features)
        schema = self.schema
        issues: list[CellIssue] = []
        cell_count = 0
        # The indices of a chunk's cells take several times the memory of its features.
        for start in range(0, len(features), schema.chunk_row_count):
            chunk = features[start : start + schema.chunk_row_count]
            row_indices, feature_indices = np.nonzero(self.scaling.find_out_of_distribution(chunk))
            # A cell may have several features. Report only the first.
            cell_ids = row_indices * len(schema.column_encoders) + schema.source_column_indices[feature_indices]
            first_indices = np.flatnonzero(np.diff(cell_ids, prepend=-1))
            cell_count += len(first_indices)
            issues += [
                self._build_cell_issue(data, features, start + int(row_indices[index]), int(feature_indices[index]))
                for index in first_indices[: MAX_LISTED_ISSUES - len(issues)]
            ]
        return CellIssues(tuple(issues), omitted_count=cell_count - len(issues)) if issues else None

    def export_weights(self) -> dict[str, Array]:
        """Return the arrays that a user of `get_weights` needs to reproduce the network's inputs."""
        weights: dict[str, Array] = {}
        if self.schema.sparse_encoder:
            weights[f"encoder.{SPARSE_COLUMN_NAME}.columns"] = self.schema.sparse_encoder.columns.copy()
        if self.ngrams:
            weights["encoder.ngrams.hashes"] = self.ngrams.hashes.copy()
        for column_encoder in self.schema.column_encoders:
            if isinstance(column_encoder, CategoryEncoder):
                weights[f"encoder.{column_encoder.name}.levels"] = np.array(column_encoder.level_names, object)
        shift = self.scaling.shift
        for index in np.flatnonzero(self.schema.level_counts == 0):
            prefix = f"encoder.{self.schema.feature_names[index]}"
            if self.knots is not None:
                weights[f"{prefix}.shift"] = shift[index : index + 1]
                weights[f"{prefix}.scale"] = self.scaling.multiplier[index : index + 1]
                weights[f"{prefix}.knots"] = self.knots[index]
            elif self.scaling.may_be_missing[index]:
                weights[f"{prefix}.fill"] = shift[index : index + 1]
        return weights

    def _select_storage(self, row_count: int) -> tuple[type, Array]:
        """Return the dtype of the encoded features, and the factor by which each is multiplied when it is stored.

        The table positions of a large dataset are stored as 16-bit fixed-point numbers, to halve their memory.
        """
        if self.knot_lookup and row_count * self.feature_count >= _MIN_QUANTIZED_VALUES:
            table_sizes = np.diff(self.knot_lookup.row_offsets)
            if table_sizes.max() <= 2**16:
                return np.uint16, 2.0 ** np.floor(16 - np.log2(table_sizes))
        return np.float32, np.ones(self.feature_count)

    def _build_cell_issue(self, data: Data, features: Array, row_index: int, feature_index: int) -> CellIssue:
        column_encoder = self.schema.column_encoders[self.schema.source_column_indices[feature_index]]
        name = column_encoder.name
        column = self.schema.select_columns(take_rows(data, slice(row_index, row_index + 1)))[name]
        values, (code,) = factorize_column(column)
        value = values[code]
        if value is None or np.isnan(features[row_index, feature_index]):
            return CellIssue(row_index, name, "MISSING_VALUE", "the value is missing, and none was missing in training")
        if isinstance(column_encoder, CategoryEncoder):
            return CellIssue(row_index, name, "UNSEEN_CATEGORY", f"{value!r:.80} was not seen in training")
        return CellIssue(row_index, name, "OUT_OF_RANGE", f"{value!s:.80} is far outside the range seen in training")
