"""Beam search in which hypotheses compete as whole words, however many symbols those take.

There is a beam for each number of words. A word that has only begun holds no place in one: it
goes on beside the beam for as long as it could still enter, and if it does, it displaces the worst
there, with all that grew from that one. So every hypothesis takes one symbol at each step, as a
decoder's state needs, and a first digit that stands for many rare words outranks no real word.
"""

from bisect import insort
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cutline.errors import NotNumbersError
from cutline.search import NOT_NUMBERS, Hypothesis, State, Step
from cutline.search.plan import Plan
from cutline.search.rules import BEGINNING, BETWEEN_WORDS, ENDED, Spelled, Spelling, allowed
from cutline.text.exact import gist, plain


@dataclass(slots=True, eq=False)
class _Path:
    symbols: tuple[int, ...]
    """From the start symbol."""
    total: float
    rank: float
    node: int
    words: tuple[str, ...]
    """Its whole words, without what exact text says of their case and spacing."""
    stem: "_Path | None"
    """The path that it was one whole word ago."""
    row: int
    """Of the path that it was one step ago."""
    echoes: bool = False
    """Whether its last word, punctuation aside, has come before."""


class _Choices(NamedTuple):
    """For each running path, its best next symbols."""

    totals: list[list[float]]
    symbols: list[list[int]]
    nodes: list[list[int]]


def search_whole_words(
    step: Step, state: State, spelling: Spelling, plan: Plan
) -> list[list[Hypothesis]]:
    """Each image's captions, the best first."""
    everyone = [_Beams(spelling, plan) for _ in range(len(state.hypothesis[0]))]
    searching, rows = everyone, [beams.running for beams in everyone]
    while searching:
        symbols = np.array([[path.symbols for path in own] for own in rows], np.int64)
        totals = np.array([[path.total for path in own] for own in rows], np.float32)
        nodes = np.array([[path.node for path in own] for own in rows], np.int64)
        words = np.array([[len(path.words) for path in own] for own in rows], np.int64)
        echoes = np.array([[path.echoes for path in own] for own in rows])
        scores, _, state = step(state, np.ascontiguousarray(symbols[:, :, -1]))
        mask = allowed(Spelled(symbols[:, :, 1:], nodes, words, echoes), spelling, plan)
        continued = np.where(mask, totals[:, :, None] + scores, np.float32(-np.inf))
        count = min(most_running(plan.width), continued.shape[2])
        chosen = np.argpartition(-continued, count - 1, axis=2)[:, :, :count]
        best = np.take_along_axis(continued, chosen, axis=2)
        choices = best.tolist(), chosen.tolist(), spelling.after(nodes[:, :, None], chosen).tolist()
        for beams, *own in zip(searching, *choices, strict=True):
            beams.advance(_Choices(*own))

        live = np.flatnonzero([bool(beams.running) for beams in searching])
        image = state.image if len(live) == len(searching) else [it[live] for it in state.image]
        searching = [searching[at] for at in live]
        width = max((len(beams.running) for beams in searching), default=0)
        # An image with fewer paths than the others repeats its first.
        rows = [(beams.running + beams.running[:1] * width)[:width] for beams in searching]
        parents = np.array([[path.row for path in own] for own in rows], np.int64)
        if searching:
            state = State(
                tuple(image), tuple(it[live[:, None], parents] for it in state.hypothesis)
            )
    return [beams.found() for beams in everyone]


