"""The input embedding, used again to score the symbols."""

import torch
from torch import Tensor, nn


class SharedOutput(nn.Module):
    def __init__(self, hidden: int, embedding: int, symbols: int) -> None:
        super().__init__()
        self.fit = nn.Linear(hidden, embedding, bias=False) if hidden != embedding else None
        self.bias = nn.Parameter(torch.zeros(symbols))

    def forward(self, hidden: Tensor, embeddings: Tensor) -> Tensor:
        fitted = hidden if self.fit is None else self.fit(hidden)
        return nn.functional.linear(fitted, embeddings, self.bias)
