"""Opening an S3 store when the server starts."""

import os
import subprocess
import sys

import pytest

from neurond_server.app.backend_factory import open_backend
from neurond_server.app.runtime_resources import RuntimeResources
from neurond_server.settings import Settings, SettingsError
from tests.server.samples import populate_store
from tests.support import s3
from tests.support.servers import find_free_port


@pytest.mark.parametrize("store", ["bucket"], indirect=True)
def test_cli_starts_private_server_on_s3(store, model_file):
    populate_store(store, existing=model_file.read_bytes())
    command = [sys.executable, "-c", "from neurond.cli import main; main()", "models", "--store", store]
    assert "existing" in subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("bucket", "variables", "expected_message"),
    [
        ("absent", {"AWS_ACCESS_KEY_ID": s3.USER + "\n"}, "s3://absent: the object store returned NoSuchBucket"),
        ("models", {"AWS_SECRET_ACCESS_KEY": "a-wrong-secret"}, "returned SignatureDoesNotMatch. Check"),
        ("models", s3.build_s3_environment(find_free_port()), "cannot be reached. Check"),
        ("models", {"SSL_CERT_FILE": os.devnull, "SSL_CERT_DIR": os.devnull}, "CA certificates, which are missing"),
        (
            "models",
            {"AWS_ENDPOINT_URL": f"127.0.0.1:{find_free_port()}"},
            "AWS_ENDPOINT_URL must be a URL such as https://",
        ),
    ],
)
def test_open_backend_reports_why_bucket_is_unusable(minio, monkeypatch, bucket, variables, expected_message):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(SettingsError, match=expected_message):
        open_backend(Settings(store=f"s3://{bucket}"), RuntimeResources("", "", ""))


def test_open_backend_names_s3_extra_when_obstore_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    with pytest.raises(SettingsError, match=r"neurond\[s3\]"):
        open_backend(Settings(store="s3://models"), RuntimeResources("", "", ""))
