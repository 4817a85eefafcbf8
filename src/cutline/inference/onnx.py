"""ONNX Runtime's sessions, of whole graphs or weightless ones; and a decoder that runs on them."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from cutline.errors import CutlineError, ModelError, cause_of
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
    """Raises whatever ONNX Runtime does; its errors share no base but `Exception`.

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
    if device == "cuda":
        _load_cuda_libraries()
    providers = list(dict.fromkeys([PROVIDERS[device], PROVIDERS["cpu"]]))
    # Left to itself, it would print its troubles among our results and go on with the CPU.
    session = ort.InferenceSession(
        graph, options, providers=providers, enable_fallback=0,
        provider_options=[_PROVIDER_OPTIONS.get(it, {}) for it in providers],
        disabled_optimizers=[] if fold else ["ConstantFolding"],
    )  # fmt: skip
    if PROVIDERS[device] not in session.get_providers():
        raise CutlineError("ONNX Runtime couldn't start its provider; see that it has its drivers")
    session.borrowed_weights = weights, values  # It may read them in place for as long as it lives.
    return session


@contextmanager
def running(graph: Path | str) -> Iterator[None]:
    """Whatever goes wrong in opening or running a graph is told as that file's fault."""
    try:
        yield
    except CutlineError:
        raise
    except Exception as error:
        raise ModelError(f"{graph}: can't be run: {cause_of(error)[:300]}") from error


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


class OnnxDecoder:
    """Each call runs on its caller's thread: a step is too short to share out."""

    def __init__(self, model: ModelFolder) -> None:
        self._start, self._step = _opened(model, START_GRAPH), _opened(model, STEP_GRAPH)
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

    def start(self, features: Array, embedding: Array) -> State:
        inputs = {"features": features, "embedding": embedding}
        with running(self._start_graph):
            parts = self._start.run([*self._image, *self._hypothesis], inputs)
        return State(tuple(parts[: len(self._image)]), tuple(parts[len(self._image) :]))

    def step(self, state: State, symbols: Indices) -> tuple[Scores, Array | None, State]:
        names, parts = self._image + self._hypothesis, state.image + state.hypothesis
        inputs = dict(zip(names, parts, strict=True), symbols=symbols)
        with running(self._step_graph):
            scores, *carried = self._step.run(None, inputs)
        attention = carried.pop(0) if len(carried) > len(self._hypothesis) else None
        return scores, attention, State(state.image, tuple(carried))


def _opened(model: ModelFolder, name: str) -> Session:
    is_whole, keys = bool(model.manifest.exported), model.manifest.graphs[name]
    weights = {} if is_whole else read_weights(model.file(DECODER_FILE), keys)
    with running(model.path / name):
        return open_session(model.graph(name), weights, fold=is_whole)
