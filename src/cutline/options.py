"""What a caller can ask for, in plain records. It imports little, since `--help` needs them."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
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


def is_large(model: object) -> bool:
    """Whether it names a large model. A folder of that very name wins."""
    is_named_so = isinstance(model, str) and model.startswith(("api:", "vlm:"))
    return is_named_so and not os.path.lexists(str(model))


@dataclass(frozen=True)
class Asking:
    """What a large model is asked, and where."""

    prompt: str | None = None
    endpoint: str | None = None

    def __post_init__(self) -> None:
        if self.prompt is not None and not self.prompt.strip():
            raise CutlineError("--prompt is empty; leave it out for the usual one")
        if self.prompt and self.prompt.encode(errors="replace").decode() != self.prompt:
            raise CutlineError("--prompt isn't valid text; check the terminal's encoding")


@dataclass(frozen=True)
class LargeLimits:
    """Each is read from the variable `CUTLINE_` and its name in capitals."""

    requests: int = 4
    timeout: float = 120
    max_tokens: int = 300
    tiles: int = 0

    @classmethod
    def from_environment(cls) -> "LargeLimits":
        return cls(
            requests=int(_number_in("CUTLINE_REQUESTS", cls.requests, 1, 256)),
            timeout=_number_in("CUTLINE_TIMEOUT", cls.timeout, 0.01, 86_400),
            max_tokens=int(_number_in("CUTLINE_MAX_TOKENS", cls.max_tokens, 1, 100_000)),
            tiles=int(_number_in("CUTLINE_TILES", cls.tiles, 0, 1)),
        )

    @property
    def cut_off(self) -> str:
        return f"the reply was cut off at {self.max_tokens} tokens (CUTLINE_MAX_TOKENS)"


def _number_in(variable: str, usual: float, low: float, high: float) -> float:
    if not (text := os.environ.get(variable, "").strip()):
        return usual
    with suppress(ValueError):
        if low <= (number := type(low)(text)) <= high:
            return number
    raise CutlineError(f"{variable} must be a number from {low:,} to {high:,}, not {text!r}")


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
    grounding: bool = False
    """Add how well the captions fit their pictures, and how many invent an object."""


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
    keywords: int = 0
    """For a request that doesn't say how many."""

    def __post_init__(self) -> None:
        if not all("!" <= sign <= "~" for sign in self.token):
            raise CutlineError(f"{TOKEN_VARIABLE}: a token is printable ASCII, without spaces")
        for name in ("max_megabytes", "max_megapixels"):
            if not 0.001 <= getattr(self, name) <= 2000:
                raise CutlineError(f"--{name.replace('_', '-')} must be from 0.001 to 2000")
