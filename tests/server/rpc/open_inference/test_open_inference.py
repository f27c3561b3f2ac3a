"""The Open Inference Protocol, through Triton's client."""

from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pandas as pd
import pytest
import tritonclient.grpc as triton
from grpc_reflection.v1alpha import reflection_pb2
from tritonclient.grpc import model_config_pb2, service_pb2, service_pb2_grpc
from tritonclient.utils import np_to_triton_dtype, triton_to_np_dtype

import neurond
from tests.server.samples import FAST_SPEC, X, Y, capture_rpc_failure, populate_store
from tests.support.servers import find_free_port

pytestmark = pytest.mark.usefixtures("model_file")
PENGUINS = pd.read_csv(Path(__file__).parents[3] / "data/penguins.csv")


@pytest.fixture(scope="module")
def triton_client(server):
    with triton.InferenceServerClient(server.address) as triton_client:
        yield triton_client


@pytest.fixture(scope="module")
def infer(server):
    stub = service_pb2_grpc.GRPCInferenceServiceStub(server.create_channel())
    return lambda **fields: stub.ModelInfer(service_pb2.ModelInferRequest(**{"model_name": "sample"} | fields))


@pytest.fixture(scope="module")
def penguin_model(client):
    return client.train("open-penguins", PENGUINS, target="species", spec=neurond.MLP(epochs=5, members=1)).name


def build_input(name, array):
    return triton.InferInput(name, array.shape, np_to_triton_dtype(array.dtype)).set_data_from_numpy(array)


def index_tensor_metadata(tensors):
    return {tensor.name: (tensor.datatype, list(tensor.shape)) for tensor in tensors}


def test_liveness_readiness_and_metadata(triton_client):
    assert triton_client.is_server_live()
    assert triton_client.is_server_ready()
    assert triton_client.get_server_metadata().name == "neurond"
    assert [triton_client.is_model_ready("sample", version) for version in ("", "1", "live", "99")] == [True] * 3 + [
        False
    ]
    model = triton_client.get_model_metadata("sample")
    assert (model.name, model.versions, index_tensor_metadata(model.inputs)) == (
        "sample",
        ["1"],
        {"input": ("FP64", [-1, 4])},
    )
    assert index_tensor_metadata(model.outputs) == {
        "values": ("INT64", [-1]),
        "probabilities": ("FP32", [-1, 2]),
        "classes": ("INT64", [2]),
    }


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "int64", "bool"])
def test_tensor_of_each_datatype_gets_same_answer_as_sdk(triton_client, client, dtype):
    rows = X.astype(dtype)
    result = triton_client.infer("sample", [build_input("any", rows)], request_id="7")
    expected = client.predict("sample", rows)
    assert (result.get_response().id, result.get_response().model_version) == ("7", "1")
    np.testing.assert_array_equal(result.as_numpy("values"), expected.values)
    np.testing.assert_array_equal(result.as_numpy("probabilities"), expected.probabilities)


def test_table_model_accepts_inputs_described_by_its_metadata(triton_client, client, penguin_model):
    def build_column_input(name, datatype):
        cells = PENGUINS[name].fillna("").to_numpy(object) if datatype == "BYTES" else PENGUINS[name].to_numpy(float)
        return build_input(name, cells[:, None])

    inputs = [
        build_column_input(metadata.name, metadata.datatype)
        for metadata in triton_client.get_model_metadata(penguin_model).inputs
    ]
    result = triton_client.infer(penguin_model, inputs[::-1])
    expected = client.predict(penguin_model, PENGUINS)
    assert [label.decode() for label in result.as_numpy("values")] == expected.values.tolist()
    np.testing.assert_array_equal(result.as_numpy("probabilities"), expected.probabilities)
    assert not result.get_response().parameters


