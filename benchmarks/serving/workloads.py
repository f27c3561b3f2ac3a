"""The models and the requests that the serving benchmarks share."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import tritonclient.grpc as triton

import neurond
from benchmarks.serving.servers import MODEL_NAME
from neurond.protocol.message_converter import to_message
from neurond.v1.service_pb2 import PredictRequest

ROWS = np.random.default_rng(0).standard_normal((10_000, 64), np.float32)
SINGLE_ROW = ROWS[:1]
SPEC = neurond.MLP(hidden=(64, 32), activation="relu", members=1, encoding="standard", epochs=2)

PREDICT_METHOD = "/neurond.v1.ModelService/Predict"
PREDICT_REQUEST = to_message({"model": MODEL_NAME, "data": SINGLE_ROW, "raw": True}, PredictRequest).SerializeToString()
INFER_METHOD = "/inference.GRPCInferenceService/ModelInfer"
INFER_REQUEST = triton.service_pb2.ModelInferRequest(
    model_name=MODEL_NAME,
    inputs=[{"name": "input", "datatype": "FP32", "shape": SINGLE_ROW.shape}],
    raw_input_contents=[SINGLE_ROW.tobytes()],
).SerializeToString()


def train_network(client: neurond.Client, weights_path: Path) -> None:
    """Train the model `MODEL_NAME`, and save its weights for the peers."""
    client.train(MODEL_NAME, ROWS, np.sin(ROWS[:, :8]).sum(1), spec=SPEC, progress=False)
    weights = client.get_weights(MODEL_NAME)
    np.savez(weights_path, **{key: weights[key].astype(np.float32) for key in weights if key.startswith("layer")})


def train_adult(client: neurond.Client, data_directory: Path) -> list[dict]:
    """Train the default model as "adult", and return the test rows as records."""
    train_frame = pd.read_csv(data_directory / "adult_train.csv.gz", na_values="?")
    client.train("adult", train_frame, target=train_frame.columns[-1], progress=False)
    test_frame = pd.read_csv(data_directory / "adult_test.csv.gz", na_values="?").iloc[:, :-1]
    return json.loads(test_frame.to_json(orient="records"))
