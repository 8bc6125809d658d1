"""How many cores the runtime counts on."""

import math
import os

import pytest

from feedline.runtime import cores


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "250000 100000\n"}, 2.5),
        ("0::/", {"cpu.max": "max 100000\n"}, math.inf),
        ("0::/pod/job", {"pod/cpu.max": "400000 100000", "pod/job/cpu.max": "max 100000"}, 4),
        (
            "4:memory:/x\n3:cpu,cpuacct:/docker/abc",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            3,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_quota_is_the_least_of_the_cgroups_around_the_process(tmp_path, groups, files, quota):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert cores.cgroup_quota(tmp_path) == quota


@pytest.mark.parametrize(
    ("affinity", "quota", "variables", "expected"),
    [
        (96, math.inf, {}, 96),
        (96, 7.5, {}, 8),
        (96, math.inf, {"LOCAL_WORLD_SIZE": "8"}, 12),
        (12, math.inf, {"LOCAL_WORLD_SIZE": "8"}, 12),  # the launcher has pinned each rank
        (96, 32, {"SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}, 8),
        (96, 2, {"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, 1),
        (96, math.inf, {"LOCAL_WORLD_SIZE": ""}, 96),
    ],
)
def test_ranks_share_the_host(monkeypatch, affinity, quota, variables, expected):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "cpu_count", lambda: 96)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(affinity)), raising=False)
    monkeypatch.setattr(cores, "cgroup_quota", lambda: quota)
    found = cores.usable_cores()
    monkeypatch.undo()
    assert found == expected
