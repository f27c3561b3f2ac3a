"""The `neurond` command. Heavy modules are imported lazily throughout, so that help and completion start quickly."""

import os
import sys
import warnings
from typing import Any

import click

from neurond.cli.commands import check, evaluate, export, jobs, predict, registry, serve, train
from neurond.cli.connection import add_server_options
from neurond.cli.help import SectionedGroup
from neurond.cli.output import format_error
from neurond.display.formatting import escape_control_characters
from neurond_models.errors import NeurondError

_INTERRUPTED_EXIT_CODE = 130


class _RootGroup(SectionedGroup):
    def invoke(self, ctx: click.Context) -> Any:
        """Run the subcommand, and report an expected error as 1 line without a traceback."""
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED_EXIT_CODE)
        except BrokenPipeError:
            raise  # click exits silently on a closed pipe, as after `| head`
        except NeurondError as error:
            raise click.ClickException(escape_control_characters(format_error(error))) from None
        except OSError as error:
            message = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(escape_control_characters(message)) from None


@click.group(cls=_RootGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@add_server_options
@click.version_option(package_name="neurond")
def neurond() -> None:
    """Train neural networks on tables, images and time series, and serve predictions.

    MODEL selects a version: "name:3" by number, "name@alias" by alias, or "name" for the live version.

    Commands connect to --server or NEUROND_SERVER. If neither is set, each command starts a private server and stops
    it on exit.

    Examples:
      neurond train churn.csv --target Churn
      neurond predict churn customers.csv --keep id --probabilities
      neurond serve --port 50051
    """


neurond.add_section(
    "Training",
    train.train_model,
    train.tune_model,
    train.update_model,
    jobs.list_jobs,
    jobs.watch_job,
    jobs.cancel_job,
)
neurond.add_section(
    "Prediction and evaluation",
    predict.predict_rows,
    predict.decode_codes,
    predict.forecast_series,
    evaluate.evaluate_model,
    evaluate.explain_predictions,
)
neurond.add_section(
    "Inspecting models",
    registry.list_models,
    registry.show_model,
    registry.show_weights,
    export.write_report,
)
neurond.add_section(
    "Managing models",
    registry.set_alias,
    registry.roll_back_alias,
    registry.delete_model,
    registry.prune_versions,
    export.export_model,
    registry.import_model,
    check.check_store,
)
neurond.add_section("Setup", serve.run_server, serve.print_completion_script, export.write_proto_files)


class _PandasImportBlocker:
    """A meta path finder that hides pandas. pyarrow imports it if it can, which takes longer than a small training."""

    def find_spec(self, module_name: str, *search_arguments: Any) -> None:
        if module_name == "pandas":
            raise ModuleNotFoundError(module_name, name=module_name)


def main() -> None:
    """Run the console script. Process-wide settings belong here, so that importing this package has no side effect."""
    sys.meta_path.insert(0, _PandasImportBlocker())
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    warnings.formatwarning = lambda message, *location: f"Warning: {message}\n"
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    neurond(prog_name="neurond")
