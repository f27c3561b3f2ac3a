"""Decides whether spellings that differ only in case, such as "Yes" and "yes" or "a" and "A", are one value.

Case rarely changes the meaning of a word, but often that of a short code. The other columns provide the evidence.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np

from neurond_models.data import Array, Column
from neurond_models.errors import InvalidDataError, format_list
from neurond_models.features.association import bin_column, score_associations
from neurond_models.features.column_encoders import fold_case, format_label, format_level

_BOOLEAN_WORDS = frozenset({"yes", "no", "true", "false", "on", "off"})
_BOOLEAN_LETTER_PAIRS = ({"y", "n"}, {"t", "f"})
_MIN_WORD_LETTER_COUNT = 3
# With fewer rows of a spelling, the absence of a significant difference is no evidence.
_MIN_TESTABLE_ROW_COUNT = 20
# A spelling with at most this many rows, beside a testable one, is a typo.
_MAX_TYPO_ROW_COUNT = 2
_MAX_SAMPLE_SIZE = 1000  # per spelling
_MAX_EVIDENCE_COLUMN_COUNT = 256


@dataclass(frozen=True)
class _VariantSet:
    """The spellings that have the same case-folded text, most frequent first, and a sample of the rows of each."""

    spellings: list[str]
    samples: list[Array]

    @property
    def aliases(self) -> dict[str, str]:
        return dict.fromkeys(self.spellings[1:], self.spellings[0])

    @property
    def row_indices(self) -> Array:
        return np.concatenate(self.samples)

    @property
    def is_testable(self) -> bool:
        """Whether there are enough rows to detect a difference between the 2 most frequent spellings, or a typo."""
        first_count, second_count = map(len, self.samples[:2])
        is_second_sufficient = not _MAX_TYPO_ROW_COUNT < second_count < _MIN_TESTABLE_ROW_COUNT
        return first_count >= _MIN_TESTABLE_ROW_COUNT and is_second_sufficient

    def bin_columns(self, columns: Sequence[Column]) -> list[Array]:
        row_indices = self.row_indices
        return [bin_column(column[row_indices]) for column in columns]

    def differs_in(self, binned_columns: Sequence[Array]) -> bool:
        """Return whether the spellings differ significantly in any of the results of `bin_columns`."""
        return bool(score_associations(_label_samples(self.samples), binned_columns).any())


def is_word(spellings: Collection[str]) -> bool:
    """Return whether the case variants `spellings` are those of a word, unlike "a" and "A" or "mWh" and "MWh"."""
    folded_text = fold_case(next(iter(spellings)))
    if folded_text in _BOOLEAN_WORDS:
        return True
    irregular_count = sum(
        text not in (text.lower(), text.upper(), text.title(), text.capitalize()) for text in spellings
    )
    return sum(map(str.isalpha, folded_text)) >= _MIN_WORD_LETTER_COUNT and irregular_count <= 1


def find_class_aliases(name: str, column: Column, get_features: Callable[[], Sequence[Column]]) -> dict[str, str]:
    """Return the most frequent spelling for each other spelling of the same class in the target `column`.

    Raises InvalidDataError if the features do not show whether the spellings are one class.
    """
    all_sets = _find_variant_sets(column, np.arange(len(column)), format_label)
    variant_sets = [variants for variants in all_sets if len(variants.spellings) > 1]
    folded_labels = {fold_case(variants.spellings[0]) for variants in all_sets}
    merged_sets = []
    undecided_sets = []
    for variants in variant_sets:
        is_boolean = fold_case(variants.spellings[0]) in _BOOLEAN_WORDS or folded_labels in _BOOLEAN_LETTER_PAIRS
        if is_boolean:
            merged_sets.append(variants)
        else:
            undecided_sets.append(variants)
    if undecided_sets:
        merged_sets += _select_merged_classes(name, undecided_sets, all_sets, _limit_columns(get_features()))
    if merged_sets and len(all_sets) == 1:
        raise _build_ambiguity_error(name, merged_sets)
    return {alias: label for variants in merged_sets for alias, label in variants.aliases.items()}


def find_level_aliases(
    column: Column, row_indices: Array, y_true: Array | None, features: Collection[Column]
) -> dict[str, str]:
    """Return the most frequent spelling for each other spelling of the same level, in the rows at `row_indices`.

    Spellings stay distinct if their targets differ. Those of a code also do if the rows cannot show otherwise.
    """
    aliases: dict[str, str] = {}
    for variants in _find_variant_sets(column, row_indices, format_level):
        if len(variants.spellings) == 1:
            continue
        target_bins = [] if y_true is None else _bin_targets(y_true[variants.row_indices])
        if variants.differs_in(target_bins):
            continue
        if not is_word(variants.spellings):
            if not target_bins or not variants.is_testable:
                continue
            # A code may affect the target only in combination with another feature.
            other_features = _limit_columns([feature for feature in features if feature is not column])
            bin_count = int(target_bins[0].max()) + 1
            if variants.differs_in(
                [bins * bin_count + target_bins[0] for bins in variants.bin_columns(other_features)]
            ):
                continue
        aliases |= variants.aliases
    return aliases


def _select_merged_classes(
    name: str, variant_sets: Sequence[_VariantSet], all_sets: Sequence[_VariantSet], features: Sequence[Column]
) -> list[_VariantSet]:
    """Return those of `variant_sets` that are one class each."""
    class_samples = [variants.row_indices for variants in all_sets]
    row_indices = np.concatenate(class_samples)
    binned_features = [bin_column(feature[row_indices]) for feature in features]
    class_scores = score_associations(_label_samples(class_samples), binned_features)

    distinct_sets = []
    similar_words = []
    similar_codes = []
    for variants in variant_sets:
        if variants.differs_in(variants.bin_columns(features)):
            distinct_sets.append(variants)
        elif is_word(variants.spellings):
            similar_words.append(variants)
        else:
            similar_codes.append(variants)

    distinct_words = [variants for variants in distinct_sets if is_word(variants.spellings)]
    if len(distinct_words) > 1 and class_scores.any():
        # If case is unrelated to what separates the words, it may only indicate the source of a row.
        best_feature = features[int(class_scores.argmax())]
        if not any(variants.differs_in(variants.bin_columns([best_feature])) for variants in distinct_words):
            raise _build_ambiguity_error(name, distinct_words)
    if distinct_sets:
        return similar_words  # Case is significant in this column, so all codes stay distinct.

    ambiguous_codes = [variants for variants in similar_codes if not (class_scores.any() and variants.is_testable)]
    if ambiguous_codes:
        raise _build_ambiguity_error(name, ambiguous_codes)
    return similar_words + similar_codes


def _build_ambiguity_error(name: str, variant_sets: Sequence[_VariantSet]) -> InvalidDataError:
    spellings = [spelling for variants in variant_sets for spelling in variants.spellings]
    return InvalidDataError(
        f"the target {name!r} has labels that differ only in case, {format_list(spellings)}, and the features do not "
        "show whether they are distinct classes; list the classes in `classes`, with 1 spelling for each"
    )


def _find_variant_sets(column: Column, row_indices: Array, formatter: Callable[[str], str]) -> list[_VariantSet]:
    """Return a set for each case-folded text in the rows at `row_indices`, or no sets if no levels differ in case."""
    texts = [formatter(level) for level in column.levels or ()]
    distinct_texts = set(texts)
    if len(set(map(fold_case, distinct_texts))) == len(distinct_texts):
        return []

    spellings = sorted(distinct_texts | {""})  # Index 0 is the missing value.
    index_by_spelling = {spelling: index for index, spelling in enumerate(spellings)}
    # The code of a missing cell is -1, which selects the final 0.
    spelling_indices = np.array([*map(index_by_spelling.get, texts), 0])[column.values[row_indices]]
    counts = np.bincount(spelling_indices, minlength=len(spellings))
    rows_by_spelling = np.split(row_indices[spelling_indices.argsort(kind="stable")], counts.cumsum()[:-1])

    variant_sets: dict[str, _VariantSet] = {}
    for index in (-counts).argsort(kind="stable").tolist():
        if index and counts[index]:
            stride = -(-counts[index] // _MAX_SAMPLE_SIZE)
            variants = variant_sets.setdefault(fold_case(spellings[index]), _VariantSet([], []))
            variants.spellings.append(spellings[index])
            variants.samples.append(rows_by_spelling[index][::stride])
    return list(variant_sets.values())


def _bin_targets(y_true: Array) -> list[Array]:
    if y_true.ndim == 1:
        return [y_true.astype(np.int64)]
    return [bin_column(Column(values)) for values in y_true.T[:_MAX_EVIDENCE_COLUMN_COUNT]]


def _label_samples(samples: Sequence[Array]) -> Array:
    """Return the index of the sample that each row of their concatenation belongs to."""
    return np.repeat(np.arange(len(samples)), [len(sample) for sample in samples])


def _limit_columns(columns: Sequence[Column]) -> Sequence[Column]:
    return columns[:: 1 + len(columns) // _MAX_EVIDENCE_COLUMN_COUNT]
