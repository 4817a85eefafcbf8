"""The devices that torch sees, what they are fast at, and sending tensors to them."""

import re

import torch
from torch import Tensor

from cutline.errors import CutlineError


def device_named(name: str = "auto") -> torch.device:
    """`auto` is a GPU if torch sees one."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d{1,2})?", name):
        raise CutlineError(f"--device must be auto, cpu, cuda, cuda:N or mps, not {name!r}")
    if name == "cpu":
        return torch.device(name)
    seen = {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
    }
    if name == "auto":
        return torch.device(next((kind for kind, count in seen.items() if count), "cpu"))
    kind, _, number = name.partition(":")
    if int(number or 0) >= seen[kind]:
        raise CutlineError(f"--device {name}: torch sees {seen[kind] or 'no'} {kind} devices")
    return torch.device(kind, int(number)) if number else torch.device(kind)


def has_fast_bfloat16(device: torch.device) -> bool:
    """Torch also offers bfloat16 where it must emulate it, which is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    probe = getattr(torch.cpu, "_is_avx512_bf16_supported", None)
    return device.type == "cpu" and bool(probe and probe())


def has_matrix_unit() -> bool:
    """With AMX, torch in bfloat16 encodes twice as fast as ONNX Runtime in int8, and closer."""
    probe = getattr(torch.cpu, "_is_amx_tile_supported", None)
    return bool(probe and probe())


def pinned(tensor: Tensor, device: torch.device) -> Tensor:
    """In memory that a CUDA device can copy from by itself."""
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # Pinning would otherwise start the first GPU too.
        return tensor.pin_memory()


def sent(tensor: Tensor, device: torch.device) -> Tensor:
    """From the host. A plain `to` would wait until a CUDA device had done all its queued work."""
    return pinned(tensor, device).to(device, non_blocking=device.type == "cuda")
