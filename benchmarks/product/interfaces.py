"""A callable for each operation of each interface. Input files and typed data are built outside the timed calls."""

import asyncio
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.csv

import neurond
from benchmarks.product.inputs import TARGET_COLUMN
from neurond.protocol import data_codec
from neurond.protocol.message_converter import to_message
from neurond.readers.loading import load_source
from neurond.readers.options import ReadOptions
from neurond.transport.upload import split_upload
from neurond.v1 import data_pb2
from neurond.v1 import service_pb2 as pb
from neurond.v1.service_pb2_grpc import ModelServiceStub
from neurond_models.specs import Elman, Spec

type Operations = dict[str, Callable[[], Any]]

INTERFACE_NAMES = ("sdk", "async", "cli", "grpc")
NEUROND_EXECUTABLE = Path(sys.executable).with_name("neurond")
FORECAST_HORIZON = 12


@dataclass
class Dataset:
    """An array with optional labels, or an Arrow table that contains its target column."""

    rows: Any
    labels: np.ndarray | None
    base_path: Path  # without a suffix

    @property
    def target(self) -> list[str]:
        return [] if isinstance(self.rows, np.ndarray) else [TARGET_COLUMN]

    @cached_property
    def path(self) -> Path:
        """A CSV or NPZ file of the data, written on first access."""
        if self.target:
            path = self.base_path.with_suffix(".csv")
            pyarrow.csv.write_csv(self.rows, path)
            return path
        arrays = {"X": self.rows}
        if self.labels is not None:
            arrays["y"] = self.labels
        path = self.base_path.with_suffix(".npz")
        np.savez(path, **arrays)
        return path

    @cached_property
    def typed_data(self) -> Any:
        """The rows in the form that a request message encodes."""
        if self.target:
            return load_source(self.rows, ReadOptions(purpose="training", target=self.target))
        return self.rows

    def take_first_rows(self, row_count: int) -> Dataset:
        labels = None if self.labels is None else self.labels[:row_count]
        return Dataset(self.rows[:row_count], labels, self.base_path.with_name(f"{self.base_path.name}-{row_count}"))


@dataclass
class Workload:
    model_name: str
    spec: Spec
    train_data: Dataset  # also for prediction and evaluation
    update_data: Dataset  # also for permutation importance
    explain_data: Dataset
    output_path: Path

    @property
    def is_forecast(self) -> bool:
        return isinstance(self.spec, Elman)


def build_sdk_operations(client: neurond.Client | neurond.AsyncClient, workload: Workload) -> Operations:
    """Return the SDK's operations. With an `AsyncClient`, each callable returns a coroutine."""
    name = workload.model_name
    train_data = workload.train_data
    update_data = workload.update_data
    predict = partial(client.forecast, horizon=FORECAST_HORIZON) if workload.is_forecast else client.predict
    return {
        "train": lambda: client.train(
            name, train_data.rows, train_data.labels, target=train_data.target, spec=workload.spec
        ),
        "update": lambda: client.update(name, update_data.rows, update_data.labels, promote=False),
        "predict": lambda: predict(name, train_data.rows),
        "evaluate": lambda: client.evaluate(name, train_data.rows, train_data.labels),
        "explain": lambda: client.explain(name, workload.explain_data.rows),
        "importance": lambda: client.explain(name, update_data.rows, update_data.labels, overall=True),
        "weights": lambda: client.get_weights(name),
        "export": lambda: client.export_model(name, workload.output_path),
        "list": client.list_models,
    }


def build_blocking_operations(client: neurond.Client, workload: Workload) -> Operations:
    operations = build_sdk_operations(client, workload)
    operations["read"] = partial(
        load_source, workload.train_data.path, ReadOptions(purpose="training", target=workload.train_data.target)
    )
    return operations


def build_async_operations(runner: asyncio.Runner, client: neurond.AsyncClient, workload: Workload) -> Operations:
    def run_coroutine(create_coroutine: Callable[[], Any]) -> Any:
        return runner.run(create_coroutine())

    return {name: partial(run_coroutine, call) for name, call in build_sdk_operations(client, workload).items()}


