"""The resident memory of other processes, as Linux reports it."""

import re
from pathlib import Path

import psutil


def read_memory_mib(pid, field):
    """Return a size from the process's status file: "VmRSS" is the resident memory, and "VmHWM" its peak."""
    return int(re.search(rf"{field}:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


def reset_peak_memory(pid):
    """Make the peak equal to the resident memory, and return that in MiB."""
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    return read_memory_mib(pid, "VmRSS")


def read_peak_tree_memory_mib(pid):
    """Return the sum of the peaks of a process and its descendants."""
    descendant_pids = [process.pid for process in psutil.Process(pid).children(recursive=True)]
    return sum(read_memory_mib(member_pid, "VmHWM") for member_pid in [pid, *descendant_pids])
