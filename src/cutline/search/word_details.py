"""Saying a finished caption again, for each word's probability and attention."""

import heapq
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, pairwise, starmap
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cutline.search import Scores, State, Step
from cutline.search.rules import BETWEEN_WORDS, ENDED, Spelling
from cutline.text.exact import gist, is_apart, join_exactly, plain
from cutline.text.radix import Code
from cutline.text.vocabulary import Vocabulary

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
    spelling: Spelling,
    symbols: Sequence[int],
    attends_ahead: bool,
    runners_up: int = 0,
) -> list[Word]:
    """From one picture's first state.

    If a step's attention is read only by the next step, it is counted to that one's symbol. The
    first symbol, which then follows from no attention, is shown with its own step's.
    """
    taken, maps = [], []
    for before in [spelling.start, *symbols[:-1]]:
        scores, attention, state = step(state, np.array([[before]], np.int64))
        taken.append((scores[0, 0], state))
        maps += [] if attention is None else [np.asarray(attention[0, 0])]
    maps = maps[:1] * attends_ahead + maps
    vocabulary, words = spelling.vocabulary, []
    for text, span, chief in _as_shown(vocabulary, symbols):
        total = sum(taken[at][0][symbols[at]] for at in range(span.start, span.stop))
        own = vocabulary.decode(symbols[chief]) or text
        scores, state = taken[chief.start]
        others = (it for it in _likeliest(step, scores, state, spelling) if it[0] != own)
        looked = np.mean(maps[chief], axis=0) if maps else None
        words.append(Word(text, math.exp(total), looked, tuple(islice(others, runners_up))))
    return words


def _as_shown(vocabulary: Vocabulary, symbols: Sequence[int]) -> Iterator[tuple[str, slice, slice]]:
    """Each word's text and symbols, and the symbols of its chief part: `$5,` is shown as one word,
    which stands for `5`."""
    codes = vocabulary.split(symbols)[0]
    words, ends = list(map(vocabulary.word_of, codes)), [0, *accumulate(map(len, codes))]
    if not vocabulary.exact:
        for word, span in zip(words, starmap(slice, pairwise(ends)), strict=True):
            yield word, span, span
        return
    firsts = [at for at in range(len(words)) if not at or is_apart(words[at - 1], words[at])]
    for first, last in pairwise([*firsts, len(words)]):
        chief = next((at for at in range(first, last) if gist(words[at])), first)
        text = join_exactly(words[first:last])
        yield text, slice(ends[first], ends[last]), slice(ends[chief], ends[chief + 1])


def _likeliest(
    step: Step, scores: Scores, state: State, spelling: Spelling
) -> Iterator[tuple[str | None, float]]:
    """Next words by falling probability: a code is never likelier than its beginning."""
    vocabulary, said = spelling.vocabulary, set()
    waiting: list[tuple[float, Code, int, State]] = []
    begun: Code = ()
    surprise, node = 0.0, BETWEEN_WORDS
    for _ in range(_MOST_STEPS_A_WORD):
        for symbol, after in spelling.branches[node].items():
            heapq.heappush(
                waiting, (surprise - float(scores[symbol]), (*begun, symbol), after, state)
            )
        while waiting and waiting[0][2] in (BETWEEN_WORDS, ENDED):
            surprise, code, node, _state = heapq.heappop(waiting)
            word = None if node == ENDED else vocabulary.word_of(code)
            if word is not None and vocabulary.exact:
                word = plain(word)
            if word not in said:  # Exact text can spell a word in several ways.
                said.add(word)
                yield word, math.exp(-surprise)
        if not waiting:
            return
        surprise, begun, node, state = heapq.heappop(waiting)
        stepped, _attention, state = step(state, np.array([[begun[-1]]], np.int64))
        scores = stepped[0, 0]