def most_running(width: int) -> int:
    """The paths that take a step: the beam's, and some that are inside a word."""
    return width + max(2, width // 2)


class _Beams:
    """One image's."""

    def __init__(self, spelling: Spelling, plan: Plan) -> None:
        self._vocabulary, self._plan = spelling.vocabulary, plan
        self.running = [_Path((spelling.start,), 0.0, 0.0, BEGINNING, (), None, 0)]
        self._beams = [list(self.running)]
        """By length in words, best first. The end is a word, and stays in the later beams."""

    def advance(self, choices: _Choices) -> None:
        running = self._continued(choices)
        if not running and not self._ended():
            # Those that won had no room to run on, so the best of the rest take their place.
            del self._beams[min(len(path.words) for path in self.running) + 1 :]
            running = self._continued(choices)
        if not running and not self._ended():
            raise NotNumbersError(NOT_NUMBERS)
        self.running = running

    def found(self) -> list[Hypothesis]:
        best = self._ended()[: self._plan.results]
        return [Hypothesis(path.symbols[1:-1], path.total) for path in best]

    def _ended(self) -> list[_Path]:
        return [path for path in self._beams[-1] if path.node == ENDED]

    def _continued(self, choices: _Choices) -> list[_Path]:
        """Bring the beams up to date, from the shortest, and give the paths that run on."""
        lengths = [len(path.words) + 1 for path in self.running]
        self._beams += [[] for _ in range(len(self._beams), max(lengths) + 1)]
        behind: list[tuple[float, _Path]] = []
        for length in range(min(lengths), len(self._beams)):
            rows = [row for row, own in enumerate(lengths) if own == length]
            behind += self._fill(length, rows, choices)
        behind.sort(key=lambda it: it[0])
        paths = [path for _, path in behind]
        # Unless lengths are weighed, totals only fall, and nothing can overtake what has ended.
        if not self._plan.length_penalty and len(ended := self._ended()) >= self._plan.results:
            paths = [path for path in paths if path.total > ended[self._plan.results - 1].total]
        room = most_running(self._plan.width)
        for path in paths[room:]:
            if path.node == BETWEEN_WORDS:
                self._beams[len(path.words)].remove(path)
        return paths[:room]

    def _fill(self, length: int, rows: list[int], choices: _Choices) -> list[tuple[float, _Path]]:
        """Offer one beam the choices of these rows. Gives the new paths that could run on, each
        with how far it is behind the best of its length."""
        width, shorter = self._plan.width, self._beams[length - 1]
        beam = [path for path in shorter if path.node == ENDED]
        beam += [path for path in self._beams[length] if path.stem in shorter]
        beam.sort(key=_worse)
        offers = sorted(
            (-total, row, symbol, node)
            for row in rows
            if _last_whole(self.running[row]) in shorter
            for total, symbol, node in zip(*(own[row] for own in choices), strict=True)
            if total > -np.inf
        )
        weight, new = length**self._plan.length_penalty, []
        for loss, row, symbol, node in offers:
            if len(beam) >= width and -loss / weight <= beam[width - 1].rank:
                break
            new.append(path := self._path(row, symbol, node, -loss, -loss / weight))
            if node in (BETWEEN_WORDS, ENDED):
                self._enter(path, beam)
        self._beams[length] = beam = beam[:width]
        best = max(path.rank for path in beam + new) if new else 0.0
        return [
            ((best - path.rank) * weight, path)
            for path in new
            if path.node != ENDED
            and (path.node != BETWEEN_WORDS or (path in beam and not self._trails(path, shorter)))
        ]

    def _trails(self, path: _Path, shorter: list[_Path]) -> bool:
        """Whether it only adds punctuation to a better caption that has ended.

        It could never end itself, as that one's rival, and would run on to the longest length.
        """
        if not self._vocabulary.exact or gist(path.words[-1]):
            return False
        words = tuple(filter(gist, path.words))
        return any(it.node == ENDED and it.words == words and it.rank > path.rank for it in shorter)

    def _path(self, row: int, symbol: int, node: int, total: float, rank: float) -> _Path:
        parent = self.running[row]
        stem, symbols, words = _last_whole(parent), (*parent.symbols, symbol), parent.words
        echoes, is_exact = parent.echoes, self._vocabulary.exact
        if node == BETWEEN_WORDS:
            word = self._vocabulary.word_of(symbols[len(stem.symbols) :])
            words = (*words, plain(word).lower() if is_exact else word)
            if gist(word) or not is_exact:
                echoes = words[-1] in parent.words
        elif node == ENDED and is_exact:
            words = tuple(filter(gist, words))
        return _Path(symbols, total, rank, node, words, stem, row, echoes)

    def _enter(self, path: _Path, beam: list[_Path]) -> None:
        """Of two that differ only in case, or end with other punctuation, the better stays."""
        for rival in beam:
            if rival.words == path.words and rival.node == path.node:
                if rival.rank >= path.rank:
                    return
                beam.remove(rival)
                break
        insort(beam, path, key=_worse)


def _last_whole(path: _Path) -> _Path:
    return path if path.node == BETWEEN_WORDS or path.stem is None else path.stem


def _worse(path: _Path) -> float:
    return -path.rank