def test_typed_input_contents_get_typed_output_contents(infer, client, penguin_model):
    record = PENGUINS.iloc[0].to_dict()
    inputs = [
        {"name": name, "shape": [1], "datatype": "BYTES", "contents": {"bytes_contents": [cell.encode()]}}
        if isinstance(cell, str)
        else {"name": name, "shape": [1], "datatype": "FP64", "contents": {"fp64_contents": [cell]}}
        for name, cell in record.items()
    ]
    response = infer(model_name=penguin_model, inputs=inputs, outputs=[{"name": "probabilities"}, {"name": "values"}])
    expected = client.predict(penguin_model, record)
    probabilities, values = response.outputs
    assert probabilities.contents.fp32_contents == expected.probabilities[0].tolist()
    assert values.contents.bytes_contents == [expected.values[0].encode()]


def test_warnings_are_returned_as_parameter_and_strict_rejects_them(triton_client):
    inputs = [build_input("input", np.float32([[0, 1e6, 0, 0]]))]
    assert "column 'x1'" in triton_client.infer("sample", inputs).get_response().parameters["warnings"].string_param
    with pytest.raises(triton.InferenceServerException, match=r"INVALID_ARGUMENT.*column 'x1'"):
        triton_client.infer("sample", inputs, parameters={"strict": True})


ROW_INPUT = {"name": "input", "datatype": "FP32", "shape": [1, 4]}
TEXT_INPUT = {"name": "input", "datatype": "BYTES", "shape": [1]}
X0_INPUT = {"name": "x0", "datatype": "FP32", "shape": [1]}


