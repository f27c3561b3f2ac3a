"""`python -m neurond_server`. The first trainer starts before the slow imports, so that both load in parallel."""

import os
import signal
import sys

from neurond_server.app.runtime_resources import acquire_runtime_resources
from neurond_server.settings import SettingsError, read_settings, read_tokens
from neurond_server.trainer.launcher import start_trainer
lazy from neurond_server.app.main_process import run_server


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Until the event loop installs its handler.
    try:
        settings = read_settings(sys.argv[1:])
        tokens = read_tokens(settings)
        with acquire_runtime_resources(settings) as resources:
            # An idle OpenBLAS thread of a trainer busy-waits for 2^20 cycles. The default, 2^28, delays startup.
            os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
            trainer_process = None if settings.read_only else start_trainer()
            # Serving never calls OpenBLAS, whose threads busy-wait at startup.
            os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
            run_server(settings, tokens, resources, trainer_process)
    except (SettingsError, OSError) as error:
        print(f"neurond serve: {error}", file=sys.stderr, flush=True)
        os._exit(1)
    # All state is saved. Interpreter finalization would wait for any thread that is still compiling.
    os._exit(0)


if __name__ == "__main__":
    main()
