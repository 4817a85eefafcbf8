"""What this process may use of the machine."""

import math
import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The least of the affinity mask, a container's quota, and `OMP_NUM_THREADS`.

    Dask, Ray, torchrun and job schedulers set that variable to each worker's share.
    """
    has_mask = hasattr(os, "sched_getaffinity")
    limits = [len(os.sched_getaffinity(0)) if has_mask else os.cpu_count() or 1, *_quotas(root)]
    if (asked := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()).isdecimal():
        limits += [int(asked)] if int(asked) else []
    return min(limits)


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
