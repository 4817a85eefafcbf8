"""An encoder on ONNX Runtime, as fast as the caller allows and the machine can."""

import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np

from cutline.errors import CutlineError, ModelError, cause_of
from cutline.images import Pixels
from cutline.processor import has_fast_int8, usable_cores
from cutline.runtime.folder import ENCODER_GRAPH, ModelFolder
from cutline.runtime.preparing import Form, NotRebuiltError, TracedEncoder, open_encoder
from cutline.runtime.sessions import (
    Array,
    Session,
    is_installed,
    open_session,
    precision_of,
    running,
)
from cutline.runtime.speed import Speed

_GPU_BATCH = 8
_PROVIDER_PACKAGES = {"cuda": "onnxruntime-gpu in place of onnxruntime", "coreml": "a Mac"}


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
            encoder, size = _on_a_device(speed, lambda it: cls(whole, it, alone)), exported.size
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
        return encoder

    @classmethod
    def from_traced(cls, traced: TracedEncoder, speed: Speed, alone: bool = False) -> "OnnxEncoder":
        def opened_on(device: str) -> "OnnxEncoder":
            is_fastest = speed.precision == "auto" and device == "cpu" and has_fast_int8()
            if traced.is_dinov2 and (device == "cpu" or speed.fast):
                form = Form(speed.precision == "int8" or is_fastest, speed.fast)
                with suppress(NotRebuiltError):
                    return cls(partial(open_encoder, traced, form), device, alone)
            if speed.fast or speed.precision == "int8":
                raise traced.cannot("--fast" if speed.fast else "--precision int8")
            return cls(partial(open_encoder, traced, None), device, alone)

        encoder = _on_a_device(speed, opened_on)
        if speed.precision == "int8" != encoder.precision:
            raise CutlineError(
                f"--precision int8: {traced.record.name} would lose too much by it; take fp32"
            )
        return encoder

    def encode(self, pixels: Pixels, alone: bool = False) -> tuple[Array, Array]:
        """(B, S, S, 3) → features (B, L, r) and an embedding (B, z)."""
        session, firsts = self._session(alone), range(0, len(pixels), self.batch)
        with running(self._name):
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


def _on_a_device(speed: Speed, opened_on: Callable[[str], OnnxEncoder]) -> OnnxEncoder:
    if speed.device == "auto" and speed.precision != "int8" and is_installed("cuda"):
        with suppress(Exception):  # The package may be there without a GPU or its drivers.
            return opened_on("cuda")
    if speed.device in ("auto", "cpu"):
        return opened_on("cpu")
    if not is_installed(speed.device):
        raise CutlineError(
            f"--device {speed.device}: this ONNX Runtime has no such provider; that takes "
            f"{_PROVIDER_PACKAGES[speed.device]}"
        )
    try:
        return opened_on(speed.device)
    except Exception as error:
        raise CutlineError(f"--device {speed.device}: {cause_of(error)}") from error
