import contextlib
import functools
import http.server
import json
import re
import shutil
import subprocess
import threading

import pytest

from neurond_server.settings import SettingsError, read_settings
from tests.server.samples import populate_store
from tests.support.http_client import send_request

PREDICT_PATH = "/v1/models/sample/predict"
BODY = {"data": [[0, 0, 0, 0]]}


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"host": "LOCALHOST:1"}, 200),
        ({"host": "[::1]:1", "content-type": "Application/JSON; charset=utf-8"}, 200),
        ({"origin": "https://app.example"}, 200),
        ({"host": "rebound.example"}, 403),
        ({"host": "localhost.rebound.example"}, 403),
        ({"origin": "https://app.example.other.example"}, 403),
        ({"origin": "http://app.example"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"content-type": "text/plain;application/json"}, 415),
        ({"content-type": "application/x-www-form-urlencoded"}, 415),
        ({"content-type": None}, 415),
    ],
    ids=str,
)
def test_host_origin_and_content_type_are_checked(limited_server, headers, expected_status):
    response = send_request(limited_server, PREDICT_PATH, BODY, headers)
    assert response.status == expected_status
    expected_origin = headers.get("origin") if expected_status == 200 else None
    assert response.headers["access-control-allow-origin"] == expected_origin


def test_origins_come_from_repeated_flags_or_a_list():
    flags = ["--cors-origin", "http://a:80", "--cors-origin", "https://b:8443"]
    assert read_settings(flags, {}).cors_origin == ("http://a", "https://b:8443")
    assert read_settings([], {"NEUROND_CORS_ORIGIN": "http://a, http://b"}).cors_origin == ("http://a", "http://b")
    for origin in ("*", "null", "app.example", "https://app.example/page"):
        with pytest.raises(SettingsError, match="SCHEME://HOST"):
            read_settings(["--cors-origin", origin], {})


@contextlib.contextmanager
def serve_directory(directory):
    """Yield the origin of a web server for `directory`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=directory)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as web_server:
        threading.Thread(target=web_server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{web_server.server_port}"
        web_server.shutdown()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_chromium_reaches_the_server_only_from_an_allowed_origin(start_server, tmp_path, model_file):
    populate_store(tmp_path / "store", sample=model_file.read_bytes())
    with serve_directory(tmp_path) as allowed_origin, serve_directory(tmp_path) as other_origin:
        server = start_server("--read-only", "--log-level=debug", "--cors-origin", allowed_origin, http=True)
        # Each page sends a preflighted request, and 2 requests that need no preflight.
        script = f"""<script>
            function call(path, contentType, body) {{
                const request = new XMLHttpRequest();
                request.open(body ? "POST" : "GET", "http://{server.http_address}" + path, false);
                if (contentType) request.setRequestHeader("content-type", contentType);
                try {{ request.send(body); return request.status; }} catch {{ return "blocked"; }}
            }}
            const body = '{json.dumps(BODY)}';
            const results = [
                call("{PREDICT_PATH}", "application/json", body),
                call("{PREDICT_PATH}", "text/plain", body),
                call("/v1/models"),
            ].join();
            addEventListener("message", event => document.title = results + " " + event.data);
            if (parent !== window) parent.postMessage(results, "*");
        </script>"""
        (tmp_path / "frame.html").write_text(script)
        (tmp_path / "page.html").write_text(f'{script}<iframe src="{other_origin}/frame.html"></iframe>')
        command = ["chromium", "--headless", "--no-sandbox", "--dump-dom", "--no-first-run", "--disable-gpu"]
        command += ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
        command += [f"--user-data-dir={tmp_path}/profile", f"{allowed_origin}/page.html"]
        page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout

    assert re.findall("<title>(.*)</title>", page) == ["200,415,200 blocked,blocked,blocked"]
    assert [event["method"] for event in server.read_log_events("call ended")] == ["Predict", "ListModels"]
