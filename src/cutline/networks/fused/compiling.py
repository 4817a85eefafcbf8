"""Compiling `attention.c` for one decoder's sizes and this very processor."""

import ctypes
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

_SOURCE = Path(__file__).with_name("attention.c")
# Not -ffast-math, which would hide NaNs and change how the whole process rounds.
_FLAGS = "-O3 -shared -fPIC -fno-math-errno -fassociative-math -fno-signed-zeros -fno-trapping-math"
# The best that the compiler takes. GCC's OpenMP is torch's own, so they share their threads.
_TARGETS = ("-march=native -mprefer-vector-width=512", "-mcpu=native", "")
_THREADING = ("-fopenmp", "")
_SECONDS = 60


@cache
def compiled(channels: int, heads: int, context: int, normed: bool) -> ctypes.CDLL | None:
    """None where there is no compiler. It takes about a second, so nothing is kept on disk."""
    if not (compiler := _compiler()):
        return None
    sizes = [f"-DK={channels}", f"-DG={heads}", f"-DQ={context}", f"-DNORMED={normed:d}"]
    with suppress(OSError), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        library = os.path.join(folder, "attention.so")
        for target, threading in product(_TARGETS, _threading_of(compiler)):
            flags = f"{_FLAGS} {target} {threading}".split()
            command = [*compiler, *flags, *sizes, str(_SOURCE), "-o", library, "-lm"]
            with suppress(OSError, subprocess.SubprocessError):
                subprocess.run(command, check=True, capture_output=True, timeout=_SECONDS)
                return ctypes.CDLL(library)
    return None


def _compiler() -> list[str]:
    if sys.platform == "win32":
        return []
    if "CC" in os.environ:
        return shlex.split(os.environ["CC"])
    # Without its developer tools, a Mac's `cc` only opens a window that offers them.
    if sys.platform == "darwin" and not _says(["xcode-select", "-p"]):
        return []
    return list(filter(shutil.which, ("cc", "gcc", "clang")))[:1]


def _threading_of(compiler: list[str]) -> tuple[str, ...]:
    """Clang's OpenMP would be a second one in the process, and the two would fight for cores."""
    return _THREADING[1:] if "clang" in _says([*compiler, "--version"]) else _THREADING


def _says(command: list[str]) -> str:
    try:
        return subprocess.run(command, capture_output=True, timeout=_SECONDS).stdout.decode(
            "latin1"
        )
    except (OSError, subprocess.SubprocessError):
        return ""
