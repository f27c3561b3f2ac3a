"""The entry point of a compiler: a child process that helps to fill the kernel cache, and then exits."""

import sys
import threading

from neurond_server.system.child_process import ParentConnection
lazy from neurond_models.kernels.runtime.warmup_steps import run_unclaimed_steps
lazy from neurond_models.training.warmup import DEFAULT_STEPS, OTHER_STEPS
lazy from neurond_models.versions.warmup import INFERENCE_STEPS


def main() -> None:
    # No message comes. `receive` terminates this process when the parent exits, even during the lazy imports.
    threading.Thread(target=ParentConnection().receive, args=[None], daemon=True).start()
    step_groups = {"inference": INFERENCE_STEPS, "default": DEFAULT_STEPS, "other": OTHER_STEPS}
    for group_name in sys.argv[1:]:
        run_unclaimed_steps(step_groups[group_name])


if __name__ == "__main__":
    main()