def build_train_flags(workload: Workload) -> list[str]:
    flags = ["--name", workload.model_name, "--kind", workload.spec.kind]
    for option, value in workload.spec.get_set_options().items():
        text = "x".join(str(item) for item in np.ravel(value))  # (10, 10) becomes 10x10
        flags.append(f"--{option.replace('_', '-')}={text}")
    return flags + [f"--target={column}" for column in workload.train_data.target]


def build_cli_operations(address: str, workload: Workload) -> Operations:
    def run_command(arguments: list[Any]) -> None:
        command = [NEUROND_EXECUTABLE, *arguments, "--server", address]
        process = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
        if process.returncode:
            raise RuntimeError(process.stderr.decode())

    name = workload.model_name
    train_path = workload.train_data.path
    update_path = workload.update_data.path
    predict_command = ["forecast", f"--horizon={FORECAST_HORIZON}"] if workload.is_forecast else ["predict"]
    commands: dict[str, list[Any]] = {
        "train": ["train", train_path, *build_train_flags(workload)],
        "update": ["update", name, update_path, "--promote", "never"],
        "predict": [*predict_command, name, train_path],
        "evaluate": ["evaluate", name, train_path],
        "explain": ["explain", name, workload.explain_data.path],
        "importance": ["explain", name, update_path, "--overall"],
        "weights": ["weights", name, "-o", workload.output_path],
        "export": ["export", name, workload.output_path],
        "list": ["models"],
        "report": ["report", name, "-o", workload.output_path],
    }
    return {operation: partial(run_command, arguments) for operation, arguments in commands.items()}


def build_grpc_operations(stub: ModelServiceStub, workload: Workload) -> Operations:
    """Return unary calls on the generated stub. Data that exceeds 1 message is uploaded first, within the call."""
    name = workload.model_name
    train_data = workload.train_data
    update_data = workload.update_data
    for dataset in (train_data, update_data, workload.explain_data):
        _ = dataset.typed_data  # fills the cached property before any call is timed

    def upload_data(data: Any) -> data_pb2.Data:
        requests = (to_message({"data": chunk, "once": True}, pb.UploadDatasetRequest) for chunk in split_upload(data))
        return data_pb2.Data(dataset_id=stub.UploadDataset(requests).dataset_id)

    def upload_if_large(data: Any) -> Any:
        if data is None or data_codec.estimate_encoded_bytes(data) <= data_codec.CHUNK_BYTES:
            return data
        return upload_data(data)

    def call_method(
        method: str, dataset: Dataset, data_field: str = "data", send_labels: bool = True, **fields: Any
    ) -> Any:
        fields[data_field] = upload_if_large(dataset.typed_data)
        if send_labels:
            fields["labels"] = upload_if_large(dataset.labels)
        request = to_message(fields, getattr(pb, f"{method}Request"))
        return getattr(stub, method)(request)

    def list_models() -> None:
        page_token = ""
        while True:
            page_token = stub.ListModels(pb.ListModelsRequest(page_size=1000, page_token=page_token)).next_page_token
            if not page_token:
                return

    if workload.is_forecast:
        predict = partial(
            call_method, "Forecast", train_data, "history", send_labels=False, model=name, horizon=FORECAST_HORIZON
        )
    else:
        predict = partial(call_method, "Predict", train_data, send_labels=False, model=name, raw=True)
    return {
        "upload": partial(upload_data, train_data.typed_data),
        "train": partial(call_method, "Train", train_data, name=name, target=train_data.target, spec=workload.spec),
        "update": partial(call_method, "Train", update_data, name=name, parent=name, promote="never"),
        "predict": predict,
        "evaluate": partial(call_method, "Evaluate", train_data, model=name),
        "explain": partial(call_method, "Explain", workload.explain_data, send_labels=False, model=name),
        "importance": partial(call_method, "Explain", update_data, model=name, overall=True),
        "weights": lambda: list(stub.GetWeights(pb.GetWeightsRequest(model=name, raw=True))),
        "export": lambda: list(stub.ExportModel(pb.ExportModelRequest(model=name))),
        "list": list_models,
    }
