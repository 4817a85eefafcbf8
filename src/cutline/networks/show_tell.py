"""The empirical study's decoders: Show and Tell, and Show, Attend and Tell.

h_0, m_0 = W_h v, W_m v                             v is the pooled image
e_tj     = w · ReLU(W_f f_j + W_a h_t-1)
α_t      = softmax(e_t)
c_t      = sigmoid(W_β h_t-1) Σ_j α_tj f_j          Show and Tell has no c_t
h_t, m_t = LSTM([E_w S_t-1, c_t], h_t-1, m_t-1)
p_t      = softmax(E_o h_t)
"""

import torch
from torch import Tensor, nn

from cutline.networks.decoder import Captions, Decoder
from cutline.networks.fast.lstm_passes import show_attend_tell_pass, show_tell_pass
from cutline.networks.layers import Dropout, lstm, output_layer
from cutline.recipe import DecoderSettings
from cutline.search import State

_EMBEDDING_RANGE = 0.1


class _Lstm(Decoder):
    def __init__(self, settings: DecoderSettings, symbols: int, pooled: int, context: int) -> None:
        super().__init__()
        n, m = settings.hidden, settings.embedding
        self.embed = nn.Embedding(symbols, m)  # E_w
        self.gates = nn.Linear(m + context + n, 4 * n)
        self.output = output_layer(settings, self.embed)  # E_o
        self.dropout = Dropout(settings.dropout)
        self.first_hidden = nn.Linear(pooled, n)  # W_h
        self.first_memory = nn.Linear(pooled, n)  # W_m
        nn.init.uniform_(self.embed.weight, -_EMBEDDING_RANGE, _EMBEDDING_RANGE)

    def _first(self, pooled: Tensor) -> tuple[Tensor, Tensor]:
        return self.first_hidden(pooled)[:, None], self.first_memory(pooled)[:, None]

    def _next_symbol(self, hidden: Tensor) -> Tensor:
        return torch.log_softmax(self.output(self.dropout(hidden)), dim=-1)

    def _state_names(self, state: State) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return ("keys", "values")[: len(state.image)], ("hidden", "memory")


class ShowTell(_Lstm):
    """The image's embedding starts the LSTM, and nothing else of the image reaches it."""

    def __init__(
        self, settings: DecoderSettings, symbols: int, channels: int, embedding: int
    ) -> None:
        super().__init__(settings, symbols, pooled=embedding, context=0)

    def start(self, features: Tensor, embedding: Tensor) -> State:
        return State((), self._first(embedding))

    def step(self, state: State, symbols: Tensor) -> tuple[Tensor, Tensor | None, State]:
        hidden, memory = lstm(self.gates, self.embed(symbols), *state.hypothesis)
        return self._next_symbol(hidden), None, State((), (hidden, memory))

    def forward(
        self, features: Tensor, embedding: Tensor, captions: Captions
    ) -> tuple[Tensor, Tensor | None]:
        return show_tell_pass(self, self.start(features, embedding), captions)


class ShowAttendTell(_Lstm):
    """Soft attention, with one head and a gate, from the hidden state before the step."""

    def __init__(
        self, settings: DecoderSettings, symbols: int, channels: int, embedding: int
    ) -> None:
        super().__init__(settings, symbols, pooled=channels, context=channels)
        # One bias serves both projections, and a bias on the score wouldn't change the softmax.
        self.key = nn.Linear(channels, settings.attention)  # W_f
        self.query = nn.Linear(settings.hidden, settings.attention, bias=False)  # W_a
        self.score = nn.Linear(settings.attention, 1, bias=False)  # w
        self.context_gate = nn.Linear(settings.hidden, channels)  # W_β
        self.attention_dropout = Dropout(settings.attention_dropout)

    def start(self, features: Tensor, embedding: Tensor) -> State:
        return State((self.key(features), features), self._first(features.mean(dim=1)))

    def step(self, state: State, symbols: Tensor) -> tuple[Tensor, Tensor | None, State]:
        (keys, values), (hidden, memory) = state
        weights = torch.softmax(self.scores(keys, self.query(hidden)), -1)  # (B, N, 1, L)
        mean = self.attention_dropout(weights)[:, :, 0] @ values
        context = torch.sigmoid(self.context_gate(hidden)) * mean
        inputs = torch.cat([self.embed(symbols), context], dim=-1)
        hidden, memory = lstm(self.gates, inputs, hidden, memory)
        return self._next_symbol(hidden), weights, State(state.image, (hidden, memory))

    def scores(self, keys: Tensor, query: Tensor) -> Tensor:
        mixed = torch.relu(keys[:, None] + query[:, :, None])  # (B, N, L, k)
        scores: Tensor = self.score(mixed).mT
        return scores

    def forward(
        self, features: Tensor, embedding: Tensor, captions: Captions
    ) -> tuple[Tensor, Tensor | None]:
        return show_attend_tell_pass(self, self.start(features, embedding), captions)
