"""Tracing networks into a model's three graphs, which hold no weights, only their keys."""

import hashlib
import io
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import onnx
import torch
from onnxscript.optimizer import optimize
from torch import Tensor, nn
from torch.export import Dim

from cutline._version import VERSION
from cutline.files import cache_folder, cache_root, sha256_of, write_whole
from cutline.inference.onnx import ATTENTION, NEXT
from cutline.model.folder import ENCODER_GRAPH, FILLED_LATER, START_GRAPH, STEP_GRAPH
from cutline.networks.decoder import Decoder
from cutline.networks.encoder import Encoder, digest_of
from cutline.networks.layers import GridPool
from cutline.recipe import Recipe
from cutline.search import State

# Both are read by every ONNX Runtime that we support.
_OPSET = 18
_IR_VERSION = 9

# An example axis of 1 would be frozen into the graph.
_IMAGES, _HYPOTHESES, _STEPS = 2, 3, 5
_BY_IMAGE, _BY_HYPOTHESIS = {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}


@dataclass(frozen=True)
class Graph:
    content: bytes
    weights: tuple[str, ...]

    @classmethod
    def of(cls, content: bytes) -> "Graph":
        tensors = onnx.load_from_string(content).graph.initializer
        return cls(content, tuple(tensor.name for tensor in tensors if tensor.external_data))


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter's warnings are about its own insides, and no user can act on them."""
    previous = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with (
            warnings.catch_warnings(),
            redirect_stderr(lost := io.StringIO()),
            redirect_stdout(lost),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(previous)


@_quiet()
def trace(
    module: nn.Module,
    inputs: dict[str, Tensor],
    dynamic: Sequence[Any],
    outputs: list[str],
    keys: Mapping[str, str],
) -> Graph:
    """`keys` gives the file's key for a tensor's name in the module. Others stay in the graph."""
    program = torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=outputs,
        dynamic_shapes=tuple(dynamic),
        opset_version=_OPSET,
        dynamo=True,
        optimize=False,  # It would fold weights into new tensors that no file holds.
        verbose=False,
    )
    assert program is not None
    # The exporter names values after their operators, of which `embedding` is one.
    for value in (value for node in program.model.graph for value in node.outputs):
        if value.name in outputs and not value.is_graph_output():
            value.name = f"{value.name}_inside"
    model = program.model_proto
    # Disguised as inputs, the weights are safe from the optimiser.
    weights = _weights_to_inputs(model.graph, keys)
    model = optimize(model)
    _inputs_to_references(model.graph, weights)
    _name_axes(model.graph)
    _drop_provenance(model)
    return Graph.of(model.SerializeToString())


def _weights_to_inputs(graph: onnx.GraphProto, keys: Mapping[str, str]) -> dict[str, list[int]]:
    shapes: dict[str, list[int]] = {}
    renamed: dict[str, str] = {}
    for at in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[at]
        if (key := keys.get(tensor.name)) is not None:
            renamed[tensor.name], shapes[key] = key, list(tensor.dims)
            del graph.initializer[at]
    for node in graph.node:
        node.input[:] = [renamed.get(name, name) for name in node.input]
    for key, shape in shapes.items():
        graph.input.append(onnx.helper.make_tensor_value_info(key, onnx.TensorProto.FLOAT, shape))
    return shapes


def _inputs_to_references(graph: onnx.GraphProto, shapes: dict[str, list[int]]) -> None:
    del graph.input[len(graph.input) - len(shapes) :]
    used = sorted(shapes.keys() & {name for node in graph.node for name in node.input})
    for key in used:
        tensor = graph.initializer.add(name=key, dims=shapes[key], data_type=onnx.TensorProto.FLOAT)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=FILLED_LATER)


def _name_axes(graph: onnx.GraphProto) -> None:
    for value in (*graph.input, *graph.output):
        for axis, name in zip(
            value.type.tensor_type.shape.dim, ("images", "hypotheses"), strict=False
        ):
            if axis.dim_param:
                axis.dim_param = name


def _drop_provenance(model: onnx.ModelProto) -> None:
    """The exporter notes stack traces, with local paths, all over the graph."""
    graph = model.graph
    model.ir_version = _IR_VERSION
    del graph.value_info[:]
    parts: list[Any] = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")


