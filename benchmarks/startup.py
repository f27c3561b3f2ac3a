"""Time `neurond serve` until it reports SERVING, with an empty and a filled kernel cache, and its first calls."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from harness import time_call

import neurond

ROWS = np.random.default_rng(0).standard_normal((100, 8), np.float32)
LABELS = (ROWS[:, 0] > 0).astype(np.int64)


def time_startup(label: str, directory: Path) -> None:
    """Print the times of 1 server, and return once it has filled the cache in `directory`."""
    command = [Path(sys.executable).with_name("neurond"), "serve", "--port", "0", "--log-level", "warning"]
    command += ["--store", directory / "store"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")}
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stdout
        try:
            address = process.stdout.readline().strip()  # printed when the health check reports SERVING
            serving_seconds = time.perf_counter() - start_time
            server = psutil.Process(process.pid)
            cpu_seconds = sum(sum(member.cpu_times()[:4]) for member in (server, *server.children(recursive=True)))
            with neurond.Client(address) as client:
                train_seconds, _ = time_call(lambda: client.train("model", ROWS, LABELS))
                predict_seconds, _ = time_call(lambda: client.predict("model", ROWS[:1]))
            while any(child.children() for child in server.children()):  # the trainer's compilers
                time.sleep(0.1)
            print(
                f"{label}: SERVING after {serving_seconds:.1f} s ({cpu_seconds:.1f} CPU seconds); "
                f"first Train {train_seconds * 1e3:.0f} ms; first Predict {predict_seconds * 1e3:.0f} ms; "
                f"all done after {time.perf_counter() - start_time:.1f} s",
                flush=True,
            )
        finally:
            process.terminate()


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    with tempfile.TemporaryDirectory() as directory:
        time_startup("empty cache", Path(directory))
        for _ in range(3):
            time_startup("filled cache", Path(directory))


if __name__ == "__main__":
    main()
