"""Corrupt and missing files: `check_store`, and aliases that refuse a corrupt version."""

import json
import shutil

import pytest
from click.testing import CliRunner

import neurond
from neurond import cli
from neurond_server.store.integrity import StoreChecker
from neurond_server.store.models import ModelStore
from tests.server.samples import FAST_SPEC, X, Y, open_store_backend, populate_store


@pytest.fixture
def model_directory(server, three_version_model):
    """The directory of `three_version_model`. It is deleted afterward, because other tests list the shared store."""
    directory = server.store / "models" / three_version_model
    yield directory
    shutil.rmtree(directory)


def corrupt_file(path):
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)


def read_version_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("*.safetensors")}


def test_alias_does_not_move_to_corrupt_version(client, model_name, model_directory):
    corrupt_file(model_directory / "2.safetensors")
    for move_alias in (lambda: client.set_alias(f"{model_name}:2"), lambda: client.rollback(model_name)):
        with pytest.raises(neurond.DamagedVersionError, match=f"{model_name}:2 cannot be used"):
            move_alias()
    assert client.predict(model_name, X).version == 3


@pytest.mark.parametrize("content", [None, b"", b"{}", b'{"format":1,"orig', b"\xff\xfe"])
def test_repair_rebuilds_head_record_and_keeps_every_version(client, model_name, model_directory, model_file, content):
    assert client.check_store(model_name) == []
    head_path = model_directory / "head.json"
    if content is None:
        head_path.unlink()
    else:
        head_path.write_bytes(content)
    corrupt_file(model_directory / "3.safetensors")
    version_files = read_version_files(model_directory)

    for repair in (False, True):
        problems = client.check_store(model_name, repair=repair)
        assert [(problem.version, problem.repaired) for problem in problems] == [(None, repair), (3, False)]
    assert read_version_files(model_directory) == version_files
    assert [problem.version for problem in client.check_store(model_name)] == [3]
    assert client.predict(model_name, X).version == 2
    assert client.import_model(model_name, model_file).version == 4


def test_rebuilt_head_record_skips_unpromoted_and_deleted_versions(client, model_name, model_directory):
    for _ in range(2):
        client.train(model_name, X, Y, spec=FAST_SPEC, promote=False)
    client.delete_model(f"{model_name}:5")
    (model_directory / "head.json").unlink()
    with pytest.raises(neurond.DamagedVersionError, match="neurond check --repair"):
        client.predict(model_name, X)
    client.check_store(model_name, repair=True)
    assert client.predict(model_name, X).version == 3
    assert client.train(model_name, X, Y, spec=FAST_SPEC).version == 6


def test_repair_corrects_older_head_record(client, model_name, model_directory, model_file):
    older_head = (model_directory / "head.json").read_bytes()
    client.import_model(model_name, model_file)
    client.delete_model(f"{model_name}:3")
    (model_directory / "head.json").write_bytes(older_head)
    assert [problem.repaired for problem in client.check_store(model_name, repair=True)] == [True, True]
    assert [model.version for model in client.list_models(model_name)] == [1, 2, 4]
    assert client.predict(model_name, X).version == 2


def test_repair_leaves_head_record_of_later_release(client, model_name, model_directory):
    content = b'{"format": 2, "aliases": []}'
    (model_directory / "head.json").write_bytes(content)
    (problem,) = client.check_store(model_name, repair=True)
    assert "format 2" in problem.message
    assert (model_directory / "head.json").read_bytes() == content


def test_check_command_exits_with_status_1_until_repair(server, model_name, model_directory):
    def run_check(*arguments):
        return CliRunner().invoke(cli.neurond, ["check", model_name, "--server", server.address, *arguments])

    (model_directory / "head.json").write_bytes(b"corrupt")
    result = run_check("--json")
    assert (result.exit_code, json.loads(result.stdout)[0]["repaired"]) == (1, False)
    result = run_check("--repair")
    assert result.exit_code == 0
    assert f"{model_name}:3 as live" in result.stdout
    assert [path.read_bytes() for path in model_directory.glob("*.corrupt")] == [b"corrupt"]
    assert run_check().stdout == "No problems found.\n"


def test_check_resumes_after_any_file(store, model_file):
    populate_store(store, a=model_file.read_bytes(), b=b"corrupt")
    backend = open_store_backend(store)
    backend.delete(["models/a/head.json"])
    checker = StoreChecker(backend)
    results = list(checker.check_files("", None, repair=False))
    assert [(key, len(problems)) for key, problems in results] == [
        (("a", 0), 1),
        (("a", 1), 0),
        (("b", 0), 0),
        (("b", 1), 1),
    ]
    for index, (key, _) in enumerate(results):
        assert list(checker.check_files("", key, repair=False)) == results[index + 1 :]
    list(checker.check_files("a", None, repair=True))
    assert ModelStore(backend).read_head("a").get_alias_target("live") == 1
    backend.close()
