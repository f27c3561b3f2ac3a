"""Infers whether a text column contains numbers, dates, booleans or text, and parses each distinct cell once."""

import operator
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, repeat, takewhile
from typing import Any, Self

import numpy as np

from neurond_models import missing_values
from neurond_models.data import Array, Column, ValueFormat, normalize_text
from neurond_models.type_inference_rules import INTEGER_PATTERN, MAX_INVALID_VALUE_COUNT, can_be_class_labels
from neurond_models.values import cells, durations
from neurond_models.values.dates import DATE_LIKE_PATTERN, DATE_ORDERS, parse_date, parse_iso_date
from neurond_models.values.numbers import (
    DECIMAL_SEPARATORS,
    MAGNITUDE_LETTERS,
    NumberBatch,
    find_unit,
    is_self_explanatory,
    parse_number,
)

SAMPLE_SIZE = 24
# An ambiguous column with at most this many distinct values is categorical.
_MAX_CATEGORY_COUNT = 10
_MAX_NUMERIC_CATEGORY_COUNT = 20
_MAX_NUMERIC_CATEGORY_FRACTION = 0.3
_MAX_QUOTED_LENGTH = 80
_EMPTY_MARKER = frozenset({""})

# Parsing would lose information: leading zeros, or digits beyond 64 bits. A label also keeps its sign.
_CODE_PATTERN = re.compile(r"^(0+[1-9]\d*|[2-9]\d{19}|1[89]\d{18}|\d{21,})$", re.MULTILINE)
_LABEL_CODE_PATTERN = re.compile(r"^(0\d+|\+\d+|-0|true|false|\d{21,})$", re.MULTILINE | re.IGNORECASE)
_YEAR_PATTERN = re.compile(r"(1[5-9]|20)\d\d")
_PREFIXED_CODE_PATTERN = re.compile(r"[A-Z]{1,3}-?\d[\d.]*")
_ALPHANUMERIC_CODE_PATTERN = re.compile(r"(?=.*[^\W\d_])\w[\w./-]*")

# Returns the values of the cells in a format, with None for an invalid cell.
type _CellParser = Callable[[Sequence[str], str], Iterator[Any]]


class CellError(Exception):
    """An invalid cell. `row_index` is relative to the batch; the caller adds the offset and the column name."""

    def __init__(self, row_index: int, detail: str) -> None:
        super().__init__(detail)
        self.row_index = row_index


@dataclass(frozen=True, kw_only=True)
class ColumnHint:
    """What is known about a column before its cells are read.

    Attributes:
        column_type: A `ColumnType`, None to infer the type, or "unused" if the values do not matter.
        value_format: The format that a version recorded, or None in a first training.
        is_format_final: Whether `value_format` applies to each cell, regardless of what the other cells imply.
        is_target: Whether the column contains labels.
        is_typed_source: Whether the source distinguishes text from numbers.
        missing_markers: The caller's additional markers of a missing value, or None.
    """

    column_type: str | None = None
    value_format: ValueFormat | None = None
    is_format_final: bool = False
    is_target: bool = False
    is_typed_source: bool = False
    missing_markers: Sequence[str] | None = None


@dataclass(frozen=True)
class ParseCandidates:
    """The possible results of parsing a column.

    Attributes:
        columns: The parsed values for each format that can parse all cells. The only key is "" if there is no format.
        option_name: The `ValueFormat` field whose values are the keys of `columns`, or "" if there is no format.
        unit: The unit of the numbers.
        ambiguous_cell: The row index and the text of a cell that the formats parse differently.
        likely_format: The format to use for an ambiguous column if nothing else decides, or "".
    """

    columns: Mapping[str, Column]
    option_name: str = ""
    unit: str = ""
    ambiguous_cell: tuple[int, str] | None = None
    likely_format: str = ""

    @classmethod
    def from_column(cls, column: Column) -> Self:
        """Return the result for a column that has no format to select."""
        return cls({"": column})


