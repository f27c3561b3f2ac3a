"""One encoder for each column type. An encoder converts a cell to one or more numeric features."""

import hashlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import msgspec
import numpy as np

from neurond_models import missing_values
from neurond_models.data import PLAIN_FORMAT, Array, Column, ValueFormat, normalize_text
from neurond_models.errors import InvalidDataError
from neurond_models.features.rounding import MIN_DISCLOSED_ROW_COUNT
from neurond_models.results import ColumnType
from neurond_models.values import cells, durations
from neurond_models.values.levels import build_value_key, normalize_numeral

UNSEEN_LEVEL_CODE = -1.0
RARE_LEVEL_CODE = 0.0
# With at least `MIN_ROWS_FOR_RARE_LEVELS` rows, a level that occurs fewer than `MIN_LEVEL_FREQUENCY` times is rare.
MIN_LEVEL_FREQUENCY = 3
MIN_ROWS_FOR_RARE_LEVELS = 100
_HASH_BYTES = 8

UNIX_EPOCH_WEEKDAY = 3  # Thursday
SECONDS_PER_HOUR = 3600
SECONDS_PER_DAY = 86400
DAYS_PER_YEAR = 365.2425
# In a shorter period, an annual cycle cannot be distinguished from a trend.
MIN_ANNUAL_CYCLE_DAYS = 1.25 * DAYS_PER_YEAR
# In a longer period, the change within 1 year is a small part of a trend.
_MAX_DISTORTED_PERIOD_DAYS = 6.5 * DAYS_PER_YEAR
_YEAR_START_MARGIN_DAYS = 120

_WORD_PATTERN = re.compile(r"[^\W\d_]{2,}")
_MAX_VOCABULARY_SIZE = 32
MAX_TEXT_LENGTH = 10_000  # characters of a cell that its n-grams are taken from
_MAX_DECOMPOSED_LENGTH = 4  # the most characters that NFC composes into 1


def format_value(value: Any) -> str:
    """Return the canonical text of a scalar: " 39", 39 and 39.0 all give "39", and a missing value gives "".

    Raises ValueError for a list or a dict.
    """
    if isinstance(value, str):
        text = value.rstrip("\0").strip()
        return text.lower() if text in ("True", "False", "TRUE", "FALSE") else text
    if value is None or value != value:
        return ""
    if isinstance(value, list | dict):
        raise ValueError
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return format_value(str(value))


def format_level(value: Any) -> str:
    """Return the canonical text of a category or text cell as a file reader would: in form NFC, and "" for "NA"."""
    text = format_value(value)
    return "" if text.lower() in missing_values.TEXT_MISSING_MARKERS else normalize_text(text)


def format_text(value: Any) -> str:
    """Return the first `MAX_TEXT_LENGTH` characters of `format_level(value)`, without processing all of a long text."""
    if isinstance(value, str):
        value = value.lstrip()[: _MAX_DECOMPOSED_LENGTH * MAX_TEXT_LENGTH]
    return format_level(value)[:MAX_TEXT_LENGTH]


def format_label(value: Any) -> str:
    """Return the canonical text of a class label. Unlike in `format_level`, "NA" is a value."""
    return normalize_text(format_value(value))


def fold_case(text: str) -> str:
    """Return the key that is equal for texts that differ only in case or character width."""
    return unicodedata.normalize("NFKC", text).casefold()


def format_typed_value(value: Any) -> str:
    """Return the canonical text of a number, boolean or date, and "" for any missing-value marker."""
    text = format_value(value)
    return "" if text.lower() in missing_values.VALUE_MISSING_MARKERS else text


def factorize_column(column: Column) -> tuple[Sequence[Any], Array]:
    """Return the distinct values followed by None, and each row's index into them. Missing values map to None."""
    if column.levels is not None:
        values = list(column.levels)
        codes = column.values
    else:
        unique_values, codes = np.unique(column.values, return_inverse=True)
        values = unique_values.tolist()
    return [*values, None], np.where(column.get_missing_mask(), len(values), codes)


