"""The signatures and docstrings that editors and the API reference show."""

import inspect
import re
import runpy
from dataclasses import fields
from pathlib import Path

import pytest

import neurond

GENERATOR_PATH = Path(__file__).parents[2] / "client" / "generate_blocking_methods.py"


def get_public_methods(cls):
    return {name: method for name, method in inspect.getmembers(cls, inspect.isfunction) if not name.startswith("_")}


def get_parameters(function):
    return dict(inspect.signature(function).parameters)


def get_documented_names(documented_object):
    """Return the names in the sections "Args" and "Attributes"."""
    return set(re.findall(r"^    (\w+): ", inspect.getdoc(documented_object), re.MULTILINE))


def test_generated_blocking_methods_are_current():
    generator = runpy.run_path(GENERATOR_PATH)
    assert generator["OUTPUT_PATH"].read_text() == generator["generate_module"](), f"run {GENERATOR_PATH}"


def test_clients_have_equal_methods_parameters_and_docstrings():
    def describe_methods(cls):
        return {name: (get_parameters(method), method.__doc__) for name, method in get_public_methods(cls).items()}

    assert describe_methods(neurond.Client) == describe_methods(neurond.AsyncClient)
    assert get_parameters(neurond.Client) == get_parameters(neurond.AsyncClient)


@pytest.mark.parametrize("method_name", ["submit", "tune", "submit_tuning"])
def test_job_methods_have_the_parameters_of_train(method_name):
    actual = get_parameters(getattr(neurond.Client, method_name))
    assert (actual.pop("trials", None) is None) == (method_name == "submit")
    assert list(actual.values()) == list(get_parameters(neurond.Client.train).values())


@pytest.mark.parametrize("cls", [neurond.Client, neurond.LocalModel])
def test_methods_document_their_parameters_and_result(cls):
    def find_undocumented_names(method):
        names = set(get_parameters(method)) - get_documented_names(method) - {"self"}
        if reference := re.search(r"arguments are those of `(\w+)`", method.__doc__):
            names -= set(get_parameters(getattr(cls, reference[1])))
        return names

    for name, method in get_public_methods(cls).items():
        assert not find_undocumented_names(method), name
        if inspect.signature(method).return_annotation is not None:
            assert re.search(r"^(Returns|Yields):$", inspect.getdoc(method), re.MULTILINE), name


@pytest.mark.parametrize("name", ["Comparison", "Job", "Leaderboard", "Model", "Spelling", "StoreProblem", "Trial"])
def test_dataclass_documents_its_fields(name):
    cls = getattr(neurond, name)
    assert {field.name for field in fields(cls)} <= get_documented_names(cls)
