"""The empirical study's decoders: Show and Tell, and Show, Attend and Tell."""

from typing import Self

import torch
from torch import Tensor, nn

from cutline.networks.dropout import Dropout
from cutline.networks.fused.attention import FusedAttention
from cutline.networks.recurrent import Recurrent
from cutline.networks.stand_ins import with_fused, with_parts
from cutline.networks.unrolled import unrolled
from cutline.search.state import State
from cutline.settings import DecoderSettings

_EMBEDDING_RANGE = 0.1


class _StartedByProjection(Recurrent):
    def __init__(self, settings: DecoderSettings, symbols: int, pooled: int, context: int) -> None:
        super().__init__(settings, symbols, context)
        self.first_hidden = nn.Linear(pooled, settings.hidden)
        self.first_memory = nn.Linear(pooled, settings.hidden)
        nn.init.uniform_(self.embed.weight, -_EMBEDDING_RANGE, _EMBEDDING_RANGE)

    def _first(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        return self.first_hidden(pooled)[:, None], self.first_memory(pooled)[:, None]

    def _state_names(self, state: State) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return ("keys", "values")[: len(state.image)], ("hidden", "memory")


class ShowTell(_StartedByProjection):
    """The image's embedding starts the LSTM, and nothing else of the image reaches it."""

    def __init__(
        self, settings: DecoderSettings, symbols: int, channels: int, embedding: int
    ) -> None:
        super().__init__(settings, symbols, pooled=embedding, context=0)

    def start(self, features: Tensor, embedding: Tensor) -> State:
        return State((), self._first(embedding))

    def _advance(self, state: State, embedded: Tensor) -> tuple[None, State]:
        return None, State((), self._cell(embedded, *state.hypothesis))


class ShowAttendTell(_StartedByProjection):
    """Soft attention, with one head and a gate, from the hidden state before the step."""

    def __init__(
        self, settings: DecoderSettings, symbols: int, channels: int, embedding: int
    ) -> None:
        super().__init__(settings, symbols, pooled=channels, context=channels)
        # One bias serves both projections, and a bias on the score wouldn't change the softmax.
        self.key = nn.Linear(channels, settings.attention)
        self.query = nn.Linear(settings.hidden, settings.attention, bias=False)
        self.score = nn.Linear(settings.attention, 1, bias=False)
        self.context_gate = nn.Linear(settings.hidden, channels)
        self.attention_dropout = Dropout(settings.attention_dropout)

    def start(self, features: Tensor, embedding: Tensor) -> State:
        return State((self.key(features), features), self._first(features.mean(dim=1)))

    def _advance(self, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        hidden, memory = state.hypothesis
        weights = torch.softmax(self._scores(state.image, self.query(hidden)), -1)  # (B, N, 1, L)
        mean = self._context(state.image, self.attention_dropout(weights))
        inputs = torch.cat([embedded, torch.sigmoid(self.context_gate(hidden)) * mean], dim=-1)
        return weights, State(state.image, self._cell(inputs, hidden, memory))

    def _scores(self, image: tuple[Tensor, ...], query: Tensor) -> Tensor:
        mixed = torch.relu(image[0][:, None] + query[:, :, None])  # (B, N, L, k)
        scores: Tensor = self.score(mixed).mT
        return scores

    def _context(self, image: tuple[Tensor, ...], weights: Tensor) -> Tensor:
        return weights[:, :, 0] @ image[1]

    def _sped_up(
        self, image: tuple[Tensor, ...], images: Tensor
    ) -> tuple[Self, tuple[Tensor, ...]]:
        stepped = ("gates", "query", "context_gate")
        fast = with_parts(self, **{name: unrolled(getattr(self, name)) for name in stepped})
        fused = FusedAttention.where_possible(image[0], image[1], images, self.score.weight[0])
        return (with_fused(fast, fused), ()) if fused else (fast, image)
