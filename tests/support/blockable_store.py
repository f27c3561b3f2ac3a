"""A `command_prefix` for `Server`, which makes calls slow without using the CPU.

Reading or publishing a version blocks while the file that the first argument names exists.
"""

import functools
import runpy
import sys
import time
from pathlib import Path

from neurond_server.store.models import ModelStore
from tests.support.servers import SERVER_COMMAND


def add_blocking(method, lock_path):
    @functools.wraps(method)
    def wait_and_call(*args, **kwargs):
        while lock_path.exists():
            time.sleep(0.05)
        return method(*args, **kwargs)

    return wait_and_call


if __name__ == "__main__":
    for method_name in ("read_version_bytes", "load_version", "publish_version"):
        setattr(ModelStore, method_name, add_blocking(getattr(ModelStore, method_name), Path(sys.argv[1])))
    del sys.argv[1 : 2 + len(SERVER_COMMAND)]
    runpy.run_module("neurond_server", run_name="__main__")
