"""Codes: how each word of a vocabulary is spelled in a decoder's symbols.

Every code is prefix-free, so a run of symbols splits into words in one way only.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count

from cutline.errors import RecipeError
from cutline.settings import TextSettings
from cutline.text.pieces import characters, in_known_pieces, subwords
from cutline.text.radix import Code, digits_needed, fixed_radix, free_codes, variable_radix
from cutline.text.vocabulary import Vocabulary

Counts = Mapping[str, int]
"""A vocabulary's words with their frequencies, commonest first."""


def _radix(counts: Counts, text: TextSettings) -> Vocabulary:
    needed = digits_needed(len(counts), text.base)
    digits = needed if text.digits == "auto" else text.digits
    if digits < needed:
        raise RecipeError(
            f"text.digits: {len(counts):,} words need {needed} digits of base {text.base}, "
            f"not {digits}"
        )
    spell = fixed_radix if text.code == "radix" else variable_radix
    return _closed(dict(zip(counts, spell(len(counts), text.base, digits), strict=True)), text.base)


def _word(counts: Counts, text: TextSettings) -> Vocabulary:
    return _closed({word: (rank,) for rank, word in enumerate(counts)}, len(counts))


def _character(counts: Counts, text: TextSettings) -> Vocabulary:
    return _of_pieces({word: characters(word) for word in counts}, counts, least=0)


def _subword(counts: Counts, text: TextSettings) -> Vocabulary:
    return _of_pieces(subwords(counts, text.base), counts, least=text.base)


CODES: dict[str, Callable[[Counts, TextSettings], Vocabulary]] = {
    "radix": _radix,
    "variable-radix": _radix,
    "word": _word,
    "character": _character,
    "subword": _subword,
}
SIZED_BY_THE_CORPUS = ("word", "character")
"""The other codes have `base` symbols, and start and end."""


def grown(old: Vocabulary, words: Sequence[str], text: TextSettings, alone: int = 0) -> Vocabulary:
    """`old` with these words too. No word's code changes, and new symbols follow the old ones.

    In variable radix, the first `alone` new words get a symbol each.
    """
    new = [word for word in words if word not in old.codes]
    codes, pieces = dict(old.codes), list(old.pieces)
    if pieces:
        symbol_of = {piece: symbol for symbol, piece in enumerate(pieces) if piece}
        for word in new:
            for piece in (spelled := in_known_pieces(word, symbol_of)):
                if symbol_of.setdefault(piece, len(pieces)) == len(pieces):
                    pieces.append(piece)
            codes[word] = tuple(symbol_of[piece] for piece in spelled)
    elif text.code == "word":
        codes |= {word: (symbol,) for word, symbol in zip(new, count(old.symbols))}
    else:
        is_fixed = text.code == "radix"
        own = range(old.symbols, old.symbols + (0 if is_fixed else min(alone, len(new))))
        free = free_codes(old.codes.values(), text.base, own.stop, is_fixed)
        codes |= dict(zip(new, chain(zip(own), free), strict=False))
    symbols = max(old.symbols, 1 + max(map(max, codes.values())))
    return Vocabulary(codes, symbols, old.start, old.end, tuple(pieces))


def _closed(codes: dict[str, Code], symbols: int, pieces: tuple[str, ...] = ()) -> Vocabulary:
    """Start and end follow the code's own symbols."""
    return Vocabulary(codes, symbols + 2, start=symbols, end=symbols + 1, pieces=pieces)


def _of_pieces(spelled: Mapping[str, list[str]], counts: Counts, least: int) -> Vocabulary:
    used: Counter[str] = Counter()
    for word, times in counts.items():
        for piece in spelled[word]:
            used[piece] += times
    ranked = sorted(used, key=lambda piece: (-used[piece], piece))
    symbol_of = {piece: symbol for symbol, piece in enumerate(ranked)}
    codes = {word: tuple(symbol_of[piece] for piece in spelled[word]) for word in counts}
    symbols = max(least, len(ranked))
    return _closed(codes, symbols, (*ranked, *[""] * (symbols + 2 - len(ranked))))
