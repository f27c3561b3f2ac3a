import base64
import html
import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

SCRIPT_TAG = "<script>document.title='injected'</script>"


def extract_plot_texts(page):
    """Return the text elements of each embedded SVG, by plot title."""
    texts_by_title = {}
    for encoded_svg, title in re.findall(r'<img src="data:image/svg\+xml;base64,([^"]*)" alt="([^"]*)"', page):
        svg = ElementTree.fromstring(base64.b64decode(html.unescape(encoded_svg)))
        texts_by_title[html.unescape(title)] = [element.text for element in svg.findall(".//{*}text")]
    return texts_by_title


@pytest.fixture
def get_plot_texts(run_cli, tmp_path):
    """Return a function that writes a model's report and returns its plots' texts."""

    def write_and_parse_report(model_name):
        report_path = tmp_path / "report.html"
        run_cli("report", model_name, "-o", report_path)
        return extract_plot_texts(report_path.read_text("utf-8"))

    return write_and_parse_report


@pytest.fixture(scope="module")
def markup_report_path(run_cli, tmp_path_factory):
    """Return the report on the model "cli-markup", whose column and class names contain HTML and TeX."""
    directory = tmp_path_factory.mktemp("report")
    classes = ["$x_$", "<b>是"]
    rows = "".join(f"{index % 2}.{index},{index % 7},{classes[index % 2]}\n" for index in range(80))
    (directory / "rows.csv").write_text(f"{SCRIPT_TAG},$x_$,kind\n{rows}", "utf-8")
    run_cli("train", directory / "rows.csv", "--target", "kind", "--name", "cli-markup")
    run_cli("report", "cli-markup", "-o", directory / "report.html")
    return directory / "report.html"


def test_failed_export_prints_reason_and_leaves_no_file(run_cli, penguin_model, tmp_path):
    assert ".safetensors or .onnx" in run_cli("export", penguin_model, tmp_path / "model.pkl", exit_code=2).stderr
    unwritable_path = tmp_path / "absent" / "model.safetensors"
    assert "No such file" in run_cli("export", penguin_model, unwritable_path, exit_code=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_classifier_report_has_confusion_matrix_and_escapes_names(markup_report_path):
    page = markup_report_path.read_text("utf-8")
    assert "<script>" not in page
    assert "http" not in page.replace("http-equiv", "")[: page.index("<img")]
    learning_curve, confusion_matrix = extract_plot_texts(page).values()
    assert "validation loss" in learning_curve
    assert [confusion_matrix.count(text) for text in ("$x_$", "<b>是", "40")] == [2, 2, 2]


def test_regression_report_has_predicted_vs_actual_plot(run_cli, get_plot_texts, iris_path, model_name):
    run_cli("train", iris_path, "--target", "petal_width", "--name", model_name)
    assert "actual petal_width" in get_plot_texts(model_name)["Predicted vs. actual petal_width"]


def test_som_report_has_u_matrix(run_cli, get_plot_texts, iris_path, model_name):
    run_cli("train", iris_path, "--kind", "som", "--grid", "4x3", "--topology", "hexagonal", "--name", model_name)
    assert "mean distance" in get_plot_texts(model_name)["U-matrix"]


def test_elman_model_has_forecast_plot_and_no_onnx_export(run_cli, get_plot_texts, write_file, tmp_path, model_name):
    lines = [f"{2000 + index // 12}-{index % 12 + 1:02},{index % 5}\n" for index in range(60)]
    path = write_file("month,$x_$\n" + "".join(lines), f"{model_name}.csv")
    for _ in range(2):  # the second run must be allowed to reuse the default model name
        run_cli("train", path, "--kind", "elman", "--target", "$x_$", "--time", "month", "--epochs", "2")
    assert {"$x_$", "forecast", "80% interval"} <= set(get_plot_texts(model_name)["Forecast of $x_$"])
    assert "'elman' cannot be exported" in run_cli("export", model_name, tmp_path / "model.onnx", exit_code=1).stderr


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_browser_renders_plots_and_runs_no_script(markup_report_path, tmp_path):
    # The report's content security policy forbids scripts, so an outer page inspects it through an iframe.
    outer_page_path = tmp_path / "outer.html"
    outer_page_path.write_text(f"""<body><iframe src="{markup_report_path.as_uri()}" onload="
        const page = this.contentDocument;
        const loaded = [...page.images].map(image => image.naturalWidth > 0);
        document.body.innerText = [page.title, page.scripts.length, loaded, page.body.innerText].join('|')
    "></iframe>""")
    command = [
        "chromium",
        "--headless",
        "--no-sandbox",
        "--allow-file-access-from-files",
        "--dump-dom",
        "--no-first-run",
        "--disable-sync",
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
        f"--user-data-dir={tmp_path}",
        outer_page_path.as_uri(),
    ]
    rendered_text = html.unescape(subprocess.run(command, capture_output=True, text=True, timeout=60).stdout)
    assert "cli-markup:1 · neurond|0|true,true|" in rendered_text
    assert SCRIPT_TAG in rendered_text


def test_notebook_html_contains_escaped_summary(client, markup_report_path):
    fragment = client.get_model("cli-markup")._repr_html_()
    assert html.escape(SCRIPT_TAG) in fragment
    assert "accuracy" in fragment
