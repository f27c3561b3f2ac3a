"""The ONNX equivalent of each head's `decode_outputs`."""

from functools import singledispatch

import numpy as np

from neurond_models.errors import FailedPreconditionError
from neurond_models.features.target import Target
from neurond_models.kinds.layered.heads import (
    CrossEntropyHead,
    Head,
    LinearHead,
    RegressionHead,
    SigmoidHead,
    SquaredErrorHead,
)
from neurond_models.onnx.graph import OnnxGraph


@singledispatch
def export_head(head: Head, graph: OnnxGraph, outputs: str) -> None:
    """Declare the graph's outputs, given the name of the network's outputs."""
    raise FailedPreconditionError(f"a network with a {type(head).__name__} cannot be exported to ONNX")


@export_head.register
def _export_regression_head(head: RegressionHead, graph: OnnxGraph, outputs: str) -> None:
    graph.add_output("values", outputs, [head.output_count] if head.output_count > 1 else [])


@export_head.register
def _export_cross_entropy_head(head: CrossEntropyHead, graph: OnnxGraph, outputs: str) -> None:
    if head.threshold is not None:
        positive_index = head.target.positive_index
        positive = graph.add_node("Gather", outputs, positive_index, axis=1) if head.target.is_binary else outputs
        class_indices = _add_threshold(graph, positive, head.threshold)
        if positive_index == 0:
            class_indices = graph.add_node("Sub", np.array([1]), class_indices)
    elif head.class_weights is not None:
        class_indices = _add_argmax(graph, graph.add_node("Mul", outputs, head.class_weights))
    else:
        class_indices = _add_argmax(graph, outputs)
    _add_label_output(head.target, graph, class_indices)
    graph.add_output("probabilities", outputs, [head.target.output_count])


@export_head.register
def _export_sigmoid_head(head: SigmoidHead, graph: OnnxGraph, outputs: str) -> None:
    probabilities = _add_classification(head, graph, outputs)
    if head.output_count > 1 and head.target.is_single_label:
        probabilities = graph.add_node("Div", probabilities, graph.add_node("ReduceSum", probabilities, [1]))
    graph.add_output("probabilities", probabilities, [head.target.output_count])


@export_head.register
def _export_linear_head(head: LinearHead, graph: OnnxGraph, outputs: str) -> None:
    graph.add_output("scores", _add_classification(head, graph, outputs), [head.target.output_count])


def _add_classification(head: SquaredErrorHead, graph: OnnxGraph, outputs: str) -> str:
    """Declare the label output, and return the name of the scores, which have one column per class."""
    if not head.target.is_single_label:
        _add_label_output(head.target, graph, _add_threshold(graph, outputs, head.decision_threshold))
        return outputs
    if head.output_count == 1:
        complement = graph.add_node("Sub", 1 + head.negative_value, outputs)
        outputs = graph.add_node("Concat", complement, outputs, axis=1)
    _add_label_output(head.target, graph, _add_argmax(graph, outputs))
    return outputs


def _add_threshold(graph: OnnxGraph, outputs: str, threshold: float) -> str:
    return graph.add_cast(graph.add_node("Greater", outputs, threshold), np.int64)


def _add_argmax(graph: OnnxGraph, outputs: str) -> str:
    return graph.add_node("ArgMax", outputs, axis=1, keepdims=0)


def _add_label_output(target: Target, graph: OnnxGraph, class_indices: str) -> None:
    labels = np.array(target.classes, object) if isinstance(target.classes[0], str) else target.class_labels
    values = graph.add_node("Gather", graph.add_constant(labels), class_indices)
    graph.add_output("values", values, [] if target.is_single_label else [target.output_count], labels.dtype)
