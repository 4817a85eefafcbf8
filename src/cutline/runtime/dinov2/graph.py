"""DINOv2 as an ONNX graph of ONNX Runtime's fused operators, with its weights inside."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from cutline.runtime.dinov2.weights import Block, Dinov2, Floats, Linear
from cutline.runtime.sessions import INT8_MARK

_FUSED = "com.microsoft"
# Without VNNI, x86 adds two products of a byte and a weight in 16 bits, which 7-bit weights can't
# overflow. So every processor computes the same sums.
_LARGEST_WEIGHT = 63
_FAST_REACH = 0.505


def sizes_in(traced: bytes) -> tuple[int, float]:
    """A head's channels and the layer norms' epsilon, which the weights don't tell."""
    graph = onnx.load_from_string(traced).graph
    constants = {it.name: it for it in graph.initializer if not it.external_data}
    first_norm = next(at for at, it in enumerate(graph.node) if it.op_type == "LayerNormalization")
    epsilon = next(it.f for it in graph.node[first_norm].attribute if it.name == "epsilon")
    into_heads = next(it for it in graph.node[first_norm:] if it.op_type == "Reshape")
    # Some exporters put that shape together from the batch's size and constants.
    last_parts = {it.output[0]: it.input[-1] for it in graph.node if it.op_type == "Concat"}
    shape = last_parts.get(into_heads.input[1], into_heads.input[1])
    return int(numpy_helper.to_array(constants[shape])[-1]), epsilon


def build_graph(
    network: Dinov2, size: int, crop: int, grid: int, *, int8: bool, fast: bool
) -> bytes:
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
        patches = graph.node("Gather", patches, seen, axis=1)
    floats = graph.node("Cast", patches, to=onnx.TensorProto.FLOAT)
    # The class token is a patch of zeros, whose position is the token.
    padded = graph.node("Pad", floats, np.array([0, 1, 0, 0, 0, 0]))
    positions = network.positions_at(side, smoothed=fast)[seen] + network.embed.bias
    first_tokens = Linear(network.embed.weight, np.vstack([network.class_token, positions]))
    layers = [graph.linear(padded, first_tokens, int8=False)]
    for block in network.blocks:
        layers.append(_block(graph, layers[-1], block, network, int8))

    cells = np.zeros((1 + grid**2, 1 + len(seen)), np.float32)
    cells[0, 0], cells[1:, 1:] = 1, _areas(side, grid) @ np.eye(len(seen))[nearest]

    def pooled(tokens: str) -> str:
        normalised = graph.norm(tokens, network)
        return normalised if side == grid and not fast else graph.node("MatMul", cells, normalised)

    outputs = [graph.linear(pooled(layers[-1]), network.output, int8=False)]
    if network.early_layer:
        outputs += [graph.node("MatMul", pooled(layers[network.early_layer]), network.early_output)]
    joined = graph.node("Concat", *outputs, axis=2)
    graph.node("Slice", joined, *map(np.array, ([1], [1 + grid**2], [1])), output="features")
    graph.node("Gather", outputs[0], np.array(0), axis=1, output="embedding")
    images, channels = 1 if int8 else "images", len(network.class_token)
    return graph.serialised(
        "dinov2" + INT8_MARK * int8,
        [images, size, size, 3],
        [images, grid**2, channels * len(outputs)],
        [images, channels],
    )


def _block(graph: "_Graph", tokens: str, block: Block, network: Dinov2, int8: bool) -> str:
    together = graph.linear(graph.norm(tokens, network), block.query_key_value, int8)
    apart = [f"{together}_{name}" for name in ("query", "key", "value")]
    graph.nodes.append(helper.make_node("Split", [together], apart, axis=2, num_outputs=3))
    attended = graph.node("MultiHeadAttention", *apart, domain=_FUSED, num_heads=network.heads)
    tokens = graph.node("Add", tokens, graph.linear(attended, block.attended, int8))
    wide = graph.linear(graph.norm(tokens, network), block.widen, int8)
    narrow = graph.linear(graph.node("Gelu", wide, domain=_FUSED), block.narrow, int8)
    return graph.node("Add", tokens, narrow)


def _without_corners(side: int, reach: float) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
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

    def norm(self, tokens: str, network: Dinov2) -> str:
        ones = np.ones_like(network.class_token)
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
