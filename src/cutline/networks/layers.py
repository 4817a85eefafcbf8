"""Small layers that several networks share."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from cutline.recipe import DecoderSettings

_LEVELS = 2**16
_LARGEST_GAIN = 1e4


class Dropout(nn.Dropout):
    """It draws 16 bits for each unit, four at a time, so its rate is rounded to 1 in 65,536."""

    def forward(self, inputs: Tensor) -> Tensor:
        if not (self.training and self.p and inputs.is_cpu):
            return super().forward(inputs)
        dropped = min(round(self.p * _LEVELS), _LEVELS - 1)
        draws = torch.empty(-(-inputs.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: inputs.numel()] >= dropped - _LEVELS // 2
        return inputs * (kept.view(inputs.shape).to(inputs.dtype) * (_LEVELS / (_LEVELS - dropped)))


class _Shared(nn.Module):
    def __init__(self, embed: nn.Embedding, hidden: int) -> None:
        super().__init__()
        symbols, embedding = embed.weight.shape
        self.fit = nn.Linear(hidden, embedding, bias=False) if hidden != embedding else None
        self.bias = nn.Parameter(torch.zeros(symbols))
        self._embed = (embed,)  # In a tuple, so that its weights aren't stored twice.

    def forward(self, hidden: Tensor) -> Tensor:
        fitted = hidden if self.fit is None else self.fit(hidden)
        return nn.functional.linear(fitted, self._embed[0].weight, self.bias)


def output_layer(settings: DecoderSettings, embed: nn.Embedding) -> nn.Module:
    if settings.share_embeddings:
        return _Shared(embed, settings.hidden)
    return nn.Linear(settings.hidden, embed.num_embeddings)


class Rescaling(nn.Module):
    """A shift and a gain that are measured, not learned. Until `fit`, it changes nothing."""

    mean: Tensor
    gain: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("gain", torch.ones(1))
        self.register_load_state_dict_pre_hook(_keep_own_if_not_stored)  # type: ignore[no-untyped-call]

    def forward(self, inputs: Tensor) -> Tensor:
        return (inputs - self.mean) * self.gain

    def fit(self, examples: Tensor, deviation: float) -> None:
        """Rounded as a model folder holds them."""
        rows = examples.flatten(0, -2).float()
        spread = (rows - rows.mean(dim=0)).square().mean().sqrt()
        if spread > 1e-3 * rows.abs().mean():  # Pictures that are all alike tell nothing.
            self.mean.copy_(rows.mean(dim=0).half())
            self.gain.copy_((deviation / spread).clamp(max=_LARGEST_GAIN).half())


def _keep_own_if_not_stored(own: nn.Module, stored: dict[str, Tensor], at: str, *_: Any) -> None:
    """Models of formats 1 to 4 have none."""
    for key, tensor in own.state_dict().items():
        stored.setdefault(at + key, tensor)


class GridPool(nn.Module):
    """(B, source², r) → (B, target², r). Each cell is the mean of the area that it covers."""

    matrix: Tensor

    def __init__(self, source: int, target: int) -> None:
        super().__init__()
        self.is_identity = source == target
        # Cut the side into source × target slivers, so that both kinds of cell hold whole ones.
        slivers = torch.eye(source).repeat_interleave(target, dim=0)
        along_side = slivers.view(target, source, source).mean(dim=1)
        self.register_buffer("matrix", torch.kron(along_side, along_side), persistent=False)

    def forward(self, features: Tensor) -> Tensor:
        return features if self.is_identity else self.matrix @ features


def lstm(
    gates: Callable[[Tensor], Tensor],
    inputs: Tensor,
    hidden: Tensor,
    memory: Tensor,
    forget_bias: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """One step of the usual cell, whose four gates are one linear layer."""
    write, candidate, forget, read = gates(torch.cat([inputs, hidden], -1)).chunk(4, -1)
    kept = torch.sigmoid(forget + forget_bias) * memory
    memory = kept + torch.sigmoid(write) * torch.tanh(candidate)
    return torch.sigmoid(read) * torch.tanh(memory), memory
