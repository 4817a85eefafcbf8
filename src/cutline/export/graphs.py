"""A model folder's three graphs. They stay right however their networks are trained."""

import hashlib
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import torch
from torch import Tensor, nn
from torch.export import Dim

from cutline._version import VERSION
from cutline.export.tracing import Graph, trace
from cutline.networks.decoder import Decoder
from cutline.networks.encoders import Encoder
from cutline.networks.pooling import GridPool
from cutline.runtime.decoder import ATTENTION, NEXT
from cutline.runtime.folder import ENCODER_GRAPH, START_GRAPH, STEP_GRAPH
from cutline.search.state import State
from cutline.storage import cache_folder, cache_root, write_whole

# An example axis of 1 would be frozen into the graph.
_IMAGES, _HYPOTHESES, _STEPS = 2, 3, 5
_BY_IMAGE, _BY_HYPOTHESIS = {0: Dim.DYNAMIC}, {0: Dim.DYNAMIC, 1: Dim.DYNAMIC}


def export_graphs(encoder: Encoder, pool: GridPool, decoder: Decoder) -> dict[str, Graph]:
    """By file name."""
    record = encoder.record
    features = torch.zeros(_IMAGES, record.grid**2, record.channels)
    embedding = torch.zeros(_IMAGES, record.embedding)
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
    start = trace(
        _Start(pool, decoder),
        {"features": features, "embedding": embedding},
        [_BY_IMAGE] * 2,
        [*shared, *carried],
        keys,
    )
    parts = dict(zip(shared + carried, state.image + state.hypothesis, strict=True))
    step = trace(
        _Step(decoder, len(shared)),
        {"symbols": symbols, **parts},
        [_BY_HYPOTHESIS, (*[_BY_IMAGE] * len(shared), *by_part)],
        ["scores", *[ATTENTION] * attends, *(NEXT + name for name in carried)],
        keys,
    )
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
    """It takes most of an export's time and is the same for every decoder, so it is cached."""
    makers = [version(name) for name in ("torch", "onnxscript", "timm", "transformers")]
    identity = repr([VERSION, makers, encoder.record.model_dump_json(), repr(encoder)])
    path = cache_root() / "graphs" / f"{hashlib.sha256(identity.encode()).hexdigest()[:24]}.bin"
    with suppress(OSError):
        stored = path.read_bytes()
        if hashlib.sha256(content := stored[32:]).digest() == stored[:32]:
            return Graph.of(content)
    size, device = encoder.record.preprocessing.size, encoder.mean.device
    graph = trace(
        encoder,
        {"pixels": torch.zeros(_IMAGES, size, size, 3, dtype=torch.uint8, device=device)},
        [_BY_IMAGE],
        ["features", "embedding"],
        {f"backbone.network.{name}": key for name, key in encoder.file_keys.items()},
    )
    with suppress(OSError):
        cache_folder("graphs")
        write_whole(path, hashlib.sha256(graph.content).digest() + graph.content)
    return graph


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
