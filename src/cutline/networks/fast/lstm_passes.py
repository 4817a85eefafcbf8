"""The LSTMs' passes over whole captions, for training. Each equals its decoder's `step`.

What the recurrence doesn't need is done once, each linear layer is `unrolled`, and attention is
fused where there is a compiler.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from cutline.networks.decoder import Captions, for_each_caption, still_running, summed_over_steps
from cutline.networks.fast.fused_attention import FusedAttention
from cutline.networks.layers import lstm
from cutline.search import State

if TYPE_CHECKING:
    from cutline.networks.comic import AdditiveAttention, Comic
    from cutline.networks.show_tell import ShowAttendTell, ShowTell

_Pass = tuple[Tensor, Tensor | None]
_Advanced = tuple[Tensor | None, tuple[Tensor, ...]]
"""A step's attention, and the hypothesis's next state, which begins with the hidden state."""

Layer = Callable[[Tensor], Tensor]
_Notes = list[tuple[Tensor, Tensor]]
_USUAL_ROWS = 64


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


def unrolled(linear: nn.Linear) -> Layer:
    """Equal to `linear`, in value and gradient, for one pass over one batch.

    Autograd would compute a whole weight gradient at each step, from a few rows, and add them up.
    Here the steps only note their inputs and gradients, and one large product follows the last.
    """
    weight: Tensor = linear.weight
    if torch.is_autocast_enabled(device := weight.device.type):
        weight = weight.to(torch.get_autocast_dtype(device))
    notes: _Notes = []
    # Every step depends on this, so autograd reaches it only after all of them.
    gate = _AfterAllSteps.apply(weight, notes)
    constant = weight.detach()
    multiply = _multiplier(constant)

    def layer(inputs: Tensor) -> Tensor:
        rows = inputs.flatten(0, -2).to(constant.dtype)
        product = _OneStep.apply(rows, gate, multiply, constant, notes)
        outputs: Tensor = product.unflatten(0, inputs.shape[:-1])
        return outputs if linear.bias is None else outputs + linear.bias

    return layer


def _multiplier(weight: Tensor) -> Layer:
    """A CPU library rearranges the weight for every product; oneDNN can be told to do so once."""
    if weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
        with suppress(AttributeError, RuntimeError):  # These serve torch's compiler, and may go.
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_ROWS)
            product = torch.ops.mkldnn._linear_pointwise
            return lambda rows: product(rows.contiguous(), packed, None, "none", [], "")
    return lambda rows: rows @ weight.T


class _AfterAllSteps(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, weight: Tensor, notes: _Notes) -> Tensor:
        ctx.notes = notes
        return weight.new_zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> tuple[Tensor, None]:
        inputs, gradients = (torch.cat(part) for part in zip(*ctx.notes, strict=True))
        ctx.notes.clear()
        return gradients.T @ inputs, None


class _OneStep(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, rows: Tensor, gate: Tensor, multiply: Layer, weight: Tensor, notes: _Notes
    ) -> Tensor:
        ctx.save_for_backward(rows, weight)
        ctx.notes = notes
        return multiply(rows)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,), (rows, weight) = gradients, ctx.saved_tensors
        ctx.notes.append((rows.detach(), gradient))
        return gradient @ weight, gradient.new_zeros(()), None, None, None
