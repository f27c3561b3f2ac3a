"""The commands that inspect and manage stored models."""

import re
import warnings
from pathlib import Path

import click
lazy import numpy as np

from neurond.atomic_file import open_atomic_file
from neurond.cli.connection import add_server_options, complete_model_name, connect_client
from neurond.cli.help import SectionedCommand
from neurond.cli.options import OUTPUT_PATH, json_option, model_argument, optional_name_argument
from neurond.cli.output import print_json, print_model, print_result, print_sections, print_stderr, print_table
from neurond.display.formatting import format_cell
from neurond_models.references import LIVE_ALIAS, parse_reference
lazy from neurond.client import Client
lazy from neurond.display.weights import build_weight_sections
lazy from neurond.methods.registry import fetch_version
lazy from neurond.results import Model
lazy from neurond_models.data import Array
lazy from neurond_models.results import expand_image_columns

_MAX_LISTED_VERSIONS = 10
_name_argument = click.argument("name", shell_complete=complete_model_name)
_alias_argument = click.argument("alias", default=LIVE_ALIAS)


@click.command("models", cls=SectionedCommand)
@optional_name_argument
@json_option
@add_server_options
def list_models(name: str, as_json: bool) -> None:
    """List all models, or all versions of the model NAME.

    Examples:
      neurond models
      neurond models churn
    """
    # The SDK issues a warning for each corrupt version that it omits.
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught_warnings:
        models = connect_client().list_models(name)
    if as_json:
        print_json(models)
    elif models:
        header = ("model", "aliases", "kind", "rows", "metric", "measured on", "created")
        print_table(header, [_build_model_row(model) for model in models])
    else:
        print_stderr("There are no models yet. Train one with 'neurond train FILE --target COLUMN'.")
    for warning in caught_warnings:
        print_stderr(f"Warning: {warning.message}")


def _build_model_row(model: Model) -> tuple[object, ...]:
    aliases = ",".join(model.aliases)
    # Metrics are comparable only if their rows are. The first clause names the rows.
    measured_on = re.split(r", | \(", model.measured_on)[0]
    metric = _format_main_metric(model)
    return model.reference, aliases, model.spec.kind, model.rows, metric, measured_on, model.created


def _format_main_metric(model: Model) -> str:
    for metric_name in ("accuracy", "rmse", *sorted(model.metrics)):
        if metric_name in model.metrics:
            return f"{metric_name} {format_cell(model.metrics[metric_name])}"
    return ""


@click.command("show", cls=SectionedCommand)
@model_argument
@json_option
@add_server_options
def show_model(reference: str, as_json: bool) -> None:
    """Print a version's hyperparameters, columns and metrics.

    Examples:
      neurond show churn
      neurond show churn:3 --json
    """
    print_model(connect_client().get_model(reference), as_json)


@click.command("weights", cls=SectionedCommand)
@model_argument
@click.option(
    "-o", "--output", "output_path", type=OUTPUT_PATH, help="Save the weights to this .npz file. Default: print them."
)
@json_option
@add_server_options
def show_weights(reference: str, output_path: Path | None, as_json: bool) -> None:
    """Print a version's weights and biases, or save them to a file.

    Printed arrays are labeled with feature and class names, and large ones are truncated. --json and --output contain
    every value.

    Examples:
      neurond weights iris
      neurond weights iris -o weights.npz
    """
    client = connect_client()
    if output_path:
        _save_weights(output_path, client.get_weights(reference))
    elif as_json:
        print_json(client.get_weights(reference))
    else:
        model = client.get_model(reference)
        weights = client.get_weights(model.reference)
        print_sections(build_weight_sections(model, weights, _fetch_feature_names(client, model)))


def _save_weights(output_path: Path, weights: dict[str, Array]) -> None:
    # Object arrays contain strings, and could only be saved with pickle.
    arrays = {
        _escape_entry_name(name): array.astype(str) if array.dtype == object else array
        for name, array in weights.items()
    }
    with open_atomic_file(output_path) as output_file:
        np.savez(output_file, allow_pickle=False, **arrays)


def _escape_entry_name(name: str) -> str:
    """Percent-encode the characters by which a column name would become a path when the archive is extracted."""
    return re.sub(r"[%/\\:\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", name)


