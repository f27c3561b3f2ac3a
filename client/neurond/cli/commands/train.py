"""The commands that create a version: `train`, `tune` and `update`."""

from pathlib import Path
from typing import Any

import click

from neurond.cli.connection import add_server_options, connect_client, start_private_server, uses_private_server
from neurond.cli.dataclass_options import add_spelling_options, build_hyperparameter_options, build_spec
from neurond.cli.help import SectionedCommand
from neurond.cli.options import file_argument, json_option, labels_option, model_argument
from neurond.cli.output import print_result, print_trained_model
from neurond.cli.training_options import JobOptions, ModelOptions, add_job_options, add_model_options
from neurond.readers.options import Spelling
lazy from neurond.cli.training_arguments import (
    TrainingArguments,
    build_update_arguments,
    check_default_name,
    load_training_arguments,
)
lazy from neurond.client import Client
lazy from neurond.readers.loading import load_named_arrays

_max_seconds_option = click.option(
    "--max-seconds",
    type=float,
    help="Time limit in seconds. When it is reached, the best weights so far are saved. Default: no limit.",
)


@click.command("train", cls=SectionedCommand)
@file_argument
@add_model_options
@click.option(
    "--weights",
    "weights_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Initial weights, as a .npz file from 'neurond weights -o'. Default: the kind's own initialization.",
)
@_max_seconds_option
@add_job_options
@json_option
@build_hyperparameter_options("Hyperparameters (default: chosen for the kind and the data)")
@add_spelling_options
@add_server_options
def train_model(
    file: Path,
    model_options: ModelOptions,
    weights_path: Path | None,
    max_seconds: float | None,
    job_options: JobOptions,
    as_json: bool,
    hyperparameters: dict[str, Any],
    spelling: Spelling,
) -> None:
    """Train a model on a data file, and print its metrics.

    FILE is CSV or TSV (optionally gzipped), Parquet, Excel (.xlsx), JSON Lines, .npy or .npz, or "-" for standard
    input. If it has no header, its columns are named x0, x1 and so on. For image classification, FILE is a directory
    with a subdirectory of images for each class.

    Examples:
      neurond train churn.csv --target Churn
      neurond train sales.xlsx --target Units --time Date --ignore Notes --name sales
      neurond train sales.csv --target Units --time Date --group Store,Item --horizon 28
      neurond train digits/ --epochs 20
      neurond train iris.csv --target species --kind bp --hidden 8 --epochs 500
    """
    _check_background_option(job_options)
    start_private_server()
    arguments = load_training_arguments(file, model_options, job_options, hyperparameters, spelling, max_seconds)
    if weights_path is not None:
        arguments["weights"] = load_named_arrays(weights_path)
    client = connect_client()
    if model_options.name is None:
        check_default_name(client, arguments)
    _run_training_job(client, arguments, job_options, as_json)


@click.command("tune", cls=SectionedCommand)
@file_argument
@add_model_options
@click.option(
    "--max-seconds", type=float, help="Time limit in seconds for the search and the final training. Default: 300."
)
@click.option(
    "--trials",
    "max_trials",
    type=click.IntRange(1),
    metavar="INTEGER",
    help="Maximum number of hyperparameter combinations to try. Default: 8.",
)
@add_job_options
@json_option
@build_hyperparameter_options("Hyperparameters to keep fixed (default: searched or chosen automatically)")
@add_spelling_options
@add_server_options
def tune_model(
    file: Path,
    model_options: ModelOptions,
    max_seconds: float | None,
    max_trials: int | None,
    job_options: JobOptions,
    as_json: bool,
    hyperparameters: dict[str, Any],
    spelling: Spelling,
) -> None:
    """Search for the best hyperparameters, and train with them.

    Each trial is scored by cross-validation. Hyperparameters that are passed as options stay fixed. FILE is the same
    as for 'neurond train'.

    Examples:
      neurond tune churn.csv --target Churn
      neurond tune sales.xlsx --target Units --time Date --max-seconds 60 --hidden 64,64
    """
    _check_background_option(job_options)
    start_private_server()
    arguments = load_training_arguments(file, model_options, job_options, hyperparameters, spelling, max_seconds)
    client = connect_client()
    if model_options.name is None:
        check_default_name(client, arguments)
    if job_options.background:
        job = client.submit_tuning(**arguments, trials=max_trials)
        print_result(as_json, vars(job), job.id)
    else:
        model = client.tune(**arguments, trials=max_trials)
        print_trained_model(model, as_json, promotion_requested=job_options.promote is not False)


@click.command("update", cls=SectionedCommand)
@model_argument
@file_argument
@labels_option
@_max_seconds_option
@add_job_options
@json_option
@build_hyperparameter_options("Hyperparameters (default: derived from MODEL and the data)")
@add_spelling_options
@add_server_options
def update_model(
    reference: str,
    file: Path,
    labels: Path | None,
    max_seconds: float | None,
    job_options: JobOptions,
    as_json: bool,
    hyperparameters: dict[str, Any],
    spelling: Spelling,
) -> None:
    """Fine-tune a model on new rows, as a new version.

    Examples:
      neurond update churn march.csv
      neurond update churn march.csv --promote if-better --validation-data april.csv
    """
    _check_background_option(job_options)
    client = connect_client()
    spec = None
    if hyperparameters:
        spec = build_spec(client.get_model(reference).spec.kind, hyperparameters)
    arguments = build_update_arguments(reference, file, labels, job_options, spec, spelling, max_seconds)
    _run_training_job(client, arguments, job_options, as_json)


def _check_background_option(job_options: JobOptions) -> None:
    if job_options.background and uses_private_server():
        raise click.UsageError(
            "--background requires a running server, because a private server stops when this command exits. "
            "Start one with 'neurond serve', and pass --server."
        )


def _run_training_job(client: Client, arguments: TrainingArguments, job_options: JobOptions, as_json: bool) -> None:
    if job_options.background:
        job = client.submit(**arguments)
        print_result(as_json, vars(job), job.id)
    else:
        model = client.train(**arguments)
        print_trained_model(model, as_json, promotion_requested=job_options.promote is not False)
