"""COMIC's decoder: one LSTM layer that reads the image through attention.

(2)  h_-1     = W_I tanh(LN(I_embed))
(3)  p_t      = softmax(E_o h_t)                  `Recurrent.step`
(4)  h_t, m_t = LSTM(x_t, h_t-1, m_t-1)           `Recurrent._cell`
(5)  x_t      = [E_w S_t-1, c_t]                  c_t: `AdditiveAttention`, (6) to (10)
"""

from typing import Self

import torch
from torch import Tensor, nn

from cutline.networks.attention import AdditiveAttention
from cutline.networks.recurrent import Recurrent
from cutline.networks.stand_ins import fast_attention, with_parts
from cutline.networks.unrolled import unrolled
from cutline.search.state import State
from cutline.settings import DecoderSettings


class Comic(Recurrent):
    forget_bias = 1.0

    def __init__(
        self, settings: DecoderSettings, symbols: int, channels: int, embedding: int
    ) -> None:
        attention = AdditiveAttention(settings, channels)
        n, m, q = settings.hidden, settings.embedding, attention.context_size
        super().__init__(settings, symbols, context=q)
        self.attention, self.units = attention, n
        self.image_norm = nn.LayerNorm(embedding) if settings.start == "hidden" else None
        self.image = nn.Linear(embedding, n if self.image_norm else m + q, bias=False)  # W_I
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.xavier_uniform_(module.weight)
        for name, parameter in self.named_parameters():
            if name in ("gates.bias", "output.bias"):
                nn.init.zeros_(parameter)

    def start(self, features: Tensor, embedding: Tensor) -> State:
        zeros = embedding.new_zeros(embedding.shape[0], 1, self.units)
        if self.image_norm is not None:  # Equation 2
            hidden, memory = self.image(torch.tanh(self.image_norm(embedding)))[:, None], zeros
        else:  # The authors' v2: the image is the first input.
            hidden, memory = self._cell(self.dropout(self.image(embedding)[:, None]), zeros, zeros)
        context = embedding.new_zeros(embedding.shape[0], 1, self.attention.context_size)
        return State(self.attention.prepare(features), (hidden, memory, context))

    def _advance(self, state: State, embedded: Tensor) -> tuple[Tensor, State]:
        hidden, memory, context = state.hypothesis
        inputs = self.dropout(torch.cat([embedded, context], dim=-1))  # Equation 5
        hidden, memory = self._cell(inputs, hidden, memory)  # Equation 4
        context, weights = self.attention(state.image, hidden)  # Equations 6 to 10
        return weights, State(state.image, (hidden, memory, context))

    def _sped_up(
        self, image: tuple[Tensor, ...], images: Tensor
    ) -> tuple[Self, tuple[Tensor, ...]]:
        attention, image = fast_attention(self.attention, image, images)
        return with_parts(self, gates=unrolled(self.gates), attention=attention), image

    def _state_names(self, state: State) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return ("keys", "values")[: len(state.image)], ("hidden", "memory", "context")

    def _counted_parameters(self) -> int:
        """The paper counts the image embedding's layer norm with the encoder."""
        norm = 2 * self.image.in_features if self.image_norm else 0
        return super()._counted_parameters() - norm
