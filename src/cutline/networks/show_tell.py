"""The empirical study's decoders: Show and Tell, and Show, Attend and Tell."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cutline.networks.dropout import Dropout
from cutline.networks.fused.attention import FusedAttention
from cutline.networks.recurrent import Recurrent
from cutline.networks.unrolled import Layer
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

    def _stepped_layers(self) -> list[nn.Linear]:
        return [self.gates]

    def _advance(
        self, state: State, embedded: Tensor, layers: Sequence[Layer], fused: FusedAttention | None
    ) -> tuple[None, State]:
        (hidden, memory), (gates,) = state.hypothesis, layers
        return None, State((), self._cell(embedded, hidden, memory, gates))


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

    def _fused(self, image: tuple[Tensor, ...], images: Tensor) -> FusedAttention | None:
        return FusedAttention.where_possible(image[0], image[1], images, self.score.weight[0])

    def _stepped_layers(self) -> list[nn.Linear]:
        return [self.gates, self.query, self.context_gate]

    def _advance(
        self, state: State, embedded: Tensor, layers: Sequence[Layer], fused: FusedAttention | None
    ) -> tuple[Tensor, State]:
        (hidden, memory), (gates, query, gate) = state.hypothesis, layers
        scores = fused.scores(query(hidden)) if fused else self._scores(state, query(hidden))
        weights = torch.softmax(scores, dim=-1)  # (B, N, 1, L)
        kept = self.attention_dropout(weights)
        mean = fused.context(kept) if fused else kept[:, :, 0] @ state.image[1]
        inputs = torch.cat([embedded, torch.sigmoid(gate(hidden)) * mean], dim=-1)
        return weights, State(state.image, self._cell(inputs, hidden, memory, gates))

    def _scores(self, state: State, query: Tensor) -> Tensor:
        mixed = torch.relu(state.image[0][:, None] + query[:, :, None])  # (B, N, L, k)
        scores: Tensor = self.score(mixed).mT
        return scores
