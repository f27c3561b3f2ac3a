"""Turns the text of a table into sparse inputs: 1 for each frequent n-gram. Only hashes of the n-grams are stored."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from neurond_models.cancellation import check_cancelled
from neurond_models.column_matching import select_by_name
from neurond_models.data import Array, Column, Data
from neurond_models.encoding.character_classes import CHARACTER_CLASSES
from neurond_models.engine.resources import TrainingResources
from neurond_models.features.column_encoders import (
    MAX_TEXT_LENGTH,
    MIN_ROWS_FOR_RARE_LEVELS,
    factorize_column,
    fold_case,
    format_text,
)
from neurond_models.features.schema import Schema
from neurond_models.features.splits import sample_rows
from neurond_models.kernels.runtime.ngrams import (
    CELL_TERMINATOR,
    MAX_NGRAMS_PER_CODE_POINT,
    compile_ngram_kernels,
    count_slots,
)
from neurond_models.sparse_matrix import SparseMatrix, compute_row_offsets
from neurond_models.version_file import get_checked_tensor

# Texts are processed in chunks of at most this many characters, or else 1 row.
_CHUNK_CHARACTER_COUNT = 2**15
# Folding can turn 1 character into 18, so a text is truncated to this multiple of its length.
_MAX_FOLDING_FACTOR = 3
MAX_FOLDED_CHUNK_LENGTH = _MAX_FOLDING_FACTOR * _CHUNK_CHARACTER_COUNT
_MAX_SAMPLE_CHARACTERS = 2**25
_MIN_ROW_FREQUENCY = 2
# Substrings of words triple the cost of a text. They help only if it is short, and if the rows are too few to have
# all forms of the words.
_MAX_MEAN_LENGTH_FOR_SUBSTRINGS = 200
_MAX_CHARACTERS_FOR_SUBSTRINGS = 2**23
_TERMINATOR = chr(CELL_TERMINATOR)

_HASHES_KEY = "ngrams.hashes"
_COLUMNS_KEY = "ngrams.columns"
_SUBSTRINGS_KEY = "ngrams.has_substrings"
_WIDTH_KEY = "ngrams.embedding_width"


class NgramOccurrences(NamedTuple):
    text: str  # the folded text of all cells, to which the positions in `table` refer
    table: Array  # as `kernels.runtime.ngrams.hash_ngrams` writes it
    cell_offsets: Array


@dataclass(frozen=True, eq=False)
class NgramEncoder:
    """`texts` in its methods is an object array of strings, shape (row_count, len(column_indices))."""

    column_indices: Array  # of the columns in the schema that have n-grams; ascending int64
    has_substrings: Array  # for each of those columns; uint8
    hashes: Array  # of the n-gram of each input; int32
    embedding_width: int  # the number of weights per n-gram in each member

    @classmethod
    def create(cls, column_indices: Array, texts: Array, embedding_width: int) -> Self:
        """Return an encoder with no n-grams yet, whose options suit the training rows `texts`."""
        character_counts = _measure_lengths(texts).sum(0)
        max_character_count = min(_MAX_CHARACTERS_FOR_SUBSTRINGS, _MAX_MEAN_LENGTH_FOR_SUBSTRINGS * len(texts))
        has_substrings = (character_counts <= max_character_count).astype(np.uint8)
        return cls(column_indices, has_substrings, np.zeros(0, np.int32), embedding_width)

    @classmethod
    def from_tensors(cls, schema: Schema, tensors: Mapping[str, Array]) -> Self | None:
        """Return the encoder of a version file, if it has one. Raises ValueError if it does not match `schema`."""
        if _HASHES_KEY not in tensors:
            return None
        hashes = get_checked_tensor(tensors, _HASHES_KEY, (tensors[_HASHES_KEY].size,), np.int32)
        column_indices = get_checked_tensor(tensors, _COLUMNS_KEY, (tensors[_COLUMNS_KEY].size,), np.int64)
        has_substrings = get_checked_tensor(tensors, _SUBSTRINGS_KEY, column_indices.shape, np.uint8)
        width = int(get_checked_tensor(tensors, _WIDTH_KEY, (1,), np.int64)[0])
        bounded_indices = np.r_[-1, column_indices, len(schema.column_encoders)]
        is_ascending = (bounded_indices[1:] > bounded_indices[:-1]).all()
        if not (len(hashes) and len(column_indices) and is_ascending and width > 0 and width % 4 == 0):
            raise ValueError("the n-gram tensors do not match the columns")
        return cls(column_indices, has_substrings, hashes.copy(), width)

    def to_tensors(self) -> dict[str, Array]:
        return {
            _HASHES_KEY: self.hashes,
            _COLUMNS_KEY: self.column_indices,
            _SUBSTRINGS_KEY: self.has_substrings,
            _WIDTH_KEY: np.array([self.embedding_width], np.int64),
        }

    @property
    def input_count(self) -> int:
        return len(self.hashes)

    def add_frequent_ngrams(self, texts: Array, max_input_count: int) -> Self:
        """Return a copy that also has the most frequent other n-grams of `texts`. Existing inputs do not change."""
        sample_size = len(texts) * _MAX_SAMPLE_CHARACTERS // int(_measure_lengths(texts).sum())
        if sample_size < len(texts):
            texts = texts[sample_rows(np.arange(len(texts)), max(1, sample_size))]
        all_hashes = np.concatenate([self._count_ngrams(chunk)[1] for chunk in _split_texts(texts)])
        hashes, row_counts = np.unique(all_hashes, return_counts=True)
        is_frequent = row_counts >= (_MIN_ROW_FREQUENCY if len(texts) >= MIN_ROWS_FOR_RARE_LEVELS else 1)
        # In order of frequency, the weights that most rows use are close together in memory.
        hashes = hashes[is_frequent][(-row_counts[is_frequent]).argsort(kind="stable")]
        new_hashes = hashes[~np.isin(hashes, self.hashes)][: max(0, max_input_count - self.input_count)]
        return replace(self, hashes=np.concatenate([self.hashes, new_hashes]))

    def encode_chunks(self, texts: Array) -> Iterator[SparseMatrix]:
        """Yield the inputs of consecutive rows. The memory that each step needs does not depend on the row count."""
        for chunk in _split_texts(texts):
            offsets, indices, values = self._count_ngrams(chunk)
            entry_count = compile_ngram_kernels().weight_ngrams(
                self.hashes, self._slots, len(self.column_indices), offsets, indices, values
            )
            yield SparseMatrix(offsets[: len(chunk) + 1], indices[:entry_count], values[:entry_count], len(self.hashes))

    def encode_dataset(self, texts: Array, resources: TrainingResources) -> SparseMatrix:
        """Return the inputs of all rows. Those of a large dataset are memory-mapped."""
        # Only the pages that are written use memory or disk space.
        capacity = MAX_NGRAMS_PER_CODE_POINT * sum(len(_fold_cell(text)) for text in texts.flat)
        column_indices = resources.allocate_array((capacity,), np.int32)
        values = resources.allocate_array((capacity,), np.float32)
        check_job_cancelled = resources.create_cancellation_check()
        row_lengths = []
        entries = slice(0, 0)
        for chunk in self.encode_chunks(texts):
            check_job_cancelled()
            entries = slice(entries.stop, entries.stop + len(chunk.values))
            column_indices[entries] = chunk.column_indices
            values[entries] = chunk.values
            row_lengths.append(chunk.row_lengths)
        row_offsets = compute_row_offsets(np.concatenate(row_lengths))
        return SparseMatrix(row_offsets, column_indices[: entries.stop], values[: entries.stop], self.input_count)

    def find_occurrences(self, texts: Array) -> NgramOccurrences:
        """Return all n-grams of `texts`, including those that are not inputs."""
        text = "".join([_fold_cell(cell) + _TERMINATOR for cell in texts.flat])
        code_points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.int32)
        table = np.empty((MAX_NGRAMS_PER_CODE_POINT * len(code_points), 3), np.int32)
        cell_offsets = np.empty(texts.size + 1, np.int64)
        count = compile_ngram_kernels().hash_ngrams(
            code_points, CHARACTER_CLASSES, self.has_substrings, table, cell_offsets
        )
        return NgramOccurrences(text, table[:count], cell_offsets)

    def _count_ngrams(self, texts: Array) -> tuple[Array, Array, Array]:
        """Return the offset of each cell, its distinct hashes, and the number of times that each occurs in it."""
        _, table, cell_offsets = self.find_occurrences(texts)
        slots = np.empty(count_slots(len(table)), np.int32)
        hashes = np.empty(len(table), np.int32)
        counts = np.empty(len(table), np.float32)
        count = compile_ngram_kernels().count_ngrams(table, cell_offsets, slots, hashes, counts)
        return cell_offsets, hashes[:count], counts[:count]

    @cached_property
    def _slots(self) -> Array:
        slots = np.empty(count_slots(len(self.hashes)), np.int32)
        compile_ngram_kernels().fill_slots(self.hashes, slots)
        return slots


def select_texts(schema: Schema, data: Data, column_indices: Array) -> Array:
    """Return the `texts` of these columns. `data` must be valid for `schema`."""
    if not isinstance(data, Mapping | np.ndarray | SparseMatrix):
        names = [schema.column_names[index] for index in column_indices.tolist()]
        return np.array([list(map(format_text, select_by_name(record, names))) for record in data], object)
    columns = schema.select_columns(data)
    return np.column_stack([_read_texts(columns[schema.column_names[index]]) for index in column_indices])


def _read_texts(column: Column) -> Array:
    values, codes = factorize_column(column.drop_unused_levels())
    texts: Array = np.array(list(map(format_text, values)), object)[codes]
    return texts


def _fold_cell(text: str) -> str:
    return fold_case(text)[: min(MAX_TEXT_LENGTH, _MAX_FOLDING_FACTOR * len(text))].replace(_TERMINATOR, " ")


def _measure_lengths(texts: Array) -> Array:
    """Return the number of characters of each cell, including its terminator."""
    return np.fromiter(map(len, texts.flat), np.int32, texts.size).reshape(texts.shape) + 1


def _split_texts(texts: Array) -> Iterator[Array]:
    if len(texts) == 1:
        yield texts
        return
    row_offsets = np.cumulative_sum(_measure_lengths(texts).sum(1), include_initial=True)
    start = 0
    while start < len(texts):
        check_cancelled()
        stop = max(start + 1, int(row_offsets.searchsorted(row_offsets[start] + _CHUNK_CHARACTER_COUNT, "right")) - 1)
        yield texts[start:stop]
        start = stop
