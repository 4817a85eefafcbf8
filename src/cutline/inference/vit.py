"""A vision transformer, rebuilt without torch as a faster graph than tracing gives, fp32 or int8.

The traced graph in a model's folder defines the result.

Every scale and shift is folded into a neighbouring linear layer. Then the tokens' channels are
rotated. A transformer keeps a few channels far larger than the rest, and 256 levels that span those
leave almost none for the others; a rotation spreads them over all channels. It is folded into the
weights too, so it costs nothing to run and needs no calibration pictures.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from cutline.inference.onnx import INT8_MARK
from cutline.model.encoders import Config, VitLayout, known_encoder, of_the_image_tower
from cutline.model.manifest import EARLY_GAIN, EncoderRecord
from cutline.search import Indices

Floats = NDArray[np.float32]

_FUSED = "com.microsoft"
_ACTIVATIONS = {"gelu": "Gelu", "gelu_pytorch_tanh": "FastGelu"}
# Without VNNI, x86 adds two products of a byte and a weight in 16 bits, which 7-bit weights can't
# overflow. So every processor computes the same sums.
_LARGEST_WEIGHT = 63
_FAST_REACH = 0.505
_FILLING_ROUNDS = 10
_GELU_DIP = 0.2  # More than GELU goes below zero, so that a token's scale is positive.


class Linear(NamedTuple):
    """x ↦ x @ weight + bias"""

    weight: Floats
    bias: Floats

    @classmethod
    def named(cls, find: Callable[[str], Floats], name: str) -> "Linear":
        return cls(find(f"{name}.weight").T, find(f"{name}.bias"))

    def then(self, other: "Linear") -> "Linear":
        return Linear(self.weight @ other.weight, self.bias @ other.weight + other.bias)

    def turned(self, matrix: Floats) -> "Linear":
        return Linear(self.weight @ matrix, self.bias @ matrix)


class Block(NamedTuple):
    query_key_value: Linear
    attended: Linear
    widen: Linear
    narrow: Linear


class Head(NamedTuple):
    """Attention from one learned query, and then a feed-forward layer.

    The query is constant, so it is folded into the keys; and each head's weights sum to one, so
    its tokens are averaged before they become values. No token passes through a whole layer.
    """

    scores: Floats
    """(channels, heads)"""
    values: Floats
    """(heads, channels, channels / heads)"""
    attended: Linear
    widen: Linear
    narrow: Linear

    @classmethod
    def folded(cls, find: Callable[[str], Floats], tokens: Linear, heads: int) -> "Head":
        """`tokens` leads from the normalised, rotated tokens to those that the head was given."""
        linear = partial(Linear.named, find)
        weights, biases = (np.split(find(f"in_proj_{it}"), 3) for it in ("weight", "bias"))
        query, key, value = (Linear(it.T, bias) for it, bias in zip(weights, biases, strict=True))
        asked = (find("probe")[0, 0] @ query.weight + query.bias).reshape(heads, -1)
        key, value, by_head = tokens.then(key), tokens.then(value), (-1, *asked.shape)
        norm = Linear(np.diag(find("layernorm.weight")), find("layernorm.bias"))
        return cls(
            scores=(key.weight.reshape(by_head) * asked).sum(axis=2) / asked.shape[1] ** 0.5,
            values=value.weight.reshape(by_head).transpose(1, 0, 2),
            attended=Linear(np.eye(asked.size, dtype=np.float32), value.bias).then(
                linear("out_proj")
            ),
            widen=norm.then(linear("fc1")),
            narrow=linear("fc2"),
        )


@dataclass(frozen=True)
class Vit:
    """Its layer norms have no weights left."""

    patch: int
    heads: int
    epsilon: float
    activation: str
    has_loud_tokens: bool
    embed: Linear
    """From a patch's bytes, by row, column and colour."""
    class_token: Floats | None
    head: Head | None
    """One of these two gives the embedding."""
    positions: Floats
    """(side, side, channels), at the size that it was pretrained on."""
    registers: tuple[int, ...]
    blocks: list[Block]
    output: Linear
    """The last norm's weights, and the way back from the rotated channels."""
    early_output: Floats
    early_layer: int | None

    @classmethod
    def folded(
        cls, tensors: Mapping[str, Floats], layout: VitLayout, config: Config, record: EncoderRecord
    ) -> "Vit":
        """Raises KeyError if the tensors or the activation aren't those of a usual one."""
        tensors = {
            key: it for key, it in tensors.items() if key.startswith(layout.tower)
        } or tensors
        find, pixels = partial(_find, tensors), record.preprocessing
        config = {**layout.defaults, **of_the_image_tower(config)}
        heads, kernel = int(config["num_attention_heads"]), find(f"{layout.patches}.weight")
        channels, _, patch, _ = kernel.shape
        turn = _rotation_that_keeps_means(channels)
        turn_heads = np.kron(np.eye(heads, dtype=np.float32), _rotation(channels // heads))

        linear = partial(Linear.named, find)

        def after_norm(name: str) -> Linear:
            return Linear(turn.T * find(f"{name}.weight"), find(f"{name}.bias"))

        def block(at: str) -> Block:
            query, key, value, attended = (linear(f"{at}.*{name}") for name in layout.attention)
            widen, narrow = (linear(at + name) for name in layout.feed_forward)
            before_attention, before_widening = (after_norm(at + name) for name in layout.norms)
            together = zip(query, key, value.turned(turn_heads), strict=True)
            joined = Linear(*(np.concatenate(part, axis=-1) for part in together))
            first = second = turn
            if layout.scales:
                first, second = (find(at + name)[:, None] * turn for name in layout.scales)
            return Block(
                before_attention.then(joined),
                Linear(turn_heads.T @ attended.weight, attended.bias).turned(first),
                before_widening.then(widen),
                narrow.turned(second),
            )

        mean, std = (np.array(it * patch**2, np.float32) for it in (pixels.mean, pixels.std))
        normalise = Linear(np.diag(1 / (255 * std)), -mean / std)
        embed = Linear(
            kernel.transpose(2, 3, 1, 0).reshape(-1, channels), find(f"{layout.patches}.bias")
        )
        positions, class_token, head = find(layout.positions).reshape(-1, channels), None, None
        if layout.class_token:
            class_token = (find(layout.class_token)[0, 0] + positions[0]) @ turn
            positions = positions[1:]
        output, side = after_norm(layout.last_norm), round(len(positions) ** 0.5)
        if layout.head:
            head = Head.folded(lambda name: find(rf"{layout.head}\.(.*\.)?{name}"), output, heads)
        numbered = re.compile(rf"{layout.block}\.(\d+)\.")
        numbers = {int(it[1]) for key in tensors if (it := numbered.search(key))}
        return cls(
            patch=patch,
            heads=heads,
            epsilon=float(config["layer_norm_eps"]),
            activation=_ACTIVATIONS[config["hidden_act"]],
            has_loud_tokens=layout.has_loud_tokens,
            embed=normalise.then(embed).turned(turn),
            class_token=class_token,
            head=head,
            positions=(positions @ turn).reshape(side, side, channels),
            registers=known.registers if (known := known_encoder(record.name)) else (),
            blocks=[block(rf"{layout.block}\.{number}\.") for number in sorted(numbers)],
            output=output,
            early_output=EARLY_GAIN * turn.T,
            early_layer=record.early_layer,
        )

    @property
    def channels(self) -> int:
        return len(self.output.bias)

    def positions_at(self, side: int, smoothed: bool) -> Floats:
        """(side², channels). `transformers` doesn't smooth, so a model's own size mustn't.

        At other sizes the unsmoothed ones alias, and the features are further from the model's own.
        """
        along = _bicubic(len(self.positions), side, smoothed)
        resampled: Floats = np.einsum("ai,bj,ijc->abc", along, along, self.positions, optimize=True)
        return resampled.reshape(side**2, -1)

    def fewer_tokens(self, side: int, seen: Indices) -> tuple[Indices, Floats]:
        """For a smaller picture, of which these patches are seen: each token's patch and position.

        A network that has registers is lost without them, and among blended positions. It keeps
        them, and its other tokens take the positions of its edges and its middle, as they are.
        """
        own, registers = len(self.positions), np.array(self.registers, np.int64)
        if not self.registers or not 2 < side < own:
            return seen, self.positions_at(side, smoothed=True)[seen]
        places = np.array(np.divmod(registers, own))
        ordinary = self.positions.copy()
        for _ in range(_FILLING_ROUNDS):  # A position is nearly its row's part plus its column's.
            usual = ordinary.mean(axis=0) + ordinary.mean(axis=1, keepdims=True)
            ordinary[*places] = (usual - ordinary.mean(axis=(0, 1)))[*places]
        first = (own - side) // 2
        lines = [0, *range(first + 1, first + side - 1), own - 1]
        chosen = ordinary[np.ix_(lines, lines)].reshape(side**2, -1)
        row, column = (2 * places + 1) * side // (2 * own)
        patches = np.concatenate([seen, row * side + column])
        return patches, np.vstack([chosen[seen], self.positions[*places]])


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


def build_graph(network: Vit, size: int, crop: int, grid: int, *, int8: bool, fast: bool) -> bytes:
    """It takes and gives what the traced graph does, for pictures of `size` cropped to `crop`.

    An int8 graph takes one picture at a time: its scales come from all that it is given, and a
    caption mustn't depend on its batch. A fast one leaves out the patches in the far corners.
    """
    graph, patch, side = _Graph(), network.patch, crop // network.patch
    pixels = "pixels"
    if size != crop:
        first = (size - crop) // 2
        ranges = ([first] * 2, [first + crop] * 2, [1, 2])
        pixels = graph.node("Slice", pixels, *map(np.array, ranges))
    rows = graph.node("Reshape", pixels, np.array([-1, side, patch, side, 3 * patch]))
    patches = graph.node("Transpose", rows, perm=[0, 1, 3, 2, 4])
    patches = graph.node("Reshape", patches, np.array([-1, side**2, 3 * patch**2]))
    seen, nearest = _without_corners(side, _FAST_REACH if fast else np.inf)
    if fast:
        seen, positions = network.fewer_tokens(side, seen)
        patches = graph.node("Gather", patches, seen, axis=1)
    else:
        positions = network.positions_at(side, smoothed=False)
    floats = graph.node("Cast", patches, to=onnx.TensorProto.FLOAT)
    positions = positions + network.embed.bias
    cells = (_areas(side, grid) @ np.eye(len(seen))[nearest]).astype(np.float32)
    if network.class_token is not None:
        # The class token is a patch of zeros, whose position is the token, and a cell of its own.
        floats = graph.node("Pad", floats, np.array([0, 1, 0, 0, 0, 0]))
        positions = np.vstack([network.class_token, positions])
        cells = np.pad(cells, ((1, 0), (1, 0)))
        cells[0, 0] = 1
    layers = [graph.linear(floats, Linear(network.embed.weight, positions), int8=False)]
    for block in network.blocks:
        layers.append(_block(graph, layers[-1], block, network, int8))

    def pooled(normalised: str) -> str:
        return normalised if side == grid and not fast else graph.node("MatMul", cells, normalised)

    last = graph.norm(layers[-1], network)
    outputs = [graph.linear(pooled(last), network.output, int8=False)]
    if network.early_layer:
        early = pooled(graph.norm(layers[network.early_layer], network))
        outputs += [graph.node("MatMul", early, network.early_output)]
    joined, of_patches = graph.node("Concat", *outputs, axis=2), ([-(grid**2)], [len(cells)], [1])
    graph.node("Slice", joined, *map(np.array, of_patches), output="features")
    summary = _head(graph, last, network.head, network) if network.head else outputs[0]
    graph.node("Gather", summary, np.array(0), axis=1, output="embedding")
    images, channels = 1 if int8 else "images", network.channels
    return graph.serialised(
        f"vit{INT8_MARK}" if int8 else "vit",
        [images, size, size, 3],
        [images, grid**2, channels * len(outputs)],
        [images, channels],
    )


def _block(graph: "_Graph", tokens: str, block: Block, network: Vit, int8: bool) -> str:
    together = graph.linear(graph.norm(tokens, network), block.query_key_value, int8)
    apart = [f"{together}_{name}" for name in ("query", "key", "value")]
    graph.nodes.append(helper.make_node("Split", [together], apart, axis=2, num_outputs=3))
    attended = graph.node("MultiHeadAttention", *apart, domain=_FUSED, num_heads=network.heads)
    tokens = graph.node("Add", tokens, graph.linear(attended, block.attended, int8))
    wide = graph.linear(graph.norm(tokens, network), block.widen, int8)
    active = graph.node(network.activation, wide, domain=_FUSED)
    if int8 and network.has_loud_tokens:
        return graph.node("Add", tokens, _scaled_by_token(graph, active, block.narrow))
    return graph.node("Add", tokens, graph.linear(active, block.narrow, int8))


def _scaled_by_token(graph: "_Graph", active: str, layer: Linear) -> str:
    """In int8, with each token spread over all the levels. A rotation can't be folded past GELU."""
    largest = graph.node("ReduceMax", active, np.array([2]))
    scales = graph.node("Add", largest, np.array([_GELU_DIP], np.float32))
    unbiased = Linear(layer.weight, np.zeros_like(layer.bias))
    scaled = graph.linear(graph.node("Div", active, scales), unbiased, int8=True)
    return graph.node("Add", graph.node("Mul", scaled, scales), layer.bias)


def _head(graph: "_Graph", normalised: str, head: Head, network: Vit) -> str:
    """(B, tokens, channels) → (B, 1, channels)"""
    scores = graph.node("Transpose", graph.node("MatMul", normalised, head.scores), perm=[0, 2, 1])
    means = graph.node("MatMul", graph.node("Softmax", scores, axis=2), normalised)
    values = graph.node("MatMul", graph.node("Unsqueeze", means, np.array([2])), head.values)
    joined = graph.node("Reshape", values, np.array([-1, 1, network.channels]))
    attended = graph.linear(joined, head.attended, int8=False)
    wide = graph.linear(graph.norm(attended, network), head.widen, int8=False)
    active = graph.node(network.activation, wide, domain=_FUSED)
    return graph.node("Add", attended, graph.linear(active, head.narrow, int8=False))


def _without_corners(side: int, reach: float) -> tuple[Indices, Indices]:
    """The patches within `reach` sides of the centre; and for every patch, the nearest of those."""
    places = np.indices((side, side), np.int64).reshape(2, -1).T
    seen = np.flatnonzero(np.hypot(*(places - (side - 1) / 2).T) <= reach * side).astype(np.int64)
    nearest = np.arange(side**2, dtype=np.int64)
    if len(seen) < side**2:
        nearest = np.square(places[:, None] - places[seen]).sum(axis=2).argmin(axis=1)
    return seen, nearest


def _areas(source: int, target: int) -> Floats:
    """(target², source²): each new cell is the mean of the area that it covers."""
    slivers = np.eye(source, dtype=np.float32).repeat(target, axis=0)
    along_side = slivers.reshape(target, source, source).mean(axis=1)
    areas: Floats = np.kron(along_side, along_side)
    return areas


class _Graph:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []

    def node(
        self, operator: str, *inputs: str | NDArray[Any], output: str = "", **attributes: Any
    ) -> str:
        names = [it if isinstance(it, str) else self._constant(it) for it in inputs]
        output = output or f"{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output

    def norm(self, tokens: str, network: Vit) -> str:
        ones = np.ones(network.channels, np.float32)
        return self.node("LayerNormalization", tokens, ones, epsilon=network.epsilon)

    def linear(self, inputs: str, layer: Linear, int8: bool) -> str:
        if not int8:
            return self.node("Add", self.node("MatMul", inputs, layer.weight), layer.bias)
        scales = np.abs(layer.weight).max(axis=0).clip(min=1e-20) / _LARGEST_WEIGHT
        weight = np.rint(layer.weight / scales).astype(np.int8)
        operands = (inputs, weight, scales, "", layer.bias)
        return self.node("DynamicQuantizeMatMul", *operands, domain=_FUSED)

    def serialised(
        self, name: str, pixels: list[Any], features: list[Any], embedding: list[Any]
    ) -> bytes:
        value, types = helper.make_tensor_value_info, onnx.TensorProto
        outputs = [value("features", types.FLOAT, features)]
        outputs += [value("embedding", types.FLOAT, embedding)]
        inputs = [value("pixels", types.UINT8, pixels)]
        graph = helper.make_graph(self.nodes, name, inputs, outputs, self._constants)
        versions = [helper.make_opsetid("", 18), helper.make_opsetid(_FUSED, 1)]
        content: bytes = helper.make_model(
            graph, opset_imports=versions, ir_version=9
        ).SerializeToString()
        return content

    def _constant(self, array: NDArray[Any]) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(array, name))
        return name
