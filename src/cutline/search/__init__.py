"""Finding the likeliest caption, for any decoder that has a state and can take a step.

B is the images still being searched, N the hypotheses of each, and V the symbols.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
Scores = NDArray[np.float32]

NOT_NUMBERS = "the decoder's scores are not numbers; its weights are damaged"


@dataclass(frozen=True)
class Hypothesis:
    symbols: tuple[int, ...]
    """Without start and end."""
    log_probability: float


class State(NamedTuple):
    """A decoder's state, as NumPy arrays or torch tensors."""

    image: tuple[Any, ...]
    """Each (B, ...): computed once, and shared by an image's hypotheses."""
    hypothesis: tuple[Any, ...]
    """Each (B, N, ...), with N = 1 before the first step."""


Step = Callable[[State, Indices], tuple[Scores, Any, State]]
"""(state, symbols (B, N)) → log-probabilities (B, N, V), attention, the next state."""
