"""The commands that write files for other tools: `export`, `report` and `proto`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from neurond.atomic_file import open_atomic_file
from neurond.cli.connection import add_server_options, connect_client
from neurond.cli.help import SectionedCommand
from neurond.cli.options import OUTPUT_PATH, json_option, model_argument
from neurond.cli.output import print_result, print_warnings
lazy from neurond.display.report import render_report
lazy from neurond.methods.registry import fetch_version
lazy from neurond_models.errors import format_list
lazy from neurond_models.onnx.columns import find_hashed_columns
lazy from neurond_models.onnx.export import export_onnx


@click.command("export", cls=SectionedCommand)
@model_argument
@click.argument("file", type=OUTPUT_PATH)
@json_option
@add_server_options
def export_model(reference: str, file: Path, as_json: bool) -> None:
    """Export a version as a safetensors or ONNX file.

    The extension of FILE selects the format. A .safetensors file contains the complete version, for 'neurond import'
    and neurond.load. An .onnx file runs without neurond, and supports all columns except free text.

    Examples:
      neurond export churn churn.safetensors
      neurond export iris iris.onnx
    """
    extension = file.suffix.lower()
    if extension not in (".safetensors", ".onnx"):
        raise click.UsageError(f"FILE must end in .safetensors or .onnx, but got {file.name!r}.")
    client = connect_client()
    model = client.get_model(reference)
    if extension == ".onnx":
        with _report_missing_extra("onnx"), open_atomic_file(file) as output_file:
            version = fetch_version(client, model.reference)
            output_file.write(export_onnx(version))
        if hashed_names := find_hashed_columns(version.loaded_network.encoder):
            warning = (
                f"the file omits the text of the rare levels of {format_list(hashed_names)}. Unlike the server, it "
                "treats them as unseen levels unless they are passed as hashes"
            )
            print_warnings(None, [warning])
    else:
        client.export_model(model.reference, file)
    print_result(as_json, {"version": model.version, "file": str(file)}, f"Exported {model.reference} to {file}.")


@click.command("report", cls=SectionedCommand)
@model_argument
@click.option("-o", "--output", "output_path", type=OUTPUT_PATH, help="Output file. Default: NAME-VERSION.html.")
@json_option
@add_server_options
def write_report(reference: str, output_path: Path | None, as_json: bool) -> None:
    """Write an HTML report with a version's metrics and plots.

    Examples:
      neurond report churn -o report.html
    """
    client = connect_client()
    model = client.get_model(reference)
    if output_path is None:
        output_path = Path(f"{model.name}-{model.version}.html")
    with _report_missing_extra("plots"), open_atomic_file(output_path) as output_file:
        output_file.write(render_report(model, fetch_version(client, model.reference)).encode())
    message = f"Wrote the report on {model.reference} to {output_path}."
    print_result(as_json, {"version": model.version, "file": str(output_path)}, message)


@click.command("proto", cls=SectionedCommand)
@click.argument("output_directory", metavar="DIRECTORY", type=click.Path(file_okay=False, path_type=Path))
def write_proto_files(output_directory: Path) -> None:
    """Write the .proto files, for gRPC clients in other languages.

    Examples:
      neurond proto protos
    """
    package_directory = Path(__file__).parents[2]
    source_directory = package_directory / "protos"
    if not source_directory.is_dir():  # a source checkout keeps them at the repository root
        source_directory = package_directory.parents[1] / "protos"
    for source_path in sorted(source_directory.rglob("*.proto")):
        output_path = output_directory / source_path.relative_to(source_directory)
        output_path.parent.mkdir(parents=True, exist_ok=True)
        output_path.write_bytes(source_path.read_bytes())
        click.echo(output_path)


@contextmanager
def _report_missing_extra(extra_name: str) -> Iterator[None]:
    """Convert a failed import in the block to an error that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise click.ClickException(
            f"this command requires the module {error.name}. Install it with: pip install 'neurond[{extra_name}]'"
        ) from None
