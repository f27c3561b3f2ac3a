"""The options of a read. The command line imports this module at startup, so it must not load NumPy."""

import codecs
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, Self, get_args

from neurond_models.errors import InvalidArgumentError
from neurond_models.specs import SeriesSpec, define_option
lazy from neurond_models.data import normalize_name
lazy from neurond_models.results import expand_image_columns

if TYPE_CHECKING:  # `dataclass` evaluates annotations, which would trigger a lazy import.
    from neurond_models.data import ValueFormat
    from neurond_models.results import ColumnInfo, Summary

Decimal = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]

# What the rows are read for. With "labels", every column is a target.
type ReadPurpose = Literal["training", "evaluation", "prediction", "labels"]


@dataclass(frozen=True, kw_only=True)
class Spelling:
    """The format options of one file. An option that is None is detected from the contents.

    A version records the decimal separator and the date order of its training data. They apply to later input, unless
    these options or the cells of a file imply others.

    Args:
        charset: The character encoding, such as "utf-8", "cp1252" or "gbk".
        separator: The field separator: 1 ASCII character, or "tab".
        header: Whether the file has a row of column names.
        decimal: The decimal separator, "." or ",".
        date_order: The order of day, month and year in dates such as 01/02/03: "dmy", "mdy" or "ymd".
        missing: Additional strings that mean a missing value. In a text target, only these strings and "" do.
        sheet: The name of the sheet to read from a workbook.

    Raises:
        InvalidArgumentError: `charset`, `separator`, `decimal` or `date_order` has an unsupported value.
    """

    charset: str | None = define_option("Character encoding, such as utf-8, cp1252 or gbk.")
    separator: str | None = define_option('Field separator: one character, or "tab".')
    header: bool | None = define_option("Whether the first row contains the column names.")
    decimal: Decimal | None = define_option("Decimal separator.")
    date_order: DateOrder | None = define_option("Order of day, month and year in dates such as 01/02/03.")
    missing: Sequence[str] | None = define_option(
        "Additional missing-value marker. A text target has no default markers."
    )
    sheet: str | None = define_option("Name of the sheet to read from a workbook.")

    @property
    def affects_values(self) -> bool:
        """Whether an option is set that also applies to records, lists and dicts of columns."""
        return (self.decimal, self.date_order, self.missing) != (None, None, None)

    def __post_init__(self) -> None:
        if isinstance(self.missing, str):
            object.__setattr__(self, "missing", (self.missing,))
        elif self.missing is not None:
            object.__setattr__(self, "missing", tuple(self.missing))
        if self.separator in ("tab", r"\t"):
            object.__setattr__(self, "separator", "\t")

        if self.separator is not None and not (len(self.separator) == 1 and self.separator.isascii()):
            raise InvalidArgumentError(f'separator must be 1 ASCII character or "tab", not {self.separator!r}')
        _check_choice("decimal", self.decimal, get_args(Decimal))
        _check_choice("date_order", self.date_order, get_args(DateOrder))
        try:
            codecs.lookup(self.charset or "utf-8")
        except LookupError:
            raise InvalidArgumentError(f"charset must be a known encoding, not {self.charset!r}") from None


def _check_choice(name: str, value: str | None, choices: Sequence[str]) -> None:
    if value is not None and value not in choices:
        raise InvalidArgumentError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}")


DEFAULT_SPELLING = Spelling()


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """Everything that the caller knows about a source before it is read.

    Attributes:
        purpose: What the rows are for. Columns that it does not need are skipped, so they cannot cause an error.
        spelling: The format options of the source.
        columns: The columns of the version that the rows are for. If set, they determine the types.
        target: The names of the label columns. Used if `columns` is None.
        types: Types by column name, which override the inferred types. Used if `columns` is None.
        ignore: The names of the columns whose values do not matter. Used if `columns` is None.
        value_formats: The formats of the training data by column name, for validation data. Used if `columns` is None.
        supervised: Whether the model needs labels for training and evaluation.
        auxiliary_names: The names of other columns that the caller refers to, such as the time column.
        is_series: Whether the rows are time steps to forecast. The index of a pandas table is then read too.
        time_name: The name of the time column, which an unnamed index of dates gets. Used if `columns` is None.
        report_note: Receives a description of each part of a file or directory that is skipped.
    """

    purpose: ReadPurpose
    spelling: Spelling = DEFAULT_SPELLING
    columns: Sequence[ColumnInfo] | None = None
    target: Sequence[str] = ()
    types: Mapping[str, str] = frozendict()
    ignore: Sequence[str] = ()
    value_formats: Mapping[str, ValueFormat] = frozendict()
    supervised: bool = True
    auxiliary_names: Sequence[str] = ()
    is_series: bool = False
    time_name: str = ""
    report_note: Callable[[str], object] = lambda note: None

    @classmethod
    def from_summary(cls, summary: Summary, purpose: ReadPurpose, spelling: Spelling | None) -> Self:
        """Return the options for reading the input of the version that `summary` describes."""
        return cls(
            purpose=purpose,
            spelling=spelling or DEFAULT_SPELLING,
            columns=summary.columns,
            supervised=summary.spec.supervised,
            is_series=isinstance(summary.spec, SeriesSpec),
        )

    @cached_property
    def table_columns(self) -> list[ColumnInfo]:
        """`columns` as a table has them, with 1 column per pixel of an image. Empty if `columns` is None."""
        return list(expand_image_columns(self.columns or ()))

    @cached_property
    def required_columns(self) -> list[ColumnInfo]:
        """The subset of `table_columns` that `purpose` needs."""
        if self.purpose == "labels":
            return [column for column in self.table_columns if column.role == "target"]
        if self.purpose == "prediction":
            # A supervised model also uses the time column, if the data has it.
            roles = ("feature", "time") if self.supervised else ("feature",)
            return [column for column in self.table_columns if column.role in roles]
        return [column for column in self.table_columns if column.role != "ignored"]

    @property
    def time_index_name(self) -> str:
        """The column name for an unnamed pandas index of dates."""
        return next((column.name for column in self.table_columns if column.role == "time"), self.time_name or "time")

    @property
    def specified_names(self) -> list[str]:
        """The column names in `target`, `types` and `ignore`."""
        return [*self.target, *self.types, *self.ignore]

    @cached_property
    def known_names(self) -> frozenset[str]:
        """The normalized column names that distinguish a header row from a data row."""
        names = [*self.specified_names, *self.auxiliary_names, *(column.name for column in self.required_columns)]
        return frozenset(map(normalize_name, names))
