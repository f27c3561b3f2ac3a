"""Version files with a valid checksum and invalid contents. Each is either rejected or used without a crash."""

import contextlib
import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import neurond
from tests.server.samples import RECORDS, X

REPLACEMENT_VALUES = st.sampled_from(
    [None, 0, 1, -1, 2, 9, 2**31, 2**70, 0.5, 1e300, True, "", "mlp", "Number", [], [0], [9, 9], {}]
)


def decode_version_file(content):
    """Return the JSON documents of a version file, and its other tensors."""
    header_length = int.from_bytes(content[:8], "little")
    header = json.loads(content[8 : 8 + header_length])
    tensors = safetensors.numpy.load(content)
    summary = json.loads(header["__metadata__"]["neurond"])["summary"]
    setup = json.loads(tensors.pop("setup").tobytes())
    return {"summary": summary, "setup": setup}, tensors


def encode_version_file(documents, tensors, format_version=2):
    placeholder = "0" * 64
    envelope = json.dumps({"checksum": placeholder, "format": format_version, "summary": documents["summary"]})
    setup = np.frombuffer(json.dumps(documents["setup"]).encode(), np.uint8)
    content = safetensors.numpy.save(tensors | {"setup": setup}, {"neurond": envelope})
    return content.replace(placeholder.encode(), hashlib.sha256(content).hexdigest().encode(), 1)


def iterate_fields(node):
    """Yield (container, key) for every nested value, limited to the first 5 elements of each list."""
    if isinstance(node, dict):
        children = node.items()
    elif isinstance(node, list):
        children = enumerate(node[:5])
    else:
        return
    for key, child in children:
        yield node, key
        yield from iterate_fields(child)


def corrupt_field(draw, documents):
    fields = [field for document in documents.values() for field in iterate_fields(document)]
    container, key = fields[draw(st.integers(0, len(fields) - 1))]
    if draw(st.integers(0, 4)) == 0:
        del container[key]
    else:
        container[key] = json.loads(json.dumps(draw(REPLACEMENT_VALUES)))


def corrupt_tensor(draw, tensors):
    name = draw(st.sampled_from(sorted(tensors)))
    tensor = tensors.pop(name)
    extreme_value = np.nan if tensor.dtype.kind == "f" else np.iinfo(tensor.dtype).max
    replacements = [
        tensor[:-1],
        tensor.T,
        tensor[None],
        tensor.astype(np.float64),
        -tensor,
        np.full_like(tensor, extreme_value),
    ]
    index = draw(st.integers(0, len(replacements)))
    if index < len(replacements):  # otherwise the tensor stays deleted
        tensors[name] = np.ascontiguousarray(replacements[index])


def count_server_failures(server):
    return len(server.read_log_events("internal error")), len(server.read_log_events("trainer died"))


@pytest.fixture(scope="module")
def table_model_file(client, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "table.safetensors"
    model = client.train("to-forge", RECORDS, target="label", spec=neurond.MLP(members=2, epochs=2, hidden=(8,)))
    client.export_model(model.reference, path)
    return path


@pytest.fixture
def forged_path(tmp_path):
    return tmp_path / "forged.safetensors"


def test_import_accepts_reencoded_file(client, model_name, model_file, forged_path):
    documents, tensors = decode_version_file(model_file.read_bytes())
    forged_path.write_bytes(encode_version_file(documents, tensors))
    assert client.import_model(model_name, forged_path).version == 1


def test_import_rejects_newer_format(client, model_name, model_file, forged_path):
    documents, tensors = decode_version_file(model_file.read_bytes())
    forged_path.write_bytes(encode_version_file(documents, tensors, format_version=3))
    with pytest.raises(neurond.DamagedVersionError, match="format 3"):
        client.import_model(model_name, forged_path)


def test_import_rejects_layer_width_that_differs_from_weights(client, model_name, model_file, forged_path):
    documents, tensors = decode_version_file(model_file.read_bytes())
    documents["summary"]["spec"]["hidden"] = [4096]
    forged_path.write_bytes(encode_version_file(documents, tensors))
    with pytest.raises(neurond.DamagedVersionError, match="4096"):
        client.import_model(model_name, forged_path)


def test_import_does_not_store_summary_that_overflows_its_message(server, client, model_name, model_file, forged_path):
    documents, tensors = decode_version_file(model_file.read_bytes())
    documents["summary"]["rows"] = 2**70
    forged_path.write_bytes(encode_version_file(documents, tensors))
    with pytest.raises(neurond.DamagedVersionError, match="rows"):
        client.import_model(model_name, forged_path)
    assert not (server.store / "models" / model_name).exists()


@pytest.mark.parametrize(("fixture_name", "rows"), [("model_file", X[:9]), ("table_model_file", RECORDS)])
def test_corrupt_file_causes_no_internal_error_or_trainer_crash(
    request, server, client, model_name, forged_path, soak, fixture_name, rows
):
    content = request.getfixturevalue(fixture_name).read_bytes()
    labels = None if rows is RECORDS else np.arange(9) % 2
    initial_failure_counts = count_server_failures(server)

    @settings(
        max_examples=3000 if soak else 40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(st.data())
    def import_and_use_corrupt_file(data):
        documents, tensors = decode_version_file(content)
        if data.draw(st.integers(0, 3)) < 3:
            corrupt_field(data.draw, documents)
        else:
            corrupt_tensor(data.draw, tensors)
        forged_path.write_bytes(encode_version_file(documents, tensors))
        try:
            client.import_model(model_name, forged_path)
        except neurond.DamagedVersionError, neurond.TooLargeError:
            return
        for operation in (
            lambda: client.predict(model_name, rows),
            lambda: client.get_weights(model_name),
            lambda: client.evaluate(model_name, rows, labels),
            lambda: client.update(model_name, rows, labels, max_seconds=1),
        ):
            with contextlib.suppress(neurond.InvalidArgumentError, neurond.DamagedVersionError, neurond.TooLargeError):
                operation()
        assert client.delete_model(model_name, all_versions=True)

    import_and_use_corrupt_file()
    assert count_server_failures(server) == initial_failure_counts
