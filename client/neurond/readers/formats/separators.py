"""Detects the separator of delimited text, and splits its lines into cells."""

import csv
import importlib.util
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from types import ModuleType

from neurond.readers.formats.header_detection import count_values
from neurond_models.errors import InvalidDataError

# In order of increasing frequency inside cells. If 2 fit equally, as in 1,5;2,5, the earlier one is the separator.
_SEPARATORS = "\t;|,"
_MAX_CELL_LENGTH = 16 << 20
_MIN_WHITESPACE_ROW_COUNT = 3
_ALIGNED_NUMBERS_PATTERN = re.compile(r"\d  +[-+.]?\d|\.\d+ [-+.]?\d")


def _load_csv_parser() -> ModuleType:
    """Return a separate instance of the extension module behind `csv`, with a higher field size limit.

    The default limit is too low for a long document, and `csv.field_size_limit` would change it for the entire process.
    """
    spec = importlib.util.find_spec(csv.reader.__module__)
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(_MAX_CELL_LENGTH)
    return module


_csv_parser = _load_csv_parser()


def parse_rows(lines: Iterable[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number of the line on which each row ends, and the row. " " stands for any run of spaces and tabs."""
    if separator == " ":
        # NumPy writes the header as a comment.
        lines = (line.replace("\t", " ").removeprefix("# ").strip() + "\n" for line in lines)
    reader = _csv_parser.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except _csv_parser.Error as error:
        raise InvalidDataError(f"line {reader.line_num}: {error}. Check for an unclosed quote before it") from None


def detect_separator(lines: Sequence[str]) -> str:
    """Return the character that splits the largest fraction of the rows consistently."""
    if declaration := re.fullmatch(r'"?sep=(.)"?\s*', lines[0]):
        return declaration[1]

    lines = [line for line in lines if not line.startswith("# ")] or lines
    text = "".join(lines)
    scores = {separator: _score_separator(lines, separator) for separator in _SEPARATORS if separator in text}
    best_separator = max(scores, key=scores.__getitem__, default=",")
    best_score = scores.get(best_separator, 0)
    if (best_separator == "\t" or best_score < 0.5) and _has_whitespace_columns(lines, best_separator, best_score):
        return " "
    return best_separator if best_score else ","


def _split_lines(lines: Sequence[str], separator: str) -> list[list[str]]:
    return [row for _, row in parse_rows(lines, separator) if any(row)]


def _score_separator(lines: Sequence[str], separator: str) -> float:
    """Return the fraction of the rows that have the most common number of cells, or that fit under a header."""
    rows = _split_lines(lines, separator)
    split_rows = [row for row in rows if len(row) > 1]
    # A table starts at the first row or has adjacent rows. Other separators are punctuation in 1 column of text.
    has_adjacent_rows = any(len(row) > 1 and len(next_row) > 1 for row, next_row in pairwise(rows))
    if not split_rows or not (has_adjacent_rows or len(rows[0]) > 1):
        return 0
    # The rows under a header can omit their trailing empty cells.
    if len(rows[0]) == max(map(len, rows)) and not any(cell[-1:].isdigit() for cell in rows[0]):
        return len(split_rows) / len(rows)
    return max(Counter(map(len, split_rows)).values()) / len(rows)


def _has_whitespace_columns(lines: Sequence[str], separator: str, score: float) -> bool:
    """Return whether whitespace splits the lines into columns of numbers better than `separator`, which has `score`."""
    rows = _split_lines(lines, " ")
    if not rows:
        return False
    ((length, row_count),) = Counter(map(len, rows)).most_common(1)
    if row_count < min(_MIN_WHITESPACE_ROW_COUNT, len(rows) - 1):  # Sentences can have equal lengths by chance.
        return False
    last_rows = [row for row in rows if len(row) == length][-_MIN_WHITESPACE_ROW_COUNT:]
    value_count = sorted(map(count_values, last_rows))[len(last_rows) // 2]
    is_aligned = 2 * sum(1 for line in lines if _ALIGNED_NUMBERS_PATTERN.search(line)) > row_count
    if separator == "\t" and score >= 0.5:
        # Tabs only align the columns if whitespace splits every line equally and tabs do not, or not completely.
        tab_lengths = set(map(len, _split_lines(lines, "\t")))
        is_alignment = max(tab_lengths) > length == min(tab_lengths) or (is_aligned and max(tab_lengths) < length)
        return is_alignment and row_count == len(rows) and value_count > 1
    has_numbers = value_count > 3 or (2 * value_count > length > 2) or (is_aligned and value_count > 1)
    return has_numbers and row_count / len(rows) > score
