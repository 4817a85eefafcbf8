"""Adam and Muon, which parameters each takes, and the learning rate's schedule."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from cutline.model.manifest import EpochRecord
from cutline.recipe import Recipe, StageSettings
from cutline.training.hardware import Hardware

ENCODER_PREFIX = "encoder:"
"""Marks the encoder's among the names of a stage's parameters."""

# Their rows are symbols, of which a batch sees few.
_BY_SYMBOL = ("embed.weight", "output.weight")

_MOMENTUM = 0.95
# Five rounds of this odd polynomial take every singular value to about 1.
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.7750, 2.0315
# Adam's updates have about this root mean square, so that one learning rate serves both.
_SIZE = 0.2


def optimisers_for(
    parameters: Mapping[str, nn.Parameter], recipe: Recipe, hardware: Hardware
) -> list[torch.optim.Optimizer]:
    """A group's `pace` is its share of the stage's learning rate."""
    settings, tuning = recipe.train, recipe.fine_tune
    encoder, matrices, others = [], [], []
    for key, parameter in parameters.items():
        if key.startswith(ENCODER_PREFIX):
            encoder.append(parameter)
        elif settings.optimiser == "muon" and parameter.ndim == 2 and key not in _BY_SYMBOL:
            matrices.append(parameter)
        else:
            others.append(parameter)
    slower = tuning.encoder_learning_rate / tuning.learning_rate
    paces = ((others, 1.0), (encoder, slower))
    groups = [{"params": own, "pace": pace} for own, pace in paces if own]
    optimisers: list[torch.optim.Optimizer] = []
    if groups:
        # Adam adds weight_decay · θ to the gradient, and the gradient of λ‖θ‖² is 2λθ.
        adam = torch.optim.Adam(
            groups, eps=settings.adam_epsilon, weight_decay=2 * settings.l2, fused=True
        )
        optimisers.append(adam)
    if matrices:
        dtype = torch.bfloat16 if hardware.precision == "bfloat16" else torch.float32
        optimisers.append(Muon(matrices, settings.weight_decay, dtype))
    return optimisers


class Muon(torch.optim.Optimizer):
    """Momentum, with each matrix's update made orthogonal (Jordan et al. 2024).

    Torch's own always works in bfloat16, which a CPU that lacks it emulates many times slower.
    """

    def __init__(self, matrices: Iterable[nn.Parameter], decay: float, dtype: torch.dtype) -> None:
        super().__init__(matrices, {"lr": 0.0, "pace": 1.0})
        self._decay, self._dtype = decay, dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        for matrix in (it for it in group["params"] if it.grad is not None):
            if not (state := self.state[matrix]):
                state["momentum"] = torch.zeros_like(matrix)
            momentum = state["momentum"].lerp_(matrix.grad, 1 - _MOMENTUM)
            update = _orthogonal(matrix.grad.lerp(momentum, _MOMENTUM), self._dtype)
            matrix.mul_(1 - group["lr"] * self._decay)
            matrix.sub_(update, alpha=group["lr"] * _SIZE * max(matrix.shape) ** 0.5)


def _orthogonal(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    is_tall = len(matrix) > matrix.shape[1]
    matrix = (matrix / matrix.norm().clamp(min=1e-12)).to(dtype)
    wide = matrix.T if is_tall else matrix
    for _ in range(_ROUNDS):
        gram = wide @ wide.T
        higher = torch.addmm(gram, gram, gram, beta=_CUBIC, alpha=_QUINTIC)
        wide = torch.addmm(wide, higher, wide, beta=_LINEAR)
    return wide.T if is_tall else wide


def learning_rate(stage: StageSettings, epochs_done: float) -> float:
    first = stage.learning_rate
    last = min(stage.final_learning_rate, first)
    progress = epochs_done / stage.epochs
    if stage.schedule == "constant":
        rate = first
    elif stage.schedule == "halving":
        rate = max(first * 0.5 ** (epochs_done // stage.halve_every), last)
    else:
        rate = last + (first - last) * (1 + math.cos(math.pi * progress)) / 2
    return rate * min(1.0, progress / stage.warmup) if stage.warmup else rate


def epochs_of(stage: str, epochs: Sequence[EpochRecord]) -> list[EpochRecord]:
    return [epoch for epoch in epochs if epoch.stage == stage]


def best_of(epochs: Sequence[EpochRecord], recipe: Recipe) -> EpochRecord:
    """A tie, or no validation at all, goes to the later epoch."""
    return max(reversed(epochs), key=lambda it: it.scores.get(recipe.train.keep_by, 0))


def next_stage(recipe: Recipe, epochs: Sequence[EpochRecord]) -> str | None:
    """The stage that the next epoch belongs to; None if the run is finished."""
    for name, stage in recipe.stages().items():
        own = epochs_of(name, epochs)
        scores = [it.scores[recipe.train.keep_by] for it in own if it.scores]
        stalled = scores and 0 < stage.patience < len(scores) - scores.index(max(scores))
        if len(own) < stage.epochs and not stalled:
            return name
    return None
