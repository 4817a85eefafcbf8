"""COMIC's decoder: one LSTM layer that reads the image through attention (equations 2 to 5)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cutline.networks.attention import AdditiveAttention
from cutline.networks.fused.attention import FusedAttention
from cutline.networks.recurrent import Recurrent
from cutline.networks.unrolled import Layer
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
        nn.init.zeros_(self.gates.bias)
        nn.init.zeros_(self.output.bias)

    def start(self, features: Tensor, embedding: Tensor) -> State:
        zeros = embedding.new_zeros(embedding.shape[0], 1, self.units)
        if self.image_norm is not None:  # Equation 2
            hidden, memory = self.image(torch.tanh(self.image_norm(embedding)))[:, None], zeros
        else:
            first_input = self.dropout(self.image(embedding)[:, None])
            hidden, memory = self._cell(first_input, zeros, zeros, self.gates)
        context = embedding.new_zeros(embedding.shape[0], 1, self.attention.context_size)
        return State(self.attention.prepare(features), (hidden, memory, context))

    def _fused(self, image: tuple[Tensor, ...], images: Tensor) -> FusedAttention | None:
        return self.attention.fused(image, images)

    def _stepped_layers(self) -> list[nn.Linear]:
        return [self.gates, self.attention.query]

    def _advance(
        self, state: State, embedded: Tensor, layers: Sequence[Layer], fused: FusedAttention | None
    ) -> tuple[Tensor, State]:
        (hidden, memory, context), (gates, query) = state.hypothesis, layers
        inputs = self.dropout(torch.cat([embedded, context], dim=-1))  # Equation 5
        hidden, memory = self._cell(inputs, hidden, memory, gates)
        context, weights = self.attention(state.image, query(hidden), fused)
        return weights, State(state.image, (hidden, memory, context))

    def _state_names(self, state: State) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return ("keys", "values")[: len(state.image)], ("hidden", "memory", "context")

    def _counted_parameters(self) -> int:
        """The paper counts the image embedding's layer norm with the encoder."""
        return super()._counted_parameters() - (
            2 * self.image.in_features if self.image_norm else 0
        )
