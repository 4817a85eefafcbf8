"""The device, the precision and the threads that this machine trains fastest in."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

import psutil
import torch

from cutline.errors import RecipeError
from cutline.machine import usable_cores
from cutline.networks.devices import device_named, has_fast_bfloat16

_WATCHED_SECONDS = 0.5
_TOLERATED_LOAD = 0.3  # Of one core, by other programs.
_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def detect(cls, precision: str, device: torch.device) -> "Hardware":
        fast = has_fast_bfloat16(device)
        if device.type == "cuda" and precision == "bfloat16" and not fast:
            raise RecipeError("train.precision: this GPU has no bfloat16")
        fastest = "bfloat16" if fast else "float32"
        return cls(device, fastest if precision == "auto" else precision)

    def autocast(self) -> torch.autocast:
        half = torch.float16 if self.precision == "float16" else torch.bfloat16
        return torch.autocast(self.device.type, half, enabled=self.precision != "float32")

    def loss_scaler(self) -> torch.amp.GradScaler:
        """float16's small gradients would round to zero; the other types' don't."""
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == "float16")

    def seed(self, number: int) -> None:
        """`torch.manual_seed` would also seed every GPU that this run doesn't use."""
        torch.default_generator.manual_seed(number)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(number)
        elif self.device.type == "mps":
            torch.mps.manual_seed(number)

    def __str__(self) -> str:
        return f"{self.device.type}, {self.precision}"


class Threads:
    """As many of torch's threads as there are cores that no other program is using.

    The threads wait for each other after every operation. If one has to share its core, all wait
    until it gets its turn, which is many times slower than doing without it. `OMP_NUM_THREADS`
    fixes their number instead.
    """

    def __init__(self) -> None:
        self._most = torch.get_num_threads()
        self._is_fixed = self._most == 1 or bool(os.environ.get("OMP_NUM_THREADS"))
        self._since, self._spare = time.monotonic(), _spare_seconds()

    def adjust(self) -> None:
        """It is cheap enough to call before every update."""
        if self._is_fixed or (now := time.monotonic()) - self._since < _WATCHED_SECONDS:
            return
        spare = _spare_seconds()
        free = int((spare - self._spare) / (now - self._since) + _TOLERATED_LOAD)
        self._since, self._spare = now, spare
        # A system that counts no idle time, as some sandboxes, would seem to have one core free.
        if psutil.cpu_times().idle:
            torch.set_num_threads(max(1, min(free, self._most)))


def _spare_seconds() -> float:
    """The processor time so far that this process had, or could have had."""
    cores = psutil.cpu_times(percpu=True)
    allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(cores))
    own = [core for number, core in enumerate(cores) if number in allowed]
    return time.process_time() + sum(float(it.idle + getattr(it, "iowait", 0)) for it in own)


def keeping_generators(device: torch.device) -> AbstractContextManager[None]:
    """Puts back those that `Hardware.seed` seeds."""
    if device.type == "cpu":
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng(devices=[device], device_type=device.type)


@contextmanager
def within_usable_cores() -> Iterator[None]:
    """Torch counts the machine's cores, of which a container may be allowed only a few."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, usable_cores()))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def explaining_lack_of_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        raise RecipeError(
            "there is not enough memory to train; --set train.accumulate=4 splits each batch, and "
            "the other stages have that key too"
        ) from error


def operations_a_second(device: str) -> float:
    """In a large matrix product, in the precision that training would take."""
    chosen = device_named(device)
    dtype = getattr(torch, Hardware.detect("auto", chosen).precision)
    size, times = 768 if chosen.type == "cpu" else 4096, []
    matrix = torch.ones(size, size, device=chosen, dtype=dtype)
    for _ in range(5):
        began = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        times.append(time.perf_counter() - began)
    # All the rest of a step is no faster in half precision, so about half of its gain is lost.
    return 2 * size**3 / min(times) / (1 if dtype == torch.float32 else 2)
