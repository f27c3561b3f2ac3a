import json

import numpy as np
import pytest

from tests.server.samples import RECORDS, X
from tests.support.http_client import send_request

INFER_PATH = "/v2/models/sample/versions/1/infer"
INPUT = {"name": "input", "datatype": "FP32", "shape": [2, 4]}


def test_named_json_tensors_give_the_sdk_answer(server, client, table_model):
    metadata = send_request(server, f"/v2/models/{table_model}").json
    assert metadata["inputs"][0] == {"name": "size", "datatype": "FP64", "shape": [-1]}
    records = [RECORDS[0], {"size": None, "colour": None, "day": None}]
    inputs = [
        tensor | {"shape": [2], "data": [record[tensor["name"]] for record in records]} for tensor in metadata["inputs"]
    ]

    body = send_request(server, f"/v2/models/{table_model}/infer", {"id": "7", "inputs": inputs}).json

    outputs = {output["name"]: output for output in body["outputs"]}
    assert (body["id"], body["model_version"], outputs["probabilities"]["shape"]) == ("7", "1", [2, 2])
    assert outputs["probabilities"]["data"] == client.predict(table_model, records).probabilities.ravel().tolist()


def test_binary_input_and_output(server, client, model_file):
    inputs = [INPUT | {"parameters": {"binary_data_size": 32}}]
    header = json.dumps({"inputs": inputs, "outputs": [{"name": "values", "parameters": {"binary_data": True}}]})
    headers = {"content-type": None, "inference-header-content-length": len(header)}

    response = send_request(server, INFER_PATH, header.encode() + X[:2].tobytes(), headers)

    values = np.frombuffer(response.body[int(response.headers["inference-header-content-length"]) :], np.int64)
    assert np.array_equal(values, client.predict("sample", X[:2]).values)


@pytest.mark.parametrize(
    ("fields", "expected_text"),
    [
        ({"data": [1] * 7}, "7 items"),
        ({"data": [[1, 2]] * 4}, "shape [4, 2]"),
        ({"data": ["1"] * 8}, "valid FP32"),
        ({"data": [1e300] * 8}, "valid FP32"),
        ({"data": [300] * 8, "datatype": "UINT8"}, "valid UINT8"),
        ({"data": [1] * 8, "datatype": "FLOAT"}, "datatype must be"),
        ({"data": [1] * 8, "shape": [2**70]}, "shape"),
        ({"parameters": {"binary_data_size": 32}}, "binary_data_size"),
        ({}, "must have data"),
    ],
    ids=range(9),
)
def test_invalid_tensor_is_a_400_with_the_protocol_error_key(server, model_file, fields, expected_text):
    response = send_request(server, INFER_PATH, {"inputs": [INPUT | fields]})
    assert response.status == 400
    assert expected_text in response.json["error"]