def parse_column(column: Column, hint: ColumnHint) -> ParseCandidates:
    """Return the values of `column`, each of whose levels must occur. Raises CellError for an invalid cell."""
    if hint.column_type == "unused":
        try:
            candidates = parse_column(column, ColumnHint(missing_markers=hint.missing_markers))
        except CellError:  # A column that no model uses must not fail.
            return ParseCandidates.from_column(Column(np.full(len(column), np.nan, np.float32)))
        return ParseCandidates.from_column(next(iter(candidates.columns.values())))
    if column.levels is None:
        return ParseCandidates.from_column(_mask_numbers(column, hint.missing_markers or ()))
    return _TextParser(column, hint).parse()


def _mask_numbers(column: Column, missing_markers: Sequence[str]) -> Column:
    """Return a typed column in which each number that equals a marker is missing."""
    for marker in missing_markers if column.values.dtype.kind in "iuf" else ():
        with suppress(ValueError):  # The marker is not a number.
            is_marker = column.values == float(marker)
            if column.values.dtype.kind == "f":
                column = replace(column, values=np.where(is_marker, np.nan, column.values))
            elif is_marker.any():
                column = replace(column, mask=is_marker | column.get_missing_mask())
    return column


class _TextParser:
    def __init__(self, column: Column, hint: ColumnHint) -> None:
        self._column = column
        self._hint = hint
        levels = column.levels or ()
        all_characters = "".join(levels)
        self._is_ascii = all_characters.isascii()
        if "\0" in all_characters:  # Fixed-width exports pad with NUL.
            levels = [level.rstrip("\0") for level in levels]
        self._texts = list(map(str.strip, levels))

    @cached_property
    def _markers(self) -> frozenset[str]:
        """The default markers that occur."""
        return missing_values.VALUE_MISSING_MARKERS.intersection(map(str.lower, self._texts))

    @cached_property
    def _is_value(self) -> Array:
        """Whether each level is a value if the column has numbers, dates or booleans."""
        return ~self._find_missing_levels(missing_values.VALUE_MISSING_MARKERS)

    @cached_property
    def _values(self) -> list[str]:
        if self._is_value.all():
            return self._texts
        return [self._texts[index] for index in np.flatnonzero(self._is_value).tolist()]

    @cached_property
    def _sample(self) -> list[str]:
        markers = self._hint.missing_markers or ()
        values = (text for text in self._texts if text.lower() not in missing_values.VALUE_MISSING_MARKERS)
        return list(islice((text for text in values if text not in map(str.strip, markers)), SAMPLE_SIZE))

    @cached_property
    def _joined_values(self) -> str:
        """The values as lines, because 1 search of this is much faster than a search of each."""
        return "\n".join(self._values)

    @property
    def _has_many_values(self) -> bool:
        return len(self._sample) > _MAX_CATEGORY_COUNT

    @property
    def _may_be_classes(self) -> bool:
        """Whether this is a target whose values recur, so that labels such as 08:00 or 16GB must keep their text."""
        return self._hint.is_target and not _is_continuous(len(self._values), len(self._column))

    def parse(self) -> ParseCandidates:
        match self._hint.column_type or self._infer_type():
            case "number":
                return self._parse_numbers()
            case "date":
                return self._parse_dates()
            case "boolean":
                return self._build_candidates("boolean", lambda texts, _: map(cells.parse_boolean_cell, texts), [""])
        return self._parse_text()

    def _infer_type(self) -> str:
        sample = self._sample
        is_target = self._hint.is_target
        if not sample or (is_target and self._has_ambiguous_class()):
            return "text"
        if self._column.is_categorical and not is_target:
            return "text"
        if is_target and (self._column.is_categorical or self._hint.is_typed_source) and self._are_text_labels():
            return "text"
        if len(sample) < SAMPLE_SIZE and all(text.lower() in ("true", "false") for text in sample):
            return "boolean"
        if self._is_majority(DATE_LIKE_PATTERN.match):
            return "text" if is_target else "date"
        return "number" if self._has_durations or self._has_numbers() else "text"

    def _are_text_labels(self) -> bool:
        """Return whether strings are meant as labels. They are not if a missing marker made them strings."""
        if self._column.is_categorical:
            return True
        if not self._is_value.all():
            return False
        if all(map(durations.is_iso_duration, self._sample)):
            return False
        if not self._has_many_values or all(map(INTEGER_PATTERN.fullmatch, self._values)):
            return True
        has_symbols = self._is_majority(lambda text: is_self_explanatory(find_unit(text) or ""))
        return self._may_be_classes and not has_symbols

    def _has_ambiguous_class(self) -> bool:
        """Return whether a marker such as "none" occurs among a few labels that are integers or booleans."""
        if not can_be_class_labels(self._sample):
            return False
        is_marker = self._find_missing_levels(missing_values.AMBIGUOUS_MISSING_MARKERS)
        return bool((is_marker & ~self._find_missing_levels(())).any())

    def _has_numbers(self) -> bool:
        if not self._is_majority(lambda text: find_unit(text) is not None):
            return False
        has_few_labels = self._hint.is_target and not self._has_many_values
        if "." in self._joined_values or "," in self._joined_values:
            return True
        if (_LABEL_CODE_PATTERN if has_few_labels else _CODE_PATTERN).search(self._joined_values):
            return False
        # A few values such as "36 months" or "10K" are names. pandas writes whole durations as "3 days".
        has_letters = any(text[-1].isalpha() for text in self._sample)
        if has_letters and self._may_be_classes and " " not in self._joined_values:
            return False
        return self._has_many_values or not has_letters or all(text.endswith(" days") for text in self._sample)

    @cached_property
    def _has_durations(self) -> bool:
        """Whether the cells are clock times or durations, other than numbers that all have the same unit."""
        if not self._is_majority(lambda text: durations.parse_duration(text) is not None):
            return False
        if self._is_majority(durations.is_iso_duration):
            return True
        if self._may_be_classes:
            return False
        units = set(map(find_unit, self._sample)) - {""}
        has_clock_times = self._is_majority(lambda text: ":" in text)
        return has_clock_times or (self._has_many_values and (None in units or len(units) > 1))

    def _is_majority(self, predicate: Callable[[str], object]) -> bool:
        """Return whether `predicate` is true for at least half of the sample."""
        return 2 * len(list(filter(predicate, self._sample))) >= len(self._sample)

    def _find_missing_levels(self, default_markers: Collection[str]) -> Array:
        """Return whether each level is one of `default_markers` in any case, or one of the caller's markers."""
        if self._markers.isdisjoint(default_markers):
            is_missing = np.zeros(len(self._texts), np.bool)
        else:
            is_missing = np.fromiter(map(default_markers.__contains__, map(str.lower, self._texts)), np.bool)
        if self._hint.missing_markers:
            markers = {marker.strip() for marker in self._hint.missing_markers}
            is_missing |= np.fromiter(map(markers.__contains__, self._texts), np.bool)
        return is_missing

    def _parse_numbers(self) -> ParseCandidates:
        value_format = self._hint.value_format or ValueFormat()
        batch = NumberBatch(self._values)
        if self._hint.is_format_final:
            return self._build_candidates(
                "number",
                lambda texts, _: map(cells.parse_number_cell, texts, repeat(value_format)),
                [""],
                parse_all=lambda _: batch.parse(value_format.decimal or ".", value_format.unit),
            )
        unit = value_format.unit or self._infer_unit()
        parse_cell = cells.parse_quantity
        if self._hint.column_type is None and "%" in self._joined_values:
            parse_cell = _parse_among_percentages
        return self._build_candidates(
            "number",
            lambda texts, decimal: map(parse_cell, texts, repeat(decimal), repeat(unit)),
            DECIMAL_SEPARATORS,
            parse_all=lambda decimal: batch.parse(decimal, unit),
            unit=unit,
            depends_on_format="." in self._joined_values or "," in self._joined_values,
        )

    def _infer_unit(self) -> str:
        if not self._sample:
            return ""
        if self._has_durations:
            return durations.infer_clock_unit(self._values)
        unit_counts = Counter(filter(None, map(find_unit, self._sample)))
        if not unit_counts:
            return ""
        ((unit, count),) = unit_counts.most_common(1)
        if unit == "m" and any(text.endswith("k") for text in self._sample):
            return ""  # Next to thousands, m means millions, so it must not be removed as a unit.
        if unit in MAGNITUDE_LETTERS and any(find_unit(text) != unit and text.strip("0.,") for text in self._sample):
            return ""  # In 950, 1.5 K and 2 M, the letters multiply.
        if self._hint.value_format is not None and not is_self_explanatory(unit):
            # The version has no unit, so the letters can be a typo.
            return unit if all(" " in normalize_text(text) and find_unit(text) == unit for text in self._sample) else ""
        return unit if 2 * count >= len(self._sample) else ""

    def _parse_dates(self) -> ParseCandidates:
        value_format = self._hint.value_format
        if value_format is None and self._sample and self._has_durations:
            return self._parse_numbers()  # A time without a day has no calendar features.
        if value_format is not None and self._hint.is_format_final:
            return self._build_candidates(
                "date", lambda texts, _: map(cells.parse_date_cell, texts, repeat(value_format)), [""]
            )
        return self._build_candidates(
            "date",
            lambda texts, order: map(parse_date, texts, repeat(order)),
            DATE_ORDERS,
            depends_on_format=not all(text[:4].isdigit() for text in self._values),
        )

    def _build_candidates(
        self,
        column_type: str,
        parse_cells: _CellParser,
        formats: Sequence[str],
        *,
        parse_all: Callable[[str], Array | None] = lambda _: None,
        unit: str = "",
        depends_on_format: bool = False,
    ) -> ParseCandidates:
        """Return the rows for each of `formats` that can parse every distinct cell. `parse_all` is a fast path."""
        distinct_formats = formats if depends_on_format else formats[:1]
        values_by_format = {}
        for format_name in distinct_formats:
            array = parse_all(format_name)
            if array is None:
                values = list(takewhile(operator.is_not_none, parse_cells(self._values, format_name)))
                if len(values) < len(self._values):
                    continue
                array = _build_array(column_type, values)
            values_by_format[format_name] = array
        if not values_by_format:
            results = (list(parse_cells(self._values, format_name)) for format_name in distinct_formats)
            return self._handle_invalid_cells(column_type, unit, min(results, key=lambda values: values.count(None)))

        columns = {name: self._build_column(values) for name, values in values_by_format.items()}
        if not depends_on_format:
            columns = dict.fromkeys(formats, columns[formats[0]])
        first_values, *other_values = values_by_format.values()
        differences = ((values != first_values) & ~np.isnan(values) for values in other_values)
        is_different = next((mask for mask in differences if mask.any()), None)
        ambiguous_cell = None
        if is_different is not None:
            ambiguous_cell = self._find_first_cell(self._expand_to_levels(is_different, False))
        option_name = "" if len(formats) == 1 else "date_order" if column_type == "date" else "decimal"
        return ParseCandidates(columns, option_name, unit, ambiguous_cell, _find_likely_format(values_by_format))

    def _build_column(self, array: Array) -> Column:
        """Return the column whose distinct cells have the values in `array`."""
        codes = self._column.values
        if array.dtype.kind in "fM":
            return Column(self._expand_to_levels(array, np.nan if array.dtype.kind == "f" else "NaT").take(codes))
        is_missing = np.append(~self._is_value, True).take(codes)
        return Column(self._expand_to_levels(array, 0).take(codes), mask=is_missing if is_missing.any() else None)

    def _expand_to_levels(self, values: Array, missing_value: Any) -> Array:
        """Return an entry for each level, and a last one for the code -1, from an entry for each of `_values`."""
        level_values = np.full(len(self._texts) + 1, missing_value, values.dtype)
        level_values[:-1][self._is_value] = values
        return level_values

    def _handle_invalid_cells(self, column_type: str, unit: str, values: list[Any]) -> ParseCandidates:
        """Return the column as text if it can be codes or categories. Otherwise raise for its first invalid cell."""
        is_invalid = self._expand_to_levels(np.fromiter(map(operator.is_none, values), np.bool), False)
        is_inferred_type = self._hint.column_type is None
        if is_inferred_type and not self._are_errors(column_type, unit, values, is_invalid):
            return self._parse_text()

        row_index, text = self._find_first_cell(is_invalid)
        value_format = self._hint.value_format if self._hint.is_format_final else None
        expected = cells.describe_expected_value(column_type, value_format or ValueFormat(unit=unit))
        advice = f"Correct it, or add {text!r} to the spelling option missing if it means a missing value"
        if is_inferred_type:
            advice += ", or set the column's type to 'category'"
            expected += ", unlike most cells"
        elif value_format and column_type == "date" and any(map(parse_date, repeat(text), DATE_ORDERS)):
            advice = "Set the spelling option date_order to 'dmy', 'mdy' or 'ymd'"
        elif value_format and column_type == "number" and parse_number(text, ",", value_format.unit) is not None:
            advice = "If its comma marks decimals, set the spelling option decimal to ','"
        raise CellError(row_index, f"{text!r} is not {expected}. {advice}")

    def _are_errors(self, column_type: str, unit: str, values: list[Any], is_invalid: Array) -> bool:
        """Return whether the invalid cells are errors among measurements or counts, and not codes or categories."""
        invalid_texts = [self._texts[index] for index in np.flatnonzero(is_invalid).tolist()]
        if self._mixes_dates_and_numbers(invalid_texts):
            return True
        invalid_count = len(invalid_texts)
        valid_count = len(values) - invalid_count
        has_few_invalid_values = invalid_count <= MAX_INVALID_VALUE_COUNT
        row_count = len(self._column)
        invalid_row_count = int(np.count_nonzero(is_invalid.take(self._column.values)))
        is_continuous = _is_continuous(valid_count, row_count - invalid_row_count)
        if column_type == "number":
            if unit and not is_self_explanatory(unit) and (not self._has_many_values or find_unit(invalid_texts[0])):
                return False
            # Codes are many distinct words, or a few such as V57 that recur among numbers that also recur.
            pattern = _PREFIXED_CODE_PATTERN if has_few_invalid_values else _ALPHANUMERIC_CODE_PATTERN
            are_codes = 2 * len(list(filter(pattern.fullmatch, invalid_texts))) > invalid_count
            is_frequent = invalid_row_count > MAX_INVALID_VALUE_COUNT
            if are_codes and is_frequent and not (has_few_invalid_values and is_continuous):
                return False

        if invalid_row_count > max(1, row_count // 10):
            return column_type == "number" and has_few_invalid_values and is_continuous
        has_measurements = (column_type == "date" or float in set(map(type, values))) and valid_count > invalid_count
        return has_measurements or (has_few_invalid_values and valid_count > _MAX_CATEGORY_COUNT)

    def _mixes_dates_and_numbers(self, invalid_texts: Sequence[str]) -> bool:
        """Return whether ISO dates occur next to numbers other than years, such as a spreadsheet's serial numbers."""
        texts = [*self._sample, *invalid_texts[:SAMPLE_SIZE]]
        other_texts = [text for text in texts if text[4:5] != "-" or parse_iso_date(text) is None]
        return 0 < len(other_texts) < len(texts) and all(
            find_unit(text) == "" and not _YEAR_PATTERN.fullmatch(text) for text in other_texts
        )

    def _parse_text(self) -> ParseCandidates:
        texts = self._texts
        if not self._hint.is_target:
            is_missing = self._find_missing_levels(missing_values.TEXT_MISSING_MARKERS)
        else:
            is_missing = self._find_missing_levels(_EMPTY_MARKER)
            if not self._hint.is_typed_source:
                self._check_labels(is_missing)

        if self._hint.is_target and self._hint.is_typed_source:
            texts = list(self._column.levels or ())  # Labels are returned as they were sent.
        elif not self._is_ascii:
            texts = list(map(normalize_text, texts))
        if texts == self._column.levels and not is_missing.any():
            return ParseCandidates.from_column(self._column)
        codes: dict[str, int] = {}
        new_codes = [
            -1 if missing else codes.setdefault(text, len(codes))
            for text, missing in zip(texts, is_missing.tolist(), strict=True)
        ]
        values = np.array([*new_codes, -1], np.int32).take(self._column.values)
        return ParseCandidates.from_column(replace(self._column, values=values, levels=list(codes)))

    def _check_labels(self, is_missing: Array) -> None:
        """Raise CellError for a label such as "NA", unless the caller set the markers."""
        if self._hint.missing_markers is not None:
            return
        if self._hint.column_type is None and self._has_ambiguous_class():
            markers = missing_values.VALUE_MISSING_MARKERS
        else:
            markers = missing_values.TEXT_MISSING_MARKERS
        is_ambiguous = self._find_missing_levels(markers) & ~is_missing
        if is_ambiguous.any():
            row_index, text = self._find_first_cell(np.append(is_ambiguous, False))
            raise CellError(
                row_index,
                f"{text!r} may be a class or a missing label. "
                f"Set the spelling option missing to {text!r} to drop such rows, or to '' to keep it as a class",
            )

    def _find_first_cell(self, level_mask: Array) -> tuple[int, str]:
        """Return the row index and the text of the first row whose code is true in `level_mask`."""
        row_index = int(level_mask.take(self._column.values).argmax())
        return row_index, self._texts[self._column.values[row_index]][:_MAX_QUOTED_LENGTH]


def _find_likely_format(values_by_format: Mapping[str, Array]) -> str:
    """Return the decimal separator that gives integers, for a column such as 950, 1,234, 27,105 and many more.

    If 1,234 had decimals, either 950 would have 3 decimals too, or some cell would have fewer.
    """
    for format_name, values in values_by_format.items():
        if values.dtype.kind == "i" and len(values_by_format) > 1:
            is_grouped = np.abs(values) >= 1000
            if is_grouped.sum() > _MAX_CATEGORY_COUNT and values[~is_grouped].any():
                return format_name
    return ""


def _is_continuous(distinct_count: int, row_count: int) -> bool:
    """Return whether a column has too many distinct values to be useful as a category."""
    return distinct_count > max(_MAX_NUMERIC_CATEGORY_COUNT, _MAX_NUMERIC_CATEGORY_FRACTION * row_count)


def _build_array(column_type: str, values: list[Any]) -> Array:
    """Return parsed values as an array. Integers stay integers if they fit 64 bits."""
    if column_type == "boolean":
        return np.array(values, np.bool)
    if column_type == "date":
        return np.array(values, np.int64).view("datetime64[us]")
    if values and float not in set(map(type, values)):
        for dtype in (np.int64, np.uint64):
            with suppress(OverflowError):
                return np.array(values, dtype)
    return np.array(values, np.float64)


def _parse_among_percentages(text: str, decimal: str, unit: str) -> int | float | None:
    """Return None for a number other than 0 that lacks the column's percent sign, or has one that the column lacks."""
    number = parse_number(text, decimal, unit)
    return number if not number or ("%" in text) == (unit == "%") else None
