"""A self-contained HTML report on a version. It requires the "plots" extra."""

import jinja2

from neurond.display import summary
from neurond.display.formatting import format_cell
from neurond.display.plots import draw_plots
from neurond.results import Model
from neurond_models.versions.version import Version


def render_report(model: Model, version: Version) -> str:
    """Return the HTML page for `model`. `version` is its exported file, which has the data for the plots."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("neurond.display", "."), autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["format_cell"] = format_cell
    overview, columns, *result_sections = summary.build_model_sections(model)
    return environment.get_template("page.html").render(
        overview=overview, columns=columns, result_sections=result_sections, plots=draw_plots(model, version)
    )
