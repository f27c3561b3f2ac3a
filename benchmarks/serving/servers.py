"""Context managers that run neurond, Triton, MLServer and FastAPI on loopback."""

import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil
from tritonclient.grpc import InferenceServerClient, InferenceServerException

from tests.support.servers import find_free_port

MODEL_NAME = "network"
PEER_SOURCE_DIRECTORY = Path(__file__).with_name("peers")

_TRITON_CONFIG = """
backend: "python"
max_batch_size: 16384
input { name: "input" data_type: TYPE_FP32 dims: 64 }
output { name: "values" data_type: TYPE_FP32 dims: 1 }
instance_group { kind: KIND_CPU }
dynamic_batching {}
"""


@dataclass(frozen=True)
class Server:
    address: str
    process: psutil.Process


@contextmanager
def run_neurond(store: Path, worker_count: int = 1, http_port: int = 0) -> Iterator[Server]:
    port = find_free_port()
    command = [sys.executable, "-m", "neurond_server", "--host", "127.0.0.1", "--port", str(port), "--store", store]
    command += [f"--workers={worker_count}", f"--http-port={http_port}"]
    with _run_server(command, port, store.with_suffix(f".{worker_count}.log")) as server:
        yield server


@contextmanager
def run_triton(virtual_environment: Path, repository: Path, weights_path: Path) -> Iterator[Server]:
    """Run the Triton binary from the nvidia-pytriton wheel, with a new model repository."""
    site_packages = next(virtual_environment.glob("lib/python3.*/site-packages"))
    python_version = site_packages.parent.name.removeprefix("python")
    python_command = [virtual_environment / "bin/python", "-c", "import sys; print(sys.base_prefix)"]
    python_home = subprocess.check_output(python_command, text=True).strip()
    installation = site_packages / "pytriton/tritonserver"
    backend_stub = installation / "python_backend_stubs" / python_version / "triton_python_backend_stub"
    shutil.copy(backend_stub, installation / "backends/python")

    model_directory = repository / MODEL_NAME
    (model_directory / "1").mkdir(parents=True)
    (model_directory / "config.pbtxt").write_text(_TRITON_CONFIG)
    shutil.copy(PEER_SOURCE_DIRECTORY / "triton_model.py", model_directory / "1/model.py")
    shutil.copy(weights_path, model_directory / "weights.npz")

    port = find_free_port()
    command = [installation / "bin/tritonserver", "--model-repository", repository]
    command += ["--backend-directory", installation / "backends", "--exit-timeout-secs=1"]
    command += ["--grpc-address=127.0.0.1", f"--grpc-port={port}", "--allow-http=false", "--allow-metrics=false"]
    variables = {"PYTHONHOME": python_home, "PYTHONPATH": str(site_packages), "LD_LIBRARY_PATH": f"{python_home}/lib"}
    with _run_server(command, port, repository.with_suffix(".log"), variables) as server:
        yield server


@contextmanager
def run_mlserver(virtual_environment: Path, model_directory: Path, weights_path: Path) -> Iterator[Server]:
    port = find_free_port()
    server_settings = {
        "host": "127.0.0.1",
        "grpc_port": port,
        "http_port": find_free_port(),
        "metrics_endpoint": None,
        "debug": False,
        "parallel_workers": 0,
        "grpc_max_message_length": 2**26,
    }
    model_settings = {
        "name": MODEL_NAME,
        "implementation": "mlserver_model.Network",
        "parameters": {"uri": str(weights_path)},
    }
    model_directory.mkdir()
    (model_directory / "settings.json").write_text(json.dumps(server_settings))
    (model_directory / "model-settings.json").write_text(json.dumps(model_settings))
    shutil.copy(PEER_SOURCE_DIRECTORY / "mlserver_model.py", model_directory)
    command = [virtual_environment / "bin/mlserver", "start", model_directory]
    with _run_server(command, port, model_directory.with_suffix(".log")) as server:
        yield server


@contextmanager
def run_fastapi(virtual_environment: Path, directory: Path, train_path: Path, worker_count: int) -> Iterator[Server]:
    """Train a scikit-learn pipeline with LightGBM on `train_path`, and serve it at /predict."""
    python = virtual_environment / "bin/python"
    variables = {"PIPELINE_PATH": str(directory / "pipeline.pickle"), "OMP_NUM_THREADS": "1"}
    subprocess.run(
        [python, PEER_SOURCE_DIRECTORY / "fastapi_app.py", train_path], env=os.environ | variables, check=True
    )
    port = find_free_port()
    command = [python, "-m", "uvicorn", "fastapi_app:app", "--app-dir", PEER_SOURCE_DIRECTORY, "--no-access-log"]
    command += ["--host=127.0.0.1", f"--port={port}", f"--workers={worker_count}"]
    log_path = directory / "fastapi.log"

    def have_workers_started(server: Server) -> bool:
        return log_path.read_text().count("startup complete") == worker_count

    with _run_server(command, port, log_path, variables, have_workers_started) as server:
        yield server


@contextmanager
def _run_server(
    command: list,
    port: int,
    log_path: Path,
    variables: Mapping[str, str] = frozendict(),
    is_ready: Callable[[Server], bool] | None = None,
) -> Iterator[Server]:
    """Start `command` with the additional environment `variables`, and yield once it is ready on `port`."""
    environment = {**os.environ, **variables}
    with log_path.open("w") as log_file:
        process = subprocess.Popen(command, stdout=log_file, stderr=log_file, cwd=log_path.parent, env=environment)
    try:
        server = Server(f"127.0.0.1:{port}", psutil.Process(process.pid))
        while not (is_ready or _is_ready)(server):
            if process.poll() is not None:
                raise SystemExit(f"{command[0]} exited with status {process.returncode}:\n{log_path.read_text()}")
            time.sleep(0.1)
        yield server
    finally:
        process.terminate()
        process.wait()


def _is_ready(server: Server) -> bool:
    """Call ServerReady of the Open Inference Protocol, which the gRPC servers implement."""
    try:
        with InferenceServerClient(server.address) as client:
            return client.is_server_ready()
    except InferenceServerException:
        return False
