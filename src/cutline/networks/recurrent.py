"""What both papers' decoders share: an embedding, one LSTM layer and an output layer."""

from abc import abstractmethod
from collections.abc import Sequence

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
from cutline.networks.fused.attention import FusedAttention
from cutline.networks.shared_output import SharedOutput
from cutline.networks.unrolled import Layer, unrolled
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
        self.output = (  # E_o
            SharedOutput(n, m, symbols) if settings.share_embeddings else nn.Linear(n, symbols)
        )
        self.dropout = Dropout(settings.dropout)

    def step(self, state: State, symbols: Tensor) -> tuple[Tensor, Tensor | None, State]:
        weights, state = self._advance(state, self.embed(symbols), self._stepped_layers(), None)
        return torch.log_softmax(self._logits(state.hypothesis[0]), dim=-1), weights, state

    def forward(
        self, features: Tensor, embedding: Tensor, captions: Captions
    ) -> tuple[Tensor, Tensor | None]:
        """Equal to stepping, with all that the recurrence doesn't need done once."""
        first = self.start(features, embedding)
        fused = self._fused(first.image, captions.images)
        state = for_each_caption(State((), first.hypothesis) if fused else first, captions)
        layers = [unrolled(layer) for layer in self._stepped_layers()]
        hiddens, attended = [], []
        for embedded in self.embed(captions.inputs)[:, None].split(captions.running):
            state = still_running(state, len(embedded))
            weights, state = self._advance(state, embedded, layers, fused)
            hiddens.append(state.hypothesis[0][:, 0])
            attended.append(weights)
        return self._logits(torch.cat(hiddens)), summed_over_steps(attended)

    def _fused(self, image: tuple[Tensor, ...], images: Tensor) -> FusedAttention | None:
        """What takes the place of the state's image side in training, if anything can."""
        return None

    @abstractmethod
    def _stepped_layers(self) -> list[nn.Linear]:
        """The linear layers that `_advance` is handed."""

    @abstractmethod
    def _advance(
        self, state: State, embedded: Tensor, layers: Sequence[Layer], fused: FusedAttention | None
    ) -> tuple[Tensor | None, State]:
        """The attention weights, and the next state."""

    def _cell(
        self, inputs: Tensor, hidden: Tensor, memory: Tensor, gates: Layer
    ) -> tuple[Tensor, Tensor]:
        """COMIC's equation 4."""
        write, candidate, forget, read = gates(torch.cat([inputs, hidden], dim=-1)).chunk(4, dim=-1)
        kept = torch.sigmoid(forget + self.forget_bias) * memory
        memory = kept + torch.sigmoid(write) * torch.tanh(candidate)
        return torch.sigmoid(read) * torch.tanh(memory), memory

    def _logits(self, hidden: Tensor) -> Tensor:
        """COMIC's equation 3."""
        shared = [self.embed.weight] if isinstance(self.output, SharedOutput) else []
        logits: Tensor = self.output(self.dropout(hidden), *shared)
        return logits
