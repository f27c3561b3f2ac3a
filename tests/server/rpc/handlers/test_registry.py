import math

import numpy as np
import pytest

import neurond
from neurond.protocol import data_codec
from neurond.v1 import service_pb2 as pb
from tests.server.samples import X, Y, capture_rpc_failure, have_equal_weights, open_store_backend, populate_store
from tests.support import s3
from tests.support.servers import Server, wait_until


@pytest.fixture(scope="module", params=["disk", "s3"])
def server(request, shared_server, model_file):
    if request.param == "disk":
        yield shared_server
        return
    request.getfixturevalue("minio")
    store = s3.create_store_url()
    populate_store(store, sample=model_file.read_bytes())
    with Server(store) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    return server.create_client()


@pytest.fixture(scope="module")
def stub(server):
    return server.create_stub()


def test_alias_can_be_set_rolled_back_and_removed(client, three_version_model):
    name = three_version_model

    def get_served_version(reference):
        return client.predict(reference, X[:1]).version

    assert client.set_alias(f"{name}:1", "stable") == get_served_version(f"{name}@stable") == 1
    assert client.set_alias(name, "stable") == get_served_version(f"{name}@stable") == 3
    assert client.get_model(name).aliases == ("live", "stable")
    assert [client.rollback(name), get_served_version(name), client.rollback(name)] == [2, 2, 1]
    client.remove_alias(name, "live")
    with pytest.raises(neurond.NotFoundError, match=f"no alias 'live'.*{name}:3"):
        get_served_version(name)
    with pytest.raises(neurond.NotFoundError, match="no version 9"):
        client.set_alias(f"{name}:9", "stable")


def test_delete_keeps_alias_targets_and_takes_effect_immediately(client, three_version_model, model_file):
    name = three_version_model
    with pytest.raises(neurond.FailedPreconditionError, match="'live'"):
        client.delete_model(f"{name}:3")
    client.predict(f"{name}:1", X[:1])
    assert client.delete_model(f"{name}:1") == [1]
    with pytest.raises(neurond.NotFoundError):
        client.predict(f"{name}:1", X[:1])
    assert client.prune(name, keep=0) == []
    with pytest.raises(neurond.InvalidArgumentError, match="name alone"):
        client.delete_model(f"{name}:2", all_versions=True)
    assert client.delete_model(name, all_versions=True) == [2, 3]
    assert name not in [model.name for model in client.list_models()]
    assert client.import_model(name, model_file).version == 4


def test_pagination_skips_nothing_when_entry_is_deleted_between_pages(client, stub, three_version_model):
    first_page = stub.ListModels(pb.ListModelsRequest(name=three_version_model, page_size=2))
    client.delete_model(f"{three_version_model}:1")
    second_page = stub.ListModels(pb.ListModelsRequest(name=three_version_model, page_token=first_page.next_page_token))
    assert [[model.version for model in page.models] for page in (first_page, second_page)] == [[1, 2], [3]]
    assert capture_rpc_failure(lambda: stub.ListModels(pb.ListModelsRequest(page_token="?x")))[0] == "INVALID_ARGUMENT"


def test_import_preserves_weights_and_can_skip_promotion(client, model_name, model_file):
    assert client.import_model(model_name, model_file, promote=False).aliases == ()
    assert have_equal_weights(client.get_weights(f"{model_name}:1"), client.get_weights("sample"))


def truncate_file(content):
    return content[:-10]


def flip_bit(content):
    return content[:-10] + bytes([content[-10] ^ 1]) + content[-9:]


@pytest.mark.parametrize("corrupt", [truncate_file, flip_bit, lambda content: b"", lambda content: b"a,b\n1,2\n"])
def test_corrupt_import_is_not_stored(server, client, model_name, model_file, tmp_path, corrupt):
    (tmp_path / "bad").write_bytes(corrupt(model_file.read_bytes()))
    with pytest.raises(neurond.DamagedVersionError, match="cannot be imported"):
        client.import_model(model_name, tmp_path / "bad")
    assert model_name not in open_store_backend(server.store).list_names("models")


def test_corrupt_version_is_named_in_errors_and_others_are_served(start_server, store, model_file, tmp_path):
    content = model_file.read_bytes()
    populate_store(store, truncated=truncate_file(content), flipped=flip_bit(content), valid=content)
    client = start_server(store=store).create_client()
    with pytest.warns(UserWarning, match="(truncated|flipped):1") as warning_records:
        assert [model.name for model in client.list_models()] == ["valid"]
    assert len(warning_records) == 2
    for name in ("truncated", "flipped"):
        with pytest.raises(neurond.DamagedVersionError, match=f"{name}:1"):
            client.predict(name, X)
        with pytest.raises(neurond.DamagedVersionError, match=f"{name}:1"):
            client.export_model(name, tmp_path / "copy")
        assert client.delete_model(name, all_versions=True) == [1]
    assert client.predict("valid", X).version == 1


@pytest.fixture(scope="module")
def large_model(client):
    spec = neurond.MLP(hidden=(3600, 3600), epochs=1, members=1, encoding="standard", optimizer="sgd", validation=0)
    yield client.train("large", X[:8], Y[:8], spec=spec)
    client.delete_model("large", all_versions=True)


@pytest.mark.parametrize("raw", [True, False])
def test_get_weights_streams_50_mb_model_within_default_message_limit(stub, large_model, raw):
    element_count = 0
    shapes = {}
    for response in stub.GetWeights(pb.GetWeightsRequest(model="large", raw=raw)):
        for chunk in response.tensors:
            element_count += data_codec.decode_array(chunk.values).size
            shapes[chunk.name] = chunk.shape[:]
    assert element_count == sum(map(math.prod, shapes.values())) == large_model.parameters > 50e6 / 4


def test_get_weights_streams_long_levels_within_default_message_limit(client, stub, model_name):
    levels = [f"{number:04}" + "é" * 1000 for number in range(3000)]
    rows = {"kind": levels * 3, "y": [0, 1] * 4500}
    client.train(model_name, rows, target="y", types={"kind": "category"}, spec=neurond.MLP(epochs=1, validation=0))
    chunks = [
        chunk for response in stub.GetWeights(pb.GetWeightsRequest(model=model_name)) for chunk in response.tensors
    ]
    assert [text for chunk in chunks for text in chunk.values.texts] == levels


def test_large_model_round_trips_through_export_and_import(client, large_model, model_name, tmp_path):
    client.export_model("large", tmp_path / "large")
    client.import_model(model_name, tmp_path / "large")
    np.testing.assert_array_equal(
        client.predict(model_name, X[:2]).probabilities, client.predict("large", X[:2]).probabilities
    )
    client.delete_model(model_name, all_versions=True)


def test_export_times_out_when_caller_does_not_read(server, start_server, large_model):
    short_timeout_server = start_server("--stall-seconds", 0.3, "--log-level", "debug", store=server.store)
    call = short_timeout_server.create_stub().ExportModel(pb.ExportModelRequest(model="large"))
    [event] = wait_until(lambda: short_timeout_server.read_log_events("call ended"))
    assert (event["method"], event["code"]) == ("ExportModel", "DEADLINE_EXCEEDED")
    assert short_timeout_server.create_client().get_model("large").version == 1
    call.cancel()
