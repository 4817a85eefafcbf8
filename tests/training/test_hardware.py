"""Training's threads, on a made-up machine of four cores."""

from types import SimpleNamespace

import pytest
import torch

from cutline.training import hardware


@pytest.fixture
def after(monkeypatch):
    """A function of other programs' loads, a second each, that gives the threads after each."""
    clock, threads = SimpleNamespace(now=0.0, idle=1.0, own=0.0), [4]

    def cpu_times(percpu=False):
        return [SimpleNamespace(idle=clock.idle / 4)] * 4 if percpu else clock

    time = SimpleNamespace(monotonic=lambda: clock.now, process_time=lambda: clock.own)
    monkeypatch.setattr(hardware, "time", time)
    monkeypatch.setattr(hardware.psutil, "cpu_times", cpu_times)
    monkeypatch.setattr(hardware.os, "sched_getaffinity", lambda _: range(4), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads[-1])
    monkeypatch.setattr(torch, "set_num_threads", threads.append)

    def after(*loads):
        watched, seen = hardware.Threads(), []
        for load in loads:
            own = min(threads[-1], 4 - load)
            clock.now, clock.own, clock.idle = (
                clock.now + 1,
                clock.own + own,
                clock.idle + 4 - load - own,
            )
            watched.adjust()
            seen.append(threads[-1])
        return seen

    return after


def test_threads_leave_busy_cores_alone_and_take_them_back(after, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert after(0, 0.2, 1, 2.5, 3.9, 1, 0) == [4, 4, 3, 1, 1, 3, 4]


def test_a_number_of_threads_that_the_user_set_is_kept(after, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert after(0, 3) == [4, 4]
