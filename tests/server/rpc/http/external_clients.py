"""Calls the model "sample" with tritonclient and KServe: `external_clients.py ADDRESS`. Prints the results as JSON.

It runs in an environment of its own, because KServe does not support the project's Python.
"""

import asyncio
import json
import sys

import kserve
import numpy as np
import tritonclient.http as triton

ROWS = np.array([[1, 2, 3, 4], [-1, -2, 0, 1]], np.float32)


def call_with_triton(address):
    client = triton.InferenceServerClient(address)
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("sample", "1")
    assert not client.is_model_ready("absent")
    assert client.get_server_metadata()["name"] == "neurond"
    assert client.get_model_config("sample")["input"][0]["dims"] == [-1, 4]
    input_name = client.get_model_metadata("sample")["inputs"][0]["name"]
    for is_binary, compression in [(True, None), (False, None), (True, "gzip"), (False, "deflate")]:
        tensor = triton.InferInput(input_name, list(ROWS.shape), "FP32").set_data_from_numpy(ROWS, is_binary)
        outputs = None if is_binary else [triton.InferRequestedOutput("probabilities", binary_data=False)]
        result = client.infer("sample", [tensor], outputs=outputs, request_compression_algorithm=compression)
        yield result.as_numpy("probabilities").tolist()


async def call_with_kserve(url):
    results = []
    async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2")) as client:
        assert await client.is_server_live(url)
        assert await client.is_server_ready(url)
        assert await client.is_model_ready(url, "sample")
        for is_binary in (True, False):
            tensor = kserve.InferInput("input", list(ROWS.shape), "FP32")
            tensor.set_data_from_numpy(ROWS, is_binary)
            request = kserve.InferRequest("sample", [tensor], parameters={"binary_data_output": is_binary})
            response = await client.infer(url, request, "sample")
            results.append(response.get_output_by_name("probabilities").as_numpy().tolist())
    return results


if __name__ == "__main__":
    server_address = sys.argv[1]
    answers = [*call_with_triton(server_address), *asyncio.run(call_with_kserve(f"http://{server_address}"))]
    print(json.dumps({"rows": ROWS.tolist(), "probabilities": answers}))
