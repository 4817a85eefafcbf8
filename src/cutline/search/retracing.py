"""Saying a finished caption again, for each word's probability and attention."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline.search.state import State, Step
from cutline.text.vocabulary import Vocabulary


class Word(NamedTuple):
    text: str
    probability: float
    attention: NDArray[np.float32] | None
    """(g, L): each head's weights, averaged over the word's symbols."""


def retrace(
    step: Step, state: State, vocabulary: Vocabulary, symbols: Sequence[int], attends_ahead: bool
) -> list[Word]:
    """From one picture's first state.

    If a step's attention is read only by the next step, it is counted to that one's symbol. The
    first symbol, which then follows from no attention, is shown with its own step's.
    """
    scores, maps = [], []
    for before, symbol in zip([vocabulary.start, *symbols], symbols, strict=False):
        own, attention, state = step(state, np.array([[before]], np.int64))
        scores.append(own[0, 0, symbol])
        maps += [] if attention is None else [np.asarray(attention[0, 0])]
    maps = maps[:1] * attends_ahead + maps
    words, first = [], 0
    for code in vocabulary.split(symbols)[0]:
        span, first = slice(first, first + len(code)), first + len(code)
        looked = np.mean(maps[span], axis=0) if maps else None
        words.append(Word(vocabulary.word_of(code), float(np.exp(sum(scores[span]))), looked))
    return words