def count_values(column: Column, formatter: Callable[[Any], str] = format_value) -> Counter[str]:
    """Return the row count of each value that occurs, keyed by `formatter(value)`."""
    values, codes = factorize_column(column)
    row_counts = np.bincount(codes, minlength=len(values)).tolist()
    counts: Counter[str] = Counter()
    for value, row_count in zip(values, row_counts, strict=True):
        if row_count:
            counts[formatter(value)] += row_count
    return counts


class ColumnEncoder(msgspec.Struct, tag_field="type", dict=True):
    """The base class of column encoders. Each subclass's `tag` and field names are stored in version files."""

    name: str
    type: ClassVar[ColumnType]

    @property
    def expected_value(self) -> str:
        """A description of a valid cell, for error messages."""
        return "a single value"

    @property
    def feature_names(self) -> Sequence[str]:
        return (self.name,)

    @property
    def level_count(self) -> int:
        """The number of codes of a categorical feature, or 0 if the features are numeric."""
        return 0

    def encode_value(self, value: Any) -> Sequence[float]:
        """Return the features of one cell. Raises ValueError, TypeError or OverflowError if `value` is invalid."""
        raise NotImplementedError

    def encode_column(self, column: Column) -> tuple[Array, Array | None]:
        """Return a lookup table of shape (distinct_count, feature_count) and each row's index into it.

        A subclass may instead return the features of each row, shape (row_count, feature_count), and None.
        """
        values, codes = factorize_column(column)
        used_codes = np.flatnonzero(np.bincount(codes))
        features: list[float] = []
        for code in used_codes.tolist():
            try:
                features += self.encode_value(values[code])
            except ValueError, TypeError, OverflowError:
                raise self.build_error(int(np.argmax(codes == code)), values[code]) from None
        table = np.zeros((len(values), len(self.feature_names)))
        table[used_codes] = np.reshape(features, (len(used_codes), table.shape[1]))
        return table, codes

    def encode_rows(self, column: Column) -> Array:
        """Return the features of each row, shape (row_count, feature_count)."""
        table, codes = self.encode_column(column)
        return table if codes is None else table[codes]

    def build_error(self, row_index: int, value: Any) -> InvalidDataError:
        """Return the error for a `value` that `encode_value` rejected."""
        detail = f"{value!r:.80} is not {self.expected_value}"
        return InvalidDataError.from_cell(row_index, self.name, "INVALID_VALUE", detail)


class NumberEncoder(ColumnEncoder, tag="Number", omit_defaults=True):
    """Encodes a number as itself, and a missing value as NaN. Text is read in `value_format`."""

    value_format: ValueFormat = PLAIN_FORMAT
    type = "number"

    @property
    def expected_value(self) -> str:
        return cells.describe_expected_value(self.type, self.value_format)

    def encode_value(self, value: Any) -> Sequence[float]:
        if not isinstance(value, str):
            return (math.nan if value is None else float(value),)
        if self.value_format.decimal != "," and "_" not in value:  # float() accepts "1_0", unlike other parsers.
            try:
                return (float(value),)
            except ValueError:
                pass
        text = format_typed_value(value)
        return (_require_valid(cells.parse_number_cell(text, self.value_format)) if text else math.nan,)

    def encode_column(self, column: Column) -> tuple[Array, Array | None]:
        if column.levels is not None or column.values.dtype.kind == "M":
            return super().encode_column(column)
        values = column.values if column.mask is None else np.where(column.mask, np.nan, column.values)
        if column.value_format and column.value_format.unit in durations.CLOCK_UNITS:
            values = values / durations.SECONDS_PER_UNIT.get(self.value_format.unit, 1)
        return values[:, None], None


class BooleanEncoder(ColumnEncoder, tag="Boolean"):
    """Encodes a boolean as 0 or 1, and a missing value as NaN."""

    type = "boolean"

    @property
    def expected_value(self) -> str:
        return cells.describe_expected_value(self.type, PLAIN_FORMAT)

    def encode_value(self, value: Any) -> Sequence[float]:
        text = format_typed_value(value)
        return (_require_valid(cells.parse_boolean_cell(text)) if text else math.nan,)


