"""SciPy's sparse matrices and arrays, in memory and in the .npz files of `scipy.sparse.save_npz`."""

import copy
from collections.abc import Collection
from pathlib import Path
from typing import Any

lazy from scipy import sparse

from neurond_models.errors import InvalidDataError
from neurond_models.sparse_matrix import SparseMatrix


def is_scipy_sparse(source: Any) -> bool:
    """Return whether `source` is a SciPy sparse matrix or array, without importing SciPy."""
    return hasattr(source, "tocsr")


def convert_scipy_matrix(source: Any) -> SparseMatrix:
    """Return a matrix of any sparse format. A 1-D sparse array is 1 row. `source` is not modified."""
    if source.ndim > 2:
        raise InvalidDataError(f"a sparse array must have 1 or 2 dimensions, not the shape {source.shape}")
    try:
        if hasattr(source, "check_format"):
            # SciPy's conversions trust the indices. The check replaces attributes, so it runs on a shallow copy.
            copy.copy(source).check_format(full_check=True)
        matrix = (source.reshape(1, -1) if source.ndim == 1 else source).tocsr()
    except ValueError as error:
        raise InvalidDataError(f"the sparse matrix is invalid: {error}") from None
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return SparseMatrix.from_arrays(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])


def is_sparse_archive(keys: Collection[str]) -> bool:
    """Return whether a .npz file with these `keys` holds a sparse matrix."""
    return all(key in keys for key in ("format", "shape", "data"))


def load_sparse_archive(path: Path) -> SparseMatrix:
    try:
        load_npz = sparse.load_npz
    except ImportError:
        raise InvalidDataError("reading a sparse matrix requires SciPy: pip install scipy") from None
    try:
        return convert_scipy_matrix(load_npz(path))
    except (KeyError, TypeError, NotImplementedError) as error:
        raise InvalidDataError(f"the sparse matrix is invalid: {error}") from None
