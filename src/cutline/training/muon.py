"""Muon: momentum, with each matrix's update made orthogonal (Jordan et al. 2024).

Torch's own always works in bfloat16, which a CPU that lacks it emulates many times slower.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

_MOMENTUM = 0.95
# Five rounds of this odd polynomial take every singular value to about 1.
_ROUNDS, _LINEAR, _CUBIC, _QUINTIC = 5, 3.4445, -4.7750, 2.0315
# Adam's updates have about this root mean square, so that one learning rate serves both.
_SIZE = 0.2


class Muon(torch.optim.Optimizer):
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