def _require_valid(parsed_value: float | None) -> float:
    if parsed_value is None:
        raise ValueError
    return float(parsed_value)


class CategoryEncoder(ColumnEncoder, tag="Category"):
    """Encodes `levels` as the codes 1, 2, ... Levels too rare to learn from share the code 0.

    A level that few rows have may identify a person, so only its hash is stored.

    Attributes:
        levels: The levels that are stored as text, most frequent first.
        rare_levels: The levels with the code 0 as text. Only a version of an earlier release has any.
        hashed_levels: The levels with the codes after those of `levels`: the hash of each, and of its folded text.
        rare_hashes: The hashes of the levels with the code 0, or None in a version of an earlier release.
        matches_values: Whether other spellings of a number, a date or a duration match its level, as 20.0 does 20.
            False in a version of an earlier release.
    """

    levels: tuple[str, ...]
    rare_levels: tuple[str, ...] = msgspec.field(name="rare")
    hashed_levels: tuple[tuple[str, str], ...] = ()
    rare_hashes: tuple[str, ...] | None = None
    matches_values: bool = False
    type = "category"

    @classmethod
    def fit(cls, name: str, column: Column, max_level_count: int, aliases: Mapping[str, str]) -> CategoryEncoder:
        """Return an encoder in which at most `max_level_count` of the most frequent levels have a distinct code.

        `aliases` maps case variants to the spelling that represents them.
        """
        counts = count_values(column, lambda value: normalize_numeral(format_level(value)))
        for alias, level in aliases.items():
            counts[level] += counts.pop(alias, 0)
        ranked_levels = sorted(counts, key=lambda level: (-counts[level], build_value_key(level), level))
        frequent_count = len(counts)
        if len(column) >= MIN_ROWS_FOR_RARE_LEVELS:
            frequent_count = sum(count >= MIN_LEVEL_FREQUENCY for count in counts.values())
        frequent_count = min(frequent_count, max_level_count)
        rare_levels = ranked_levels[frequent_count:]
        # Only frequent levels match regardless of case, so the aliases of a rare one are listed.
        rare_level_set = set(rare_levels)
        rare_levels += [alias for alias, level in aliases.items() if level in rare_level_set]
        encoder = cls(name, tuple(ranked_levels[:frequent_count]), tuple(rare_levels), matches_values=True)
        return encoder.hash_levels(sum(counts[level] >= MIN_DISCLOSED_ROW_COUNT for level in encoder.levels))

    @property
    def is_redacted(self) -> bool:
        """Whether this encoder is a result of `hash_levels`."""
        return self.rare_hashes is not None

    @property
    def level_count(self) -> int:
        return 1 + len(self.levels) + len(self.hashed_levels)

    @property
    def level_names(self) -> list[str]:
        """The name of each code from 1: the level, or "#" and its hash."""
        return [*self.levels, *(f"#{level_hash}" for level_hash, _ in self.hashed_levels)]

    def hash_levels(self, readable_count: int) -> CategoryEncoder:
        """Return an encoder with the same codes that stores only the first `readable_count` levels as text."""
        return msgspec.structs.replace(
            self,
            levels=self.levels[:readable_count],
            rare_levels=(),
            hashed_levels=tuple(
                (self._hash_text(level), self._hash_text(self._fold_level(level)))
                for level in self.levels[readable_count:]
            ),
            rare_hashes=tuple(sorted(map(self._hash_rare_level, self.rare_levels))),
        )

    def matches_levels(self, names: Array) -> bool:
        """Return whether `names` equals `level_names`. Each level may be given as its text or as its hash."""
        if np.shape(names) != (self.level_count - 1,):
            return False
        return all(
            expected in (name, f"#{self._hash_text(str(name))}") or name == f"#{self._hash_text(expected)}"
            for name, expected in zip(names, self.level_names, strict=True)
        )

    def encode_value(self, value: Any) -> Sequence[float]:
        features = self._codes.get(value)
        if features is not None:
            return features
        level = format_level(value)
        return self._codes.get(level) or self._encode_unlisted_level(level)

    def _encode_unlisted_level(self, level: str) -> tuple[float]:
        """Return the code of a level that is not in `levels`. A variant of one with a distinct code gets that."""
        if self.matches_values:
            level = normalize_numeral(level)
        features = (
            self._codes.get(level)
            or self._hashed_codes.get(self._hash_text(level))
            or self._folded_codes.get(self._get_folded_key(level))
        )
        if features:
            return features
        return (RARE_LEVEL_CODE if self._hash_rare_level(level) in self._rare_hash_set else UNSEEN_LEVEL_CODE,)

    @cached_property
    def _codes(self) -> dict[str, tuple[float]]:
        return {level: (float(code),) for code, level in enumerate(self.levels, start=1)}

    @cached_property
    def _hashed_codes(self) -> dict[str, tuple[float]]:
        first_code = 1 + len(self.levels)
        return {level_hash: (float(code),) for code, (level_hash, _) in enumerate(self.hashed_levels, first_code)}

    @cached_property
    def _folded_codes(self) -> dict[str, tuple[float] | None]:
        """The code of each folded key, or None if several levels have it, since case is then significant."""
        keys = [*map(self._get_folded_key, self.levels), *(folded_hash for _, folded_hash in self.hashed_levels)]
        codes: dict[str, tuple[float] | None] = {}
        for code, key in enumerate(keys, start=1):
            codes[key] = None if key in codes else (float(code),)
        return codes

    @cached_property
    def _rare_hash_set(self) -> frozenset[str]:
        return frozenset(self.rare_hashes or map(self._hash_rare_level, self.rare_levels))

    def _get_folded_key(self, level: str) -> str:
        return self._hash_text(self._fold_level(level)) if self.hashed_levels else self._fold_level(level)

    def _fold_level(self, level: str) -> str:
        return fold_case(build_value_key(level) if self.matches_values else level)

    def _hash_rare_level(self, level: str) -> str:
        return self._hash_text(build_value_key(level) if self.matches_values else level)

    def _hash_text(self, text: str) -> str:
        """Return a hash that depends on the column's name, so that a value cannot be matched across columns."""
        content = f"{self.name}\0{text}".encode(errors="surrogatepass")
        return hashlib.blake2b(content, digest_size=_HASH_BYTES).hexdigest()


