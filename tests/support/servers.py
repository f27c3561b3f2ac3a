"""Real servers for tests, each in a separate process on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import grpc
import psutil

import neurond
from neurond.v1.service_pb2_grpc import ModelServiceStub

SERVER_COMMAND = [sys.executable, "-m", "neurond_server"]


def build_environment(**variables):
    """Return this process's environment without its NEUROND_* variables, plus `variables`."""
    return {name: value for name, value in os.environ.items() if not name.startswith("NEUROND_")} | variables


def find_free_port():
    with socket.socket() as temporary_socket:
        temporary_socket.bind(("127.0.0.1", 0))
        return temporary_socket.getsockname()[1]


def wait_until(condition, timeout_seconds=60):
    """Call `condition` until it returns a truthy value, and return that value. Fail after the timeout."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout_seconds} s"
        time.sleep(0.02)
    return result


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Server:
    """A server process that accepts calls as soon as the constructor returns.

    It compiles kernels on first use, unless `flags` includes "--warm". `env` has additional environment variables.
    With `http`, it also listens on `http_address`.
    """

    def __init__(self, store, *flags, env=None, http=False, command_prefix=(), **popen_options):
        self.store = store
        if http:
            http_port = find_free_port()
            self.http_address = f"127.0.0.1:{http_port}"
            flags = ("--http-port", http_port, *flags)
        self._log_file = tempfile.NamedTemporaryFile(suffix=".log")  # noqa: SIM115
        self._connections = []
        self.process = subprocess.Popen(
            [*command_prefix, *SERVER_COMMAND, "--store", str(store), "--port", "0", "--no-warm", *map(str, flags)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log_file,
            env=build_environment(**(env or {})),
            text=True,
            **popen_options,
        )
        self.address = self.process.stdout.readline().strip()
        assert self.address, f"the server did not start:\n{self.read_log()}"

    def create_client(self, **options) -> neurond.Client:
        """Return a new SDK client, which is closed when the server stops."""
        client = neurond.Client(self.address, **options)
        self._connections.append(client)
        return client

    def create_channel(self, options=(), http=False):
        """Return a channel with a separate TCP connection and, unless `options` sets them, gRPC's default limits."""
        address = self.http_address if http else self.address
        channel = grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1), *options])
        self._connections.append(channel)
        return channel

    def create_stub(self):
        return ModelServiceStub(self.create_channel())

    def read_log(self):
        """Return everything that the server has written to stderr."""
        return Path(self._log_file.name).read_text()

    def read_log_events(self, event):
        """Return the JSON log entries whose "event" field equals `event`."""
        entries = [json.loads(line) for line in self.read_log().splitlines() if line.startswith("{")]
        return [entry for entry in entries if entry["event"] == event]

    def find_child_processes(self, module):
        """Return the running child processes whose command line ends in `module`: "trainer" or "worker_process"."""
        processes = []
        for child in psutil.Process(self.process.pid).children():
            try:
                command_line = " ".join(child.cmdline())
            except psutil.Error:
                continue  # the child has exited
            if command_line.endswith(module):
                processes.append(child)
        return processes

    def stop(self, signal_number=signal.SIGKILL):
        """Send the signal, wait for the process, close its clients and channels, and return the exit status."""
        self.process.send_signal(signal_number)
        exit_status = self.process.wait(60)
        self.process.stdout.close()
        while self._connections:
            self._connections.pop().close()
        return exit_status

    def __enter__(self):
        return self

    def __exit__(self, *exception_info):
        self.stop()
        self._log_file.close()
