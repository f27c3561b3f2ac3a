"""The inputs of an ONNX graph, and the nodes that compute the features from them.

A model whose required columns are all numbers takes 1 matrix. Any other takes 1 vector for each column.
"""

import numpy as np

from neurond_models.data import Array
from neurond_models.encoding.feature_encoder import FeatureEncoder
from neurond_models.errors import FailedPreconditionError, format_list
from neurond_models.features.column_encoders import BooleanEncoder, CategoryEncoder, DateEncoder, NumberEncoder
from neurond_models.features.schema import Schema
from neurond_models.onnx.columns import export_category, export_date
from neurond_models.onnx.graph import OnnxGraph

_MATRIX_INPUT_NAME = "input"


def export_features(encoder: FeatureEncoder, graph: OnnxGraph) -> tuple[str, list[str]]:
    """Add the inputs. Return the name of the features minus the scaling's shift, and the columns that are required."""
    schema = encoder.schema
    ngram_indices = encoder.ngrams.column_indices if encoder.ngrams else ()
    columns = enumerate(schema.column_encoders)
    if text_names := [column.name for index, column in columns if column.type == "text" or index in ngram_indices]:
        raise FailedPreconditionError(
            f"ONNX export does not support text, and the model reads the words of {format_list(text_names)}"
        )
    number_names = [item.name for item in schema.column_encoders if isinstance(item, NumberEncoder | BooleanEncoder)]
    if not number_names or not set(number_names).issuperset(schema.required_column_names):
        return _subtract_shift(encoder, graph, _export_column_inputs(encoder, graph)), schema.column_names

    x = graph.add_input(_MATRIX_INPUT_NAME, schema.shape or (len(number_names),), np.float32)
    x = graph.add_node("Reshape", x, [-1, len(number_names)])
    if schema.time_default:
        return _subtract_shift(encoder, graph, _add_optional_date(schema, graph, x)), number_names
    # The shift is subtracted in 2 float32 parts, as in the kernels.
    coarse_shift = encoder.scaling.shift.astype(np.float32)
    x = graph.add_node("Sub", graph.add_node("Sub", x, coarse_shift), encoder.scaling.shift - coarse_shift)
    return x, number_names


def _export_column_inputs(encoder: FeatureEncoder, graph: OnnxGraph) -> str:
    """Return the name of the float64 features, shape (row_count, feature_count)."""
    features = []
    for column in encoder.schema.column_encoders:
        x = graph.add_input(column.name, (), object if isinstance(column, CategoryEncoder) else np.float64)
        x = graph.add_node("Reshape", x, [-1, 1])
        if isinstance(column, CategoryEncoder):
            x = export_category(column, graph, x, is_one_hot=encoder.knots is None)
        elif isinstance(column, DateEncoder):
            x = export_date(column, graph, x)
        features.append(x)
    return graph.add_node("Concat", *features, axis=1)


def _add_optional_date(schema: Schema, graph: OnnxGraph, matrix: str) -> str:
    """Return the name of the float64 features: `matrix` and, if the time column is a date, an input for that."""
    matrix = graph.add_cast(matrix, np.float64)
    time_slice = schema.time_feature_slice
    column = schema.column_encoders[schema.source_column_indices[time_slice.start]]
    if not isinstance(column, DateEncoder):
        return matrix
    seconds = graph.add_node("Reshape", graph.add_optional_input(column.name, np.array([np.nan])), [-1, 1])
    shape = graph.add_node("Shape", graph.add_node("Slice", matrix, [0], [1], [1]))
    date_features = export_date(column, graph, graph.add_node("Expand", seconds, shape))
    before = graph.add_node("Slice", matrix, [0], [time_slice.start], [1])
    after = graph.add_node("Slice", matrix, [time_slice.start], [len(schema.feature_names)], [1])
    return graph.add_node("Concat", before, date_features, after, axis=1)


def _subtract_shift(encoder: FeatureEncoder, graph: OnnxGraph, features: str) -> str:
    """Return the name of the float64 `features` minus the shift, as float32 and with the default for a missing time."""
    schema = encoder.schema
    shift = encoder.scaling.shift
    x = graph.add_cast(graph.add_node("Sub", features, graph.add_constant(shift)), np.float32)
    if not schema.time_default:
        return x
    defaults: Array = np.full(len(shift), np.nan)
    defaults[schema.time_feature_slice] = schema.time_default.features
    return graph.add_node("Where", graph.add_node("IsNaN", x), defaults - shift, x)
