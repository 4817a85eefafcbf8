"""A compact transformer decoder. Its width is n, and its attention has k channels in g heads."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from cutline.networks.decoder import Captions, Decoder, for_each_caption
from cutline.networks.devices import sent
from cutline.networks.layers import Dropout, output_layer
from cutline.recipe import DecoderSettings
from cutline.search import State

_FIRST_DEVIATION = 0.02
_LONGEST_WAVE = 1000
# In bfloat16 a CPU compiles code for each new size of matrix, so sizes are rounded up to this.
_ROWS_AT_A_TIME = 128
# Not cuDNN's, which makes a plan for each new shape, and batches differ in theirs.
_FUSED_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass(frozen=True)
class Padding:
    rows: Tensor
    """Each packed symbol's row; and below, its place in that row."""
    columns: Tensor
    shape: tuple[int, int]
    spare: int = 0
    """How many rows follow the packed symbols, and count for nothing."""

    def padded(self, packed: Tensor) -> Tensor:
        zeros = packed.new_zeros(self.shape[0] * self.shape[1], packed.shape[1])
        own = packed[: -self.spare] if self.spare else packed
        return torch.unflatten(zeros.index_copy_(0, self._places, own), 0, self.shape)

    def packed(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.with_spare(self._places))

    def with_spare(self, indices: Tensor) -> Tensor:
        return nn.functional.pad(indices, (0, self.spare))

    @property
    def _places(self) -> Tensor:
        return self.rows * self.shape[1] + self.columns


