"""The processes that train one run together. Without `torchrun`, the group is this one alone."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed

from cutline.errors import CutlineError, cause_of
from cutline.training.launch import process_count

T = TypeVar("T")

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

    def gathered(self, own: T) -> list[T]:
        """Every process's value, by rank. It also waits for all of them."""
        if self.size == 1:
            return [own]
        values: list[Any] = [None] * self.size
        distributed.all_gather_object(values, own)
        return values

    def summed(self, *numbers: float) -> list[float]:
        if self.size == 1:
            return list(numbers)
        totals = torch.tensor(numbers, dtype=torch.float64)
        distributed.all_reduce(totals)
        return totals.tolist()

    def from_leader(self, work: Callable[[], T]) -> T:
        """The leader does the work, and every process gets its result or its error."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        if self.leads:
            try:
                outcome = [work()]
            except (CutlineError, OSError) as error:
                outcome = [error]
        distributed.broadcast_object_list(outcome, src=0)
        if isinstance(outcome[0], CutlineError | OSError):
            raise outcome[0]
        result: T = outcome[0]
        return result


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
    finally:
        if is_ours:
            distributed.destroy_process_group()
