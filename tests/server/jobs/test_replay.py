"""The replay sample through the server, and the promotion of an update that has none."""

import numpy as np
import pytest

import neurond
from tests.server.samples import SMALL_MLP_OPTIONS, X, Y

SPEC = neurond.MLP(epochs=60, **SMALL_MLP_OPTIONS | {"validation": 0.25})
SINGLE_CLASS_ROWS = (X[Y == 0] + 0.01, Y[Y == 0])


def list_replay_files(server, model_name):
    return sorted(path.name for path in (server.store / "models" / model_name).glob("*.replay"))


def test_update_replays_stored_sample_and_is_promoted(server, client, model_name):
    parent = client.train(model_name, X, Y, spec=SPEC)
    child = client.update(model_name, *SINGLE_CLASS_ROWS)
    assert (child.promoted, child.warnings) == (True, ())
    assert "held-out" in child.measured_on
    assert f"{parent.rows} rows from earlier training were replayed" in child.notes
    assert list_replay_files(server, model_name) == ["1.replay", "2.replay"]
    client.delete_model(f"{model_name}:1")
    assert list_replay_files(server, model_name) == ["2.replay"]


def test_export_contains_no_sample(client, model_name, tmp_path):
    rows = X.astype(np.float64)
    client.train(model_name, rows, Y, spec=SPEC)
    client.export_model(model_name, tmp_path / "model.safetensors")
    content = (tmp_path / "model.safetensors").read_bytes()
    assert not any(row.tobytes() in content for row in rows)


def test_replay_false_stores_no_sample_for_version_or_its_updates(server, client, model_name):
    client.train(model_name, X, Y, spec=SPEC, replay=False)
    assert client.update(model_name, X, Y).promoted is True
    assert list_replay_files(server, model_name) == []


def test_update_with_replay_false_ignores_sample(server, client, model_name):
    client.train(model_name, X, Y, spec=SPEC)
    assert client.update(model_name, *SINGLE_CLASS_ROWS, replay=False).promoted is False
    assert list_replay_files(server, model_name) == ["1.replay"]


@pytest.mark.parametrize("promote", ["always", True])
def test_shifted_update_of_imported_version_is_promoted_only_on_request(client, model_name, model_file, promote):
    client.import_model(model_name, model_file)
    model = client.update(model_name, *SINGLE_CLASS_ROWS)
    assert (model.version, model.promoted) == (2, False)
    assert "may have forgotten" in model.warnings[0]
    assert client.get_model(model_name).version == 1
    assert client.update(model_name, *SINGLE_CLASS_ROWS, promote=promote).promoted is True
