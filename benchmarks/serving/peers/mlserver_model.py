"""The network as an MLServer runtime. Runs under MLServer's Python 3.12."""

import numpy as np
from mlserver import MLModel
from mlserver.codecs import NumpyCodec
from mlserver.types import InferenceResponse


class Network(MLModel):
    async def load(self):
        weights = np.load(self.settings.parameters.uri)
        layer_count = len(weights) // 2
        layers = [(weights[f"layer{index}.weight"], weights[f"layer{index}.bias"]) for index in range(layer_count)]
        self.hidden_layers = layers[:-1]
        self.output_weight, self.output_bias = layers[-1]
        return True

    async def predict(self, payload):
        activations = NumpyCodec.decode_input(payload.inputs[0])
        for weight, bias in self.hidden_layers:
            activations = activations @ weight
            activations += bias
            np.maximum(activations, 0, out=activations)
        values = activations @ self.output_weight + self.output_bias
        return InferenceResponse(model_name=self.name, outputs=[NumpyCodec.encode_output("values", values)])
