"""The CPU and memory available to this process: the lowest limits of its cgroup and of that cgroup's ancestors.

A container sees its own cgroup as the root. systemd and Slurm set their limits on a cgroup below the root.
"""

import math
import os
from pathlib import Path, PurePosixPath

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_MEMBERSHIP_FILE = Path("/proc/self/cgroup")


def read_core_limit(cgroup_root: Path = _CGROUP_ROOT, membership_file: Path = _MEMBERSHIP_FILE) -> int:
    """Return the number of usable CPU cores. A fractional quota is rounded up."""
    core_count = os.process_cpu_count() or 1
    for directory in _list_cgroup_directories("cpu", cgroup_root, membership_file):
        match _read_integers(directory / "cpu.max", directory / "cpu.cfs_quota_us", directory / "cpu.cfs_period_us"):
            case [quota, period]:
                core_count = min(core_count, math.ceil(quota / period))
    return core_count


def read_memory_limit(cgroup_root: Path = _CGROUP_ROOT, membership_file: Path = _MEMBERSHIP_FILE) -> int:
    """Return the usable memory in bytes."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for directory in _list_cgroup_directories("memory", cgroup_root, membership_file):
        # Above `memory.high`, which is systemd's MemoryHigh, the kernel throttles the process.
        limits += _read_integers(*(directory / name for name in ("memory.max", "memory.high", "memory.limit_in_bytes")))
    return min(limits)


def _list_cgroup_directories(controller: str, cgroup_root: Path, membership_file: Path) -> list[Path]:
    """Return the directories, of cgroups v2 and v1, whose limits for `controller` apply. Some may not exist."""
    directories = [cgroup_root, cgroup_root / controller]
    for line in membership_file.read_text().splitlines() if membership_file.exists() else ():
        _, controllers, cgroup_name = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        hierarchy_root = cgroup_root / controller if controllers else cgroup_root
        cgroup = PurePosixPath(cgroup_name.lstrip("/"))
        directories += [hierarchy_root / path for path in (cgroup, *cgroup.parents)]
    return directories


def _read_integers(*paths: Path) -> list[int]:
    """Return the non-negative integers in `paths`. Without a limit, a file is absent or contains "max" or -1."""
    integers: list[int] = []
    for path in paths:
        if os.access(path, os.R_OK):
            integers.extend(int(token) for token in path.read_text().split() if token.isdigit())
    return integers
