"""A bounded sample of a version's training rows, which an update trains on again so that it does not forget them.

The sample is a separate file, because a version file can be exported and must hold no training row.
"""

import hashlib
from dataclasses import dataclass, fields, replace

import numpy as np
import safetensors.numpy

from neurond_models import version_file
from neurond_models.data import Array, take_rows
from neurond_models.encoding.dataset import EncodedDataset
from neurond_models.errors import NeurondError
from neurond_models.features.target import Target
from neurond_models.sparse_matrix import (
    Features,
    SparseFeatures,
    SparseMatrix,
    combine_features,
    concatenate_features,
    get_dense_features,
)
from neurond_models.training.source_data import SourceData
from neurond_models.version_file import get_checked_tensor

MAX_SAMPLE_ROWS = 20_000
MAX_SAMPLE_BYTES = 2**24
_CHECKSUM_BYTES = 32
_SPARSE_ARRAY_NAMES = ("row_offsets", "column_indices", "values")
_SPARSE_WIDTH_KEY = "sparse.column_count"


@dataclass(frozen=True, kw_only=True)
class ReplaySample:
    """The first axis of each array is the row. The field names are the tensor names in the file."""

    features: Features  # The dense ones are not scaled, because an update may refit scaling.
    y_true: Array  # shape (row_count, 0) for a kind without a target
    row_weights: Array  # from the user's weight column
    multiplicities: Array  # the number of training rows that each row represents
    is_held_out: Array  # shape (row_count, member_count); true if the member has never trained on the row

    @property
    def row_count(self) -> int:
        return len(self.features)

    @classmethod
    def from_training(cls, source: SourceData, dataset: EncodedDataset, rng: np.random.Generator) -> ReplaySample:
        """Return a sample of the usable rows of `source`, which must be the first rows of `dataset.train_data`."""
        labeled = source.labeled
        schema = dataset.encoder.schema
        y_true = np.zeros((len(dataset.train_data.features.values), 0)) if labeled.y_true is None else labeled.y_true
        first_row = schema.build_features(take_rows(source.rows, labeled.row_indices[:1]))
        sparse = dataset.train_data.features.sparse_values
        positions, multiplicities = _draw_rows(
            np.ones(source.row_count, np.float32),
            y_true[labeled.row_indices] if y_true.ndim == 1 else None,
            _compute_max_row_count(get_dense_features(first_row), sparse, y_true),
            rng,
        )
        row_indices = labeled.row_indices[positions]
        is_held_out = [~np.isin(row_indices, fold.train_indices) for fold in dataset.folds]
        dense = get_dense_features(schema.build_features(take_rows(source.rows, row_indices)))
        return cls(
            features=combine_features(dense, None if sparse is None else sparse[row_indices]),
            y_true=y_true[row_indices],
            row_weights=np.ones_like(multiplicities)
            if labeled.row_weights is None
            else labeled.row_weights[row_indices],
            multiplicities=multiplicities,
            is_held_out=np.stack(is_held_out, axis=1),
        )

    @classmethod
    def from_bytes(cls, content: bytes, version_bytes: bytes, target: Target | None) -> ReplaySample:
        """Return the sample in a file. Raises ValueError if it is corrupt or belongs to another version file."""
        body = content[_CHECKSUM_BYTES:]
        if content[:_CHECKSUM_BYTES] != _compute_checksum(version_bytes, body):
            raise ValueError("its checksum does not match its content and the version")
        tensors = version_file.read_tensors(body)
        sample = cls(**{field.name: tensors[field.name] for field in fields(cls)})
        if _SPARSE_WIDTH_KEY in tensors:
            row_offsets, column_indices, values = (tensors[f"sparse.{name}"] for name in _SPARSE_ARRAY_NAMES)
            try:
                sparse = SparseMatrix.from_arrays(
                    row_offsets, column_indices, values, int(tensors[_SPARSE_WIDTH_KEY][0]), is_sorted=False
                )
            except NeurondError as error:
                raise ValueError(error) from None
            get_checked_tensor(tensors, "sparse.row_offsets", (sample.row_count + 1,), np.int64)
            sample = replace(sample, features=SparseFeatures(tensors["features"], sparse))
        if target and target.is_single_label:
            y_true = get_checked_tensor(tensors, "y_true", (sample.row_count,), np.int32)
            if y_true.min() < 0 or y_true.max() >= target.output_count:
                raise ValueError("tensor 'y_true' does not match the classes")
        else:
            get_checked_tensor(tensors, "y_true", (sample.row_count, target.output_count if target else 0), np.float64)
        return sample

    def to_bytes(self, version_bytes: bytes) -> bytes:
        """Return the file: a checksum that also covers the version file, followed by the safetensors content."""
        tensors = vars(self) | {"features": get_dense_features(self.features)}
        if isinstance(self.features, SparseFeatures):
            sparse = self.features.sparse
            tensors |= {f"sparse.{name}": getattr(sparse, name) for name in _SPARSE_ARRAY_NAMES}
            tensors[_SPARSE_WIDTH_KEY] = np.array([sparse.column_count])
        body = safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in tensors.items()})
        return _compute_checksum(version_bytes, body) + body

    def widen_sparse_inputs(self, column_count: int) -> ReplaySample:
        """Return the sample for a network whose sparse inputs have been extended to `column_count`."""
        assert isinstance(self.features, SparseFeatures)
        sparse = self.features.sparse
        if sparse.column_count > column_count:
            raise ValueError(f"it has {sparse.column_count} sparse inputs, expected at most {column_count}")
        return replace(self, features=replace(self.features, sparse=replace(sparse, column_count=column_count)))

    def merge(self, other: ReplaySample, rng: np.random.Generator) -> ReplaySample:
        """Return a sample within the size limits that represents the training rows of both."""
        arrays = {name: concatenate_features([array, vars(other)[name]]) for name, array in vars(self).items()}
        merged = ReplaySample(**arrays)  # type: ignore[arg-type]
        sparse = merged.features.sparse if isinstance(merged.features, SparseFeatures) else None
        return merged.subsample(_compute_max_row_count(get_dense_features(merged.features), sparse, merged.y_true), rng)

    def subsample(self, max_row_count: int, rng: np.random.Generator) -> ReplaySample:
        """Return at most `max_row_count` of the rows, with multiplicities that represent the same training rows."""
        if self.row_count <= max_row_count:
            return self
        class_indices = self.y_true if self.y_true.ndim == 1 else None
        positions, multiplicities = _draw_rows(self.multiplicities, class_indices, max_row_count, rng)
        subset = ReplaySample(**{name: array[positions] for name, array in vars(self).items()})
        return replace(subset, multiplicities=multiplicities)


