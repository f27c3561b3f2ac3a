"""The commands that analyze a version on data: `evaluate` and `explain`."""

from pathlib import Path

import click

from neurond.cli.connection import add_server_options, connect_client
from neurond.cli.dataclass_options import add_spelling_options
from neurond.cli.help import SectionedCommand
from neurond.cli.options import file_argument, json_option, labels_option, model_argument
from neurond.cli.output import print_json, print_sections, print_warnings
from neurond.readers.options import Spelling
from neurond_models.references import parse_reference
lazy from neurond.display.evaluation import build_evaluation_sections
lazy from neurond.display.explanation import build_attribution_sections, build_importance_section

_DEFAULT_COLUMNS_PER_ROW = 5


@click.command("evaluate", cls=SectionedCommand)
@model_argument
@file_argument
@labels_option
@json_option
@add_spelling_options
@add_server_options
def evaluate_model(reference: str, file: Path, labels: Path | None, as_json: bool, spelling: Spelling) -> None:
    """Compute a model's metrics on labeled test data.

    Each metric is compared with a naive baseline. For a classifier, the output includes the precision and recall of
    each class, and the confusion matrix.

    Examples:
      neurond evaluate churn april.csv
      neurond evaluate churn:2 april.csv --json
    """
    evaluation = connect_client().evaluate(reference, file, labels, spelling=spelling)
    if as_json:
        print_json(evaluation)
    else:
        print_sections(build_evaluation_sections(parse_reference(reference).name, evaluation))
    print_warnings(evaluation.cell_issues, evaluation.warnings)


@click.command("explain", cls=SectionedCommand)
@model_argument
@file_argument
@click.option(
    "--overall",
    is_flag=True,
    help="Print the permutation feature importance over all rows. Requires the target column or --labels.",
)
@click.option(
    "--target",
    default="",
    metavar="COLUMN",
    help="Target to explain, if the model has several. Default: the first target.",
)
@click.option(
    "--top",
    "max_columns",
    type=click.IntRange(1),
    help=f"Number of columns to print. Default: {_DEFAULT_COLUMNS_PER_ROW} for each row, or all with --overall.",
)
@labels_option
@json_option
@add_spelling_options
@add_server_options
def explain_predictions(
    reference: str,
    file: Path,
    overall: bool,
    target: str,
    max_columns: int | None,
    labels: Path | None,
    as_json: bool,
    spelling: Spelling,
) -> None:
    """Print per-row feature attributions, or feature importance.

    The contributions of a row's columns (integrated gradients) add up to the difference between the network's output
    for that row and for a typical row. The output is the log-odds or score of a class for a classifier, and the
    target's value for a regression model.

    Examples:
      neurond explain churn one-customer.csv
      neurond explain churn april.csv --overall
    """
    client = connect_client()
    explanation = client.explain(reference, file, labels, overall=overall, target=target, spelling=spelling)
    if as_json:
        print_json(explanation)
    elif overall:
        print_sections([build_importance_section(explanation, max_columns)])
    else:
        # The version is selected by number, because an alias may have moved since the first call.
        model = client.get_model(f"{parse_reference(reference).name}:{explanation.version}")
        answer = client.predict(model.reference, file, spelling=spelling)
        print_sections(build_attribution_sections(model, explanation, answer, max_columns or _DEFAULT_COLUMNS_PER_ROW))
