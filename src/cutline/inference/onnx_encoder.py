"""An encoder on ONNX Runtime, in the fastest form that the caller allows, prepared once."""

import hashlib
import threading
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from cutline.errors import CutlineError, ModelError
from cutline.files import cache_folder, cache_root, write_whole, written_aside
from cutline.images import Pixels, load_pixels
from cutline.inference.onnx import (
    Array,
    Session,
    open_session,
    precision_of,
    read_weights,
    running,
)
from cutline.machine import has_fast_int8, usable_cores
from cutline.model.encoder_files import shape_of, weights_of
from cutline.model.encoders import REBUILT_FAMILIES, VitLayout, vit_layout_of
from cutline.model.folder import ENCODER_GRAPH, ModelFolder
from cutline.model.manifest import EncoderRecord
from cutline.options import Speed

# Raise it when a rebuilt graph changes; those prepared before are then passed over.
REBUILT_VERSION = 1
FAST_VERSION = 3  # The same, for what `--fast` alone changes.
_FAST_SHARE_OF_SIDE = 10 / 16
_LARGEST_FP32_ERROR, _LARGEST_INT8_ERROR = 1e-3, 0.25

_CHUNK_BYTES = 1 << 18
_GPU_BATCH = 8


class Form(NamedTuple):
    """A way to run a vision transformer other than as it was traced."""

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
    def layout(self) -> VitLayout | None:
        """None for one that can run only as it was traced."""
        return vit_layout_of(self.keys)

    def cannot(self, flag: str) -> ModelError:
        return ModelError(
            f"{flag} is for {REBUILT_FAMILIES} encoders of the usual build, which "
            f"{self.record.name} is not"
        )

    def filled(self, weights: Mapping[str, Array], **options: Any) -> Session:
        with running(self.name):
            return open_session(self.graph, {key: weights[key] for key in self.keys}, **options)


def open_encoder(traced: TracedEncoder, form: Form | None, threads: int, device: str) -> Session:
    """From the user's cache. One that can't be written costs time on every start, and no more."""
    digest = hashlib.sha256(traced.graph + traced.record.model_dump_json().encode())
    digest.update(repr((form, REBUILT_VERSION, form and form.fast and FAST_VERSION)).encode())
    path = cache_root() / "prepared" / f"encoder-{digest.hexdigest()[:24]}.onnx"
    optimise = "all" if form is None or device != "cpu" else "none"
    if _is_as_vouched_for(path):
        with suppress(ModelError), running(path):  # Another ONNX Runtime may have prepared it.
            return open_session(path, threads=threads, device=device, optimise=optimise)
    if form is None:
        weights = traced.read_weights()
        with suppress(OSError, ModelError):  # If the fault is the model's, the last line says so.
            cache_folder("prepared")
            with written_aside(path) as aside:
                traced.filled(weights, optimise="portable", save_as=aside)
                _vouch_for(path, aside.read_bytes())
        return traced.filled(weights, threads=threads, device=device)
    graph = rebuilt(traced, form)
    with suppress(OSError):
        cache_folder("prepared")
        write_whole(path, graph)
        _vouch_for(path, graph)
    return open_session(graph, threads=threads, device=device, optimise=optimise)


def _vouch_for(path: Path, content: bytes) -> None:
    write_whole(path.with_suffix(".crc"), str(zlib.crc32(content)))


def _is_as_vouched_for(path: Path) -> bool:
    """ONNX Runtime would run damaged weights. A CRC finds the damage in a few milliseconds."""
    checksum = 0
    try:
        with path.open("rb", buffering=0) as file:
            while chunk := file.read(_CHUNK_BYTES):
                checksum = zlib.crc32(chunk, checksum)
        return path.with_suffix(".crc").read_bytes() == str(checksum).encode()
    except OSError:
        return False


def rebuilt(traced: TracedEncoder, form: Form) -> bytes:
    """The traced graph is the definition, and a rebuilt one is tried against it on one picture.

    One that differs in float32 is refused. One that strays too far in int8 stays in float32.
    """
    from cutline.inference.vit import Vit, build_graph

    if (layout := traced.layout) is None:
        raise NotRebuiltError(traced.name)
    record, weights = traced.record, traced.read_weights()
    size, crop = record.preprocessing.size, record.preprocessing.crop or record.preprocessing.size
    probe = {"pixels": _clouds(size)[None]}

    def errors_in(int8: bool) -> list[float]:
        """Of the features, and of the embedding."""
        graph = build_graph(network, size, crop, record.grid, int8=int8, fast=False)
        found = open_session(graph, optimise="none").run(None, probe)
        pairs = zip(found, expected, strict=True)
        return [float(np.linalg.norm(a - b) / np.linalg.norm(b)) for a, b in pairs]

    try:
        expected = traced.filled(weights).run(None, probe)
        network = Vit.folded(weights, layout, shape_of(record), record)
        is_the_same = max(errors_in(int8=False)) <= _LARGEST_FP32_ERROR
    except Exception as error:
        raise NotRebuiltError(traced.name) from error
    if not is_the_same:
        raise NotRebuiltError(traced.name)
    int8 = form.int8 and errors_in(int8=True)[0] <= _LARGEST_INT8_ERROR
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


