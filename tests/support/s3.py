"""A MinIO server on loopback, and a proxy that injects network faults in front of it."""

import contextlib
import http.client
import http.server
import secrets
import subprocess
import threading

from tests.support.servers import build_environment, find_free_port, wait_until

USER = "tester"
PASSWORD = "secret-of-the-tests"


def build_s3_environment(port):
    """Return the endpoint, region and credentials. All are set, so that obstore does not look up any elsewhere."""
    return {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
    }


def create_store_url():
    """Return the URL of a new, empty prefix in the bucket that `run_minio` creates."""
    return f"s3://models/{secrets.token_hex(4)}"


def forward_request(port, method, path, headers=(), body=None):
    """Send an HTTP request to `port` on loopback, and return the status, headers and body of the response."""
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.getheaders(), response.read()


@contextlib.contextmanager
def run_minio(directory):
    """Run MinIO with a bucket named "models" under `directory`, and yield its port."""
    data_directory = directory / "data"
    (data_directory / "models").mkdir(parents=True)
    port = find_free_port()
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{port}", "--certs-dir", directory, data_directory]
    environment = build_environment(
        MINIO_ROOT_USER=USER,
        MINIO_ROOT_PASSWORD=PASSWORD,
        MINIO_UPDATE="off",
        MINIO_BROWSER="off",
        MINIO_CALLHOME_ENABLE="off",
    )

    def is_ready():
        assert process.poll() is None, f"MinIO exited with status {process.returncode} during startup"
        try:
            status, _, _ = forward_request(port, "GET", "/minio/health/cluster")
        except OSError:
            return False
        return status == 200

    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        try:
            wait_until(is_ready)
            yield port
        finally:
            process.kill()


class FaultInjectingProxy(http.server.ThreadingHTTPServer):
    """An HTTP proxy that passes each request to a function that a test can replace.

    The function takes `(request, send)`, where `send()` forwards the request and returns the upstream response. It
    returns `(status, headers, body)`, or None to close the connection without a response.
    """

    request_queue_size = 128

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _ProxyRequestHandler)
        self.upstream_port = upstream_port
        self.environment = build_s3_environment(self.server_port)
        self.clear_faults()
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def clear_faults(self):
        """Forward all requests unchanged from now on."""
        self.interceptor = lambda request, send: send()

    def handle_error(self, request, client_address):
        """Suppress the traceback: clients are expected to time out and disconnect."""

    def close(self):
        self.shutdown()
        self.server_close()


class _ProxyRequestHandler(http.server.BaseHTTPRequestHandler):
    def proxy_request(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # Captured now, because a test may call `send` after this handler has returned.
        arguments = (self.server.upstream_port, self.command, self.path, self.headers, self.body)
        response = self.server.interceptor(self, lambda: forward_request(*arguments))
        if not response:
            return
        status, headers, body = response
        self.send_response_only(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_GET = do_PUT = do_POST = do_DELETE = proxy_request
