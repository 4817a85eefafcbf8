"""The tokens that a model knows, each with its code. Unless its text is exact, they are words."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from cutline.documents import check_format, parse_json
from cutline.limits import MAX_SYMBOLS
from cutline.text.exact import MORE, join_exactly, moves_of
from cutline.text.radix import Code
from cutline.text.tokens import BYTES, ESSENTIAL, is_token, spell
from cutline.text.words import BETWEEN, FIRST, UNKNOWN, can_begin, join_words

VOCABULARY_FORMAT = 2
_FORMAT_WITHOUT_EXACT_TEXT = 1


@dataclass(frozen=True)
class Vocabulary:
    codes: Mapping[str, Code]
    """By falling frequency; tokens that adaptation added come last."""
    symbols: int
    start: int
    end: int
    pieces: tuple[str, ...] = ()
    """For characters and subwords, each symbol's text, from which new words are spelled."""
    exact: bool = False

    @property
    def size(self) -> int:
        """Without the unknown word and the bytes."""
        return len(self.codes) - (UNKNOWN in self.codes) - (len(BYTES) if self.exact else 0)

    @property
    def unit(self) -> str:
        return "tokens" if self.exact else "words"

    def encode(self, words: Iterable[str]) -> list[int]:
        """The symbols of a caption, with neither start nor end."""
        if self.exact:
            tokens = (token for word in words for token in spell(word, self.codes))
            return [symbol for token in tokens for symbol in self.codes[token]]
        unknown = self.codes[UNKNOWN]
        return [symbol for word in words for symbol in self.codes.get(word, unknown)]

    def decode(self, symbols: Sequence[int]) -> str:
        join = join_exactly if self.exact else join_words
        return join(map(self.word_of, self.split(symbols)[0]))

    def word_of(self, code: Code) -> str:
        if (token := self._tokens.get(code)) is not None:
            return token
        return self.spelled(code)[0]

    def spelled(self, code: Code) -> tuple[str, Code]:
        """As much of a word as its whole tokens spell, and what is left of the next token."""
        word, begun = "", 0
        for end in range(1, len(code) + 1):
            if (token := self._tokens.get(code[begun:end])) is not None:
                word, begun = word + token.removesuffix(MORE), end
        return word, code[begun:]

    def split(self, symbols: Sequence[int]) -> tuple[list[Code], Code]:
        """The codes of the whole words, and what is left of one that has only begun."""
        symbols, codes, word, begun = tuple(symbols), [], 0, 0
        for end in range(1, len(symbols) + 1):
            if (token := self._tokens.get(symbols[begun:end])) is not None:
                begun = end
                if not token.endswith(MORE):
                    codes.append(symbols[word:end])
                    word = end
        return codes, symbols[word:]

    def moves_of(self, token: str) -> Mapping[str, str]:
        """The places at which search may write a token, each with the place that it leads to."""
        if token == UNKNOWN:
            return {}
        if self.exact:
            return moves_of(token)
        return {FIRST: BETWEEN, BETWEEN: BETWEEN} if can_begin(token) else {BETWEEN: BETWEEN}

    @cached_property
    def _tokens(self) -> dict[Code, str]:
        return {code: token for token, code in self.codes.items()}

    def to_json(self) -> str:
        stored = {
            # Clients that people wrote for the first format go on reading what they can.
            "format": VOCABULARY_FORMAT if self.exact else _FORMAT_WITHOUT_EXACT_TEXT,
            "symbols": self.symbols,
            "start": self.start,
            "end": self.end,
            "words": list(self.codes.items()),
        }
        if self.pieces:
            stored["pieces"] = self.pieces
        if self.exact:
            stored["exact"] = True
        return json.dumps(stored, ensure_ascii=False, separators=(",", ":")) + "\n"

    @classmethod
    def from_json(cls, text: str) -> "Vocabulary":
        """Raises ValueError, with the cause, for anything that search could not spell from."""
        try:
            stored = parse_json(text)
            check_format(stored["format"], "vocabulary", VOCABULARY_FORMAT)
            codes = {str(word): tuple(map(int, code)) for word, code in stored["words"]}
            symbols, start, end = (int(stored[key]) for key in ("symbols", "start", "end"))
            pieces, exact = tuple(map(str, stored.get("pieces", ()))), bool(stored.get("exact"))
        except (KeyError, TypeError, OverflowError) as error:
            raise ValueError("not a cutline vocabulary") from error
        ordered = sorted([*codes.values(), (start,), (end,)])
        if len(codes) < 2 or not all(c and 0 <= min(c) <= max(c) < symbols for c in ordered):
            raise ValueError("its codes don't fit its symbols")
        if symbols > MAX_SYMBOLS:
            raise ValueError(f"it has more symbols than the limit of {MAX_SYMBOLS:,}")
        "".join([*codes, *pieces]).encode()  # JSON can spell half a character.
        if exact:
            if not codes.keys() >= set(ESSENTIAL) or not all(map(is_token, codes)):
                raise ValueError("its tokens aren't those of exact text")
        elif UNKNOWN not in codes or not any(can_begin(it) and it != UNKNOWN for it in codes):
            raise ValueError("it lacks the unknown word, or any to begin a caption with")
        if len(pieces) not in (0, symbols):
            raise ValueError("its pieces don't fit its symbols")
        if any(later[: len(code)] == code for code, later in pairwise(ordered)):
            raise ValueError("one word's code begins another's")
        return cls(codes, symbols, start, end, pieces, exact)
