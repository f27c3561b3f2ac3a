"""Runs a graph in ONNX's reference evaluator or, if available, in ONNX Runtime.

onnxruntime has no build for this project's Python version. Set ONNXRUNTIME_PYTHON to an interpreter that has it.
"""

import json
import os
import pickle
import subprocess

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from tests.models.samples import get_answer_arrays

_ONNXRUNTIME_SCRIPT = """
import json, pickle, sys, numpy, onnxruntime
model_bytes, inputs = pickle.load(sys.stdin.buffer)
session = onnxruntime.InferenceSession(model_bytes, providers=["CPUExecutionProvider"])
arrays = session.run(None, {name: numpy.array(values, dtype) for name, (values, dtype) in inputs.items()})
json.dump({output.name: array.tolist() for output, array in zip(session.get_outputs(), arrays)}, sys.stdout)
"""


def run_reference_evaluator(model_bytes, inputs):
    onnx.checker.check_model(model_bytes, full_check=True)
    evaluator = ReferenceEvaluator(onnx.load_from_string(model_bytes))
    with np.errstate(over="ignore", invalid="ignore"):  # The reference Sigmoid evaluates both of its branches.
        return dict(zip(evaluator.output_names, evaluator.run(None, inputs), strict=True))


def run_onnxruntime(model_bytes, inputs):
    interpreter = os.environ.get("ONNXRUNTIME_PYTHON")
    if not interpreter:
        pytest.skip("ONNXRUNTIME_PYTHON is not set")
    arguments = (model_bytes, {name: (array.tolist(), array.dtype.name) for name, array in inputs.items()})
    return json.loads(subprocess.check_output([interpreter, "-c", _ONNXRUNTIME_SCRIPT], input=pickle.dumps(arguments)))


def assert_outputs_match(outputs, answer):
    expected = get_answer_arrays(answer)
    assert outputs.keys() == expected.keys()
    for name, output in outputs.items():
        actual = np.array(output)
        if name == "values" and answer.classes is not None:
            assert actual.tolist() == expected[name].tolist()
        else:
            np.testing.assert_allclose(actual, expected[name], rtol=1e-5, atol=1e-4, equal_nan=False)
            assert actual.shape == expected[name].shape
