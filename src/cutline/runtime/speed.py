"""How an encoder is to be run, as a caller asks for it."""

from dataclasses import dataclass
from typing import Literal, get_args

from cutline.errors import CutlineError

Precision = Literal["auto", "fp32", "int8"]
Device = Literal["auto", "cpu", "cuda", "coreml"]


@dataclass(frozen=True)
class Speed:
    precision: Precision = "auto"
    fast: bool = False
    """Whether pictures are shown to the encoder at a smaller size."""
    device: Device = "auto"

    def __post_init__(self) -> None:
        for name, choices in (("precision", get_args(Precision)), ("device", get_args(Device))):
            if (value := getattr(self, name)) not in choices:
                raise CutlineError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        if self.precision == "int8" and self.device not in ("auto", "cpu"):
            raise CutlineError(f"--precision int8 is for the CPU, not for {self.device}")
