import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

CLIENTS_PYTHON = os.environ.get("HTTP_CLIENTS_PYTHON", "")

pytestmark = pytest.mark.skipif(
    not CLIENTS_PYTHON, reason="set HTTP_CLIENTS_PYTHON to a Python with kserve, tritonclient[http] and schemathesis"
)


def test_tritonclient_and_kserve_get_the_sdk_answer(server, client, model_file):
    command = [CLIENTS_PYTHON, Path(__file__).with_name("external_clients.py"), server.http_address]
    results = json.loads(subprocess.check_output(command, timeout=120).splitlines()[-1])
    expected = client.predict("sample", np.array(results["rows"], np.float32)).probabilities.tolist()
    assert results["probabilities"] == [expected] * 6


def test_responses_conform_to_the_openapi_document(limited_server, tmp_path, soak):
    """The server is read-only, so that generated requests cannot start jobs."""
    parameters = '[parameters]\n"path.model" = "sample"\n"path.name" = "sample"\n"path.version" = "1"\n'
    (tmp_path / "schemathesis.toml").write_text(parameters)
    checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
    command = [
        Path(CLIENTS_PYTHON).with_name("schemathesis"),
        "run",
        f"http://{limited_server.http_address}/openapi.json",
    ]
    command += [f"--checks={checks}", "--generation-deterministic", "--suppress-health-check=all"]
    if soak:
        command += ["--phases=coverage,fuzzing", "--max-examples=200"]
    else:
        # Only routes without a body, because generating a body takes seconds.
        paths = "^/(v1/models(/[^/]+)?|readyz|v2)$"
        command += ["--phases=fuzzing", "--max-examples=2", "--mode=positive", f"--include-path-regex={paths}"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=1800)
    assert process.returncode == 0, process.stdout
