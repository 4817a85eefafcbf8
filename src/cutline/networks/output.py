"""The layer that scores the symbols: one of its own, or the input embedding used again."""

import torch
from torch import Tensor, nn

from cutline.settings import DecoderSettings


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
