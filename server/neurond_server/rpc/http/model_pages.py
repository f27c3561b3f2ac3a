"""The JSON of `GET /v1/models` and `GET /v1/models/{model}`."""

import dataclasses
from typing import Any

import numpy as np

from neurond.protocol.message_converter import from_message
from neurond.v1 import model_pb2
from neurond.v1 import service_pb2 as pb
from neurond_models.results import ColumnInfo, Summary, list_series_names
from neurond_models.specs import SeriesSpec

_EXAMPLE_VALUES_BY_COLUMN_TYPE = frozendict(number=1, boolean=True, date="2025-01-31", category="a", text="some text")
_COLUMN_KEYS = ("name", "type", "role")


def convert_model_list(response: pb.ListModelsResponse) -> dict[str, Any]:
    return {
        "models": [_convert_model(model, from_message(model.summary, Summary)) for model in response.models],
        "next_page_token": response.next_page_token,
        "damaged": response.damaged[:],
    }


def convert_model_page(response: pb.GetModelResponse) -> dict[str, Any]:
    summary = from_message(response.model.summary, Summary)
    route_name, body = _build_example(summary)
    return _convert_model(response.model, summary) | {"example_route": route_name, "example": body}


def _convert_model(model: model_pb2.Model, summary: Summary) -> dict[str, Any]:
    """Return only the fields that the message sets, because a list or a predict token omits some."""
    fields = {"name": model.name, "version": model.version, "aliases": model.aliases[:], "kind": summary.spec.kind}
    for field, _ in model.summary.ListFields():
        fields[field.name] = getattr(summary, field.name)
    fields.pop("history", None)
    fields["spec"] = summary.spec.get_set_options()
    if summary.columns:
        fields["columns"] = [_convert_column(column) for column in summary.columns]
    return fields


def _convert_column(column: ColumnInfo) -> dict[str, Any]:
    return {key: value for key, value in dataclasses.asdict(column).items() if value or key in _COLUMN_KEYS}


def _build_example(summary: Summary) -> tuple[str, dict[str, Any]]:
    """Return the last segment of a route that runs the version, and a body for it. No value is from training rows."""
    features = [column for column in summary.columns if column.role == "feature"]
    if column_count := features[0].sparse_column_count:
        indices = {"row_offsets": {"integers": [0, 1]}, "column_indices": {"integers": [0]}}
        matrix = {"column_count": column_count, **indices, "values": {"numbers": [1]}}
        return "predict", {"data": {"sparse_matrix": matrix}}
    if isinstance(summary.spec, SeriesSpec):
        body: dict[str, Any] = {"records": [_build_record(features)] * 3}
        series_names = list_series_names(summary)
        if covariates := [column for column in features if column.name not in series_names]:
            body |= {"future": [_build_record(covariates)], "horizon": 1}
        return "forecast", body
    if features[0].shape:
        return "predict", {"data": np.full((1, *features[0].shape), max(features[0].shades, default=1)).tolist()}
    return "predict", {"records": [_build_record(features)]}


def _build_record(columns: list[ColumnInfo]) -> dict[str, Any]:
    return {column.name: _EXAMPLE_VALUES_BY_COLUMN_TYPE.get(column.type) for column in columns}
