"""An encoder on ONNX Runtime, as fast as the caller allows and the machine can."""

import threading
from contextlib import suppress

import numpy as np

from cutline.errors import CutlineError, ModelError, cause_of
from cutline.images import Pixels
from cutline.processor import has_fast_int8, usable_cores
from cutline.runtime.preparing import Form, NotRebuiltError, TracedEncoder, open_encoder
from cutline.runtime.sessions import Array, Session, is_installed, precision_of
from cutline.runtime.speed import Speed

_GPU_BATCH = 8
_PROVIDER_PACKAGES = {"cuda": "onnxruntime-gpu in place of onnxruntime", "coreml": "a Mac"}


class OnnxEncoder:
    """On a CPU, many pictures go fastest with one on each core, and one alone with all the cores.

    A session's threads are fixed, so each of those has its own, opened when it is first needed.
    """

    def __init__(self, traced: TracedEncoder, speed: Speed, alone: bool = False) -> None:
        """`alone` says which session to begin with."""
        self._traced, self._lock, self._cores = traced, threading.Lock(), usable_cores()
        self._sessions: dict[int, Session] = {}
        session = self._first_session(speed, alone)
        self.batch = 1 if self.device == "cpu" else _GPU_BATCH
        self.precision = precision_of(session)
        if speed.precision == "int8" != self.precision:
            raise CutlineError(
                f"--precision int8: {traced.record.name} would lose too much by it; take fp32"
            )
        self.size: int = session.get_inputs()[0].shape[1]
        if not speed.fast and self.size != (size := traced.record.preprocessing.size):
            raise ModelError(
                f"{traced.name}: doesn't take the {size} × {size} pictures of its model"
            )

    def encode(self, pixels: Pixels, alone: bool = False) -> tuple[Array, Array]:
        """(B, S, S, 3) → features (B, L, r) and an embedding (B, z)."""
        session, firsts = self._session(alone), range(0, len(pixels), self.batch)
        parts = [session.run(None, {"pixels": pixels[at : at + self.batch]}) for at in firsts]
        features, embedding = map(np.concatenate, zip(*parts, strict=True))
        return features, embedding

    def _first_session(self, speed: Speed, alone: bool) -> Session:
        if speed.device == "auto" and speed.precision != "int8" and is_installed("cuda"):
            with suppress(Exception):  # The package may be there without a GPU or its drivers.
                return self._begin_on("cuda", speed, alone)
        if speed.device in ("auto", "cpu"):
            return self._begin_on("cpu", speed, alone)
        if not is_installed(speed.device):
            raise CutlineError(
                f"--device {speed.device}: this ONNX Runtime has no such provider; that takes "
                f"{_PROVIDER_PACKAGES[speed.device]}"
            )
        try:
            return self._begin_on(speed.device, speed, alone)
        except Exception as error:
            raise CutlineError(f"--device {speed.device}: {cause_of(error)}") from error

    def _begin_on(self, device: str, speed: Speed, alone: bool) -> Session:
        self.device = device
        int8 = speed.precision == "int8" or (
            speed.precision == "auto" and device == "cpu" and has_fast_int8()
        )
        if self._traced.is_dinov2 and (device == "cpu" or speed.fast):
            self._form: Form | None = Form(int8, speed.fast)
            with suppress(NotRebuiltError):
                return self._session(alone)
        if speed.fast or speed.precision == "int8":
            raise CutlineError(
                f"{'--fast' if speed.fast else '--precision int8'} is for DINOv2 encoders of the "
                f"usual build, which {self._traced.record.name} is not"
            )
        self._form = None
        return self._session(alone)

    def _session(self, alone: bool) -> Session:
        threads = self._cores if alone and self.device == "cpu" else 1
        with self._lock:
            if threads not in self._sessions:
                self._sessions[threads] = open_encoder(
                    self._traced, self._form, threads, self.device
                )
            return self._sessions[threads]
