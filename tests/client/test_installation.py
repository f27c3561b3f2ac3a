"""The metadata of the 2 distributions. `.ci/check-distributions` installs and runs them."""

import tomllib
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).parents[2]


def read_project(directory):
    return tomllib.loads((directory / "pyproject.toml").read_text())["project"]


def test_light_distribution_has_same_version_and_requirements_as_full_distribution():
    full = read_project(REPOSITORY_ROOT)
    light = read_project(REPOSITORY_ROOT / "client")

    assert light["version"] == full["version"]
    assert light["requires-python"] == full["requires-python"]
    assert {*light["dependencies"], *light["optional-dependencies"]["files"]} <= set(full["dependencies"])
