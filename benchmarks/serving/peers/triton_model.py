"""The network for Triton's Python backend. Runs under Triton's Python 3.12."""

import os
import sys
from pathlib import Path

sys.path.insert(0, os.environ["PYTHONPATH"])  # Triton's embedded interpreter ignores PYTHONPATH

import numpy as np
import triton_python_backend_utils as triton


class TritonPythonModel:
    def initialize(self, arguments):
        weights = np.load(Path(arguments["model_repository"], "weights.npz"))
        layer_count = len(weights) // 2
        layers = [(weights[f"layer{index}.weight"], weights[f"layer{index}.bias"]) for index in range(layer_count)]
        self.hidden_layers = layers[:-1]
        self.output_weight, self.output_bias = layers[-1]

    def execute(self, requests):
        """Run the requests from Triton's dynamic batcher as 1 batch, and return a response for each."""
        inputs = [triton.get_input_tensor_by_name(request, "input").as_numpy() for request in requests]
        activations = inputs[0] if len(inputs) == 1 else np.concatenate(inputs)
        for weight, bias in self.hidden_layers:
            activations = activations @ weight
            activations += bias
            np.maximum(activations, 0, out=activations)
        values = activations @ self.output_weight + self.output_bias

        responses = []
        start = 0
        for rows in inputs:
            stop = start + len(rows)
            responses.append(triton.InferenceResponse([triton.Tensor("values", values[start:stop])]))
            start = stop
        return responses
