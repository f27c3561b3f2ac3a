"""The option groups of `train`, `tune` and `update`."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

import click

from neurond.cli.options import (
    CommandFunction,
    add_option_group,
    build_input_file_option,
    build_list_option,
    flatten_lists,
    labels_option,
)
from neurond_models.specs import KINDS

_PROMOTE_BY_CHOICE = {"auto": None, "always": True, "never": False, "if-better": "if_better"}
_CHOICE_BY_SDK_SPELLING = {"true": "always", "false": "never", "if_better": "if-better"}


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """The options that define a new model: its name, its kind, and the roles and types of its columns."""

    target: list[str]
    name: str | None
    kind: str | None
    labels: Path | None
    ignore: list[str]
    types: dict[str, Any]
    weight: str | None
    time: str | None
    group: list[str]
    classes: list[str]


@dataclass(frozen=True, kw_only=True)
class JobOptions:
    """The options that control how a training job runs, and whether its version becomes live."""

    validation_data: Path | None
    promote: bool | Literal["if_better"] | None
    replay: bool
    background: bool
    request_id: str | None


class _PromoteChoice(click.Choice[str]):
    """Converts a choice to the SDK's `promote` argument. The SDK's own spellings are accepted too."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        choice = super().convert(_CHOICE_BY_SDK_SPELLING.get(value, value), param, ctx)
        return _PROMOTE_BY_CHOICE[choice]


def _parse_column_types(context: click.Context, parameter: click.Parameter, values: Sequence[str]) -> dict[str, str]:
    column_types: dict[str, str] = {}
    for item in flatten_lists(context, parameter, values):
        column_name, separator, column_type = item.rpartition("=")
        if not separator:
            raise click.BadParameter(f"expected COLUMN=TYPE, such as zip=category, but got {item!r}.")
        if column_types.setdefault(column_name, column_type) != column_type:
            raise click.BadParameter(f"{column_name!r} has 2 types, {column_types[column_name]} and {column_type}.")
    return column_types


def add_model_options(command: CommandFunction) -> CommandFunction:
    """Add an option for each field of `ModelOptions`. The command receives the parameter `model_options`."""
    options = [
        build_list_option(
            "--target",
            "COLUMN",
            "Target (label) column to predict, or a comma-separated list. Required, unless the labels come from "
            "--labels, a .npz file or image directories, or the kind is unsupervised.",
        ),
        click.option("--name", help="Model name. Default: the name of FILE without its extension."),
        click.option(
            "--kind",
            type=click.Choice(list(KINDS), case_sensitive=False),
            help="Network architecture. Default: mlp, cnn for images, or forecaster with --horizon.",
        ),
        labels_option,
        build_list_option("--ignore", "COLUMN", "Columns to exclude from the features. Default: none."),
        click.option(
            "--type",
            "types",
            metavar="COLUMN=TYPE",
            multiple=True,
            callback=_parse_column_types,
            help="Type of a column: number, category, boolean, date or text. Default: inferred from its values.",
        ),
        click.option("--weight", metavar="COLUMN", help="Column of sample weights. Default: equal weights."),
        click.option(
            "--time",
            metavar="COLUMN",
            help="Time column that orders the rows. The metrics come from the latest rows. Default: none.",
        ),
        build_list_option(
            "--group",
            "COLUMN",
            "Group column, or a comma-separated list of columns that together identify a group. A group is never "
            "split between the training and validation sets. Default: none.",
        ),
        build_list_option(
            "--classes",
            "LABEL",
            "All class labels, including those that only later updates will contain. Default: the labels in FILE.",
        ),
    ]
    option_names = [field.name for field in fields(ModelOptions)]
    return add_option_group(
        command, options, option_names=option_names, parameter_name="model_options", factory=ModelOptions
    )


def add_job_options(command: CommandFunction) -> CommandFunction:
    """Add an option for each field of `JobOptions`. The command receives the parameter `job_options`."""
    options = [
        build_input_file_option(
            "--validation-data", "Separate file with the validation set. Default: validation rows come from FILE."
        ),
        click.option(
            "--promote",
            type=_PromoteChoice(list(_PROMOTE_BY_CHOICE)),
            default="auto",
            help="When the new version becomes the live version. auto promotes it, unless it is an update that may "
            "have forgotten earlier rows. if-better compares the two on --validation-data. Both exit with status 3 "
            "if they do not promote. Default: auto.",
        ),
        click.option(
            "--replay/--no-replay",
            default=True,
            help="Store a sample of the rows on the server, and train on it again in updates so that they do not "
            "forget those rows. Default: --replay.",
        ),
        click.option(
            "--background", is_flag=True, help="Print the job ID and exit without waiting. Requires a running server."
        ),
        click.option(
            "--request-id",
            help="Idempotency key: repeating a command with the same ID creates only 1 version. Default: a random ID.",
        ),
    ]
    option_names = [field.name for field in fields(JobOptions)]
    return add_option_group(
        command, options, option_names=option_names, parameter_name="job_options", factory=JobOptions
    )
