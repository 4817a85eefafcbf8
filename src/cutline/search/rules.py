"""Which symbols may come next: a mask from the tree of the codes, which each rule then narrows."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cutline.search import Indices
from cutline.search.plan import Plan
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import UNKNOWN, can_begin

# Every other node is the middle of a word.
BEGINNING, BETWEEN_WORDS, ENDED = 0, 1, 2

Mask = NDArray[np.bool_]


class Spelling:
    """A tree of the codes. It is stored sparsely: subwords give it thousands of nodes."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.start, self.end = vocabulary, vocabulary.start, vocabulary.end
        self._branches: list[dict[int, int]] = [{}, {self.end: ENDED}, {self.end: ENDED}]
        self._words_behind = [0, 0, 0]
        for word, code in vocabulary.codes.items():
            if word != UNKNOWN:
                for root in (BEGINNING, BETWEEN_WORDS) if can_begin(word) else (BETWEEN_WORDS,):
                    self._add(root, code)
        edges = sorted(
            (node * vocabulary.symbols + symbol, target)
            for node, branch in enumerate(self._branches)
            for symbol, target in branch.items()
        )
        self._edges, self._targets = np.array(edges, np.int64).T.copy()
        nodes, symbols = np.divmod(self._edges, vocabulary.symbols)
        self._legal = np.zeros((len(self._branches), -(-vocabulary.symbols // 8)), np.uint8)
        np.bitwise_or.at(self._legal, (nodes, symbols // 8), (128 >> symbols % 8).astype(np.uint8))

    def legal(self, nodes: Indices) -> NDArray[np.bool_]:
        """(B, N) → (B, N, V)"""
        return np.unpackbits(self._legal[nodes], axis=-1, count=self.vocabulary.symbols).view(bool)

    def after(self, nodes: Indices, symbols: Indices) -> Indices:
        """Where legal symbols lead."""
        at = np.searchsorted(self._edges, nodes * self.vocabulary.symbols + symbols)
        targets: Indices = self._targets.take(at, mode="clip")
        return targets

    def words_behind(self, node: int, symbol: int) -> int:
        """How many words can still be spelled after this symbol; one, if it ends a word."""
        target = self._branches[node][symbol]
        return 1 if target == BETWEEN_WORDS else self._words_behind[target]

    def _add(self, node: int, code: tuple[int, ...]) -> None:
        for symbol in code[:-1]:
            node = self._branches[node].setdefault(symbol, len(self._branches))
            if node == len(self._branches):
                self._branches.append({})
                self._words_behind.append(0)
            self._words_behind[node] += 1
        self._branches[node][code[-1]] = BETWEEN_WORDS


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