class OnnxEncoder:
    """On a CPU, many pictures go fastest with one on each core, and one alone with all the cores.

    A session's threads are fixed, so each of those has its own, opened when it is first needed.
    """

    def __init__(self, open_with: Callable[[int, str], Session], device: str, alone: bool) -> None:
        """`open_with` takes threads and a device. `alone` says which session to begin with."""
        self._open_with, self.device = open_with, device
        self._lock, self._cores = threading.Lock(), usable_cores()
        self._sessions: dict[int, Session] = {}
        session = self._session(alone)
        self.precision = precision_of(session)
        self.batch = 1 if device == "cpu" or self.precision == "int8" else _GPU_BATCH
        self._shapes = [it.shape[1:] for it in (*session.get_inputs(), *session.get_outputs())]
        self.size: int = next(iter(self._shapes[0]), 0)
        self._name: Path | str = "the encoder"

    @classmethod
    def of(cls, model: ModelFolder, speed: Speed, alone: bool = False) -> "OnnxEncoder":
        path, exported = model.path / ENCODER_GRAPH, model.manifest.exported
        if exported is None:
            encoder = cls.from_traced(TracedEncoder.of(model), speed, alone)
            size = encoder.size if speed.fast else model.manifest.encoder.preprocessing.size
        else:
            whole = partial(_open_whole, model)
            encoder, size = cls(whole, _device_of(speed), alone), exported.size
            if speed.precision not in ("auto", encoder.precision) or speed.fast > exported.fast:
                flag = "--fast" if speed.fast > exported.fast else f"--precision {speed.precision}"
                raise CutlineError(f"{flag}: {model.path} runs only as it was exported")
        record, encoder._name = model.manifest.encoder, path
        if encoder._shapes != [
            [size, size, 3],
            [record.grid**2, record.channels],
            [record.embedding],
        ]:
            raise ModelError(f"{path}: doesn't take and give what the model's encoder does")
        if encoder.device != "cpu":  # Some of a GPU's faults show only when a graph is run.
            encoder.encode(np.zeros((1, size, size, 3), np.uint8))
        return encoder

    @classmethod
    def from_traced(cls, traced: TracedEncoder, speed: Speed, alone: bool = False) -> "OnnxEncoder":
        device, encoder = _device_of(speed), None
        is_fastest = speed.precision == "auto" and device == "cpu" and has_fast_int8()
        if traced.layout and (device == "cpu" or speed.fast):
            form = Form(speed.precision == "int8" or is_fastest, speed.fast)
            with suppress(NotRebuiltError):
                encoder = cls(partial(open_encoder, traced, form), device, alone)
        if encoder is None:
            if speed.fast or speed.precision == "int8":
                raise traced.cannot("--fast" if speed.fast else "--precision int8")
            encoder = cls(partial(open_encoder, traced, None), device, alone)
        if speed.precision == "int8" != encoder.precision:
            raise CutlineError(
                f"--precision int8: {traced.record.name} would lose too much by it; take fp32"
            )
        return encoder

    def encode(self, pixels: Pixels, alone: bool = False) -> tuple[Array, Array]:
        """(B, S, S, 3) → features (B, L, r) and an embedding (B, z)."""
        session, firsts = self._session(alone), range(0, len(pixels), self.batch)
        with running(self._name, self.device):
            parts = [session.run(None, {"pixels": pixels[at : at + self.batch]}) for at in firsts]
        features, embedding = map(np.concatenate, zip(*parts, strict=True))
        return features, embedding

    def _session(self, alone: bool) -> Session:
        threads = self._cores if alone and self.device == "cpu" else 1
        with self._lock:
            if threads not in self._sessions:
                self._sessions[threads] = self._open_with(threads, self.device)
            return self._sessions[threads]


def _open_whole(model: ModelFolder, threads: int, device: str) -> Session:
    with running(model.path / ENCODER_GRAPH):
        return open_session(model.graph(ENCODER_GRAPH), threads=threads, device=device)


def _device_of(speed: Speed) -> str:
    """Only `placement.py` makes a GPU of `auto`, for a model's encoder and decoder together."""
    return "cpu" if speed.device == "auto" else speed.device
