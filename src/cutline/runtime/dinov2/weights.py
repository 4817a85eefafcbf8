"""DINOv2's weights, rearranged so that the same function takes less work and suits int8.

Every scale and shift is folded into a neighbouring linear layer. Then the tokens' channels are
rotated. A transformer keeps a few channels far larger than the rest, and 256 levels that span those
leave almost none for the others; a rotation spreads them over all channels. It is folded into the
weights too, so it costs nothing to run and needs no calibration pictures.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline.runtime.manifest import EARLY_GAIN, EncoderRecord

Floats = NDArray[np.float32]

# As in the published files, or as `transformers` renames them.
_QUERY, _KEY, _VALUE = "(query|q_proj)", "(key|k_proj)", "(value|v_proj)"
_OUTPUT = "(output.dense|o_proj)"


class Linear(NamedTuple):
    """x ↦ x @ weight + bias"""

    weight: Floats
    bias: Floats

    def then(self, other: "Linear") -> "Linear":
        return Linear(self.weight @ other.weight, self.bias @ other.weight + other.bias)

    def turned(self, matrix: Floats) -> "Linear":
        return Linear(self.weight @ matrix, self.bias @ matrix)


class Block(NamedTuple):
    query_key_value: Linear
    attended: Linear
    widen: Linear
    narrow: Linear


@dataclass(frozen=True)
class Dinov2:
    """Its layer norms have no weights left."""

    patch: int
    heads: int
    epsilon: float
    embed: Linear
    """From a patch's bytes, by row, column and colour."""
    class_token: Floats
    positions: Floats
    """(side, side, channels), at the size that it was pretrained on."""
    blocks: list[Block]
    output: Linear
    """The last norm's weights, and the way back from the rotated channels."""
    early_output: Floats
    early_layer: int | None

    @classmethod
    def folded(
        cls, tensors: Mapping[str, Floats], heads: int, epsilon: float, record: EncoderRecord
    ) -> "Dinov2":
        """Raises KeyError if these aren't a DINOv2's tensors."""
        find, pixels = partial(_find, tensors), record.preprocessing
        kernel = find("projection.weight")
        channels, _, patch, _ = kernel.shape
        turn = _rotation_that_keeps_means(channels)
        turn_heads = np.kron(np.eye(heads, dtype=np.float32), _rotation(channels // heads))

        def linear(name: str) -> Linear:
            return Linear(find(f"{name}.weight").T, find(f"{name}.bias"))

        def after_norm(name: str) -> Linear:
            return Linear(turn.T * find(f"{name}.weight"), find(f"{name}.bias"))

        def block(at: str) -> Block:
            query, key, value = (linear(f"{at}.*{name}") for name in (_QUERY, _KEY, _VALUE))
            together = zip(query, key, value.turned(turn_heads), strict=True)
            joined = Linear(*(np.concatenate(part, axis=-1) for part in together))
            attended = linear(f"{at}.*{_OUTPUT}")
            first, second = (find(f"{at}layer_scale{n}.lambda1")[:, None] * turn for n in (1, 2))
            return Block(
                after_norm(f"{at}norm1").then(joined),
                Linear(turn_heads.T @ attended.weight, attended.bias).turned(first),
                after_norm(f"{at}norm2").then(linear(f"{at}mlp.fc1")),
                linear(f"{at}mlp.fc2").turned(second),
            )

        mean, std = (np.array(it * patch**2, np.float32) for it in (pixels.mean, pixels.std))
        normalise = Linear(np.diag(1 / (255 * std)), -mean / std)
        embed = Linear(kernel.transpose(2, 3, 1, 0).reshape(-1, channels), find("projection.bias"))
        positions = find("position_embeddings")[0]
        side = round((len(positions) - 1) ** 0.5)
        numbers = {int(it[1]) for key in tensors if (it := re.search(r"layer\.(\d+)\.", key))}
        return cls(
            patch=patch,
            heads=heads,
            epsilon=epsilon,
            embed=normalise.then(embed).turned(turn),
            class_token=(find("cls_token")[0, 0] + positions[0]) @ turn,
            positions=(positions[1:] @ turn).reshape(side, side, channels),
            blocks=[block(rf"layer\.{number}\.") for number in sorted(numbers)],
            output=after_norm("layernorm"),
            early_output=EARLY_GAIN * turn.T,
            early_layer=record.early_layer,
        )

    def positions_at(self, side: int, smoothed: bool) -> Floats:
        """(side², channels). `transformers` doesn't smooth, so a model's own size mustn't.

        At other sizes the unsmoothed ones alias, and the features are further from the model's own.
        """
        along = _bicubic(len(self.positions), side, smoothed)
        resampled: Floats = np.einsum("ai,bj,ijc->abc", along, along, self.positions, optimize=True)
        return resampled.reshape(side**2, -1)


def _find(tensors: Mapping[str, Floats], ending: str) -> Floats:
    pattern = re.compile(rf"(^|\.){ending}$")
    if (key := next(filter(pattern.search, tensors), None)) is None:
        raise KeyError(ending)
    return tensors[key]


def _rotation(size: int) -> Floats:
    """Hartley's transform after fixed random signs: orthogonal, with no large entry."""
    angles = np.outer(np.arange(size), np.arange(size)) * (2 * np.pi / size)
    signs = np.random.RandomState(0).choice([-1, 1], (size, 1))  # Its stream never changes.
    rotation: Floats = (signs * (np.cos(angles) + np.sin(angles)) / size**0.5).astype(np.float32)
    return rotation


def _rotation_that_keeps_means(size: int) -> Floats:
    """It leaves a vector of ones as it is, so layer norm gives the same before it as after."""
    rotation = _rotation(size)
    normal = rotation.sum(axis=0) - 1
    mirrored: Floats = rotation - np.outer(rotation @ normal, normal) * (2 / (normal @ normal))
    return mirrored


def _bicubic(source: int, target: int, smoothed: bool) -> Floats:
    """(target, source): torch's `interpolate` along one side, with or without `antialias`."""
    centres = (np.arange(target)[:, None] + 0.5) * source / target - 0.5
    taps = np.arange(source) if smoothed else np.arange(-2, source + 2)
    a, stretch = (-0.5, max(source / target, 1)) if smoothed else (-0.75, 1)
    x = np.abs(taps - centres) / stretch
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a
    weights = np.where(x < 1, near, np.where(x < 2, far, 0))
    weights = weights @ np.eye(source)[taps.clip(0, source - 1)]
    matrix: Floats = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    return matrix
