"""Saying a finished caption again, for each word's probability and attention."""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline.search import Scores, State, Step
from cutline.text.radix import Code
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import UNKNOWN

# Characters could branch for ever. The likeliest words are found long before this many steps.
_MOST_STEPS_A_WORD = 60


class Word(NamedTuple):
    text: str
    probability: float
    attention: NDArray[np.float32] | None
    """(g, L): each head's weights, averaged over the word's symbols."""
    runners_up: tuple[tuple[str | None, float], ...] = ()
    """The likeliest other words in its place, with their probabilities. None is the end."""


def retrace(
    step: Step,
    state: State,
    vocabulary: Vocabulary,
    symbols: Sequence[int],
    attends_ahead: bool,
    runners_up: int = 0,
) -> list[Word]:
    """From one picture's first state.

    If a step's attention is read only by the next step, it is counted to that one's symbol. The
    first symbol, which then follows from no attention, is shown with its own step's.
    """
    taken, maps = [], []
    for before in [vocabulary.start, *symbols[:-1]]:
        scores, attention, state = step(state, np.array([[before]], np.int64))
        taken.append((scores[0, 0], state))
        maps += [] if attention is None else [np.asarray(attention[0, 0])]
    maps = maps[:1] * attends_ahead + maps
    words, first = [], 0
    for code in vocabulary.split(symbols)[0]:
        text, span = vocabulary.word_of(code), slice(first, first + len(code))
        total = sum(scores[symbol] for (scores, _), symbol in zip(taken[span], code, strict=True))
        others = (it for it in _likeliest(step, *taken[first], vocabulary) if it[0] != text)
        looked = np.mean(maps[span], axis=0) if maps else None
        words.append(Word(text, math.exp(total), looked, tuple(islice(others, runners_up))))
        first += len(code)
    return words


def _likeliest(
    step: Step, scores: Scores, state: State, vocabulary: Vocabulary
) -> Iterator[tuple[str | None, float]]:
    """Next words by falling probability: a code is never likelier than its beginning."""
    words: dict[Code, str | None] = {code: word for word, code in vocabulary.codes.items()}
    words[vocabulary.end,] = None
    waiting: list[tuple[float, Code, State]] = []
    begun: Code = ()
    surprise = 0.0
    for _ in range(_MOST_STEPS_A_WORD):
        for symbol in {code[len(begun)] for code in words if code[: len(begun)] == begun}:
            heapq.heappush(waiting, (surprise - float(scores[symbol]), (*begun, symbol), state))
        while waiting and waiting[0][1] in words:
            surprise, code, _state = heapq.heappop(waiting)
            if words[code] != UNKNOWN:
                yield words[code], math.exp(-surprise)
        if not waiting:
            return
        surprise, begun, state = heapq.heappop(waiting)
        stepped, _attention, state = step(state, np.array([[begun[-1]]], np.int64))
        scores = stepped[0, 0]
