import pytest

from neurond_server.system.cgroup_limits import read_core_limit, read_memory_limit


def write_files(directory, contents_by_path):
    for relative_path, content in contents_by_path.items():
        path = directory / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)


@pytest.mark.parametrize(
    "cgroup_files",
    [
        {"cpu.max": "50000 100000", "memory.max": "1048576"},
        {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "1048576"},
    ],
    ids=["v2", "v1"],
)
def test_limits_are_read_from_cgroup_files(tmp_path, cgroup_files):
    write_files(tmp_path, cgroup_files)
    assert read_core_limit(tmp_path) == 1
    assert read_memory_limit(tmp_path) == 2**20


@pytest.mark.parametrize(
    ("membership", "cgroup_files"),
    [
        (
            "0::/system.slice/neurond.service\n",
            {"system.slice/neurond.service/memory.max": "1048576", "system.slice/cpu.max": "50000 100000"},
        ),
        (
            "0::/slurm/job_7/task_0\n",
            {
                "slurm/job_7/task_0/memory.max": "max",
                "slurm/job_7/memory.high": "1048576",
                "slurm/memory.max": "2097152",
                "slurm/job_8/memory.max": "4096",
                "slurm/job_7/cpu.max": "100000 100000",
            },
        ),
        (
            "4:memory:/slurm/job_7\n2:cpu,cpuacct:/batch\n1:pids:/other\n0::/\n",
            {
                "memory/slurm/job_7/memory.limit_in_bytes": "1048576",
                "memory/other/memory.limit_in_bytes": "4096",
                "cpu/batch/cpu.cfs_quota_us": "50000",
                "cpu/batch/cpu.cfs_period_us": "100000",
            },
        ),
    ],
    ids=["systemd", "slurm", "v1"],
)
def test_lowest_limit_of_own_cgroup_and_its_ancestors_applies(tmp_path, membership, cgroup_files):
    write_files(tmp_path, cgroup_files | {"membership": membership})
    assert read_core_limit(tmp_path, tmp_path / "membership") == 1
    assert read_memory_limit(tmp_path, tmp_path / "membership") == 2**20


def test_unlimited_cgroup_returns_host_resources(tmp_path):
    host_core_count = read_core_limit(tmp_path)
    host_memory_bytes = read_memory_limit(tmp_path)
    (tmp_path / "cpu.max").write_text("max 100000")
    (tmp_path / "memory.max").write_text("max")
    assert read_core_limit(tmp_path) == host_core_count
    assert read_memory_limit(tmp_path) == host_memory_bytes
