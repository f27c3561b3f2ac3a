"""Time the network in ONNX Runtime, and print the fields of a `Timing` as JSON. Runs under the peers' Python.

Usage: `onnx_model.py WEIGHTS.npz ROWS.npy EXPECTED.npy`.
"""

import json
import sys
import time

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

MEASUREMENT_SECONDS = 0.3


def build_model(weights):
    layer_count = len(weights) // 2
    nodes = []
    input_name = "input"
    for index in range(layer_count):
        gemm_inputs = [input_name, f"layer{index}.weight", f"layer{index}.bias"]
        if index == layer_count - 1:
            nodes.append(helper.make_node("Gemm", gemm_inputs, ["values"]))
        else:
            input_name = f"hidden{index}"
            nodes.append(helper.make_node("Gemm", gemm_inputs, [f"sum{index}"]))
            nodes.append(helper.make_node("Relu", [f"sum{index}"], [input_name]))
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("input", TensorProto.FLOAT, [None, None])],
        [helper.make_tensor_value_info("values", TensorProto.FLOAT, [None, None])],
        [numpy_helper.from_array(weights[key], key) for key in weights],
    )
    return helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 21)])


def measure_session(model, rows, expected, thread_count):
    """Return the throughput and latencies of a new session. A `thread_count` of 0 is ONNX Runtime's default."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    np.testing.assert_allclose(session.run(None, {"input": rows})[0].ravel(), expected, atol=1e-3)

    latencies = []
    start_time = time.perf_counter()
    while (call_time := time.perf_counter()) < start_time + MEASUREMENT_SECONDS:
        session.run(None, {"input": rows})
        latencies.append(time.perf_counter() - call_time)
    median_seconds, p99_seconds = np.percentile(latencies, [50, 99])
    return {
        "calls_per_second": len(latencies) / (call_time - start_time),
        "median_seconds": median_seconds,
        "p99_seconds": p99_seconds,
    }


def main():
    weights, rows, expected = map(np.load, sys.argv[1:])
    model = build_model(weights)
    timings = [measure_session(model, rows, expected, thread_count) for thread_count in (1, 0)]
    print(json.dumps(min(timings, key=lambda timing: timing["median_seconds"])))


if __name__ == "__main__":
    main()
