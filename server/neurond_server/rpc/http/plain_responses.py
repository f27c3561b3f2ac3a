"""Converts responses to the JSON of the plain routes, which has one object for each row."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurond.protocol.data_codec import decode_array
from neurond.protocol.message_converter import from_message
from neurond.v1 import service_pb2 as pb
from neurond_models.cell_issues import CellIssues
from neurond_models.data import Array
from neurond_server.rpc.http.call import encode_json

# The key in a row for an array field of a response. Other fields keep their names.
ROW_KEYS = frozendict(values="value", outputs="output", groups="group", times="time")
# The rows of a large response are converted this many values at a time, which bounds memory and event loop delay.
_CHUNK_VALUE_COUNT = 2**12


class RowField(NamedTuple):
    """One key of every row. `labels` turns the second axis of `array` into an object."""

    array: Array
    labels: Sequence[str] | None = None


class PlainResponse(NamedTuple):
    fields: dict[str, Any]
    rows_key: str
    # By the name of the response's field.
    row_fields: Mapping[str, RowField]

    def is_small(self) -> bool:
        return self._count_values() <= _CHUNK_VALUE_COUNT

    def encode(self) -> bytes:
        if self.row_fields:
            self.fields[self.rows_key] = self._build_rows(slice(None))
        return encode_json(self.fields)

    def iterate_parts(self) -> Iterator[bytes]:
        """Yield the result of `encode` in parts."""
        row_count = len(next(iter(self.row_fields.values())).array)
        chunk_row_count = max(1, _CHUNK_VALUE_COUNT * row_count // self._count_values())
        separator = encode_json(self.fields | {self.rows_key: []}).removesuffix(b"]}")
        for start in range(0, row_count, chunk_row_count):
            yield separator + encode_json(self._build_rows(slice(start, start + chunk_row_count)))[1:-1]
            separator = b","
        yield b"]}"

    def _count_values(self) -> int:
        return sum([field.array.size for field in self.row_fields.values()])

    def _build_rows(self, row_slice: slice) -> list[dict[str, Any]]:
        rows: list[dict[str, Any]] = []
        for name, (array, labels) in self.row_fields.items():
            cells = array[row_slice].tolist()
            key = ROW_KEYS.get(name, name)
            rows = rows or [{} for _ in cells]
            for row, cell in zip(rows, cells, strict=True):
                row[key] = cell if labels is None else dict(zip(labels, cell, strict=True))
        return rows


def convert_answer(model_name: str, response: pb.PredictResponse) -> PlainResponse:
    fields, arrays = _split_fields(model_name, response)
    classes = arrays.pop("classes", None)
    labels = fields.get("columns")
    if classes is not None and not labels:
        labels = [label if isinstance(label, str) else encode_json(label).decode() for label in classes.tolist()]
    row_fields = {
        name: RowField(array, labels if labels and array.shape[1:] == (len(labels),) else None)
        for name, array in arrays.items()
    }
    return PlainResponse(fields, "predictions", row_fields)


def convert_forecast(model_name: str, response: pb.ForecastResponse) -> PlainResponse:
    """Return 1 row for each step of each series."""
    fields, arrays = _split_fields(model_name, response)
    groups = arrays.pop("groups", None)
    step_shape = arrays["values"].shape[: 1 if groups is None else 2]
    row_fields = {}
    if groups is not None:
        names = fields["group_columns"]
        keys = np.column_stack([decode_array(response.keys[name]).astype(object) for name in names])
        row_fields["groups"] = RowField(groups.repeat(step_shape[1], 0))
        row_fields["keys"] = RowField(keys.repeat(step_shape[1], 0), names)
    row_fields["step"] = RowField(np.indices(step_shape)[-1].ravel() + 1)
    for name, array in arrays.items():
        rows = array.reshape(-1, *array.shape[len(step_shape) :])
        row_fields[name] = RowField(rows, fields["columns"] if rows.ndim > 1 else None)
    return PlainResponse(fields, "predictions", row_fields)


def convert_explanation(model_name: str, response: pb.ExplainResponse) -> PlainResponse:
    fields, arrays = _split_fields(model_name, response)
    columns = fields["columns"]
    if "importance" in arrays:
        fields["importance"] = dict(zip(columns, arrays.pop("importance").tolist(), strict=True))
    row_fields = {name: RowField(array, columns if array.ndim > 1 else None) for name, array in arrays.items()}
    if response.words:
        words_by_row = np.fromiter(([] for _ in arrays["outputs"]), object)
        for word in response.words:
            words_by_row[word.row_index].append(
                {"column": word.column, "word": word.word, "attribution": word.attribution}
            )
        row_fields["words"] = RowField(words_by_row)
    return PlainResponse(fields, "explanations", row_fields)


def _split_fields(model_name: str, response: Any) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the fields of `response` that are not arrays, and those that are."""
    fields = {"model": model_name, "version": response.version, "warnings": []}
    arrays = {}
    for field, value in response.ListFields():
        name = field.name
        if field.message_type is None:
            fields[name] = value[:] if field.is_repeated else value
        elif name == "cell_issues":
            fields[name] = from_message(value, CellIssues)
        elif not field.is_repeated:
            arrays[name] = decode_array(value)
    return fields, arrays
