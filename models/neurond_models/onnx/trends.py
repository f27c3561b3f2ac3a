"""The ONNX equivalent of `Trends.add_terms`."""

import numpy as np

from neurond_models.kinds.trends.network import TrendNetwork
from neurond_models.onnx.graph import OnnxGraph


def export_trends(network: TrendNetwork, graph: OnnxGraph, features: str, outputs: str) -> str:
    """Return the name of `outputs` with the trends added. The scaling's shift has been subtracted from `features`."""
    add_node = graph.add_node
    trends = network.trends
    output_count = network.ensemble.head.output_count
    starts, stops, slopes, rates = trends.coefficients.T
    values = add_node("Gather", features, trends.feature_indices, axis=1)
    distances = add_node("Sub", values, starts - network.ensemble.encoder.scaling.shift[trends.feature_indices])
    distances = add_node("Where", add_node("IsNaN", distances), 0.0, distances)
    lengths = stops - starts
    distances = add_node("Min", add_node("Max", distances, np.minimum(lengths, 0)), np.maximum(lengths, 0))
    trend_outputs = add_node("Gather", outputs, trends.output_indices, axis=1)
    terms = add_node("Mul", add_node("Add", add_node("Mul", trend_outputs, rates), slopes), distances)
    return add_node("Add", outputs, add_node("MatMul", terms, np.eye(output_count)[trends.output_indices]))
