"""The device and the precision that this machine trains fastest in."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from cutline.errors import RecipeError
from cutline.machine import usable_cores
from cutline.networks.torch_engine import device_named

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc")


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: str

    @classmethod
    def detect(cls, precision: str, device: torch.device) -> "Hardware":
        if device.type == "cuda":
            with torch.cuda.device(device):
                fast = torch.cuda.is_bf16_supported(including_emulation=False)
            if precision == "bfloat16" and not fast:
                raise RecipeError("train.precision: this GPU has no bfloat16")
        else:
            fast = device.type == "cpu" and _cpu_has_bfloat16()
        fastest = "bfloat16" if fast else "float32"
        return cls(device, fastest if precision == "auto" else precision)

    def autocast(self) -> torch.autocast:
        half = torch.float16 if self.precision == "float16" else torch.bfloat16
        return torch.autocast(self.device.type, half, enabled=self.precision != "float32")

    def loss_scaler(self) -> torch.amp.GradScaler:
        """float16's small gradients would round to zero; the other types' don't."""
        return torch.amp.GradScaler(self.device.type, enabled=self.precision == "float16")

    def __str__(self) -> str:
        return f"{self.device.type}, {self.precision}"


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


def _cpu_has_bfloat16() -> bool:
    # Torch also offers bfloat16 where it must emulate it, which is slower than float32.
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return bool(probe and probe())