def export_graphs(
    encoder: Encoder, pool: GridPool, decoder: Decoder, recipe: Recipe
) -> dict[str, Graph]:
    """By file name."""
    record = encoder.record
    features = torch.zeros(_IMAGES, record.grid**2, record.channels)
    embedding = torch.zeros(_IMAGES, recipe.width_read(record.embedding))
    symbols = torch.zeros(_IMAGES, _HYPOTHESES, dtype=torch.int64)
    with torch.no_grad():
        first = decoder.eval().start(pool(features), embedding)
        state = State(
            tuple(part.clone() for part in first.image),
            tuple(part.repeat_interleave(_HYPOTHESES, dim=1) for part in first.hypothesis),
        )
        attends = decoder.step(state, symbols)[1] is not None
        state, by_part = _under_way(decoder, state, symbols)
    shared, carried = decoder._state_names(state)
    keys = {f"decoder.{key}": key for key, it in decoder.state_dict().items() if is_weight(it)}
    trace_start = partial(
        trace,
        _Start(pool, decoder),
        {"features": features, "embedding": embedding},
        [_BY_IMAGE] * 2,
        [*shared, *carried],
        keys,
    )
    parts = dict(zip(shared + carried, state.image + state.hypothesis, strict=True))
    trace_step = partial(
        trace,
        _Step(decoder, len(shared)),
        {"symbols": symbols, **parts},
        [_BY_HYPOTHESIS, (*[_BY_IMAGE] * len(shared), *by_part)],
        ["scores", *[ATTENTION] * attends, *(NEXT + name for name in carried)],
        keys,
    )
    if type(decoder).__module__.startswith(f"{__package__}."):
        built = [_build_of(pool), _build_of(decoder), features.shape, embedding.shape]
        start = _cached([START_GRAPH, built], trace_start)
        step = _cached([STEP_GRAPH, built], trace_step)
    else:  # A user's decoder may depend on anything, and its code changes from run to run.
        start, step = trace_start(), trace_step()
    return {ENCODER_GRAPH: encoder_graph(encoder), START_GRAPH: start, STEP_GRAPH: step}


def _under_way(decoder: Decoder, state: State, symbols: Tensor) -> tuple[State, list[Any]]:
    """A state to trace with, and its hypothesis's dynamic axes, with those that grow each step."""
    later = state
    for _ in range(_STEPS):
        later = decoder.step(later, symbols)[2]
    growing = [
        {axis: Dim.DYNAMIC for axis in range(2, old.ndim) if old.shape[axis] != new.shape[axis]}
        for old, new in zip(state.hypothesis, later.hypothesis, strict=True)
    ]
    if any(growing):
        state = State(state.image, tuple(part.clone() for part in later.hypothesis))
    return state, [_BY_HYPOTHESIS | axes for axes in growing]


def is_weight(tensor: Tensor) -> bool:
    return tensor.is_floating_point()


def encoder_graph(encoder: Encoder) -> Graph:
    size, device = encoder.record.preprocessing.size, encoder.mean.device
    trace_encoder = partial(
        trace,
        encoder,
        {"pixels": torch.zeros(_IMAGES, size, size, 3, dtype=torch.uint8, device=device)},
        [_BY_IMAGE],
        ["features", "embedding"],
        {f"backbone.network.{name}": key for name, key in encoder.file_keys.items()},
    )
    return _cached([encoder.record.model_dump_json(), repr(encoder)], trace_encoder)


def _cached(identity: list[Any], make: Callable[[], Graph]) -> Graph:
    """Tracing takes seconds. A cache that is damaged or can't be written costs only those."""
    name = hashlib.sha256(repr([_makers(), identity]).encode()).hexdigest()[:24]
    path = cache_root() / "graphs" / f"{name}.bin"
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(content := stored[32:]).digest() == stored[:32]:
            return Graph.of(content)
    graph = make()
    with suppress(OSError):
        cache_folder("graphs")
        write_whole(path, hashlib.sha256(graph.content).digest() + graph.content)
    return graph


@cache
def _makers() -> list[str]:
    """The code behind a graph. In a checkout, ours changes while its version stays."""
    libraries = [version(name) for name in ("torch", "onnxscript", "timm", "transformers")]
    return [VERSION, *libraries, *map(sha256_of, sorted(Path(__file__).parent.rglob("*.py")))]


def _build_of(network: nn.Module) -> list[Any]:
    """All that one of our networks is, but for its weights' values and its rates of dropout."""
    build: list[Any] = [(name, it.shape, it.dtype) for name, it in network.named_parameters()]
    build += [(name, digest_of(it)) for name, it in network.named_buffers()]
    for name, module in network.named_modules():
        if not isinstance(module, nn.Dropout):
            own = {key: it for key, it in vars(module).items() if not key.startswith("_")}
            del own["training"]
            build.append((name, type(module), own))
    return build


class _Start(nn.Module):
    def __init__(self, pool: GridPool, decoder: Decoder) -> None:
        super().__init__()
        self.pool, self.decoder = pool, decoder

    def forward(self, features: Tensor, embedding: Tensor) -> tuple[Tensor, ...]:
        state = self.decoder.start(self.pool(features), embedding)
        # An output that is also an input would take its name.
        return tuple(part.clone() for part in (*state.image, *state.hypothesis))


class _Step(nn.Module):
    def __init__(self, decoder: Decoder, shared: int) -> None:
        super().__init__()
        self.decoder, self.shared = decoder, shared

    def forward(self, symbols: Tensor, *parts: Tensor) -> tuple[Tensor, ...]:
        state = State(parts[: self.shared], parts[self.shared :])
        scores, attention, state = self.decoder.step(state, symbols)
        attended = () if attention is None else (attention,)
        return scores, *attended, *(part.clone() for part in state.hypothesis)
