"""ONNX Runtime's sessions, of whole graphs or weightless ones; and a decoder that runs on them."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from cutline.errors import CutlineError, DeviceError, ModelError, cause_of
from cutline.model.folder import DECODER_FILE, START_GRAPH, STEP_GRAPH, ModelFolder
from cutline.search import Indices, Scores, State

Array = NDArray[Any]
Session = Any

INT8_MARK = "-int8"
"""Ends the name of a graph that computes in int8."""

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
}
# Core ML's older format has no LayerNormalization or Erf, and would leave them to the CPU.
_PROVIDER_OPTIONS = {PROVIDERS["coreml"]: {"ModelFormat": "MLProgram"}}
_FATAL_ONLY = 4  # Its errors reach us as exceptions, and its log would repeat them.
_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    # Higher levels tie a saved graph to this processor, and a home folder may be shared.
    "portable": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}

ATTENTION = "attention"
NEXT = "next_"
"""The step graph gives `next_x` for each part `x` of the state that belongs to a hypothesis."""


def is_installed(device: str) -> bool:
    return PROVIDERS[device] in ort.get_available_providers()


@cache
def _load_cuda_libraries() -> None:
    """Those that pip installs are on no path of the system's. It would print among our results."""
    with redirect_stdout(io.StringIO()):
        ort.preload_dlls()


def open_session(
    graph: bytes | Path,
    weights: Mapping[str, Array] | None = None,
    *,
    threads: int = 1,
    device: str = "cpu",
    optimise: str = "all",
    fold: bool = True,
    save_as: Path | None = None,
) -> Session:
    """Raises DeviceError for the device's fault, and for the graph's whatever ONNX Runtime does.

    Without `fold`, weights are transposed as they are packed, in one pass where folding takes two.
    """
    if os.environ.get("ORT_DISABLE_TELEMETRY") == "1":
        ort.disable_telemetry_events()  # In case it was imported before cutline set that.
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    options.intra_op_num_threads = threads
    options.graph_optimization_level = _LEVELS[optimise]
    # An idle session's threads would spin on the cores that the next one needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    options.add_session_config_entry("session.load_model_format", "ONNX")  # Which we have checked.
    if save_as is not None:
        options.optimized_model_filepath = str(save_as)
    values = [ort.OrtValue.ortvalue_from_numpy(array) for array in (weights or {}).values()]
    if weights:
        options.add_external_initializers(list(weights), values)
    providers = list(dict.fromkeys([PROVIDERS[device], PROVIDERS["cpu"]]))
    try:
        if device == "cuda":
            _load_cuda_libraries()
        # Left to itself, it would print its troubles among our results and go on with the CPU.
        session = ort.InferenceSession(
            graph, options, providers=providers, enable_fallback=0,
            provider_options=[_PROVIDER_OPTIONS.get(it, {}) for it in providers],
            disabled_optimizers=[] if fold else ["ConstantFolding"],
        )  # fmt: skip
    except Exception as error:  # Its errors share no other base.
        if device == "cpu":
            raise
        open_session(graph, weights, optimise="none")  # If this fails too, the graph is at fault.
        raise DeviceError(cause_of(error)[:300]) from error
    if PROVIDERS[device] not in session.get_providers():
        raise DeviceError("ONNX Runtime couldn't start its provider; see that it has its drivers")
    session.borrowed_weights = weights, values  # It may read them in place for as long as it lives.
    return session


@contextmanager
def running(graph: Path | str, device: str = "cpu") -> Iterator[None]:
    """Whatever goes wrong with a graph is told as that file's fault, or else as the GPU's."""
    try:
        yield
    except CutlineError:
        raise
    except Exception as error:
        cause = cause_of(error)[:300]
        if device != "cpu":
            raise DeviceError(f"{graph}: can't be run on {device}: {cause}") from error
        raise ModelError(f"{graph}: can't be run: {cause}") from error


