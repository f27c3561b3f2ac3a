"""The one rule by which column names match: exactly, or else ignoring case, outer whitespace and Unicode form.

pandas numbers the columns that have no name, so the name 0 also matches x0.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence

from neurond_models.data import Records, get_default_column_name, normalize_name
from neurond_models.errors import InvalidDataError, format_list


def find_columns(available: Collection[str], requested: Iterable[str]) -> dict[str, str]:
    """Return the name in `available` for each name in `requested`, omitting those with no unambiguous match.

    An available name that matches one requested name exactly is not a candidate for another.
    """
    requested = list(requested)
    if all(name in available for name in requested):
        return {name: name for name in requested}

    candidates: dict[str, list[str]] = {}
    for name in set(available).difference(requested):
        candidates.setdefault(_build_key(str(name)), []).append(name)
    matches = {}
    for name in requested:
        matching_names = [name] if name in available else candidates.get(_build_key(name), [])
        if len(matching_names) == 1:
            matches[name] = matching_names[0]
    return matches


def _build_key(name: str) -> str:
    return get_default_column_name(name) if name.isdigit() else normalize_name(name)


def match_columns(available: Collection[str], requested: Sequence[str], row_index: int | None = None) -> list[str]:
    """Return the name in `available` for each name in `requested`, in order.

    Raises InvalidDataError if one has no match. `row_index` identifies the record whose keys are `available`.
    """
    matches = find_columns(available, requested)
    missing_names = [name for name in requested if name not in matches]
    if missing_names:
        detail = f"has no column {format_list(missing_names)}; its columns are {format_list(list(available))}"
        if row_index is None:
            raise InvalidDataError(f"the data {detail}")
        raise InvalidDataError.from_cell(row_index, missing_names[0], "MISSING_COLUMN", detail)
    return [matches[name] for name in requested]


def match_record_keys(records: Records, names: Sequence[str]) -> Records:
    """Return `records` with each key that matches one of `names` renamed to it.

    Raises InvalidDataError for a record that lacks one. After conversion to columns, that would be a missing value.
    """
    required_keys = set(names)
    matched_records = list(records)
    for row_index, record in enumerate(records):
        if not record.keys() >= required_keys:
            name_by_key = dict(zip(match_columns(record, names, row_index), names, strict=True))
            matched_records[row_index] = {name_by_key.get(key, key): cell for key, cell in record.items()}
    return matched_records


def select_by_name[Value](
    table: Mapping[str, Value], names: Sequence[str], row_index: int | None = None
) -> list[Value]:
    """Return the values of `table` for `names`, matched as in `match_columns`."""
    return [table[name] for name in match_columns(table, names, row_index)]
