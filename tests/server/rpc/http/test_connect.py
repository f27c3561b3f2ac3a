import json
import shutil
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import json_format

from neurond_server.rpc.handlers import MODEL_SERVICE
from tests.server.samples import LONG_RUNNING_SPEC, RECORDS, build_train_request, wait_until_running
from tests.support.http_client import send_request
from tests.support.servers import wait_until

SERVICE_PATH = "/neurond.v1.ModelService"


def test_train_and_predict_in_json(server, client, model_name):
    data = {"records": json.dumps(RECORDS)}
    request = {"name": model_name, "data": data, "target": ["label"], "spec": {"mlp": {"epochs": 2, "members": 1}}}
    job = send_request(server, f"{SERVICE_PATH}/Train", request).json["job"]
    assert job["state"] == "JOB_STATE_SUCCEEDED"

    answer = send_request(server, f"{SERVICE_PATH}/Predict", {"model": model_name, "data": data}).json
    assert answer["probabilities"]["numbers"] == client.predict(model_name, RECORDS).probabilities.ravel().tolist()


@pytest.mark.parametrize("encoded_bytes", ["+/8+/w==", "-_8-_w"])
def test_bytes_take_both_base64_alphabets(server, client, model_file, encoded_bytes):
    array = {"shape": [1, 4], "dtype": "int8", "raw": encoded_bytes}
    answer = send_request(server, f"{SERVICE_PATH}/Predict", {"model": "sample", "data": {"array": array}}).json
    expected = client.predict("sample", np.array([[-5, -1, 62, -1]], np.int8))
    assert answer["probabilities"]["numbers"] == expected.probabilities.ravel().tolist()


@pytest.mark.parametrize("method", list(MODEL_SERVICE.methods), ids=lambda method: method.name)
def test_every_unary_method_is_served_and_the_others_name_the_grpc_port(server, method):
    response = send_request(server, f"{SERVICE_PATH}/{method.name}", {"absentField": 1})
    if method.client_streaming or method.server_streaming:
        assert response.failure == (501, "UNIMPLEMENTED")
        assert response.json["message"].endswith(server.address.rpartition(":")[2])
    else:
        assert response.failure == (400, "INVALID_ARGUMENT")
        assert f"{method.input_type.name}" in response.json["message"]


@pytest.mark.skipif(not shutil.which("buf"), reason="buf is not installed")
def test_connect_client_gets_responses_and_error_details(server, table_model):
    def call_method(name, model):
        command = ["buf", "curl", "--protocol=connect", "--schema", Path(__file__).parents[4] / "protos"]
        command += ["--data", json.dumps({"model": model}), f"http://{server.http_address}{SERVICE_PATH}/{name}"]
        process = subprocess.run(command, capture_output=True, timeout=60)
        return json.loads(process.stdout or process.stderr)

    assert call_method("GetModel", table_model)["model"]["aliases"] == ["live"]
    error = call_method("GetModel", "absent")
    assert (error["code"], error["details"][0]["type"]) == ("not_found", "neurond.v1.Failure")
    assert "gRPC port" in call_method("GetWeights", table_model)["message"]


def test_timeout_cancels_the_job(server, client, model_name):
    request = json_format.MessageToDict(build_train_request(model_name, LONG_RUNNING_SPEC, request_id=model_name))
    response = send_request(server, f"{SERVICE_PATH}/Train", request, {"connect-timeout-ms": "500"})
    assert (*response.failure, response.json["code"]) == (504, "DEADLINE_EXCEEDED", "deadline_exceeded")
    wait_until(lambda: client.get_job(model_name).state == "cancelled")


def test_closed_connection_cancels_the_job(server, client, model_name):
    body = build_train_request(model_name, LONG_RUNNING_SPEC, request_id=model_name).SerializeToString()
    head = f"POST {SERVICE_PATH}/Train HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/proto\r\n"
    with socket.create_connection(server.http_address.split(":")) as connection:
        connection.sendall(f"{head}content-length: {len(body)}\r\n\r\n".encode() + body)
        wait_until_running(client, model_name)
    wait_until(lambda: client.get_job(model_name).state == "cancelled")
