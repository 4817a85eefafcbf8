"""Codes: how each word of a vocabulary is spelled in a decoder's symbols.

Every code is prefix-free, so a run of symbols splits into words in one way only.
"""

import io
from collections import Counter
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, count

import regex

from cutline.errors import RecipeError, cause_of, missing_extra
from cutline.recipe import TextSettings
from cutline.text.exact import BYTE, as_exact_token, split_exactly
from cutline.text.radix import Code, digits_needed, fixed_radix, free_codes, variable_radix
from cutline.text.tokens import BYTES, learn_tokens
from cutline.text.vocabulary import Vocabulary
from cutline.text.words import UNKNOWN, split_words, stands_alone

Counts = Mapping[str, int]
"""A vocabulary's words with their frequencies, commonest first."""

_USUAL_MIN_COUNT = 5
_TOLERATED_UNKNOWN_SHARE = 0.03
# So that a model learns to spell, and two digits of the usual base suffice for any corpus.
_LEAST_EXACT_COUNT, _MOST_TOKENS = 2, 40_000

# A word's last piece, and no other, ends in this. That keeps spellings in pieces prefix-free.
END = " "
_SENTENCEPIECE_END = "▁"
_CHARACTER = regex.compile(r"\X")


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


def new_vocabulary(kept: Counts, text: TextSettings) -> Vocabulary:
    if not text.exact:
        return CODES[text.code](kept, text)
    return _with_bytes(replace(CODES[text.code]({**kept, BYTE: 0}, text), exact=True))


def _with_bytes(vocabulary: Vocabulary) -> Vocabulary:
    """They all stand behind one code, so that in a small base they lengthen no other."""
    codes, base = dict(vocabulary.codes), vocabulary.start
    stem, tails = codes.pop(BYTE), fixed_radix(len(BYTES), base, digits_needed(len(BYTES), base))
    codes |= {byte: stem + tail for byte, tail in zip(BYTES, tails, strict=True)}
    return replace(vocabulary, codes=codes)


def made_exact(old: Vocabulary) -> Vocabulary:
    """A vocabulary of words as the start of one for exact text. No code changes."""
    codes = {as_exact_token(word): code for word, code in old.codes.items()}
    return replace(old, codes=codes, exact=True)


def grown(old: Vocabulary, words: Sequence[str], text: TextSettings, alone: int = 0) -> Vocabulary:
    """`old` with these words too. No word's code changes, and new symbols follow the old ones.

    In variable radix, the first `alone` new words get a symbol each.
    """
    new = [word for word in words if word not in old.codes]
    lacks_bytes = old.exact and BYTES[0] not in old.codes
    new += [BYTE] if lacks_bytes else []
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
        longest = max(len(code) for word, code in old.codes.items() if not word.startswith(BYTE))
        free = free_codes(old.codes.values(), text.base, own.stop, longest, is_fixed)
        codes |= dict(zip(new, chain(zip(own), free), strict=False))
    symbols = max(old.symbols, 1 + max(map(max, codes.values())))
    vocabulary = replace(old, codes=codes, symbols=symbols, pieces=tuple(pieces))
    return _with_bytes(vocabulary) if lacks_bytes else vocabulary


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


def word_splitter(text: TextSettings) -> Callable[[str], list[str]]:
    if text.exact:
        return split_exactly
    if not text.lemmatise:
        return lambda caption: split_words(caption, text.lowercase)
    try:
        from simplemma import lemmatize
    except ImportError:
        raise missing_extra("lemma", "text.lemmatise") from None
    try:
        lemmatize("a", text.language)
    except ValueError as error:
        raise RecipeError(f"text.language: there is no lemmatiser for {text.language!r}") from error

    @cache
    def lemma(word: str) -> str:
        found = (
            split_words(lemmatize(word, text.language), text.lowercase) if word.isalpha() else []
        )
        return found[0] if len(found) == 1 else word

    return lambda caption: [lemma(word) for word in split_words(caption, text.lowercase)]


def min_count_for(counts: Mapping[str, int], text: TextSettings) -> int:
    """`auto` is the usual 5, lowered until at most 3% of the running words are unknown."""
    if text.min_count != "auto":
        return text.min_count
    total = sum(counts.values())
    for min_count in range(_USUAL_MIN_COUNT, 1, -1):
        unknown = sum(count for count in counts.values() if count < min_count)
        if unknown <= _TOLERATED_UNKNOWN_SHARE * total:
            return min_count
    return _LEAST_EXACT_COUNT if text.exact else 1


def kept_tokens(counts: Counts, text: TextSettings, known: Collection[str] = ()) -> dict[str, int]:
    """Commonest first. Other words are spelled in pieces, if the text is exact; or else they are
    counted as the unknown word, which is ranked like any other."""
    if text.exact:
        most = _MOST_TOKENS if text.keep == "all" else text.keep
        return learn_tokens(counts, min_count_for(counts, text), most, known)
    min_count, kept = min_count_for(counts, text), Counter({UNKNOWN: 0})
    for rank, (word, times) in enumerate(_ranked(counts).items()):
        is_kept = times >= min_count and (text.keep == "all" or rank < text.keep)
        kept[word if is_kept else UNKNOWN] += times
    return _ranked(kept)


def _ranked(counts: Mapping[str, int]) -> dict[str, int]:
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def characters(word: str) -> list[str]:
    return [word + END] if _is_whole(word) else [*_CHARACTER.findall(word), END]


def subwords(counts: Mapping[str, int], most: int) -> dict[str, list[str]]:
    """Each word in byte-pair subwords, of which there are at most `most`."""
    try:
        import sentencepiece
    except ImportError:
        raise missing_extra("subword", "text.code=subword") from None
    spelled = {word: [word + END] for word in counts if _is_whole(word)}
    rest = [word for word in counts if word not in spelled]
    if (least := len(spelled) + len({*END, *"".join(rest)})) > most:
        raise RecipeError(f"text.base: the captions' characters alone need {least} subwords")
    if not rest:
        return spelled
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(word for word in rest for _ in range(counts[word])),
            model_writer=model, model_type="bpe", vocab_size=most - len(spelled) + 1,
            hard_vocab_limit=False, character_coverage=1.0, normalization_rule_name="identity",
            treat_whitespace_as_suffix=True, bos_id=-1, eos_id=-1, num_threads=1, minloglevel=2,
        )  # fmt: skip
    except RuntimeError as error:
        raise RecipeError(f"text.code: sentencepiece failed: {cause_of(error)}") from error
    splitter = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    for word, pieces in zip(rest, splitter.encode(rest, out_type=str), strict=True):
        spelled[word] = [piece.replace(_SENTENCEPIECE_END, END) for piece in pieces]
    return spelled


def in_known_pieces(word: str, known: Container[str]) -> list[str]:
    """A new word in the longest known pieces from left to right, or in its own characters."""
    rest, pieces = characters(word), []
    while rest:
        lengths = range(len(rest), 0, -1)
        length = next((it for it in lengths if "".join(rest[:it]) in known), 1)
        pieces.append("".join(rest[:length]))
        rest = rest[length:]
    return pieces


def _is_whole(word: str) -> bool:
    return word == UNKNOWN or stands_alone(word)