def precision_of(session: Session) -> str:
    return "int8" if session.get_modelmeta().graph_name.endswith(INT8_MARK) else "fp32"


def read_weights(path: Path, keys: Iterable[str] | None = None) -> dict[str, Array]:
    """In float32: those of these keys, or all."""
    try:
        with safe_open(path, framework="numpy") as file:
            wanted = file.keys() if keys is None else keys
            return {key: np.asarray(file.get_tensor(key), np.float32) for key in wanted}
    except (SafetensorError, OSError, TypeError, ValueError, AttributeError) as error:
        raise ModelError(f"{path}: can't be read as weights: {cause_of(error)}") from error


class _OnCuda:
    """A part of the pictures' state, sent to the GPU once and not at every step.

    ONNX Runtime can't index an array there, so it is sent again when the search drops a picture.
    """

    def __init__(self, array: Array) -> None:
        self._array = array

    def __getitem__(self, pictures: Indices) -> "_OnCuda":
        return _OnCuda(self._array[pictures])

    @cached_property
    def value(self) -> Any:
        return ort.OrtValue.ortvalue_from_numpy(self._array, "cuda", 0)


class OnnxDecoder:
    """Each call runs on its caller's thread: a step is too short to share out."""

    def __init__(self, model: ModelFolder, device: str = "cpu") -> None:
        # A step's shapes change every time, which doesn't suit Core ML's compiled models.
        self._device = device = "cuda" if device == "cuda" else "cpu"
        self._start, self._step = (_opened(model, it, device) for it in (START_GRAPH, STEP_GRAPH))
        self._start_graph, self._step_graph = model.path / START_GRAPH, model.path / STEP_GRAPH
        if len(outputs := self._step.get_outputs()) < 2 or outputs[0].name != "scores":
            raise ModelError(f"{self._step_graph}: not a decoder's step")
        scores, *others = outputs
        if scores.shape[2:] != [model.vocabulary.symbols]:
            raise ModelError(
                f"{model.path}: the vocabulary and the decoder are of different models"
            )
        self._hypothesis = [it.name.removeprefix(NEXT) for it in others if it.name != ATTENTION]
        parts = [output.name for output in self._start.get_outputs()]
        self._image = [name for name in parts if name not in self._hypothesis]
        if device != "cpu":  # Some of a GPU's faults show only when a graph is run.
            blank = {
                it.name: np.zeros((1, *it.shape[1:]), np.float32) for it in self._start.get_inputs()
            }
            self.step(self.start(**blank), np.zeros((1, 1), np.int64))

    def start(self, features: Array, embedding: Array) -> State:
        inputs = {"features": features, "embedding": embedding}
        with running(self._start_graph, self._device):
            parts = self._start.run([*self._image, *self._hypothesis], inputs)
        image, hypothesis = parts[: len(self._image)], parts[len(self._image) :]
        return State(
            tuple(image if self._device == "cpu" else map(_OnCuda, image)), tuple(hypothesis)
        )

    def step(self, state: State, symbols: Indices) -> tuple[Scores, Array | None, State]:
        with running(self._step_graph, self._device):
            image = state.image if self._device == "cpu" else [it.value for it in state.image]
            parts = zip(self._image + self._hypothesis, (*image, *state.hypothesis), strict=True)
            scores, *carried = self._step.run(None, dict(parts, symbols=symbols))
        attention = carried.pop(0) if len(carried) > len(self._hypothesis) else None
        return scores, attention, State(state.image, tuple(carried))


def _opened(model: ModelFolder, name: str, device: str) -> Session:
    is_whole, keys = bool(model.manifest.exported), model.manifest.graphs[name]
    weights = {} if is_whole else read_weights(model.file(DECODER_FILE), keys)
    fold = is_whole or device != "cpu"  # Only the CPU's provider packs weights.
    with running(model.path / name):
        return open_session(model.graph(name), weights, device=device, fold=fold)
