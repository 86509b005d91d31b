"""Containers, and the choice of cores, on made-up system files."""

import os
from pathlib import Path

import pytest

from nearbench.base import limits
from nearbench.running import cores, machine
from nearbench.worker.cpu import CpuMeter

VERSION_2 = {
    "memberships": "0::/pod/box",
    "groups/pod/cpu.max": "250000 100000",
    "groups/pod/cpu.stat": "usage_usec 5000000",
    "groups/pod/box/cpu.max": "max 100000",
    "groups/pod/box/memory.max": "500000000",
    "groups/pod/box/memory.current": "400000000",
    "groups/pod/box/memory.stat": "inactive_file 200000000\nactive_file 100000000",
}
# As Docker shows it: the path is the host's, and the container's own group is mounted at the top.
VERSION_1 = {
    "memberships": "4:memory:/docker/abc\n1:cpu,cpuacct:/docker/abc",
    "groups/cpu/cpu.cfs_quota_us": "250000",
    "groups/cpu/cpu.cfs_period_us": "100000",
    "groups/cpu/cpuacct.usage": "5000000000",
    "groups/memory/memory.limit_in_bytes": "500000000",
    "groups/memory/memory.usage_in_bytes": "400000000",
    "groups/memory/memory.stat": "total_inactive_file 300000000",
}


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")


@pytest.fixture(autouse=True)
def made_up_system(monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "CONTROL_GROUPS", tmp_path / "groups")
    monkeypatch.setattr(limits, "MEMBERSHIPS", tmp_path / "memberships")
    monkeypatch.setattr(cores, "CPUS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    limits._tightest_quota.cache_clear()
    yield
    limits._tightest_quota.cache_clear()
    cores.best_first.cache_clear()


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_a_containers_limits_are_the_machines(files):
    write(files)
    assert (machine.this_machine().cores, machine.this_machine().memory_bytes) == (2, 500_000_000)
    assert (limits.free_memory(), limits.quota_use_s()) == (400_000_000, 5)


def test_no_limit_is_the_whole_host():
    write(VERSION_1 | {"groups/cpu/cpu.cfs_quota_us": -1, "groups/memory/memory.limit_in_bytes": 2**63 - 4096})
    assert limits.available_cores() == 64 and 500_000_000 < limits.memory_limit() < 2**50


@pytest.mark.processes
def test_a_neighbour_that_spends_the_quota_makes_the_machine_busy():
    write(VERSION_2)
    meter = CpuMeter([999])  # a core that counts nothing
    assert not meter.others_were_busy()
    write({"groups/pod/cpu.stat": "usage_usec 65000000"})
    assert meter.others_were_busy()


@pytest.mark.parametrize("is_container", [True, False])
def test_a_new_host_name_is_a_new_machine_only_outside_a_container(monkeypatch, is_container):
    monkeypatch.setattr(machine, "in_container", lambda: is_container)
    before = machine.this_machine().id
    monkeypatch.setattr("platform.node", lambda: "f00dcafe")
    assert (machine.this_machine().id == before) == is_container


def test_fast_distinct_cores_come_first():
    # Two performance cores of two threads each, and then two efficiency cores.
    for core, (siblings, speed) in enumerate([("0-1", 50)] * 2 + [("2-3", 48)] * 2 + [("4", 38), ("5", 38)]):
        write({f"cpu{core}/topology/thread_siblings_list": siblings, f"cpu{core}/cpufreq/cpuinfo_max_freq": speed})
    assert cores.best_first(tuple(range(6))) == [3, 1, 5, 4, 2, 0]
