import os
import threading

import pytest

from cutline.machine import Workers, reading_threads, usable_cores

V1 = "5:memory:/a\n3:cpu,cpuacct:/docker/abc\n"


@pytest.mark.parametrize(
    ("group", "files", "variable", "cores"),
    [
        ("0::/\n", {"cpu.max": "max 100000"}, None, 64),
        ("0::/\n", {"cpu.max": "250000 100000"}, None, 3),
        ("0::/\n", {"cpu.max": "5000 100000"}, None, 1),
        ("0::/pod/a\n", {"pod/cpu.max": "200000 100000", "pod/a/cpu.max": "max 100000"}, None, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, None, 4),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None, 64),
        ("nonsense", {"cpu.max": "1 0"}, "0", 64),
        ("", {}, "6,2", 6),
        ("", {}, "200", 64),
        ("", {}, "many", 64),
    ],
)
def test_cores_are_the_least_of_mask_quota_and_share(
    tmp_path, monkeypatch, group, files, variable, cores
):
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(64), raising=False)
    monkeypatch.setenv("OMP_NUM_THREADS", variable or "")
    written = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (written | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores


@pytest.mark.parametrize(("processes", "variable", "threads"), [(4, 1, 16), (4, 3, 3), (1, 1, 1)])
def test_under_torchrun_each_process_reads_on_its_share_of_the_cores(
    monkeypatch, processes, variable, threads
):
    monkeypatch.setattr("cutline.machine._allowed_cores", lambda root: 64)
    own = {"RANK": 0, "WORLD_SIZE": processes, "LOCAL_WORLD_SIZE": processes}
    for name, value in (own | {"OMP_NUM_THREADS": variable}).items():
        monkeypatch.setenv(name, str(value))
    assert reading_threads() == threads


def test_workers_keep_the_order_and_read_only_a_little_ahead():
    second_is_done, read = threading.Event(), []

    def work(number):
        if number == 0:
            assert second_is_done.wait(30)
        second_is_done.set()
        return -number

    with Workers(2) as workers:
        results = workers.map(work, (read.append(it) or it for it in range(1000)))
        assert [next(results) for _ in range(3)] == [0, -1, -2]
        assert len(read) <= 3 + 2 * 2
        assert list(results) == [-it for it in range(3, 1000)]
