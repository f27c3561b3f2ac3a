"""The commands that write predictions as CSV or JSON: `predict`, `decode` and `forecast`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import BinaryIO

import click

from neurond.atomic_file import open_atomic_file
from neurond.cli.connection import add_server_options, connect_client, start_private_server
from neurond.cli.dataclass_options import add_spelling_options
from neurond.cli.help import SectionedCommand
from neurond.cli.options import (
    INPUT_PATH,
    OUTPUT_PATH,
    build_list_option,
    file_argument,
    json_option,
    model_argument,
)
from neurond.cli.output import print_stderr, print_warnings
from neurond.readers.options import Spelling
lazy from neurond.cli.batch_predict import build_forecast_columns, predict_batches, preload_version
lazy from neurond.cli.writers import get_writer
lazy from neurond.readers.loading import is_image_source
lazy from neurond.readers.streaming import FileStream, ImageStream
lazy from neurond_models.results import build_code_columns

_keep_option = build_list_option(
    "--keep", "COLUMN", "Columns of FILE to copy to the output, such as an ID. Default: none."
)
_output_option = click.option(
    "-o", "--output", "output_path", type=OUTPUT_PATH, help="Output file. Default: standard output."
)


@click.command("predict", cls=SectionedCommand)
@model_argument
@file_argument
@click.argument("extra_paths", metavar="[IMAGE]...", nargs=-1, type=INPUT_PATH)
@_keep_option
@click.option(
    "--probabilities",
    is_flag=True,
    help="Add a column with the probability of each class, or with its score if the kind has no probabilities.",
)
@click.option(
    "--threshold",
    type=float,
    help="Predict the positive class if its probability is greater than this. Default: the model's threshold.",
)
@click.option(
    "--interval",
    type=float,
    metavar="COVERAGE",
    help='Add the columns "lower" and "upper": a prediction interval with this coverage, such as 0.8. Default: none.',
)
@click.option(
    "--strict",
    is_flag=True,
    help="Fail on unseen categories and on numbers far outside the training range, instead of warning.",
)
@_output_option
@json_option
@add_spelling_options
@add_server_options
def predict_rows(
    reference: str,
    file: Path,
    extra_paths: tuple[Path, ...],
    keep: list[str],
    probabilities: bool,
    threshold: float | None,
    interval: float | None,
    strict: bool,
    output_path: Path | None,
    as_json: bool,
    spelling: Spelling,
) -> None:
    """Write a prediction for each row of a file, as CSV.

    This is batch inference: FILE is streamed, so it can have any size, and all of its rows use the same version. The
    output has the column "prediction", and its rows are in the order of FILE. For an image model, pass image files or
    directories; the images are resized to the model's input size.

    Examples:
      neurond predict iris flowers.csv
      neurond predict churn customers.csv --keep id --probabilities -o scores.csv
      neurond predict prices houses.csv --interval 0.8
      neurond predict digits seven.png
    """
    input_paths = (file, *extra_paths)
    _check_output_path(output_path, input_paths)
    private_server = start_private_server()
    is_image_input = all(map(is_image_source, input_paths))
    if extra_paths and not is_image_input:
        raise click.UsageError(f"Expected 1 FILE, but got {len(input_paths)}. Only images can be passed together.")
    if keep and is_image_input:
        raise click.UsageError("--keep cannot be used with images, which have no columns.")
    write_batches = get_writer(as_json)  # imports pyarrow while the private server starts

    client = connect_client()
    model = client.get_model(reference)
    if probabilities and model.task != "classification":
        raise click.UsageError(f"--probabilities requires a classifier, but {model.reference} is not one.")
    if threshold is not None and model.positive_class is not None:
        print_stderr(f"--threshold applies to the probability of the positive class, {model.positive_class!r}.")
    stream: FileStream | ImageStream
    if is_image_input:
        stream = ImageStream(input_paths, model.columns)
    else:
        if private_server:
            preload_version(client, model)
        stream = FileStream(file, model.columns, spelling=spelling, keep=keep)
    print_warnings(None, stream.notes)

    sink = _open_sink(output_path)
    predict = partial(client.predict, model.reference, strict=strict, threshold=threshold, interval=interval)
    batches = predict_batches(
        predict, model, stream, include_class_scores=probabilities, show_progress=_can_show_progress(sink)
    )
    write_batches(sink, batches)


@click.command("decode", cls=SectionedCommand)
@model_argument
@file_argument
@_keep_option
@_output_option
@json_option
@add_spelling_options
@add_server_options
def decode_codes(
    reference: str, file: Path, keep: list[str], output_path: Path | None, as_json: bool, spelling: Spelling
) -> None:
    """Reconstruct rows from an autoencoder's latent codes, as CSV.

    FILE is an array of codes, or a table with the columns code_0, code_1 and so on, as written by 'neurond predict'.

    Examples:
      neurond decode sensors codes.csv
    """
    _check_output_path(output_path, [file])
    client = connect_client()
    model = client.get_model(reference)
    code_columns = build_code_columns(model.spec)
    if not code_columns:
        raise click.UsageError(f"{model.reference} is not an autoencoder: its kind is {model.spec.kind}.")
    stream = FileStream(file, code_columns, spelling=spelling, keep=keep)

    sink = _open_sink(output_path)
    decode = partial(client.decode, model.reference)
    batches = predict_batches(decode, model, stream, include_class_scores=False, show_progress=_can_show_progress(sink))
    write_batches = get_writer(as_json)
    write_batches(sink, batches)


@click.command("forecast", cls=SectionedCommand)
@model_argument
@file_argument
@click.option("--horizon", type=int, help="Number of time steps to forecast. Default: the model's horizon.")
@click.option(
    "--future",
    "future_path",
    type=INPUT_PATH,
    help="File with the covariates, times and groups of those steps. Required if the model has covariates.",
)
@click.option(
    "--interval",
    type=float,
    help='Add the columns "lower" and "upper" for this probability, such as 0.8. Default: no interval.',
)
@json_option
@add_spelling_options
@add_server_options
def forecast_series(
    reference: str,
    file: Path,
    horizon: int | None,
    future_path: Path | None,
    interval: float | None,
    as_json: bool,
    spelling: Spelling,
) -> None:
    """Forecast the next steps of time series, as CSV.

    FILE contains the history of the series. The output has a row for each series and step, with the model's group and
    time columns, "step", "prediction" and "baseline". The baseline repeats the last season.

    Examples:
      neurond train sales.csv --target Units --time Date --group Store --horizon 28 --covariates Promotion
      neurond forecast sales sales.csv --future planned.csv --interval 0.8
    """
    forecast = connect_client().forecast(
        reference, file, horizon=horizon, future=future_path, interval=interval, spelling=spelling
    )
    write_batches = get_writer(as_json)
    write_batches(sys.stdout.buffer, [build_forecast_columns(forecast)])
    print_warnings(forecast.cell_issues, forecast.warnings)


def _check_output_path(output_path: Path | None, input_paths: Sequence[Path]) -> None:
    if output_path and output_path.exists() and any(map(output_path.samefile, input_paths)):
        raise click.UsageError(f"--output would overwrite the input file {str(output_path)!r}.")


def _open_sink(output_path: Path | None) -> BinaryIO:
    """Return standard output, or a file that replaces `output_path` if the command succeeds."""
    if output_path is None:
        return sys.stdout.buffer
    return click.get_current_context().with_resource(open_atomic_file(output_path))


def _can_show_progress(sink: BinaryIO) -> bool:
    # Rows that are printed to the same terminal would overwrite the progress bar.
    return sys.stderr.isatty() and not sink.isatty()
