"""COMIC's multi-head additive attention: equations 6 to 10 of the paper."""

import torch
from torch import Tensor, nn

from cutline.networks.dropout import Dropout
from cutline.settings import DecoderSettings

_FIRST_TEMPERATURE = 5.0


class AdditiveAttention(nn.Module):
    key_heads: Tensor
    value_heads: Tensor

    def __init__(self, settings: DecoderSettings, channels: int) -> None:
        super().__init__()
        k, g = settings.attention, settings.heads
        self.projection = settings.projection
        self.context_size = channels if self.projection == "none" else k
        self.key = nn.Linear(channels, k, bias=False)  # W_M0
        self.query = nn.Linear(settings.hidden, k, bias=False)  # W_M1
        self.norm = nn.LayerNorm(k)
        self.score = nn.Parameter(nn.init.xavier_uniform_(torch.empty(1, k))[0])  # W_M2
        self.temperature = nn.Parameter(torch.tensor([_FIRST_TEMPERATURE]))  # ε
        if self.projection == "untied":
            self.value = nn.Linear(channels, k, bias=False)  # W_f
        self.dropout = Dropout(settings.attention_dropout)
        # Which channels are whose. Masks turn the heads' slices into plain matrix products.
        self.register_buffer("key_heads", _slices(g, k), persistent=False)
        self.register_buffer("value_heads", _slices(g, self.context_size), persistent=False)

    def prepare(self, features: Tensor) -> tuple[Tensor, ...]:
        """What depends on the image alone: keys (B, L, k), then values (B, L, q) unless tied."""
        keys = self.key(features)
        if self.projection == "tied":  # Equation 10
            return (keys,)
        if self.projection == "untied":  # Equation 9
            return keys, self.value(features)
        return keys, features  # Equation 6

    def forward(self, prepared: tuple[Tensor, ...], hidden: Tensor) -> tuple[Tensor, Tensor]:
        """(B, N, n) → the context (B, N, q) and the weights (B, N, g, L)."""
        scores = self._scores(prepared, self.query(hidden))
        weights = torch.softmax(scores / self.temperature, dim=-1)  # Equation 7
        return self._context(prepared, self.dropout(weights)), weights

    def _scores(self, prepared: tuple[Tensor, ...], query: Tensor) -> Tensor:
        """Equation 8, with each head summing its own slice of the channels."""
        mixed = torch.tanh(self.norm(prepared[0][:, None] + query[:, :, None]))  # (B, N, L, k)
        return (mixed @ (self.score * self.key_heads).T).mT

    def _context(self, prepared: tuple[Tensor, ...], weights: Tensor) -> Tensor:
        """Equation 6: each head's mean of the values, of which it keeps its own slice."""
        means = weights.flatten(1, 2) @ prepared[-1]  # (B, N·g, q)
        by_head = torch.unflatten(means, 1, (-1, len(self.value_heads)))
        return (by_head * self.value_heads).sum(dim=2)


def _slices(heads: int, channels: int) -> Tensor:
    """(g, channels): 1 where a channel is in a head's slice."""
    return torch.eye(heads).repeat_interleave(channels // heads, dim=1)