class DateEncoder(ColumnEncoder, tag="Date"):
    """Encodes a date as days since 1970, day of the year, weekday and hour, all in UTC.

    Attributes:
        has_day_of_year: Whether the day of the year is a feature.
        year_start: The day since 1970 on which a year starts, for the day of the year.
        value_format: The format in which text is read.
    """

    has_day_of_year: bool = True
    year_start: int = 0
    value_format: ValueFormat = PLAIN_FORMAT
    type = "date"

    @property
    def expected_value(self) -> str:
        return cells.describe_expected_value(self.type, self.value_format)

    @classmethod
    def fit(cls, name: str, column: Column, y_true: Array | None) -> DateEncoder:
        """Return an encoder whose day of the year does not distort the trend of a regression.

        A network uses that feature for part of a trend, so its predictions fall back when a new year starts.
        """
        if y_true is None or y_true.ndim == 1:
            return cls(name)
        try:
            days = cls(name).encode_rows(column)[:, 0]
        except InvalidDataError:
            return cls(name)  # encoding all rows raises this again, with the right row index
        row_indices = np.flatnonzero(~np.isnan(days))
        if len(row_indices) < 4 or np.ptp(days[row_indices]) > _MAX_DISTORTED_PERIOD_DAYS:
            return cls(name)
        quarters = np.array_split(row_indices[days[row_indices].argsort(kind="stable")], 4)
        changes = np.diff([y_true[quarter].mean(axis=0) for quarter in quarters], axis=0)
        is_monotonic = (changes > 0).all(axis=0) | (changes < 0).all(axis=0)
        if not is_monotonic.any():
            return cls(name)
        if np.ptp(days[row_indices]) < MIN_ANNUAL_CYCLE_DAYS:
            return cls(name, has_day_of_year=False)
        last_day_of_year = int(days[row_indices].max() % DAYS_PER_YEAR)
        if last_day_of_year + _YEAR_START_MARGIN_DAYS < DAYS_PER_YEAR:
            return cls(name)
        # Move an imminent start of a year back into the training rows, where the network compensates for it.
        return cls(name, year_start=last_day_of_year - _YEAR_START_MARGIN_DAYS)

    @property
    def feature_names(self) -> Sequence[str]:
        suffixes = self._select_features(("day", "day_of_year", "weekday", "hour"))
        return [f"{self.name}.{suffix}" for suffix in suffixes]

    def encode_value(self, value: Any) -> Sequence[float]:
        text = format_typed_value(value)
        microseconds = cells.parse_date_cell(text, self.value_format) if text else math.nan
        if microseconds is None:
            raise ValueError
        return self._select_features(_compute_calendar_features(microseconds / 1_000_000, self.year_start))

    def encode_column(self, column: Column) -> tuple[Array, Array | None]:
        if column.values.dtype.kind != "M":
            return super().encode_column(column)
        unix_seconds = (column.values - np.datetime64(0, "us")) / np.timedelta64(1, "s")
        unix_seconds = np.where(column.get_missing_mask(), np.nan, unix_seconds)
        return np.stack(self._select_features(_compute_calendar_features(unix_seconds, self.year_start)), axis=1), None

    def _select_features(self, features: tuple[Any, ...]) -> tuple[Any, ...]:
        return features if self.has_day_of_year else (features[0], *features[2:])


