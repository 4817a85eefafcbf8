"""One update from one batch, which may be split over processes and over passes."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from cutline.recipe import Recipe
from cutline.training.data import Sample
from cutline.training.distributed import Group
from cutline.training.features import Features
from cutline.training.hardware import Hardware
from cutline.training.likelihood import Objective, Part, Share
from cutline.training.optimisers import Muon, optimisers_for

_SCALER = "loss-scale"
_ADAMS_STATE = {"step", "exp_avg", "exp_avg_sq"}


class Updater:
    """A stage's optimiser. Each stage starts with a new one."""

    def __init__(
        self,
        parameters: Mapping[str, nn.Parameter],
        objective: Objective,
        features: Features,
        recipe: Recipe,
        stage: str,
        hardware: Hardware,
        group: Group,
    ) -> None:
        self._parameters, self._objective, self._features = parameters, objective, features
        self._settings, self._hardware, self._group = recipe.train, hardware, group
        self._passes = recipe.stages()[stage].accumulate
        self._optimisers = optimisers_for(parameters, recipe, hardware)
        self._scaler = hardware.loss_scaler()
        self._run: nn.Module = _Parameters(parameters)
        if group.size > 1:
            # A class token's gradient sets this off, by the stride of an axis of length 1.
            warnings.filterwarnings("ignore", "Grad strides do not match bucket view strides")
            unused = recipe.decoder.is_imported  # Ours use all their parameters.
            self._run = DistributedDataParallel(self._run, find_unused_parameters=unused)

    def expect(self, batch: Sequence[Sample], position: Sequence[int]) -> None:
        """Begin to read what a later `update` with these will need."""
        for _, samples in self._own_passes(batch):
            self._features.read_ahead([it.key for it in samples], self._seed_at(position))

    def update(self, batch: Sequence[Sample], rate: float, position: Sequence[int]) -> float:
        """This process's share of the loss. It is no number if the update had to be left out."""
        passes, shares = self._own_passes(batch), []
        self._run.zero_grad()
        for number, samples in passes:
            is_last = number == passes[-1][0]
            waits = isinstance(self._run, DistributedDataParallel) and not is_last
            with self._run.no_sync() if waits else nullcontext():  # type: ignore[operator]
                loss, share = self._run(partial(self._pass, batch, number, samples, position))
                torch.autograd.backward(self._scaler.scale(loss))
            shares.append(share)

        for optimiser in self._optimisers:
            self._scaler.unscale_(optimiser)
        limit = self._settings.clip_norm or math.inf
        on_device = torch.nn.utils.clip_grad_norm_(self._parameters.values(), limit)
        norm, *fetched = _fetched([on_device, *shares])
        reported = sum(fetched)
        if not math.isfinite(norm):
            # In float16 an overflow is routine, and the scale is lowered. No optimiser may step:
            # clipping has spread the fault to gradients in which the scaler saw none.
            self._scaler.update()
            return reported if self._scaler.is_enabled() else math.nan
        for optimiser in self._optimisers:
            for own in optimiser.param_groups:
                own["lr"] = rate * own["pace"]
            self._scaler.step(optimiser)
        self._scaler.update()
        return reported

    def state(self) -> dict[str, Tensor]:
        tensors = {
            f"{key}/{part}": tensor
            for key, parameter in self._parameters.items()
            for optimiser in self._optimisers
            for part, tensor in optimiser.state.get(parameter, {}).items()
        }
        if scaler := self._scaler.state_dict():
            tensors[_SCALER] = torch.tensor([scaler["scale"], scaler["_growth_tracker"]])
        return tensors

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        stored: dict[int, dict[str, Tensor]] = {}
        for name, tensor in tensors.items():
            key, _, part = name.rpartition("/")
            if key in self._parameters:  # Fused Adam would write past a tensor that is too small.
                if tensor.shape != (() if part == "step" else self._parameters[key].shape):
                    raise ValueError(f"the optimiser's {name} doesn't fit its weights")
                stored.setdefault(id(self._parameters[key]), {})[part] = tensor
        for optimiser in self._optimisers:
            own = [id(it) for group in optimiser.param_groups for it in group["params"]]
            state = {number: stored[it] for number, it in enumerate(own) if it in stored}
            parts = {"momentum"} if isinstance(optimiser, Muon) else _ADAMS_STATE
            if any(it.keys() != parts for it in state.values()):
                raise ValueError("the optimiser's state is not whole")
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
        if _SCALER in tensors and self._scaler.is_enabled():
            scale, growth = tensors[_SCALER].tolist()
            resumed = {"scale": scale, "_growth_tracker": int(growth)}
            self._scaler.load_state_dict(self._scaler.state_dict() | resumed)

    def _own_passes(self, batch: Sequence[Sample]) -> list[tuple[int, Sequence[Sample]]]:
        """Each one's number among those of all the processes, and its samples."""
        rank, size = self._group.rank, self._group.size
        count = min(self._passes, -(-len(batch) // size)) * size
        # Every process must take part, so one that gets no picture takes one that doesn't count.
        return [(number, batch[number::count] or batch[:1]) for number in range(rank, count, size)]

    def _seed_at(self, position: Sequence[int]) -> list[int]:
        return [self._settings.seed, *position]

    def _pass(
        self,
        batch: Sequence[Sample],
        number: int,
        samples: Sequence[Sample],
        position: Sequence[int],
    ) -> tuple[Tensor, Share]:
        seed, weight = self._seed_at(position), float(number < len(batch))
        self._hardware.seed(_mixed([*seed, number]))
        features, embedding, on_host = self._features.to_learn_from(
            [it.key for it in samples], seed
        )
        part = Part(samples, features, embedding, batch, _mixed(seed), embedding_on_host=on_host)
        loss, share = self._objective(part)
        # The processes' gradients are averaged, and we want their sum.
        return loss * weight * self._group.size, share * weight


class _Parameters(nn.Module):
    """What DistributedDataParallel wraps: the parameters, and a call that it can watch."""

    def __init__(self, parameters: Mapping[str, nn.Parameter]) -> None:
        super().__init__()
        self.own = nn.ParameterList(parameters.values())

    def forward(self, compute: Callable[[], tuple[Tensor, Share]]) -> tuple[Tensor, Share]:
        return compute()


def _fetched(numbers: Sequence[Share]) -> list[float]:
    """In one copy, since the host waits for a GPU at each."""
    copied = iter(torch.stack([it for it in numbers if isinstance(it, Tensor)]).tolist())
    return [next(copied) if isinstance(it, Tensor) else it for it in numbers]


def _mixed(numbers: Sequence[int]) -> int:
    return int(np.random.SeedSequence(numbers).generate_state(1)[0])
