"""NumPy files: .npy, and .npz with rows and labels under conventional keys or with a sparse matrix."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from neurond.readers.formats.sparse_matrices import is_sparse_archive, load_sparse_archive
from neurond_models.data import Array
from neurond_models.errors import InvalidDataError
from neurond_models.sparse_matrix import SparseMatrix

SUFFIXES = (".npy", ".npz")
# The keys of the rows and of the labels.
_KEY_PAIRS = (("x", "y"), ("data", "target"), ("data", "labels"), ("images", "labels"), ("features", "labels"))
# The variants of those keys, in order of preference.
_TRAINING_KEY_TEMPLATES = ("{}_train", "train_{}", "{}")
_TEST_KEY_TEMPLATES = ("{}_test", "test_{}", "{}", "{}_train", "train_{}")


def load_rows(path: Path, *, for_training: bool) -> Array | SparseMatrix:
    """Return the rows. If an archive has a training split and a test split, `for_training` selects one."""
    with _open_file(path) as contents:
        if isinstance(contents, np.ndarray):
            return np.asarray(contents)
        if is_sparse_archive(contents.files):
            return load_sparse_archive(path)
        rows_key, _ = _find_keys(contents.files, for_training)
        return np.asarray(contents[rows_key])


def load_labels(path: Path, *, for_training: bool) -> Array | None:
    """Return the labels of the rows that `load_rows` returns, or None if the file has none."""
    with _open_file(path) as contents:
        if isinstance(contents, np.ndarray):
            return None
        if is_sparse_archive(contents.files):
            return None
        _, labels_key = _find_keys(contents.files, for_training)
        return np.asarray(contents[labels_key]) if labels_key else None


def load_named_arrays(path: Path) -> dict[str, Array]:
    with _open_file(path) as contents:
        if isinstance(contents, np.ndarray):
            raise InvalidDataError("expected a .npz file of named arrays, not a single array")
        return dict(contents)


@contextmanager
def _open_file(path: Path) -> Iterator[Any]:
    """Yield a memory-mapped array for a .npy file, or an `NpzFile`."""
    try:
        contents = np.load(path, mmap_mode="r", allow_pickle=False)
        with nullcontext() if isinstance(contents, np.ndarray) else contents:
            yield contents
    except InvalidDataError:  # This is a ValueError too.
        raise
    except ValueError, EOFError, zipfile.BadZipFile, zlib.error:
        raise InvalidDataError("the file is not a valid NumPy file, or it contains Python objects") from None


def _find_keys(keys: list[str], for_training: bool) -> tuple[str, str | None]:
    """Return the key of the rows, and the key of the labels or None."""
    keys_by_lowercase = {key.lower(): key for key in keys}
    for template in _TRAINING_KEY_TEMPLATES if for_training else _TEST_KEY_TEMPLATES:
        matches = []
        for rows_name, labels_name in _KEY_PAIRS:
            if rows_key := keys_by_lowercase.get(template.format(rows_name)):
                matches.append((rows_key, keys_by_lowercase.get(template.format(labels_name))))
        if matches:
            labeled_matches = [match for match in matches if match[1] is not None]
            return (labeled_matches or matches)[0]
    if len(keys) == 1:
        return keys[0], None
    raise InvalidDataError(f"expected arrays named X and y, or x_train and y_train, not {', '.join(keys)}")
