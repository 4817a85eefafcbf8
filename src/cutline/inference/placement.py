"""Which device ONNX Runtime runs a model on, and what happens when a GPU fails."""

import warnings
from collections.abc import Callable, Sequence
from functools import cache

from cutline.errors import CutlineError, DeviceError, DeviceWarning
from cutline.inference.onnx import is_installed
from cutline.model.folder import ModelFolder
from cutline.options import Speed

_PROVIDER_PACKAGES = {"cuda": "onnxruntime-gpu in place of onnxruntime", "coreml": "a Mac"}


def place(models: Sequence[ModelFolder], speed: Speed, open_on: Callable[[str], None]) -> None:
    """Open the models on the device that was asked for. `auto` is CUDA if it works."""
    # A GPU's provider would hand the int8 operators back to the CPU, with a copy each way.
    in_int8 = [it.path for it in models if it.manifest.exported and it.manifest.exported.int8]
    if speed.device not in ("auto", "cpu") and in_int8:
        open_on("cpu")
        _warn_once(f"--device {speed.device}: {in_int8[0]} is in int8, so the CPU is used")
    elif speed.device not in ("auto", "cpu"):
        _open_on_named(speed.device, open_on)
    elif speed.device == "cpu" or speed.precision == "int8" or in_int8 or not is_installed("cuda"):
        open_on("cpu")
    else:
        try:
            open_on("cuda")
        except DeviceError as error:  # The package may be there without a GPU or its drivers.
            open_on("cpu")
            _warn_once(f"CUDA failed, so the CPU is used; --device cpu doesn't try it ({error})")


def _open_on_named(device: str, open_on: Callable[[str], None]) -> None:
    if not is_installed(device):
        raise CutlineError(
            f"--device {device}: this ONNX Runtime has no such provider; that takes "
            f"{_PROVIDER_PACKAGES[device]}"
        )
    try:
        open_on(device)
    except DeviceError as error:
        raise DeviceError(f"--device {device}: {error}") from error


@cache
def _warn_once(text: str) -> None:
    """Not through a listener, since `Captioner.load` has none."""
    warnings.warn(text, DeviceWarning, stacklevel=1)
