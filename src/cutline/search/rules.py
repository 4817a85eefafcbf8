"""Which symbols may come next: a mask from the spelling, which each rule then narrows."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cutline.search.plan import Plan
from cutline.search.spelling import BETWEEN_WORDS, ENDED, Spelling
from cutline.search.state import Indices

Mask = NDArray[np.bool_]


class Spelled(NamedTuple):
    """What each hypothesis has said so far."""

    symbols: Indices
    """(B, N, steps), after the start symbol."""
    nodes: Indices
    """(B, N), in the spelling."""
    words: Indices
    """(B, N)"""


def allowed(spelled: Spelled, spelling: Spelling, plan: Plan) -> Mask:
    """(B, N, V)"""
    mask = spelling.legal(np.where(spelled.words >= plan.max_words, ENDED, spelled.nodes))
    for rule in _RULES:
        rule(mask, spelled, spelling, plan)
    return mask


def _repeat_nothing(mask: Mask, spelled: Spelled, spelling: Spelling, plan: Plan) -> None:
    if not (size := plan.no_repeat) or spelled.symbols.shape[2] < size:
        return
    # Only a hypothesis whose last symbols have come before can be about to repeat itself.
    runs = sliding_window_view(spelled.symbols, size - 1, axis=2)
    has_come_before = (runs[:, :, :-1] == runs[:, :, -1:]).all(axis=3).any(axis=2)
    for at in zip(*np.nonzero((spelled.nodes != ENDED) & has_come_before), strict=True):
        words, begun = spelling.vocabulary.split(spelled.symbols[at].tolist())
        latest = words[max(0, len(words) - size + 1) :]
        banned = {
            words[first + size - 1]
            for first in range(len(words) - size + 1)
            if words[first : first + size - 1] == latest
        }
        ahead = Counter(code[len(begun)] for code in banned if code[: len(begun)] == begun)
        for symbol, count in ahead.items():
            # A first digit stays open while any word behind it does, so there is no dead end.
            if count == spelling.words_behind(int(spelled.nodes[at]), symbol):
                mask[at][symbol] = False


def _open_as_told(mask: Mask, spelled: Spelled, spelling: Spelling, plan: Plan) -> None:
    if (steps := spelled.symbols.shape[2]) < len(plan.opening):
        mask[:] = False
        mask[:, :, plan.opening[steps]] = True
    elif plan.opening and steps == len(plan.opening):
        # An opening is not yet a caption, unless no word may follow it.
        mask[(spelled.nodes == BETWEEN_WORDS) & (mask.sum(axis=2) > 1), spelling.end] = False


_RULES: tuple[Callable[[Mask, Spelled, Spelling, Plan], None], ...] = (
    _repeat_nothing,
    _open_as_told,
)
