"""Exports a version as an ONNX graph from the values of its columns to the answer."""

import json

import numpy as np

from neurond_models.data import Array
from neurond_models.engine.transforms import OutputTransform
from neurond_models.errors import FailedPreconditionError
from neurond_models.kinds.autoencoder.network import AutoencoderNetwork
from neurond_models.kinds.layered.network import EnsembleNetwork
from neurond_models.kinds.prototypes.lvq import LVQNetwork
from neurond_models.kinds.trends.network import TrendNetwork
from neurond_models.onnx.graph import OnnxGraph
from neurond_models.onnx.heads import export_head
from neurond_models.onnx.inputs import export_features
from neurond_models.onnx.layers import export_layers
from neurond_models.onnx.trends import export_trends
from neurond_models.versions.redaction import redact_version
from neurond_models.versions.version import Version


def export_onnx(version: Version) -> bytes:
    """Return the serialized ONNX model. Raises FailedPreconditionError for an unsupported kind or column type."""
    network = redact_version(version).loaded_network.network
    if not isinstance(network, EnsembleNetwork | AutoencoderNetwork) or isinstance(network, LVQNetwork):
        raise FailedPreconditionError(f"a model of the kind {version.summary.spec.kind!r} cannot be exported to ONNX")
    ensemble = network.ensemble
    encoder = ensemble.encoder
    schema = encoder.schema
    if schema.sparse_encoder:
        raise FailedPreconditionError("a model that was trained on a sparse matrix cannot be exported to ONNX")
    graph = OnnxGraph()
    shifted_features, input_names = export_features(encoder, graph)
    x = graph.add_node("Mul", shifted_features, encoder.scaling.multiplier)
    features = export_layers(encoder.input_layers, graph, x)
    if isinstance(network, AutoencoderNetwork):
        _export_autoencoder(network, graph, features)
    else:
        head = ensemble.head
        member_outputs = [export_layers(layers + head.inference_layers, graph, features) for layers in ensemble.members]
        outputs = _export_transform(head.output_transform, graph, graph.add_node("Mean", *member_outputs))
        if isinstance(network, TrendNetwork):
            outputs = export_trends(network, graph, shifted_features, outputs)
        export_head(head, graph, outputs)
    summary = version.summary
    metadata = {"columns": input_names, "classes": summary.classes, "positive_class": summary.positive_class}
    return graph.to_bytes({key: json.dumps(value) for key, value in metadata.items() if value is not None})


def _export_autoencoder(network: AutoencoderNetwork, graph: OnnxGraph, features: str) -> None:
    codes = export_layers(network.encoder_layers, graph, features)
    outputs = export_layers(network.decoder_layers, graph, codes)
    encoder = network.ensemble.encoder
    residuals = graph.add_node("Sub", outputs, export_layers(encoder.one_hot_layers, graph, features))
    values = _export_transform(network.ensemble.head.output_transform, graph, outputs)
    if encoder.one_hot_layers:
        values = _export_level_codes(encoder.schema.level_counts, graph, values)
    graph.add_output("values", values, encoder.schema.shape or (encoder.feature_count,))
    graph.add_output("scores", graph.add_node("ReduceMean", graph.add_node("Mul", residuals, residuals), [1]), [])
    graph.add_output("codes", codes, [network.code_size])


def _export_level_codes(level_counts: Array, graph: OnnxGraph, outputs: str) -> str:
    """Return the name of `outputs`, with the outputs of each category replaced by the code of the largest."""
    features = []
    start = 0
    for level_count in level_counts.tolist():
        stop = start + max(1, level_count)
        x = graph.add_node("Slice", outputs, [start], [stop], [1])
        features.append(graph.add_cast(graph.add_node("ArgMax", x, axis=1), np.float32) if level_count else x)
        start = stop
    return graph.add_node("Concat", *features, axis=1)


def _export_transform(transform: OutputTransform, graph: OnnxGraph, x: str) -> str:
    if (transform.factor != 1).any() or transform.offset.any():
        x = graph.add_node("Add", graph.add_node("Mul", x, transform.factor), transform.offset)
    if transform.has_bounds:
        x = graph.add_node("Min", graph.add_node("Max", x, transform.minimum), transform.maximum)
    return x
