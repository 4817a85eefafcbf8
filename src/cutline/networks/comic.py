"""COMIC's decoder (Tan, Chan and Chuah 2019), with the numbers of the paper's equations.

(2)   h_-1     = W_I tanh(LN(I_embed))
(3)   p_t      = softmax(E_o h_t)
(4)   h_t, m_t = LSTM(x_t, h_t-1, m_t-1)
(5)   x_t      = [E_w S_t-1, c_t]
(6)   c_t      = Σ_j α_tj f_j
(7)   α_tj     = softmax_j(MLP(f_j, h_t-1) / ε)
(8)   MLP      = W_M2 tanh(LN(W_M0 f_j + W_M1 h_t-1))
(9)   c_t      = Σ_j α_tj W_f f_j                       with an untied projection
(10)  c_t      = Σ_j α_tj W_M0 f_j                      with the tied one

The radix code is in `text/radix.py`, and equation 11, the loss, in `training/likelihood.py`.
"""

import torch
from torch import Tensor, nn

from cutline.networks.decoder import Captions, Decoder
from cutline.networks.fast.lstm_passes import comic_pass
from cutline.networks.layers import Dropout, Rescaling, lstm, output_layer
from cutline.recipe import DecoderSettings
from cutline.search import State

_FIRST_TEMPERATURE = 5.0
_IMAGE_DEVIATION = 0.4


class Comic(Decoder):
    """One LSTM layer that reads the image through multi-head additive attention."""

    forget_bias = 1.0

    def __init__(
        self, settings: DecoderSettings, symbols: int, channels: int, embedding: int
    ) -> None:
        super().__init__()
        attention = AdditiveAttention(settings, channels)
        n, m, q = settings.hidden, settings.embedding, attention.context_size
        self.embed = nn.Embedding(symbols, m)  # E_w
        self.gates = nn.Linear(m + q + n, 4 * n)  # One bias, where torch's LSTM has two.
        self.output = output_layer(settings, self.embed)  # E_o
        self.dropout = Dropout(settings.dropout)
        self.attention, self.units = attention, n
        self.image_norm = nn.LayerNorm(embedding) if settings.start == "hidden" else None
        self.image = nn.Linear(embedding, n if self.image_norm else m + q, bias=False)  # W_I
        self.rescale_features, self.rescale_embedding = Rescaling(channels), Rescaling(embedding)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.xavier_uniform_(module.weight)
        for name, parameter in self.named_parameters():
            if name in ("gates.bias", "output.bias"):
                nn.init.zeros_(parameter)

    def balance_inputs(self, features: Tensor, embedding: Tensor) -> None:
        """Before training, from a few pictures: let the symbols outweigh the image in the LSTM.

        Xavier's embeddings are some thirty times smaller than a vision transformer's features.
        """
        self.rescale_features.fit(features, _IMAGE_DEVIATION)
        self.rescale_embedding.fit(embedding, _IMAGE_DEVIATION)
        if isinstance(self.output, nn.Linear):  # A shared one must stay small, as it scores too.
            nn.init.normal_(self.embed.weight)

    def start(self, features: Tensor, embedding: Tensor) -> State:
        features, embedding = self.rescale_features(features), self.rescale_embedding(embedding)
        zeros = embedding.new_zeros(embedding.shape[0], 1, self.units)
        if self.image_norm is not None:  # Equation 2
            hidden, memory = self.image(torch.tanh(self.image_norm(embedding)))[:, None], zeros
        else:  # The authors' v2: the image is the first input.
            hidden, memory = self._cell(self.image(embedding)[:, None], zeros, zeros)
        context = embedding.new_zeros(embedding.shape[0], 1, self.attention.context_size)
        return State(self.attention.prepare(features), (hidden, memory, context))

    def step(self, state: State, symbols: Tensor) -> tuple[Tensor, Tensor | None, State]:
        hidden, memory, context = state.hypothesis
        inputs = torch.cat([self.embed(symbols), context], dim=-1)  # Equation 5
        hidden, memory = self._cell(inputs, hidden, memory)  # Equation 4
        context, weights = self.attention(state.image, hidden)  # Equations 6 to 10
        scores = torch.log_softmax(self.output(self.dropout(hidden)), dim=-1)  # Equation 3
        return scores, weights, State(state.image, (hidden, memory, context))

    def forward(
        self, features: Tensor, embedding: Tensor, captions: Captions
    ) -> tuple[Tensor, Tensor | None]:
        return comic_pass(self, self.start(features, embedding), captions)

    def _cell(self, inputs: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        return lstm(self.gates, self.dropout(inputs), hidden, memory, self.forget_bias)

    def _state_names(self, state: State) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return ("keys", "values")[: len(state.image)], ("hidden", "memory", "context")

    def _counted_parameters(self) -> int:
        """The paper counts the image embedding's layer norm with the encoder."""
        norm = 2 * self.image.in_features if self.image_norm else 0
        return super()._counted_parameters() - norm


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
        scores = self.scores(prepared, self.query(hidden))
        weights = torch.softmax(scores / self.temperature, dim=-1)  # Equation 7
        return self.context(prepared, self.dropout(weights)), weights

    def scores(self, prepared: tuple[Tensor, ...], query: Tensor) -> Tensor:
        """Equation 8, with each head summing its own slice of the channels."""
        mixed = torch.tanh(self.norm(prepared[0][:, None] + query[:, :, None]))  # (B, N, L, k)
        return (mixed @ (self.score * self.key_heads).T).mT

    def context(self, prepared: tuple[Tensor, ...], weights: Tensor) -> Tensor:
        """Equation 6: each head's mean of the values, of which it keeps its own slice."""
        means = weights.flatten(1, 2) @ prepared[-1]  # (B, N·g, q)
        by_head = torch.unflatten(means, 1, (-1, len(self.value_heads)))
        return (by_head * self.value_heads).sum(dim=2)


def _slices(heads: int, channels: int) -> Tensor:
    """(g, channels): 1 where a channel is in a head's slice."""
    return torch.eye(heads).repeat_interleave(channels // heads, dim=1)
