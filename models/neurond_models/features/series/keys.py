"""The group columns, whose values together identify a series."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array, Column, Columns
from neurond_models.features.column_encoders import factorize_column, format_label
from neurond_models.features.labeled_data import combine_codes


@dataclass(frozen=True)
class SeriesKeys:
    """The key of each series, sorted by its text. Data without group columns has 1 series, whose key is empty.

    Attributes:
        texts: Shape (series_count, group_column_count).
        values: By column name, the same keys with their own type, shape (series_count,).
    """

    texts: Array
    values: Mapping[str, Array]

    @classmethod
    def factorize(cls, columns: Columns, row_count: int) -> tuple[SeriesKeys, Array]:
        """Return the keys in the group `columns`, and each row's index into them."""
        if not columns:
            return cls(np.empty((1, 0), object), {}), np.zeros(row_count, np.int64)
        factorized_columns = [_factorize_texts(column) for column in columns.values()]
        series_indices = combine_codes([codes for _, codes in factorized_columns])
        row_indices = np.empty(series_indices.max() + 1, np.int64)  # any row of each series
        row_indices[series_indices] = np.arange(row_count)
        texts = np.column_stack([texts[codes[row_indices]] for texts, codes in factorized_columns])
        values = {
            name: column_texts if column.levels is not None or column.mask is not None else column.values[row_indices]
            for (name, column), column_texts in zip(columns.items(), texts.T, strict=True)
        }
        return cls(texts, values), series_indices

    def find_series(self, other: SeriesKeys) -> Array:
        """Return the index among these series of each series of `other`, or -1 if it is absent."""
        index_by_key = {tuple(key): index for index, key in enumerate(self.texts.tolist())}
        return np.array([index_by_key.get(tuple(key), -1) for key in other.texts.tolist()])

    def describe(self, series_index: int) -> str:
        """Return the subject of a message, such as "the series Store='north', Item='17'"."""
        pairs = zip(self.values, self.texts[series_index].tolist(), strict=True)
        return f"the series {', '.join(f'{name}={text!r:.80}' for name, text in pairs)}".rstrip()


def _factorize_texts(column: Column) -> tuple[Array, Array]:
    """Return the sorted distinct texts of the values, and each row's index into them."""
    values, codes = factorize_column(column)
    used_codes = np.flatnonzero(np.bincount(codes))
    used_texts = np.array([format_label(values[code]) for code in used_codes.tolist()], object)
    text_indices = np.empty(len(values), np.int64)
    texts, text_indices[used_codes] = np.unique(used_texts, return_inverse=True)
    return texts, text_indices[codes]
