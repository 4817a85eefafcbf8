"""A whole command's time and peak memory, on Linux and macOS."""

import subprocess
import sys
from typing import NamedTuple

CUTLINE = [sys.executable, "-m", "cutline"]

# A child starts with its parent's peak, so a small process stands between us and the command.
_LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
status = subprocess.call(sys.argv[1:])
print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measure(*command: object, some_may_fail: bool = False) -> Measured:
    launch = [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)]
    ran = subprocess.run(launch, capture_output=True, text=True)
    if ran.returncode not in (0, int(some_may_fail)):
        sys.exit(f"{' '.join(map(str, command))} failed:\n{ran.stderr}")
    output, _, last = ran.stdout.rstrip().rpartition("\n")
    seconds, peak = map(float, last.split())
    return Measured(seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e6, output)
