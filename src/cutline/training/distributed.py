"""The processes that train one run together. Without `torchrun`, the group is this one alone."""

import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from cutline.errors import CutlineError, cause_of, explained
from cutline.machine import process_count

# The others wait this long for one that is still encoding, or computing embeddings.
_PATIENCE = timedelta(hours=6)


@dataclass(frozen=True)
class Group:
    rank: int = 0
    size: int = 1
    local_rank: int = 0
    local_size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def gathered(self, own: object) -> list[Any]:
        """Every process's value, by rank, as JSON gives it back. It waits for all of them."""
        return [json.loads(it) for it in self._exchanged(json.dumps(own).encode())]

    def summed(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        totals = torch.tensor(numbers, dtype=torch.float64)
        distributed.all_reduce(totals)
        return totals.tolist()

    def from_leader(self, work: Callable[[], bytes | None]) -> bytes:
        """The leader does the work, and every process gets its result or its error."""
        result = b""
        try:
            result = (self.leads and work()) or b""
        except (CutlineError, OSError) as error:
            self.gathered(explained(error))
            raise
        if fault := self.gathered(None)[0]:
            raise CutlineError(fault)
        return self._exchanged(result)[0]

    def _exchanged(self, own: bytes) -> list[bytes]:
        """Torch's own exchange of objects would unpickle what came over the network."""
        if self.size == 1:
            return [own]
        sizes = self.summed(*(len(own) * (rank == self.rank) for rank in range(self.size)))
        contents = []
        for rank, size in enumerate(sizes):
            content = bytearray(own if rank == self.rank else int(size))
            if content:
                distributed.broadcast(torch.frombuffer(content, dtype=torch.uint8), src=rank)
            contents.append(bytes(content))
        return contents


@contextmanager
def joined(device: torch.device) -> Iterator[Group]:
    if process_count() == 1:
        yield Group()
        return
    local_rank, local_size = (
        int(os.environ.get(name, alone))
        for name, alone in (("LOCAL_RANK", 0), ("LOCAL_WORLD_SIZE", 1))
    )
    if has_gpus := device.type == "cuda":
        if device.index is not None and local_size > 1:
            raise CutlineError(f"--device {device}: each process needs its own GPU; say cuda")
        if local_size > (gpus := torch.cuda.device_count()):
            raise CutlineError(f"{local_size} processes need a GPU each, and there are {gpus}")
        torch.cuda.set_device(device.index or local_rank)
    if is_ours := not distributed.is_initialized():
        try:
            backend = "cpu:gloo,cuda:nccl" if has_gpus else "gloo"
            distributed.init_process_group(backend, timeout=_PATIENCE)
        except (ValueError, RuntimeError) as error:
            raise CutlineError(f"can't join the other processes: {cause_of(error)}") from error
    try:
        yield Group(distributed.get_rank(), distributed.get_world_size(), local_rank, local_size)
    except RuntimeError as error:
        if isinstance(error, distributed.DistError) or "gloo" in str(error).lower():
            raise CutlineError(
                "lost touch with another process of this run, whose own output says why; "
                "--resume continues"
            ) from error
        raise
    finally:
        if is_ours:
            distributed.destroy_process_group()
