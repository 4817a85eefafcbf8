"""A linear layer that a recurrent network applies at every step, made fast to train.

Autograd would compute a whole weight gradient at each step, from a few rows, and add them all up.
Here the steps only note their inputs and gradients, and one large product follows the last.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

Layer = Callable[[Tensor], Tensor]
_Notes = list[tuple[Tensor, Tensor]]
_USUAL_ROWS = 64


def unrolled(linear: nn.Linear) -> Layer:
    """Equal to `linear`, in value and gradient, for one pass over one batch."""
    weight: Tensor = linear.weight
    if torch.is_autocast_enabled(device := weight.device.type):
        weight = weight.to(torch.get_autocast_dtype(device))
    notes: _Notes = []
    # Every step depends on this, so autograd reaches it only after all of them.
    gate = _AfterAllSteps.apply(weight, notes)
    constant = weight.detach()
    multiply = _multiplier(constant)

    def layer(inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2).to(constant.dtype)
        product = _OneStep.apply(rows, gate, multiply, constant, notes)
        outputs: Tensor = product.unflatten(0, inputs.shape[:-1])
        return outputs if linear.bias is None else outputs + linear.bias

    return layer


def _multiplier(weight: Tensor) -> Layer:
    """A CPU library rearranges the weight for every product; oneDNN can be told to do so once."""
    if weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        with suppress(AttributeError, RuntimeError):  # These serve torch's compiler, and may go.
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
            product = torch.ops.mkldnn._linear_pointwise
            return lambda rows: product(rows.contiguous(), packed, None, "none", [], "")
    return lambda rows: rows @ weight.T


class _AfterAllSteps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, notes: _Notes) -> Tensor:
        ctx.notes = notes
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, None]:
        inputs, gradients = (torch.cat(part) for part in zip(*ctx.notes, strict=True))
        ctx.notes.clear()
        return gradients.T @ inputs, None


class _OneStep(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, gate: Tensor, multiply: Layer, weight: Tensor, notes: _Notes
    ) -> Tensor:
        ctx.save_for_backward(rows, weight)
        ctx.notes = notes
        return multiply(rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (rows, weight) = gradients, ctx.saved_tensors
        ctx.notes.append((rows.detach(), gradient))
        return gradient @ weight, gradient.new_zeros(()), None, None, None
