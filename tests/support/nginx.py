"""A real nginx on loopback, as a gRPC proxy in front of 1 server."""

import os
import shutil
import socket
import subprocess

import pytest

from tests.support.servers import find_free_port, wait_until

DEFAULT_TIMEOUT_SECONDS = 60
_CONFIG = """
daemon off;
master_process off;
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path body;
    proxy_temp_path proxy;
    fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi;
    scgi_temp_path scgi;
    server {{
        listen {address} http2;
        grpc_read_timeout {timeout_seconds}s;
        client_body_timeout {timeout_seconds}s;
        location / {{ grpc_pass grpc://{upstream_address}; }}
    }}
}}
"""


class Nginx:
    """Has nginx's default limits, such as 1 MiB for a request, unless `timeout_seconds` is set."""

    def __init__(self, directory, upstream_address, timeout_seconds=DEFAULT_TIMEOUT_SECONDS):
        executable = shutil.which("nginx", path=os.environ["PATH"] + ":/usr/sbin")
        if not executable:
            pytest.skip("requires `nginx` on PATH")
        self.timeout_seconds = timeout_seconds
        self._port = find_free_port()
        self.address = f"127.0.0.1:{self._port}"
        config = _CONFIG.format(
            address=self.address, upstream_address=upstream_address, timeout_seconds=timeout_seconds
        )
        (directory / "nginx.conf").write_text(config)
        self._command = [executable, "-p", directory, "-c", "nginx.conf", "-e", "error.log"]

    def start(self):
        self._process = subprocess.Popen(self._command)
        wait_until(self._is_listening)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def _is_listening(self):
        assert self._process.poll() is None, f"nginx exited with status {self._process.returncode}"
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", self._port)) == 0

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception_info):
        self.stop()