def _compute_max_row_count(features: Array, sparse: SparseMatrix | None, y_true: Array) -> int:
    row_bytes = features[:1].nbytes + y_true[:1].nbytes
    if sparse is not None:
        row_bytes += sparse.nbytes // len(sparse)
    return max(1, min(MAX_SAMPLE_ROWS, MAX_SAMPLE_BYTES // row_bytes))


def _draw_rows(
    multiplicities: Array, class_indices: Array | None, max_count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Return the sorted indices of at most `max_count` rows, and their new multiplicities.

    This is priority sampling (Duffield, Lund and Thorup, 2007), so weighted sums over the sample are unbiased.
    """
    if len(multiplicities) <= max_count:
        return np.arange(len(multiplicities)), multiplicities
    scores = multiplicities.astype(np.float64)
    if class_indices is not None:
        # Oversample rare classes, of which a uniform sample would keep too few rows.
        scores /= np.sqrt(np.bincount(class_indices, multiplicities))[class_indices]
    priorities = scores / (1 - rng.random(len(scores)))
    threshold = np.partition(priorities, -max_count - 1)[-max_count - 1]
    indices = np.flatnonzero(priorities > threshold)
    probabilities = np.minimum(1, scores[indices] / threshold)
    return indices, (multiplicities[indices] / probabilities).astype(np.float32)


def _compute_checksum(version_bytes: bytes, body: bytes) -> bytes:
    digest = hashlib.sha256(version_bytes)
    digest.update(body)
    return digest.digest()
