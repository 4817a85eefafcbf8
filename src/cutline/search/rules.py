"""Which symbols may come next: a mask from the tree of the codes, which each rule then narrows."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from cutline.search import Indices
from cutline.search.plan import Plan
from cutline.text.exact import MARKS, MORE, gist, plain
from cutline.text.radix import Code
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import BETWEEN, FIRST

# Every other node is the middle of a word.
BEGINNING, BETWEEN_WORDS, ENDED = 0, 1, 2

# Exact text could spell one word for ever. A caption ends at this many symbols for each word.
MOST_SYMBOLS_A_WORD = 16

Mask = NDArray[np.bool_]
_Word = TypeVar("_Word", str, Code)


class Spelling:
    """A tree of the codes from each place at which a token can stand.

    It is stored sparsely: subwords give it thousands of nodes.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.start, self.end = vocabulary, vocabulary.start, vocabulary.end
        self.has_long_words = vocabulary.exact or max(map(len, vocabulary.codes.values())) > 1
        self.branches: list[dict[int, int]] = [{}, {self.end: ENDED}, {self.end: ENDED}]
        self._tokens_behind = [1, 1, 1]
        self._places = {FIRST: BEGINNING, BETWEEN: BETWEEN_WORDS}
        for token, code in vocabulary.codes.items():
            for before, after in vocabulary.moves_of(token).items():
                self._add(self._node_at(before), code, self._node_at(after))
        edges = sorted(
            (node * vocabulary.symbols + symbol, target)
            for node, branch in enumerate(self.branches)
            for symbol, target in branch.items()
        )
        self._edges, self._targets = np.array(edges, np.int64).T.copy()
        nodes, symbols = np.divmod(self._edges, vocabulary.symbols)
        self._legal = np.zeros((len(self.branches), -(-vocabulary.symbols // 8)), np.uint8)
        np.bitwise_or.at(self._legal, (nodes, symbols // 8), (128 >> symbols % 8).astype(np.uint8))

    def legal(self, nodes: Indices) -> NDArray[np.bool_]:
        """(B, N) → (B, N, V)"""
        return np.unpackbits(self._legal[nodes], axis=-1, count=self.vocabulary.symbols).view(bool)

    def after(self, nodes: Indices, symbols: Indices) -> Indices:
        """Where legal symbols lead."""
        at = np.searchsorted(self._edges, nodes * self.vocabulary.symbols + symbols)
        return np.where(symbols == self.end, ENDED, self._targets.take(at, mode="clip"))

    def closed_without(self, node: int, rests: Iterable[Code]) -> list[int]:
        """The next symbols behind which no token is left, once those with these rests are gone.

        A first digit stays open while any token behind it does, so there is no dead end.
        """
        gone = Counter(rest[0] for rest in rests if self._leads_on(node, rest))
        branch = self.branches[node]
        return [it for it, count in gone.items() if count == self._tokens_behind[branch[it]]]

    @cached_property
    def last_tokens(self) -> Mapping[str, list[Code]]:
        """The codes of exact text's tokens that end a word, by their text in lower case."""
        codes = defaultdict(list)
        for token, code in self.vocabulary.codes.items():
            if not token.endswith(MORE):
                codes[token.lstrip(MARKS).lower()].append(code)
        return dict(codes)

    def _leads_on(self, node: int, symbols: Code) -> bool:
        for symbol in symbols:
            if symbol not in self.branches[node]:
                return False
            node = self.branches[node][symbol]
        return True

    def _node_at(self, place: str) -> int:
        if place not in self._places:
            self._places[place] = self._new_node(tokens_behind=1)
        return self._places[place]

    def _new_node(self, tokens_behind: int) -> int:
        self.branches.append({})
        self._tokens_behind.append(tokens_behind)
        return len(self.branches) - 1

    def _add(self, node: int, code: Code, target: int) -> None:
        for symbol in code[:-1]:
            if symbol not in self.branches[node]:
                self.branches[node][symbol] = self._new_node(tokens_behind=0)
            node = self.branches[node][symbol]
            self._tokens_behind[node] += 1
        self.branches[node][code[-1]] = target


class Spelled(NamedTuple):
    """What each hypothesis has said so far."""

    symbols: Indices
    """(B, N, steps), after the start symbol."""
    nodes: Indices
    """(B, N), in the spelling."""
    words: Indices
    """(B, N)"""
    echoes: Mask | None = None
    """(B, N), if it is known: whether its last word has come before."""


def allowed(spelled: Spelled, spelling: Spelling, plan: Plan) -> Mask:
    """(B, N, V)"""
    is_over = spelled.words >= plan.max_words
    if spelling.vocabulary.exact:
        steps = spelled.symbols.shape[2] - len(plan.opening)
        is_over |= steps >= MOST_SYMBOLS_A_WORD * plan.max_words
    mask = spelling.legal(np.where(is_over, ENDED, spelled.nodes))
    for rule in _RULES:
        rule(mask, spelled, spelling, plan)
    return mask


def _repeat_nothing(mask: Mask, spelled: Spelled, spelling: Spelling, plan: Plan) -> None:
    if not (size := plan.no_repeat) or spelled.symbols.shape[2] < size:
        return
    vocabulary, may_repeat = spelling.vocabulary, spelled.nodes != ENDED
    if size > 1 and spelled.echoes is not None:
        may_repeat &= spelled.echoes
    elif not vocabulary.exact:
        # Only a hypothesis whose last symbols have come before can be about to repeat itself.
        runs = sliding_window_view(spelled.symbols, size - 1, axis=2)
        may_repeat &= (runs[:, :, :-1] == runs[:, :, -1:]).all(axis=3).any(axis=2)
    for at in zip(*np.nonzero(may_repeat), strict=True):
        codes, begun = vocabulary.split(spelled.symbols[at].tolist())
        if vocabulary.exact:
            words = [said for code in codes if (said := gist(vocabulary.word_of(code)))]
            if not (banned_words := _repeating(words, size)):
                continue
            stem, begun = vocabulary.spelled(begun)
            stem = plain(stem).lower()
            endings = [word[len(stem) :] for word in banned_words if word.startswith(stem)]
            banned = {code for it in endings for code in spelling.last_tokens.get(it, ())}
        else:
            banned = _repeating(codes, size)
        rests = [code[len(begun) :] for code in banned if code[: len(begun)] == begun]
        mask[at][spelling.closed_without(int(spelled.nodes[at]), rests)] = False


def _repeating(words: Sequence[_Word], size: int) -> set[_Word]:
    """The words that would complete a run of this size for the second time."""
    latest = words[max(0, len(words) - size + 1) :]
    return {
        words[first + size - 1]
        for first in range(len(words) - size + 1)
        if words[first : first + size - 1] == latest
    }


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
