"""ONNX Runtime sessions, from whole graphs, or from weightless ones and what fills them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from cutline.errors import CutlineError, ModelError, cause_of

Array = NDArray[Any]
Session = Any

INT8_MARK = "-int8"
"""Ends the name of a graph that computes in int8."""

PROVIDERS = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "coreml": "CoreMLExecutionProvider",
}
_FATAL_ONLY = 4  # Its errors reach us as exceptions, and its log would repeat them.
_LEVELS = {
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
    # Higher levels tie a saved graph to this processor, and a home folder may be shared.
    "portable": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
}


def is_installed(device: str) -> bool:
    return PROVIDERS[device] in ort.get_available_providers()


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
    providers = list(dict.fromkeys([PROVIDERS[device], PROVIDERS["cpu"]]))
    # Left to itself, it would print its troubles among our results and go on with the CPU.
    session = ort.InferenceSession(
        graph, options, providers=providers, enable_fallback=0,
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