class Transformer(Decoder):
    """The image's embedding is added to every symbol's, and each layer attends to the grid."""

    frequencies: Tensor
    layers: Any

    def __init__(
        self, settings: DecoderSettings, symbols: int, channels: int, embedding: int
    ) -> None:
        super().__init__()
        n, m = settings.hidden, settings.embedding
        self.embed = nn.Embedding(symbols, m)
        self.fit = nn.Linear(m, n, bias=False) if m != n else nn.Identity()
        self.image = nn.Sequential(nn.LayerNorm(embedding), nn.Linear(embedding, n))
        self.grid = nn.Sequential(nn.LayerNorm(channels), nn.Linear(channels, n))
        self.depth = settings.layers
        own = 1 if settings.share_layers else settings.layers
        self.layers = nn.ModuleList(_Layer(settings) for _ in range(own))
        self.norm = nn.LayerNorm(n)
        self.output = output_layer(settings, self.embed)
        self.dropout = Dropout(settings.dropout)
        self.register_buffer("frequencies", _LONGEST_WAVE ** -(torch.arange(n) / n), False)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=_FIRST_DEVIATION)
            if isinstance(module, nn.Linear) and module.bias is not None:
                nn.init.zeros_(module.bias)
        nn.init.normal_(self.embed.weight, std=m**-0.5)
        if settings.share_embeddings:  # With like gains, it would begin by echoing its input.
            self.norm.weight.data[::2] = -1

    def start(self, features: Tensor, embedding: Tensor) -> State:
        grid = self.grid(features)
        seen = [part for layer in self.layers for part in layer.prepare(grid)]
        images, heads, _, width = seen[-1].shape
        nothing_said = seen[-1].new_zeros(images, 1, heads, 0, width)  # (B, N, g, T, k/g)
        whole = self.image(embedding)
        return State((whole, *seen), (nothing_said,) * (2 * self.depth))

    def step(self, state: State, symbols: Tensor) -> tuple[Tensor, Tensor | None, State]:
        said, looked = list(state.hypothesis), []
        place = torch.arange(said[0].shape[3], said[0].shape[3] + 1, device=symbols.device)
        hidden = self._inputs(symbols, place, state.image[0][:, None])
        for at, (layer, keys, values) in enumerate(self._each_layer(state)):
            hidden, weights, *said[2 * at : 2 * at + 2] = layer.step(
                hidden, said[2 * at], said[2 * at + 1], keys, values
            )
            looked.append(weights)
        scores = torch.log_softmax(self.output(self.norm(hidden)), dim=-1)
        return scores, torch.stack(looked).mean(dim=0), State(state.image, tuple(said))

    def forward(
        self, features: Tensor, embedding: Tensor, captions: Captions
    ) -> tuple[Tensor, Tensor | None]:
        """Equal to stepping. The symbols stay packed, and are padded only to attend."""
        state = self.start(features, embedding)
        by_caption = _by_caption(captions)
        if _is_on_cuda(features):
            # To learn how long an image's row must be, the host would have to wait for the GPU.
            state, by_image = for_each_caption(state, captions), by_caption
        else:
            by_image = _by_image(captions.images[by_caption.rows], len(features))
        if features.is_cpu and torch.is_autocast_enabled("cpu"):
            spare = -len(captions.inputs) % _ROWS_AT_A_TIME
            by_caption, by_image = (replace(it, spare=spare) for it in (by_caption, by_image))
        packed = (captions.inputs, by_caption.columns, by_image.rows)
        symbols, places, images = map(by_image.with_spare, packed)
        hidden = self._inputs(symbols, places, state.image[0].index_select(0, images))
        for layer, keys, values in self._each_layer(state):
            hidden = layer(hidden, by_caption, by_image, keys, values)
        return self.output(self.norm(hidden))[: len(captions.inputs)], None

    def _each_layer(self, state: State) -> list[tuple["_Layer", Tensor, Tensor]]:
        own = list(zip(self.layers, state.image[1::2], state.image[2::2], strict=True))
        return own * (self.depth // len(own))

    def _inputs(self, symbols: Tensor, places: Tensor, image: Tensor) -> Tensor:
        embedded = self.fit(self.embed(symbols) * self.embed.embedding_dim**0.5)
        quarter_turns = torch.arange(len(self.frequencies), device=places.device) % 2
        waves = torch.sin(places[:, None] * self.frequencies + quarter_turns * torch.pi / 2)
        inputs: Tensor = self.dropout(embedded + waves + image)
        return inputs

    def _state_names(self, state: State) -> tuple[tuple[str, ...], tuple[str, ...]]:
        def pairs(prefix: str, count: int) -> tuple[str, ...]:
            return tuple(f"{prefix}{it}_{at}" for at in range(count) for it in ("keys", "values"))

        return ("whole", *pairs("", len(self.layers))), pairs("said_", self.depth)


class _Layer(nn.Module):
    """Attention to the caption so far, attention to the image, and a feed-forward network."""

    def __init__(self, settings: DecoderSettings) -> None:
        super().__init__()
        n, k, wide = settings.hidden, settings.attention, settings.feed_forward
        self.heads, self.scale = settings.heads, (k // settings.heads) ** -0.5
        self.caption_in = nn.Sequential(nn.LayerNorm(n), nn.Linear(n, 3 * k, bias=False))
        self.caption_out = nn.Linear(k, n, bias=False)
        self.grid_in = nn.Linear(n, 2 * k, bias=False)
        self.image_in = nn.Sequential(nn.LayerNorm(n), nn.Linear(n, k, bias=False))
        self.image_out = nn.Linear(k, n, bias=False)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(n), nn.Linear(n, wide), nn.ReLU(inplace=True), nn.Linear(wide, n)
        )
        self.dropout = Dropout(settings.dropout)
        self.attention_dropout = Dropout(settings.attention_dropout)

    def prepare(self, grid: Tensor) -> tuple[Tensor, Tensor]:
        """The image's keys (B, g, k/g, L) and values (B, g, L, k/g)."""
        keys, values = map(self._by_head, self.grid_in(grid).chunk(2, dim=-1))
        return keys.mT.contiguous(), values.contiguous()

    def step(
        self, hidden: Tensor, said_keys: Tensor, said_values: Tensor, keys: Tensor, values: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """(B, N, n) → the same, the attention (B, N, g, L), and the caption's keys and values."""
        query, key, value = map(self._by_head, self.caption_in(hidden)[:, :, None].chunk(3, dim=-1))
        said_keys, said_values = torch.cat([said_keys, key], 3), torch.cat([said_values, value], 3)
        recalled = self._weights(query, said_keys.mT) @ said_values
        hidden = hidden + self.dropout(self.caption_out(_joined(recalled)[:, :, 0]))
        weights = self._weights(self._by_head(self.image_in(hidden)), keys)
        hidden = hidden + self.dropout(self.image_out(_joined(weights @ values)))
        hidden = hidden + self.dropout(self.feed_forward(hidden))
        return hidden, weights.transpose(1, 2), said_keys, said_values

    def forward(
        self, hidden: Tensor, by_caption: Padding, by_image: Padding, keys: Tensor, values: Tensor
    ) -> Tensor:
        said = by_caption.padded(self.caption_in(hidden)).chunk(3, dim=-1)
        query, said_keys, said_values = map(self._by_head, said)
        recalled = self._attended(query, said_keys.mT, said_values, is_causal=True)
        hidden = hidden + self.dropout(self.caption_out(by_caption.packed(_joined(recalled))))
        query = self._by_head(by_image.padded(self.image_in(hidden)))
        seen = self._attended(query, keys, values, is_causal=False)
        hidden = hidden + self.dropout(self.image_out(by_image.packed(_joined(seen))))
        result: Tensor = hidden + self.dropout(self.feed_forward(hidden))
        return result

    def _attended(self, query: Tensor, keys: Tensor, values: Tensor, is_causal: bool) -> Tensor:
        """Attention to the caption is causal, and that to the image has dropout."""
        if _is_on_cuda(query):  # On a CPU, a whole update would take over half as long again.
            rate = self.attention_dropout.p if self.training and not is_causal else 0.0
            with sdpa_kernel(_FUSED_KERNELS):
                return nn.functional.scaled_dot_product_attention(
                    query, keys.mT.contiguous(), values, dropout_p=rate, is_causal=is_causal
                )
        if is_causal:
            later = query.new_full((query.shape[2],) * 2, -torch.inf).triu(1)
            return self._weights(query, keys, later) @ values
        weights: Tensor = self.attention_dropout(self._weights(query, keys))
        return weights @ values

    def _weights(self, query: Tensor, keys: Tensor, mask: Tensor | None = None) -> Tensor:
        scores = (query * self.scale) @ keys
        return torch.softmax(scores if mask is None else scores + mask, dim=-1)

    def _by_head(self, joined: Tensor) -> Tensor:
        """(..., T, k) → (..., g, T, k/g)"""
        return torch.unflatten(joined, -1, (self.heads, -1)).transpose(-3, -2)


def _joined(by_head: Tensor) -> Tensor:
    return by_head.transpose(-3, -2).flatten(-2)


def _is_on_cuda(tensor: Tensor) -> bool:
    return tensor.is_cuda


def _by_caption(captions: Captions) -> Padding:
    """A row for each caption."""
    count, device = len(captions.images), captions.images.device
    running = torch.tensor(captions.running)
    steps, owners = (torch.arange(count) < running[:, None]).nonzero(as_tuple=True)
    return Padding(sent(owners, device), sent(steps, device), (count, len(running)))


def _by_image(rows: Tensor, images: int) -> Padding:
    """A row for each image, which holds all its captions' symbols. `rows` has each symbol's."""
    so_far = torch.nn.functional.one_hot(rows, images).cumsum(dim=0)
    columns = so_far.gather(1, rows[:, None])[:, 0] - 1
    return Padding(rows, columns, (images, int(so_far[-1].max())))