@pytest.mark.parametrize(
    ("inputs", "raw", "expected_message"),
    [
        ([], [], "0 inputs"),
        ([ROW_INPUT], [bytes(16)] * 2, "2 raw_input_contents"),
        ([ROW_INPUT], [bytes(12)], "needs 4"),
        ([ROW_INPUT], [bytes(15)], "does not contain valid FP32"),
        ([ROW_INPUT], [], "0 items"),
        ([ROW_INPUT | {"datatype": "FP8"}], [bytes(4)], "datatype must be"),
        (
            [ROW_INPUT | {"datatype": "INT8", "contents": {"int_contents": [300] * 4}}],
            [],
            "does not contain valid INT8",
        ),
        ([TEXT_INPUT], [b"\xff\xff\xff\xffa"], "truncated"),
        ([TEXT_INPUT], [b"\1\0\0\0\xff"], "does not contain valid BYTES"),
        ([X0_INPUT, X0_INPUT], [bytes(4)] * 2, "same name"),
        ([X0_INPUT, X0_INPUT | {"name": "x1", "shape": [2]}], [bytes(4), bytes(8)], "'x1' must have the shape [1]"),
        ([X0_INPUT], [bytes(4)], "no column 'x1'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_tensor_is_rejected_with_specific_message(infer, inputs, raw, expected_message):
    code, _, message = capture_rpc_failure(lambda: infer(inputs=inputs, raw_input_contents=raw))
    assert code == "INVALID_ARGUMENT"
    assert expected_message in message


def test_unknown_model_or_output_is_rejected(infer):
    row = {"inputs": [ROW_INPUT], "raw_input_contents": [bytes(16)]}
    assert capture_rpc_failure(lambda: infer(model_name="absent", **row))[0] == "NOT_FOUND"
    assert "no output 'logits'" in capture_rpc_failure(lambda: infer(outputs=[{"name": "logits"}], **row))[2]


def test_model_metadata_adds_no_row_to_prediction_metrics(start_server, model_file, tmp_path):
    def read_row_counters():
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{metrics_port}/metrics") as response:
            lines = response.read().decode().splitlines()
        return [line for line in lines if line.startswith("neurond_rows_total")]

    populate_store(tmp_path / "store", sample=model_file.read_bytes())
    metrics_port = find_free_port()
    server = start_server("--metrics-port", metrics_port)
    with triton.InferenceServerClient(server.address) as triton_client:
        triton_client.get_model_metadata("sample")
        assert read_row_counters() == []
        triton_client.infer("sample", [build_input("input", X[:3])])
    assert read_row_counters() == ['neurond_rows_total{model="sample"} 3.0']


def test_model_metadata_rejects_elman_model_and_names_forecast(triton_client, client, model_name):
    client.train(model_name, X[:, :1], spec=neurond.Elman(epochs=1, members=1, window=4))
    expected_message = rf"FAILED_PRECONDITION.*{model_name}:1 has the kind 'elman'.*Forecast"
    with pytest.raises(triton.InferenceServerException, match=expected_message):
        triton_client.get_model_metadata(model_name)


def test_declared_datatype_preserves_large_float64_values(triton_client, client, model_name):
    rows = X.astype(np.float64) + 1e9
    client.train(model_name, rows, Y, spec=FAST_SPEC)
    (metadata,) = triton_client.get_model_metadata(model_name).inputs
    result = triton_client.infer(model_name, [build_input("input", rows.astype(triton_to_np_dtype(metadata.datatype)))])
    np.testing.assert_array_equal(result.as_numpy("probabilities"), client.predict(model_name, rows).probabilities)


def test_model_metadata_lists_every_stored_version(triton_client, client, three_version_model):
    client.delete_model(f"{three_version_model}:2")
    assert triton_client.get_model_metadata(three_version_model).versions == ["1", "3"]


def test_model_config_describes_same_tensors_as_metadata(triton_client, penguin_model):
    def index_tensor_configs(tensors):
        get_type_name = model_config_pb2.DataType.Name
        return {
            tensor.name: (get_type_name(tensor.data_type)[5:].replace("STRING", "BYTES"), list(tensor.dims))
            for tensor in tensors
        }

    for name in ("sample", penguin_model):
        config = triton_client.get_model_config(name).config
        metadata = triton_client.get_model_metadata(name)
        assert (config.name, config.platform, config.max_batch_size) == (name, "neurond_mlp", 0)
        assert index_tensor_configs(config.input) == index_tensor_metadata(metadata.inputs)
        assert index_tensor_configs(config.output) == index_tensor_metadata(metadata.outputs)


@pytest.mark.parametrize(
    ("fields", "expected_message"),
    [
        ({"parameters": {"priority": {"uint64_param": 1}}}, "the request has the unsupported parameter 'priority'"),
        ({"parameters": {"strict": {"string_param": "true"}}}, "'strict' must be a bool_param, not string_param"),
        ({"inputs": [ROW_INPUT | {"parameters": {"shared_memory_region": {}}}]}, "input 'input' has the unsupported"),
        (
            {"outputs": [{"name": "values", "parameters": {"classification": {}}}]},
            "output 'values' has the unsupported",
        ),
    ],
)
def test_unsupported_parameter_is_rejected(infer, fields, expected_message):
    request_fields = {"inputs": [ROW_INPUT], "raw_input_contents": [bytes(16)]} | fields
    code, _, message = capture_rpc_failure(lambda: infer(**request_fields))
    assert code == "INVALID_ARGUMENT"
    assert expected_message in message


def test_parameters_that_clients_add_implicitly_are_accepted(infer):
    response = infer(
        inputs=[ROW_INPUT | {"parameters": {"binary_data_size": {"int64_param": 16}}}],
        raw_input_contents=[bytes(16)],
        parameters={"triton_enable_empty_final_response": {"bool_param": True}},
    )
    assert response.model_version == "1"


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_reflection_describes_inference_service(server, version):
    call_reflection = server.create_channel().stream_stream(
        f"/grpc.reflection.{version}.ServerReflection/ServerReflectionInfo",
        reflection_pb2.ServerReflectionRequest.SerializeToString,
        reflection_pb2.ServerReflectionResponse.FromString,
    )
    request = reflection_pb2.ServerReflectionRequest(file_containing_symbol="inference.GRPCInferenceService")
    (response,) = call_reflection(iter([request]))
    assert b"ModelConfig" in response.file_descriptor_response.file_descriptor_proto[0]
