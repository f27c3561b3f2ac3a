"""Check that the generated pages in docs/reference match the source."""

import os
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import pytest

from docs.generate_reference import FILE_NAMES, OUTPUT_DIRECTORY, render_page
from docs.generate_reference.docstrings import parse_docstring
from neurond_models.specs import KINDS

RENDER_SETTINGS_WITH_OTHER_LIMITS = """
from neurond_server.system import cgroup_limits
cgroup_limits.read_core_limit = lambda: 123
cgroup_limits.read_memory_limit = lambda: 789 * 2**20

from docs.generate_reference import render_page
print(render_page("settings.md"), end="")
"""


@pytest.mark.parametrize("file_name", FILE_NAMES)
def test_committed_page_is_current(file_name):
    assert (OUTPUT_DIRECTORY / file_name).read_text() == render_page(file_name), "run `make docs`"


def test_settings_page_is_independent_of_core_count_memory_and_home_directory(tmp_path):
    output = subprocess.check_output(
        [sys.executable, "-c", RENDER_SETTINGS_WITH_OTHER_LIMITS],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"HOME": str(tmp_path), "XDG_DATA_HOME": str(tmp_path)},
        text=True,
    )
    assert output == render_page("settings.md")


@pytest.mark.parametrize("spec_type", KINDS.values())
def test_spec_docstring_states_validated_range(spec_type):
    descriptions = parse_docstring(spec_type).parse_entries("Attributes")
    for field in fields(spec_type):
        if valid_range := field.metadata["range"]:
            # Bounds such as 1e30 and the smallest positive float stand for "unbounded" and "exclusive".
            integer_bounds = [bound for bound in (valid_range.minimum, valid_range.maximum) if isinstance(bound, int)]
            for bound in integer_bounds:
                assert f" {bound:,}" in descriptions[field.name], field.name
