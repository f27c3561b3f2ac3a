"""Selects 1 number or date format for each column of a table, from all of its batches."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from neurond_models.cell_issues import CellIssue, CellIssues
from neurond_models.data import PLAIN_FORMAT, UNKNOWN_DATE_ORDER, Column, Columns, ValueFormat
from neurond_models.errors import InvalidDataError
from neurond_models.values.column_parser import CellError, ColumnHint, ParseCandidates, parse_column
from neurond_models.values.dates import DATE_ORDERS

_OPTION_DESCRIPTIONS = {"decimal": "decimal separator", "date_order": "order of day and month"}
_AMBIGUITY_DETAILS = {
    "decimal": "its separator can mark decimals or thousands. Set the spelling option decimal to '.' or ','",
    "date_order": "the day or the month can be first. Set the spelling option date_order to 'dmy', 'mdy' or 'ymd'",
}
_DECIMAL_POINT_CURRENCIES = ("$", "US$", "£", "¥", "₹", "₩")


@dataclass
class _Evidence:
    """The values of the `ValueFormat` field `option_name` that can parse every cell of a column so far."""

    option_name: str
    formats: set[str]
    recorded_format: str  # by the version, or ""
    unit: str = ""
    # The row index and the text of the first cell that the formats parse differently.
    ambiguous_cell: tuple[int, str] | None = None
    likely_format: str = ""


class TableParser:
    """Call `add_evidence` for every parsed batch, then `resolve_formats`, then `select_column`.

    `requested_format` has the caller's options, and `separator` is the field separator of a delimited file.

    Attributes:
        hints: The hint for parsing the next batch, by column name. After `resolve_formats`, the formats are final.
    """

    def __init__(
        self,
        hints: Mapping[str, ColumnHint],
        requested_format: ValueFormat = PLAIN_FORMAT,
        *,
        separator: str = "",
        is_file: bool = False,
    ) -> None:
        self.hints = dict(hints)
        self._requested_format = requested_format
        self._separator = separator
        self._is_file = is_file
        self._evidence: dict[str, _Evidence] = {}

    def parse_columns(self, columns: Columns) -> Columns:
        """Return a table that is 1 batch, with the columns that have a hint parsed."""
        parsed_columns = {}
        for name, hint in self.hints.items():
            try:
                parsed_columns[name] = parse_column(columns[name].drop_unused_levels(), hint)
            except CellError as error:
                raise self.build_cell_error(name, error.row_index, str(error)) from None
        for name, candidates in parsed_columns.items():
            self.add_evidence(name, candidates, 0)
        self.resolve_formats()
        return {**columns, **{name: self.select_column(name, parsed) for name, parsed in parsed_columns.items()}}

    def add_evidence(self, name: str, candidates: ParseCandidates, row_offset: int) -> None:
        """Discard the formats that cannot parse a batch. `row_offset` is the index of its first row in the table."""
        option_name = candidates.option_name
        if not option_name:
            return
        hint = self.hints[name]
        recorded_format = getattr(hint.value_format, option_name, "")
        evidence = self._evidence.setdefault(name, _Evidence(option_name, set(candidates.columns), recorded_format))
        evidence.formats.intersection_update(candidates.columns)
        if not evidence.formats:
            detail = f"the {_OPTION_DESCRIPTIONS[option_name]} changes near this row. Use 1 format per column"
            raise self.build_cell_error(name, row_offset, detail)
        if candidates.unit and not evidence.unit:
            evidence.unit = candidates.unit
            self.hints[name] = replace(hint, value_format=ValueFormat(unit=candidates.unit))
        evidence.likely_format = evidence.likely_format or candidates.likely_format
        if candidates.ambiguous_cell and not evidence.ambiguous_cell:
            row_index, text = candidates.ambiguous_cell
            evidence.ambiguous_cell = (row_offset + row_index, text)

    def resolve_formats(self) -> None:
        """Select 1 format for each column. Raise InvalidDataError if a column remains ambiguous."""
        table_formats = {option_name: self._find_table_format(option_name) for option_name in _OPTION_DESCRIPTIONS}
        for name, evidence in self._evidence.items():
            format_name = self._resolve_format(name, evidence, table_formats[evidence.option_name])
            value_format = ValueFormat(unit=evidence.unit, **{evidence.option_name: format_name})
            self.hints[name] = replace(self.hints[name], value_format=value_format, is_format_final=True)

    def select_column(self, name: str, candidates: ParseCandidates) -> Column:
        """Return the values of a batch in the format that `resolve_formats` selected."""
        if not candidates.option_name:
            return candidates.columns[""]
        value_format = self.hints[name].value_format or PLAIN_FORMAT
        column = candidates.columns.get(getattr(value_format, candidates.option_name))
        if column is None:  # The order is unknown, because it does not matter.
            column = next(iter(candidates.columns.values()))
        return column if value_format.is_plain else replace(column, value_format=value_format)

    def build_cell_error(self, name: str, row_index: int, detail: str) -> InvalidDataError:
        issue = CellIssue(int(row_index), name, "INVALID_VALUE", detail)
        return InvalidDataError.from_issues(CellIssues((issue,)), file_rows=self._is_file)

    def _find_table_format(self, option_name: str) -> str:
        """Return the only format that fits all columns, or "". One that fits its recorded format implies nothing."""
        formats = [
            evidence.formats
            for evidence in self._evidence.values()
            if evidence.option_name == option_name and evidence.recorded_format not in evidence.formats
        ]
        common_formats = set.intersection(*formats) if formats else set()
        return common_formats.pop() if len(common_formats) == 1 else ""

    def _resolve_format(self, name: str, evidence: _Evidence, table_format: str) -> str:
        """Return the format implied by the cells, the caller, the other columns or the version, in that order."""
        option_name = evidence.option_name
        for format_name in (getattr(self._requested_format, option_name), table_format, evidence.recorded_format):
            if format_name in evidence.formats:
                return str(format_name)
        if evidence.ambiguous_cell is None or len(evidence.formats) == 1:
            if evidence.formats == set(DATE_ORDERS):
                return UNKNOWN_DATE_ORDER
            return "." if "." in evidence.formats else min(evidence.formats)

        row_index, text = evidence.ambiguous_cell
        if option_name == "decimal":
            has_decimal_point = "." in text or evidence.unit in _DECIMAL_POINT_CURRENCIES
            if self._separator == "," or (self._separator != ";" and has_decimal_point):
                return "."
            if evidence.likely_format:
                return evidence.likely_format
        raise self.build_cell_error(name, row_index, f"{text!r} is ambiguous: {_AMBIGUITY_DETAILS[option_name]}")
