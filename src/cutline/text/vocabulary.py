"""The words that a model knows, each with its code."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from cutline.documents import check_format, parse_json
from cutline.limits import MAX_SYMBOLS
from cutline.text.radix import Code
from cutline.text.words import UNKNOWN, can_begin, join_words

VOCABULARY_FORMAT = 1


@dataclass(frozen=True)
class Vocabulary:
    codes: Mapping[str, Code]
    """By falling frequency; words that adaptation added come last."""
    symbols: int
    start: int
    end: int
    pieces: tuple[str, ...] = ()
    """For characters and subwords, each symbol's text, from which new words are spelled."""

    def encode(self, words: Iterable[str]) -> list[int]:
        """The symbols of a caption, with neither start nor end."""
        unknown = self.codes[UNKNOWN]
        return [symbol for word in words for symbol in self.codes.get(word, unknown)]

    def decode(self, symbols: Sequence[int]) -> str:
        return join_words(map(self.word_of, self.split(symbols)[0]))

    def word_of(self, code: Code) -> str:
        return self._words[code]

    def split(self, symbols: Sequence[int]) -> tuple[list[Code], Code]:
        """The codes of the whole words, and what is left of one that has only begun."""
        codes, begun = [], 0
        for end in range(1, len(symbols) + 1):
            if (code := tuple(symbols[begun:end])) in self._words:
                codes.append(code)
                begun = end
        return codes, tuple(symbols[begun:])

    @cached_property
    def _words(self) -> dict[Code, str]:
        return {code: word for word, code in self.codes.items()}

    def to_json(self) -> str:
        stored = {
            "format": VOCABULARY_FORMAT,
            "symbols": self.symbols,
            "start": self.start,
            "end": self.end,
            "words": list(self.codes.items()),
        } | ({"pieces": self.pieces} if self.pieces else {})
        return json.dumps(stored, ensure_ascii=False, separators=(",", ":")) + "\n"

    @classmethod
    def from_json(cls, text: str) -> "Vocabulary":
        """Raises ValueError, with the cause, for anything that search could not spell from."""
        try:
            stored = parse_json(text)
            check_format(stored["format"], "vocabulary", VOCABULARY_FORMAT)
            codes = {str(word): tuple(map(int, code)) for word, code in stored["words"]}
            symbols, start, end = (int(stored[key]) for key in ("symbols", "start", "end"))
            pieces = tuple(map(str, stored.get("pieces", ())))
        except (KeyError, TypeError, OverflowError) as error:
            raise ValueError("not a cutline vocabulary") from error
        ordered = sorted([*codes.values(), (start,), (end,)])
        if len(codes) < 2 or not all(c and 0 <= min(c) <= max(c) < symbols for c in ordered):
            raise ValueError("its codes don't fit its symbols")
        if symbols > MAX_SYMBOLS:
            raise ValueError(f"it has more symbols than the limit of {MAX_SYMBOLS:,}")
        "".join([*codes, *pieces]).encode()  # JSON can spell half a character.
        if UNKNOWN not in codes or not any(can_begin(it) and it != UNKNOWN for it in codes):
            raise ValueError("it lacks the unknown word, or any to begin a caption with")
        if len(pieces) not in (0, symbols):
            raise ValueError("its pieces don't fit its symbols")
        if any(later[: len(code)] == code for code, later in pairwise(ordered)):
            raise ValueError("one word's code begins another's")
        return cls(codes, symbols, start, end, pieces)
