"""The LSTMs' passes over whole captions, for training. Each equals its decoder's `step`.

What the recurrence doesn't need is done once, each linear layer is `unrolled`, and attention is
fused where there is a compiler.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from cutline.networks.decoder import Captions, for_each_caption, still_running, summed_over_steps
from cutline.networks.fast.fused_attention import FusedAttention
from cutline.networks.fast.unrolled import unrolled
from cutline.networks.layers import lstm
from cutline.search.state import State

if TYPE_CHECKING:
    from cutline.networks.comic import AdditiveAttention, Comic
    from cutline.networks.show_tell import ShowAttendTell, ShowTell

_Pass = tuple[Tensor, Tensor | None]
_Advanced = tuple[Tensor | None, tuple[Tensor, ...]]
"""A step's attention, and the hypothesis's next state, which begins with the hidden state."""


def comic_pass(comic: "Comic", first: State, captions: Captions) -> _Pass:
    attention = comic.attention
    query, gates = unrolled(attention.query), unrolled(comic.gates)
    keys, values, heads = first.image[0], first.image[-1], len(attention.key_heads)
    fused = FusedAttention.where_possible(
        keys, values, captions.images, attention.score, heads, attention.norm
    )

    def advance(state: State, embedded: Tensor) -> _Advanced:
        hidden, memory, context = state.hypothesis
        inputs = comic.dropout(torch.cat([embedded, context], dim=-1))
        hidden, memory = lstm(gates, inputs, hidden, memory, comic.forget_bias)
        asked = query(hidden)
        scores = fused.scores(asked) if fused else _by_sigmoid(attention, state.image[0], asked)
        weights = torch.softmax(scores / attention.temperature, dim=-1)
        kept = attention.dropout(weights)
        context = fused.context(kept) if fused else attention.context(state.image, kept)
        return weights, (hidden, memory, context)

    return _pass(comic, advance, first._replace(image=()) if fused else first, captions)


def show_tell_pass(decoder: "ShowTell", first: State, captions: Captions) -> _Pass:
    gates = unrolled(decoder.gates)

    def advance(state: State, embedded: Tensor) -> _Advanced:
        return None, lstm(gates, embedded, *state.hypothesis)

    return _pass(decoder, advance, first, captions)


def show_attend_tell_pass(decoder: "ShowAttendTell", first: State, captions: Captions) -> _Pass:
    gates, query, gate = map(unrolled, (decoder.gates, decoder.query, decoder.context_gate))
    keys, values = first.image
    fused = FusedAttention.where_possible(keys, values, captions.images, decoder.score.weight[0])

    def advance(state: State, embedded: Tensor) -> _Advanced:
        hidden, memory = state.hypothesis
        asked = query(hidden)
        scores = fused.scores(asked) if fused else decoder.scores(state.image[0], asked)
        kept = decoder.attention_dropout(weights := torch.softmax(scores, dim=-1))
        mean = fused.context(kept) if fused else kept[:, :, 0] @ state.image[1]
        inputs = torch.cat([embedded, torch.sigmoid(gate(hidden)) * mean], dim=-1)
        return weights, lstm(gates, inputs, hidden, memory)

    return _pass(decoder, advance, first._replace(image=()) if fused else first, captions)


def _pass(
    decoder: "Comic | ShowTell | ShowAttendTell",
    advance: Callable[[State, Tensor], _Advanced],
    first: State,
    captions: Captions,
) -> _Pass:
    state, hiddens, attended = for_each_caption(first, captions), [], []
    for embedded in decoder.embed(captions.inputs)[:, None].split(captions.running):
        state = still_running(state, len(embedded))
        weights, hypothesis = advance(state, embedded)
        state = State(state.image, hypothesis)
        hiddens.append(hypothesis[0][:, 0])
        attended.append(weights)
    return decoder.output(decoder.dropout(torch.cat(hiddens))), summed_over_steps(attended)


def _by_sigmoid(plain: "AdditiveAttention", keys: Tensor, query: Tensor) -> Tensor:
    """COMIC's scores. tanh x = 2 sigmoid 2x - 1, and some CPUs' sigmoid is several times faster.

    The twos go into the small vectors, and the softmax doesn't notice the constant.
    """
    summed, norm = keys[:, None] + query[:, :, None], plain.norm  # (B, N, L, k)
    gain, bias = 2 * norm.weight, 2 * norm.bias
    mixed = nn.functional.layer_norm(summed, norm.normalized_shape, gain, bias).sigmoid_()
    scores: Tensor = (2 * plain.score * plain.key_heads) @ mixed.flatten(0, 2).T  # (g, B·N·L)
    return torch.unflatten(scores, 1, mixed.shape[:3]).permute(1, 2, 0, 3)
