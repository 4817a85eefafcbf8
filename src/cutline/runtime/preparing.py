"""Making an encoder's graph whole, in the form that it is to run in, once for each machine."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cutline.errors import ModelError
from cutline.images import Pixels, load_pixels
from cutline.runtime.encoder_source import weights_of
from cutline.runtime.folder import ENCODER_GRAPH, ModelFolder
from cutline.runtime.manifest import EncoderRecord
from cutline.runtime.sessions import Array, Session, open_session, read_weights, running
from cutline.storage import cache_folder, cache_root, write_whole, written_aside

# Raise it when a rebuilt graph changes; those prepared before are then passed over.
REBUILT_VERSION = 1
_FAST_SHARE_OF_SIDE = 10 / 16
_LARGEST_FP32_ERROR, _LARGEST_INT8_ERROR = 1e-3, 0.25


class Form(NamedTuple):
    """A way to run a DINOv2 encoder other than as it was traced."""

    int8: bool
    fast: bool


class NotRebuiltError(ModelError):
    """An encoder that can run only as it was traced."""


@dataclass(frozen=True)
class TracedEncoder:
    name: str
    """For errors."""
    record: EncoderRecord
    graph: bytes
    keys: tuple[str, ...]
    read_weights: Callable[[], Mapping[str, Array]]

    @classmethod
    def of(cls, model: ModelFolder) -> "TracedEncoder":
        record, path = model.manifest.encoder, model.path / ENCODER_GRAPH
        return cls(
            str(path), record, model.graph(ENCODER_GRAPH), model.manifest.graphs[ENCODER_GRAPH],
            lambda: read_weights(weights_of(record, model.path)),
        )  # fmt: skip

    @property
    def is_dinov2(self) -> bool:
        return any(key.endswith("patch_embeddings.projection.weight") for key in self.keys)

    def cannot(self, flag: str) -> ModelError:
        return ModelError(
            f"{flag} is for DINOv2 encoders of the usual build, which {self.record.name} is not"
        )

    def filled(self, weights: Mapping[str, Array], **options: Any) -> Session:
        with running(self.name):
            return open_session(self.graph, {key: weights[key] for key in self.keys}, **options)


def open_encoder(traced: TracedEncoder, form: Form | None, threads: int, device: str) -> Session:
    """From the user's cache. One that can't be written costs time on every start, and no more."""
    digest = hashlib.sha256(traced.graph + traced.record.model_dump_json().encode())
    digest.update(repr((form, REBUILT_VERSION)).encode())
    path = cache_root() / "prepared" / f"encoder-{digest.hexdigest()[:24]}.onnx"
    optimise = "all" if form is None or device != "cpu" else "none"
    with suppress(Exception):  # Absent or damaged: either way it is prepared again.
        return open_session(path, threads=threads, device=device, optimise=optimise)
    if form is None:
        weights = traced.read_weights()
        with suppress(OSError, ModelError):  # If the fault is the model's, the last line says so.
            cache_folder("prepared")
            with written_aside(path) as aside:
                traced.filled(weights, optimise="portable", save_as=aside)
        return traced.filled(weights, threads=threads, device=device)
    graph = rebuilt(traced, form)
    with suppress(OSError):
        cache_folder("prepared")
        write_whole(path, graph)
    return open_session(graph, threads=threads, device=device, optimise=optimise)


def rebuilt(traced: TracedEncoder, form: Form) -> bytes:
    """The traced graph is the definition, and a rebuilt one is tried against it on one picture.

    One that differs in float32 is refused. One that strays too far in int8 stays in float32.
    """
    from cutline.runtime.dinov2.graph import build_graph, sizes_in
    from cutline.runtime.dinov2.weights import Dinov2

    record, weights = traced.record, traced.read_weights()
    size, crop = record.preprocessing.size, record.preprocessing.crop or record.preprocessing.size
    probe = {"pixels": _clouds(size)[None]}

    def error_in(int8: bool) -> float:
        graph = build_graph(network, size, crop, record.grid, int8=int8, fast=False)
        found = open_session(graph, optimise="none").run(["features"], probe)[0]
        return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))

    try:
        expected = traced.filled(weights).run(["features"], probe)[0]
        head, epsilon = sizes_in(traced.graph)
        network = Dinov2.folded(weights, record.embedding // head, epsilon, record)
        is_the_same = error_in(int8=False) <= _LARGEST_FP32_ERROR
    except Exception as error:
        raise NotRebuiltError(traced.name) from error
    if not is_the_same:
        raise NotRebuiltError(traced.name)
    int8 = form.int8 and error_in(int8=True) <= _LARGEST_INT8_ERROR
    if form.fast:
        smaller = max(1, round(crop // network.patch * _FAST_SHARE_OF_SIDE)) * network.patch
        size, crop = round(size * smaller / crop), smaller
    return build_graph(network, size, crop, record.grid, int8=int8, fast=form.fast)


def _clouds(size: int) -> Pixels:
    """Noise with detail at every scale, as a photo has."""
    random = np.random.RandomState(0)
    layers = [random.randint(0, 256, (2**n, 2**n, 3), np.uint8) for n in range(1, 8)]
    mean = np.mean([load_pixels(layer, size) for layer in layers], axis=0)
    clouds: Pixels = (3 * mean - 255).clip(0, 255).astype(np.uint8)
    return clouds
