"""What both papers' decoders share: an embedding, one LSTM layer and an output layer."""

from abc import abstractmethod
from typing import Self

import torch
from torch import Tensor, nn

from cutline.networks.decoder import (
    Captions,
    Decoder,
    for_each_caption,
    still_running,
    summed_over_steps,
)
from cutline.networks.dropout import Dropout
from cutline.networks.output import output_layer
from cutline.networks.stand_ins import with_parts
from cutline.networks.unrolled import unrolled
from cutline.search.state import State
from cutline.settings import DecoderSettings


class Recurrent(Decoder):
    """A hypothesis's state begins with the hidden state that its next symbol is read from."""

    forget_bias = 0.0

    def __init__(self, settings: DecoderSettings, symbols: int, context: int) -> None:
        super().__init__()
        n, m = settings.hidden, settings.embedding
        self.embed = nn.Embedding(symbols, m)  # E_w
        self.gates = nn.Linear(m + context + n, 4 * n)  # One bias, where torch's LSTM has two.
        self.output = output_layer(settings, self.embed)  # E_o
        self.dropout = Dropout(settings.dropout)

    def step(self, state: State, symbols: Tensor) -> tuple[Tensor, Tensor | None, State]:
        weights, state = self._advance(state, self.embed(symbols))
        logits = self.output(self.dropout(state.hypothesis[0]))
        return torch.log_softmax(logits, dim=-1), weights, state  # COMIC's equation 3

    @abstractmethod
    def _advance(self, state: State, embedded: Tensor) -> tuple[Tensor | None, State]:
        """The attention weights, and the next state."""

    def _cell(self, inputs: Tensor, hidden: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """COMIC's equation 4."""
        write, candidate, forget, read = self.gates(torch.cat([inputs, hidden], -1)).chunk(4, -1)
        kept = torch.sigmoid(forget + self.forget_bias) * memory
        memory = kept + torch.sigmoid(write) * torch.tanh(candidate)
        return torch.sigmoid(read) * torch.tanh(memory), memory

    def forward(
        self, features: Tensor, embedding: Tensor, captions: Captions
    ) -> tuple[Tensor, Tensor | None]:
        """Equal to stepping, with all that the recurrence doesn't need done once."""
        first = self.start(features, embedding)
        fast, image = self._sped_up(first.image, captions.images)
        state = for_each_caption(State(image, first.hypothesis), captions)
        hiddens, attended = [], []
        for embedded in self.embed(captions.inputs)[:, None].split(captions.running):
            weights, state = fast._advance(still_running(state, len(embedded)), embedded)
            hiddens.append(state.hypothesis[0][:, 0])
            attended.append(weights)
        return self.output(self.dropout(torch.cat(hiddens))), summed_over_steps(attended)

    def _sped_up(
        self, image: tuple[Tensor, ...], images: Tensor
    ) -> tuple[Self, tuple[Tensor, ...]]:
        """A twin for one pass over captions of these images, and what it needs of `image`."""
        return with_parts(self, gates=unrolled(self.gates)), image
