"""What this process may use of the machine, and threads to use it with."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Self, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def usable_cores(root: Path = Path("/")) -> int:
    """The least of the affinity mask, a container's quota, and `OMP_NUM_THREADS`.

    Dask, Ray, torchrun and job schedulers set that variable to each worker's share.
    """
    limits = [_allowed_cores(root)]
    if (asked := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()).isdecimal():
        limits += [int(asked)] if int(asked) else []
    return min(limits)


def reading_threads() -> int:
    """For pictures. torchrun's `OMP_NUM_THREADS=1` is a precaution, and not a process's share."""
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1)) if process_count() > 1 else 1
    if processes > 1 and os.environ.get("OMP_NUM_THREADS") == "1":
        return max(1, _allowed_cores(Path("/")) // processes)
    return usable_cores()


def _allowed_cores(root: Path) -> int:
    has_mask = hasattr(os, "sched_getaffinity")
    return min([len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1, *_quotas(root)])


def has_fast_int8() -> bool:
    """AVX2 and Arm's dot product multiply bytes faster than floats; VNNI comes only with AVX2."""
    for home in ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"):
        try:
            features = import_module(home).__cpu_features__
        except (ImportError, AttributeError):
            continue
        return bool(features.get("AVX2") or features.get("ASIMDDP"))
    return False


def _quotas(root: Path) -> Iterator[int]:
    """Those of this process's control group and all above it, in whole cores."""
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        # A container may see the host's name for its group, with that group mounted as the top.
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = root / "sys/fs/cgroup" / ("cpu" if controllers else "") / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            numbers = " ".join(_text(folder / name) for name in files).split()
            if len(numbers) == 2 and all(it.isdecimal() and int(it) for it in numbers):
                yield math.ceil(int(numbers[0]) / int(numbers[1]))


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


class Workers:
    """Pillow, NumPy and ONNX Runtime release the interpreter's lock, so threads fill the cores."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="cutline")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """`items` is read by the calling thread alone, so it may be another `map`."""
        return self.map_batches(lambda batch: [work(batch[0])], items, 1)

    def map_batches(
        self, work: Callable[[list[_Item]], Iterable[_Result]], items: Iterable[_Item], size: int
    ) -> Iterator[_Result]:
        """A finished batch's results come out without waiting for the next batch to fill."""
        pending: deque[Future[Iterable[_Result]]] = deque()
        batch: list[_Item] = []
        for item in items:
            batch.append(item)
            if len(batch) == size:
                pending.append(self._pool.submit(work, batch))
                batch = []
            while pending and (len(pending) > 2 * self.count or pending[0].done()):
                yield from pending.popleft().result()
        if batch:
            pending.append(self._pool.submit(work, batch))
        while pending:
            yield from pending.popleft().result()


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def is_leader() -> bool:
    """The leader alone writes the run's folder and reports progress."""
    return process_count() == 1 or os.environ["RANK"] == "0"
