"""Timing functions, and calls to a peer library in a separate process.

The peer scripts import this module under their own Python, so it uses only the standard library of Python 3.12.
"""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any


def time_call[Result](function: Callable[[], Result], repeats: int = 1) -> tuple[float, Result]:
    """Call `function` `repeats` times, and return the minimum duration in seconds and the last result."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        result = function()
        durations.append(time.perf_counter() - start_time)
    return min(durations), result


def time_warm_call(function: Callable[[], Any]) -> float:
    """Return the minimum duration in seconds, with a repeat count that depends on the first call.

    A call that takes under 0.5 s is repeated for about 0.1 s: at least once and at most 20 times.
    """
    first_seconds, _ = time_call(function)
    if first_seconds >= 0.5:
        return first_seconds
    repeats = min(20, 1 + int(0.1 / first_seconds))
    warm_seconds, _ = time_call(function, repeats)
    return min(first_seconds, warm_seconds)


def call_peer(python: str, script: str, function_name: str, **arguments: Any) -> Any:
    """Call a function of a script in this directory under the interpreter `python`, and return its result.

    Each call has its own process, because the idle threads of one library would slow down the next.
    """
    script_path = Path(__file__).with_name(script)
    command = [python, str(script_path), function_name, json.dumps(arguments, default=str)]
    process = subprocess.run(command, check=True, stdout=subprocess.PIPE)
    return json.loads(process.stdout.splitlines()[-1])


def handle_peer_call(*functions: Callable[..., Any]) -> None:
    """Run the function that `call_peer` named on the command line, and print its result as JSON."""
    functions_by_name = {function.__name__: function for function in functions}
    function = functions_by_name[sys.argv[1]]
    print(json.dumps(function(**json.loads(sys.argv[2]))))
