"""How to search, as a caller asks for it."""

import math
from dataclasses import dataclass

from cutline.errors import CutlineError
from cutline.limits import MAX_BEAM


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """What is None is taken from the model's recipe."""

    length_penalty: float | None = None
    """Captions are ranked by log-probability / symbols ** this, so more favours longer ones."""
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