def _compute_calendar_features(unix_seconds: Any, year_start: int) -> tuple[Any, ...]:
    """Return the 4 features of `DateEncoder`, each a float or an array as `unix_seconds` is."""
    day_index = unix_seconds // SECONDS_PER_DAY
    return (
        unix_seconds / SECONDS_PER_DAY,
        (day_index - year_start) % DAYS_PER_YEAR,
        (day_index + UNIX_EPOCH_WEEKDAY) % 7,
        unix_seconds % SECONDS_PER_DAY / SECONDS_PER_HOUR,
    )


class TextEncoder(ColumnEncoder, tag="Text"):
    """Encodes free text as the logarithm of its length and a 0/1 indicator for each of `words`."""

    words: tuple[str, ...]
    type = "text"

    @classmethod
    def fit(cls, name: str, column: Column) -> TextEncoder:
        """Return an encoder for the most frequent words, excluding those in very few or in nearly all rows."""
        word_counts: Counter[str] = Counter()
        for text, row_count in count_values(column, format_level).items():
            for word in _extract_words(text):
                word_counts[word] += row_count
        min_count = max(5, len(column) / 100)
        max_count = 0.9 * len(column)
        words = [word for word, count in word_counts.items() if min_count <= count < max_count]
        words.sort(key=lambda word: (-word_counts[word], word))
        return cls(name, tuple(words[:_MAX_VOCABULARY_SIZE]))

    @property
    def feature_names(self) -> Sequence[str]:
        return [f"{self.name}.length", *(f"{self.name}.has_{word}" for word in self.words)]

    def encode_value(self, value: Any) -> Sequence[float]:
        text = format_level(value)
        text_words = _extract_words(text)
        return [math.log1p(len(text)), *(float(word in text_words) for word in self.words)]


def _extract_words(text: str) -> set[str]:
    return set(_WORD_PATTERN.findall(text.casefold()))


class TextLengthEncoder(TextEncoder, tag="TextLength"):
    """Encodes only the length of free text, for a network that gets its n-grams from `NgramEncoder`."""

    words: tuple[str, ...] = ()

    def encode_value(self, value: Any) -> Sequence[float]:
        return (math.log1p(len(format_text(value))),)


type AnyColumnEncoder = NumberEncoder | BooleanEncoder | CategoryEncoder | DateEncoder | TextEncoder | TextLengthEncoder