def _fetch_feature_names(client: Client, model: Model) -> list[str]:
    columns = [column for column in expand_image_columns(model.columns) if column.role == "feature"]
    # A date or text column expands to several features, which only the schema names. Loading that is slow.
    if any(column.type in ("date", "text") for column in columns):
        return fetch_version(client, model.reference).schema.feature_names
    return [column.name for column in columns]


@click.command("alias", cls=SectionedCommand)
@model_argument
@_alias_argument
@click.option("--remove", is_flag=True, help="Remove the alias. The version is not deleted.")
@json_option
@add_server_options
def set_alias(reference: str, alias: str, remove: bool, as_json: bool) -> None:
    """Point an alias at a version, for example to promote it to live.

    ALIAS defaults to "live", which selects the version that is used when MODEL is only a name.

    Examples:
      neurond alias churn:4
      neurond alias churn:2 stable
      neurond alias churn stable --remove
    """
    client = connect_client()
    if remove:
        client.remove_alias(reference, alias)
        json_value = {"name": reference, "alias": alias, "version": None}
        print_result(as_json, json_value, f"Removed the alias {reference}@{alias}.")
    else:
        version = client.set_alias(reference, alias)
        _print_alias(parse_reference(reference).name, alias, version, as_json)


@click.command("rollback", cls=SectionedCommand)
@_name_argument
@_alias_argument
@json_option
@add_server_options
def roll_back_alias(name: str, alias: str, as_json: bool) -> None:
    """Roll an alias back to the version that it pointed to before.

    ALIAS defaults to "live". Each rollback goes 1 version further back. To undo a rollback, use `neurond alias`.

    Examples:
      neurond rollback churn
      neurond rollback churn stable
    """
    _print_alias(name, alias, connect_client().rollback(name, alias), as_json)


def _print_alias(name: str, alias: str, version: int, as_json: bool) -> None:
    json_value = {"name": name, "alias": alias, "version": version}
    print_result(as_json, json_value, f"{name}@{alias} now points to {name}:{version}.")


@click.command("delete", cls=SectionedCommand)
@model_argument
@click.option("--all-versions", is_flag=True, help="Delete the model with all of its versions and aliases.")
@json_option
@add_server_options
def delete_model(reference: str, all_versions: bool, as_json: bool) -> None:
    """Delete a version, or a model with all of its versions.

    A single version cannot be deleted while an alias points to it.

    Examples:
      neurond delete churn:2
      neurond delete churn --all-versions
    """
    versions = connect_client().delete_model(reference, all_versions=all_versions)
    _print_deleted_versions(parse_reference(reference).name, versions, as_json)


@click.command("prune", cls=SectionedCommand)
@_name_argument
@click.option(
    "--keep", "keep_count", type=click.IntRange(0), required=True, help="Number of most recent versions to keep."
)
@json_option
@add_server_options
def prune_versions(name: str, keep_count: int, as_json: bool) -> None:
    """Delete the old versions of a model.

    The current and the previous version of each alias are always kept.

    Examples:
      neurond prune churn --keep 5
    """
    _print_deleted_versions(name, connect_client().prune(name, keep=keep_count), as_json)


def _print_deleted_versions(name: str, versions: list[int], as_json: bool) -> None:
    if not versions:
        message = "No versions were deleted."
    elif len(versions) > _MAX_LISTED_VERSIONS:
        message = f"Deleted {len(versions):,} versions of {name}."
    else:
        references = ", ".join(f"{name}:{version}" for version in versions)
        message = f"Deleted {references}."
    print_result(as_json, {"name": name, "deleted": versions}, message)


@click.command("import", cls=SectionedCommand)
@click.argument("name")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--promote/--no-promote", default=True, help="Whether the new version becomes the live version. Default: --promote."
)
@json_option
@add_server_options
def import_model(name: str, file: Path, promote: bool, as_json: bool) -> None:
    """Import a .safetensors file as a new version of the model NAME.

    Examples:
      neurond import churn churn.safetensors
    """
    model = connect_client().import_model(name, file, promote=promote)
    print_result(as_json, vars(model), f"Imported {model.reference}.")
