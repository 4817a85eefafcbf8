"""Faster parts for one training pass, put in place of those that a decoder is written with."""

import copy
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn

from cutline.networks.attention import AdditiveAttention
from cutline.networks.fused.attention import FusedAttention
from cutline.networks.unrolled import unrolled

_Module = TypeVar("_Module", bound=nn.Module)


def with_parts(module: _Module, **parts: object) -> _Module:
    """A twin that shares all but these layers and methods. The module itself is untouched."""
    twin = copy.copy(module)
    vars(twin).update(parts)
    return twin


def with_fused(module: _Module, fused: FusedAttention) -> _Module:
    """Its `_scores` and `_context` then need nothing of the state's image side."""
    return with_parts(
        module,
        _scores=lambda _, query: fused.scores(query),
        _context=lambda _, weights: fused.context(weights),
    )


def fast_attention(
    plain: AdditiveAttention, prepared: tuple[Tensor, ...], images: Tensor
) -> tuple[AdditiveAttention, tuple[Tensor, ...]]:
    """For captions of these images; and what it still needs of `prepared`."""
    fast, heads = with_parts(plain, query=unrolled(plain.query)), len(plain.key_heads)
    keys, values = prepared[0], prepared[-1]
    if fused := FusedAttention.where_possible(keys, values, images, plain.score, heads, plain.norm):
        return with_fused(fast, fused), ()
    return with_parts(fast, _scores=partial(_scores_by_sigmoid, plain)), prepared


def _scores_by_sigmoid(
    plain: AdditiveAttention, prepared: tuple[Tensor, ...], query: Tensor
) -> Tensor:
    """tanh x = 2 sigmoid 2x - 1, and torch's sigmoid is several times faster on some CPUs.

    The twos go into the small vectors, and the softmax doesn't notice the constant.
    """
    summed, norm = prepared[0][:, None] + query[:, :, None], plain.norm  # (B, N, L, k)
    gain, bias = 2 * norm.weight, 2 * norm.bias
    mixed = nn.functional.layer_norm(summed, norm.normalized_shape, gain, bias).sigmoid_()
    scores: Tensor = (2 * plain.score * plain.key_heads) @ mixed.flatten(0, 2).T  # (g, B·N·L)
    return torch.unflatten(scores, 1, mixed.shape[:3]).permute(1, 2, 0, 3)
