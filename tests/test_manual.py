"""Run the manual's code blocks unchanged, in a directory with the files that they name, and check its links."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import neurond
from neurond_models.kinds.mlp import EMBEDDING_LEARNING_RATE_FACTOR
from tests.support.servers import Server

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for pattern in ("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "docs/**/*.md")
    for path in ROOT.glob(pattern)
}
# Path prefixes of the pages whose code blocks are signatures or development commands.
NON_RUNNABLE_PAGE_PREFIXES = ("CONTRIBUTING.md", "CHANGELOG.md", "docs/reference/")
FENCED_BLOCK_PATTERN = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
# Matches blocks that install software, start a service, or need data that is not in the repository.
SKIPPED_BLOCK_PATTERN = re.compile(
    r"^(make|docker|kubectl|dask|pip|npm|export|neurond serve|python (-m )?(bench|examples/))", re.MULTILINE
)
DOCUMENTED_ADDRESS = "127.0.0.1:50051"
DOCUMENTED_HTTP_ADDRESS = "127.0.0.1:8080"
DIGITS = load_digits()


def extract_code_blocks(page):
    """Return `(language, code)` for each runnable block of `page`."""
    if page.startswith(NON_RUNNABLE_PAGE_PREFIXES):
        return []
    blocks = re.findall(r"^```(python|sh)\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in blocks if not SKIPPED_BLOCK_PATTERN.search(code)]


def write_churn_files(directory, rng):
    churn = pd.DataFrame({"id": range(60), "tenure": rng.integers(1, 70, 60), "plan": ["basic", "plus"] * 30})
    churn["Churn"] = np.where(churn.tenure + rng.normal(0, 20, 60) < 30, "Yes", "No")
    churn.to_csv(directory / "churn.csv", index=False)
    churn.drop(columns="Churn").to_csv(directory / "customers.csv", index=False)
    churn.rename(columns={"Churn": "y"}).to_parquet(directory / "big.parquet")


def write_sales_files(directory, rng):
    sales = pd.DataFrame({"Month": pd.date_range("2019-01", periods=60, freq="MS"), "Store": [1, 2, 3] * 20})
    sales["Units"] = 100 + 20 * np.sin(np.arange(60) / 2) + rng.normal(0, 1, 60)
    sales.rename(columns={"Month": "Date"}).to_excel(directory / "sales.xlsx", index=False)
    for name in ("sales", "later", "march", "april"):
        sales.to_csv(directory / f"{name}.csv", index=False)


def write_sensor_files(directory, rng):
    for name in ("sensors", "today"):
        readings = pd.DataFrame(rng.normal(size=(40, 5)), columns=list("abcde"))
        readings.to_csv(directory / f"{name}.csv", index=False)


def write_digit_images(directory):
    for index in range(30):
        class_directory = directory / "digits" / str(DIGITS.target[index])
        class_directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(DIGITS.images[index] * 15)).save(class_directory / f"{index}.png")
    shutil.copy(directory / "digits/7/7.png", directory / "seven.png")


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    """A directory with the files that the manual names."""
    directory = tmp_path_factory.mktemp("manual")
    rng = np.random.default_rng(0)
    shutil.copytree(ROOT / "tests/data", directory / "tests/data")
    write_churn_files(directory, rng)
    write_sales_files(directory, rng)
    write_sensor_files(directory, rng)
    write_digit_images(directory)
    return directory


@pytest.fixture(scope="module")
def template_store(tmp_path_factory, template_directory):
    """A store with the models that the manual assumes."""
    store = tmp_path_factory.mktemp("store")
    with neurond.Client(store=store) as client:
        client.train("churn", template_directory / "churn.csv", target="Churn")
        client.train("iris", template_directory / "tests/data/iris.csv", target="species")
    return store


@pytest.fixture
def working_directory(tmp_path, template_directory):
    return shutil.copytree(template_directory, tmp_path / "manual")


@pytest.fixture
def manual_server(tmp_path, template_store):
    """A server for 1 page, because pages use the same model names and refer to version numbers."""
    with Server(shutil.copytree(template_store, tmp_path / "store"), http=True) as server:
        yield server


def run_shell_block(code, server, directory):
    if "grpcurl" in code and not shutil.which("grpcurl"):
        pytest.skip("requires `grpcurl` on PATH")
    environment = os.environ | {
        "NEUROND_SERVER": server.address,
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    code = code.replace(DOCUMENTED_ADDRESS, server.address).replace(DOCUMENTED_HTTP_ADDRESS, server.http_address)
    command = ["bash", "-euo", "pipefail", "-c", code]
    return subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)


def build_python_namespace(server):
    """Return the variables that the manual's Python blocks use without defining them."""
    patterns = DIGITS.data[:5] > 7
    return {
        "neurond": neurond,
        "np": np,
        "client": server.create_client(),
        "x": np.linspace(-3, 3, 50),
        "X": DIGITS.data[:300],
        "y": DIGITS.target[:300],
        "patterns": patterns,
        "damaged": patterns,
        "images": DIGITS.images[:40],
        "labels": DIGITS.target[:40],
    }


@pytest.mark.parametrize("page", [page for page in sorted(PAGES) if extract_code_blocks(page)])
def test_code_blocks_run_without_error(page, manual_server, working_directory, monkeypatch):
    monkeypatch.chdir(working_directory)
    namespace = build_python_namespace(manual_server)
    for language, code in extract_code_blocks(page):
        if language == "python":
            exec(code.replace(DOCUMENTED_ADDRESS, manual_server.address), namespace)
        else:
            process = run_shell_block(code, manual_server, working_directory)
            # With --promote if-better, status 3 means that the new version was not promoted.
            expected_statuses = (0, 3) if "if-better" in code else (0,)
            assert process.returncode in expected_statuses, f"{code}\n{process.stderr}"


def test_documented_grpcurl_commands_train_and_query_logic_gate(manual_server, working_directory):
    commands = re.search(r"```sh\n(grpcurl.*?)```", PAGES["docs/guides/grpc.md"], re.DOTALL)[1].split("\n\n")
    outputs = [run_shell_block(command, manual_server, working_directory).stdout for command in commands]
    train_output, predict_output, weights_output = outputs
    assert json.loads(train_output)["job"]["model"]["summary"]["stop_reason"] == "converged"
    assert json.loads(predict_output)["values"]["booleans"] == [False]
    assert '"layer0.weight"' in weights_output


def list_heading_anchors(path):
    prose = FENCED_BLOCK_PATTERN.sub("", path.read_text())
    headings = re.findall(r"^#+ (.*)", prose.lower(), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings]


def list_relative_links(page):
    """Return `(absolute target path, anchor)` for each relative link of `page`."""
    page_path = ROOT / page
    prose = FENCED_BLOCK_PATTERN.sub("", PAGES[page])
    return [
        ((page_path.parent / relative_path if relative_path else page_path).resolve(), anchor)
        for relative_path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    ]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_relative_links_resolve(page):
    broken_links = [
        f"{path}#{anchor}"
        for path, anchor in list_relative_links(page)
        if not path.exists() or (anchor and anchor not in list_heading_anchors(path))
    ]
    assert broken_links == []


def test_readme_links_to_every_page():
    linked_paths = {path for path, _ in list_relative_links("README.md")}
    unlinked_pages = [page for page in PAGES if (ROOT / page).resolve() not in linked_paths]
    assert unlinked_pages == ["README.md"]


def test_documented_embedding_learning_rate_factor_matches_source():
    assert f"{EMBEDDING_LEARNING_RATE_FACTOR} times" in PAGES["docs/guides/choosing-a-network.md"]
