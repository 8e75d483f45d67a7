"""In a container or a cluster's job, lmexp takes what it was given and not the whole machine."""

from pathlib import Path

import pytest
from conftest import train

from lmexp import machine

GB = 10**9
VERSION_2 = {
    "own": "0::/job/task",
    "job/memory.max": GB,
    "job/memory.current": 990_000_000,
    "job/memory.stat": "anon 960000000\nactive_file 10000000\ninactive_file 20000000\n",
    "job/task/memory.max": "max",
}
# Inside a container, the path that /proc names is not mounted, and the root is the container's.
VERSION_1 = {
    "own": "3:cpu:/\n4:memory:/hidden",
    "memory/memory.limit_in_bytes": GB,
    "memory/memory.usage_in_bytes": 990_000_000,
    "memory/memory.stat": "inactive_file 1\ntotal_active_file 0\ntotal_inactive_file 30000000\n",
}


@pytest.fixture
def in_cgroups(here, monkeypatch):
    def enter(files):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(str(content))
        machine.memory.cache_clear()

    monkeypatch.setattr(machine, "CGROUP_ROOT", here)
    monkeypatch.setattr(machine, "CGROUP_LIST", here / "own")
    yield enter
    machine.memory.cache_clear()


@pytest.mark.parametrize(
    ("files", "limit"), [(VERSION_2, "job/memory.max"), (VERSION_1, "memory/memory.limit_in_bytes")]
)
def test_free_memory_leaves_out_what_the_container_uses_but_not_its_file_cache(
    files, limit, in_cgroups, monkeypatch
):
    in_cgroups(files)
    assert machine.memory() == GB
    with monkeypatch.context() as patch:
        patch.setattr(machine, "memory", lambda: 100 * GB)  # whatever pytest itself has taken
        assert machine.free_memory() == 40_000_000
    in_cgroups({limit: 9_000_000})
    assert machine.free_memory() == 0
    assert "too large for memory" in train("n_hidden=9000", status=1).stderr


@pytest.mark.parametrize(
    ("per_task", "on_node", "quota", "cores"),
    [
        (None, None, 64, 64),
        ("4", "16", 64, 4),
        (None, "16", 64, 16),
        ("4", "16", 2, 2),
        ("", "many", 64, 64),
    ],
)
def test_the_cores_are_the_least_of_the_quota_and_of_what_slurm_allots(
    per_task, on_node, quota, cores, monkeypatch
):
    for name, value in {"SLURM_CPUS_PER_TASK": per_task, "SLURM_CPUS_ON_NODE": on_node}.items():
        monkeypatch.delenv(name, raising=False)
        if value is not None:
            monkeypatch.setenv(name, value)
    monkeypatch.setattr("loky.cpu_count", lambda: quota)
    assert machine.cores() == cores
