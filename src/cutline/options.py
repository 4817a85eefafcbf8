"""What a caller can ask for, in plain records. It imports little, since `--help` needs them."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from cutline.arguments import checked
from cutline.errors import CutlineError
from cutline.limits import MAX_BEAM

Precision = Literal["auto", "fp32", "int8"]
Device = Literal["auto", "cpu", "cuda", "coreml"]

CaptionSource = str | os.PathLike[str] | Mapping[Any, str | Sequence[str]]
"""A corpus in any layout, or captions by image."""

TOKEN_VARIABLE = "CUTLINE_TOKEN"
MOST_PICTURES_A_REQUEST = 32
HEADER_SECONDS, UPLOAD_SECONDS = 20, 120


@checked
@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """What is None is taken from the model's recipe."""

    length_penalty: float | None = None
    """Captions are ranked by log-probability / length ** this, so more favours longer ones."""
    no_repeat: int | None = None
    """No run of this many words comes twice in a caption. 0 allows any."""
    n_best: int = 1
    """How many captions to give: the best, and `Caption.alternatives`."""
    opening: str = ""
    """Words that every caption begins with, and goes on from."""
    sample: bool = False
    """Draw captions from the model's distribution, instead of searching for the likeliest."""
    temperature: float = 1.0
    seed: int = 0
    whole_words: bool | None = None
    """Compare hypotheses after each word, not each symbol, and count their length in words."""

    def __post_init__(self) -> None:
        for name, low, high in (
            ("length_penalty", 0, 10),
            ("no_repeat", 0, math.inf),
            ("n_best", 1, MAX_BEAM),
            ("temperature", 0.01, 100),
            ("seed", 0, math.inf),
        ):
            if (value := getattr(self, name)) is not None and not low <= value <= high:
                limits = f"at least {low}" if high == math.inf else f"from {low} to {high}"
                raise CutlineError(f"{name.replace('_', ' ')} must be {limits}, not {value}")
        if not self.sample and (self.temperature != 1 or self.seed):
            raise CutlineError("a temperature and a seed go with --sample")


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


@checked
@dataclass(frozen=True, kw_only=True)
class ScoreOptions:
    """Each is a flag of the same name."""

    tokeniser: str = "auto"
    meteor: bool = False
    spice: bool = False
    time_limit: float = 1800
    """Seconds, for each run of a jar."""
    frequencies: CaptionSource | None = None
    """A larger set, all of whose images give CIDEr's document frequencies."""
    training: CaptionSource | Sequence[CaptionSource] = ()
    """The model's training data, for the share of its captions that are novel."""


@checked
@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What settles an ambiguous corpus. Each is a flag of the same name."""

    images: str | os.PathLike[str] | None = None
    splits: str | os.PathLike[str] | None = None
    layout: str | None = None
    encoding: str | None = None
    image_column: str | None = None
    caption_column: str | None = None


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    host: str
    port: int
    token: str = field(repr=False)
    queue: int
    """Pictures that may be arriving, waiting or being captioned."""
    max_megabytes: float
    """Of a request's body."""
    max_megapixels: float

    def __post_init__(self) -> None:
        if not all("!" <= sign <= "~" for sign in self.token):
            raise CutlineError(f"{TOKEN_VARIABLE}: a token is printable ASCII, without spaces")
        for name in ("max_megabytes", "max_megapixels"):
            if not 0.001 <= getattr(self, name) <= 2000:
                raise CutlineError(f"--{name.replace('_', '-')} must be from 0.001 to 2000")
