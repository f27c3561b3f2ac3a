"""Names the columns of a table, and selects the columns to read and their types."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from neurond.readers.options import ReadOptions
from neurond.readers.suggestions import format_suggestion
from neurond_models.column_matching import find_columns
from neurond_models.data import PLAIN_FORMAT, ValueFormat, get_default_column_name, normalize_name
from neurond_models.errors import InvalidDataError, format_list
from neurond_models.results import ColumnInfo
lazy from neurond.readers.raw_table import RawTable  # Lists of rows must not load pyarrow.
lazy from neurond_models.values.column_parser import ColumnHint
lazy from neurond_models.values.table_parser import TableParser

_MIN_ARRAY_COLUMN_COUNT = 64
_MAX_NAMES_CHECKED_FOR_TYPOS = 20


def build_column_names(table: RawTable, options: ReadOptions) -> list[str]:
    """Return a unique, nonempty name for each column of `table`."""
    if not table.has_header:
        return build_positional_names(len(table.names), options)

    header_names = [name or get_default_column_name(index) for index, name in enumerate(table.names)]
    distinct_names = set(header_names)
    version_names = {normalize_name(column.name) for column in options.table_columns}
    occurrence_counts = Counter[str]()
    unique_names = []
    for name in header_names:
        unique_name = name
        if occurrence_counts[name]:
            # Duplicates get a suffix as in pandas, unless it matters which of them the name refers to.
            unique_name = f"{name}.{occurrence_counts[name]}"
            is_referenced = normalize_name(name) in options.known_names
            if unique_name in distinct_names or (is_referenced and normalize_name(unique_name) not in version_names):
                raise InvalidDataError(f"the column name {name!r} occurs more than once. Rename the duplicates")
        occurrence_counts[name] += 1
        unique_names.append(unique_name)
    return unique_names


def build_positional_names(column_count: int, options: ReadOptions) -> list[str]:
    """Return the names for `column_count` columns that have no header.

    For a version, these are all its columns, all but its targets, or only its features, whichever count matches.
    """
    if options.columns is None:
        return [get_default_column_name(index) for index in range(column_count)]

    columns = options.table_columns
    input_names = [column.name for column in columns if column.role != "target"]
    feature_names = [column.name for column in columns if column.role == "feature"]
    if options.purpose == "labels":
        candidates = [[column.name for column in columns if column.role == "target"]]
    else:
        candidates = [[column.name for column in columns], input_names, feature_names]
    for names in candidates:
        if len(names) == column_count:
            return names

    advice = "; wrap a single row in a list" if column_count == 1 else ""
    raise InvalidDataError(
        f"the data has no header with the model's columns ({format_list(feature_names, 5)}), and its {column_count} "
        f"columns cannot be matched by position: the model has {len(input_names)}, excluding its target{advice}"
    )


def create_parser(
    names: Sequence[str], options: ReadOptions, *, is_typed: bool = True, is_file: bool = False, separator: str = ""
) -> TableParser:
    """Return a parser that has a hint for each column to read, in the order of `names`."""
    if options.purpose == "labels":
        targets = options.required_columns
        hints = {name: _build_hint(targets[0]) if targets else ColumnHint(is_target=True) for name in names}
        hints |= {name: _build_hint(target) for name, target in _match_columns(names, targets).items()}
    elif options.columns is None:
        hints = _select_for_new_model(names, options)
    else:
        hints = _select_for_version(names, options)

    spelling = options.spelling
    final_hints = {}
    for name in filter(hints.__contains__, names):
        hint = replace(hints[name], is_typed_source=is_typed, missing_markers=spelling.missing)
        recorded_format = hint.value_format
        if is_typed and hint.is_target and hint.column_type is None and options.columns and not recorded_format:
            hint = replace(hint, column_type="category")  # The version matches each string with its classes.
        # A version of an earlier release has no formats, so a data frame is then read as a file is.
        if not is_file and recorded_format and (recorded_format.decimal or recorded_format.date_order):
            decimal = spelling.decimal or recorded_format.decimal
            value_format = ValueFormat(decimal, spelling.date_order or recorded_format.date_order, recorded_format.unit)
            hint = replace(hint, value_format=value_format, is_format_final=True)
        final_hints[name] = hint
    requested_format = ValueFormat(spelling.decimal or "", spelling.date_order or "")
    return TableParser(final_hints, requested_format, separator=separator, is_file=is_file)


def select_array_columns(names: Sequence[str], options: ReadOptions) -> list[str]:
    """Return the name of each feature if the rows should be sent as 1 array, and otherwise an empty list.

    That is the case for prediction with many features that are all numbers, where an array is much faster to send.
    """
    if options.purpose != "prediction":
        return []
    features = options.required_columns
    if len(features) < _MIN_ARRAY_COLUMN_COUNT or any(
        (column.role, column.type) != ("feature", "number") for column in features
    ):
        return []
    matched_names = list(_match_columns(names, features))
    return matched_names if len(matched_names) == len(features) else []


def find_column_indices(available: Sequence[str], requested: Iterable[str]) -> dict[str, int]:
    """Return the index in `available` for each name in `requested`, omitting those that have no match."""
    indices = {name: index for index, name in enumerate(available)}
    return {name: indices[match] for name, match in find_columns(indices, requested).items()}


def _select_for_new_model(names: Sequence[str], options: ReadOptions) -> dict[str, ColumnHint]:
    """Return a hint for every column."""
    _check_for_typos(names, options.specified_names)
    available_names = set(names)
    hints = dict.fromkeys(names, ColumnHint())
    for key, name in find_columns(available_names, options.value_formats).items():
        value_format = options.value_formats[key]
        hints[name] = ColumnHint(column_type="date" if value_format.date_order else "number", value_format=value_format)
    for key, name in find_columns(available_names, options.types).items():
        if hints[name].value_format is None:
            hints[name] = ColumnHint(column_type=options.types[key])
    for name in find_columns(available_names, options.ignore).values():
        hints[name] = ColumnHint(column_type="unused")
    for name in find_columns(available_names, options.target).values():
        hints[name] = replace(hints[name], is_target=True)
    return hints


def _select_for_version(names: Sequence[str], options: ReadOptions) -> dict[str, ColumnHint]:
    """Return a hint for each column that the version needs."""
    columns = _match_columns(names, options.required_columns)
    hints = {name: _build_hint(column) for name, column in columns.items()}
    feature_names = [column.name for column in options.required_columns if column.role == "feature"]
    if sum(column.role == "feature" for column in columns.values()) < len(feature_names):
        _check_for_typos(names, feature_names)
        # The version rejects these rows. Send every column, so that its error lists all the available names.
        return dict.fromkeys(names, ColumnHint(column_type="unused")) | hints
    return hints


def _match_columns(names: Sequence[str], columns: Sequence[ColumnInfo]) -> dict[str, ColumnInfo]:
    """Return `columns` by their name in `names`, omitting those that have no match."""
    matches = find_columns(set(names), [column.name for column in columns])
    return {matches[column.name]: column for column in columns if column.name in matches}


def _check_for_typos(available: Sequence[str], requested: Sequence[str]) -> None:
    """Raise InvalidDataError if a requested name has no match but is similar to an unmatched available name."""
    matches = find_columns(set(available), requested)
    unmatched_names = sorted(set(available).difference(matches.values()))
    missing_names = [name for name in requested if name not in matches]
    for name in missing_names[:_MAX_NAMES_CHECKED_FOR_TYPOS]:
        if advice := format_suggestion(name, unmatched_names):
            raise InvalidDataError(f"there is no column {name!r}{advice}")


def _build_hint(column: ColumnInfo) -> ColumnHint:
    """Return the hint for a version's column. Without a type, the column is inferred as in training."""
    is_target = column.role == "target"
    value_format = column.value_format
    if is_target and column.type in ("category", "text"):  # Class labels can be numbers, booleans or text.
        return ColumnHint(value_format=value_format, is_target=True)
    if column.role == "group" or (column.role not in ("feature", "target") and value_format is None):
        return ColumnHint(value_format=value_format)
    return ColumnHint(column_type=column.type, value_format=value_format or PLAIN_FORMAT, is_target=is_target)
