"""Exact text: a caption as marked words, from which every character of it comes back.

Each punctuation mark is a word here. Marks at the front of a word say how it is written:
"Two dogs, OK" is `␎two` `dogs` `␈,` `␏ok`. A word is spelled in one or more tokens, all but the
last of which end in `␟`; a token such as `␛C3␟` is one byte of UTF-8.
"""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache

import regex

from cutline.text.words import (
    BETWEEN,
    FIRST,
    SPACE,
    can_begin,
    spacing_of,
    spans_of_words,
    stands_alone,
)

GLUED, CAPITAL, CAPITALS, BYTE, MORE = "␈", "␎", "␏", "␛", "␟"
MARKS = GLUED + CAPITAL + CAPITALS

# Exact text can also stand after a word's marks, inside a word, or inside a character's bytes.
MARKED, INSIDE = "marked", "inside"

_CHARACTER = regex.compile(r"\X")
_ESCAPED = regex.compile(rf"[{MARKS}{BYTE}{MORE}\p{{Cc}}]")
_BYTES = regex.compile(rf"(?:{BYTE}[0-9A-F]{{2}})+")
_MEANS_SOMETHING = regex.compile(r"[\p{L}\p{N}\p{Extended_Pictographic}\p{Regional_Indicator}]")

# UTF-8 without its overlong forms, surrogates and control characters: a range of bytes, the place
# where they may come (None for the start of a character), and the place that they lead to.
_UTF8 = (
    (0x21, 0x7E, None, INSIDE),
    (0xC2, 0xC2, None, "C2"), (0xA0, 0xBF, "C2", INSIDE),
    (0xC3, 0xDF, None, "1 more"), (0x80, 0xBF, "1 more", INSIDE),
    (0xE0, 0xE0, None, "E0"), (0xA0, 0xBF, "E0", "1 more"),
    (0xED, 0xED, None, "ED"), (0x80, 0x9F, "ED", "1 more"),
    (0xE1, 0xEC, None, "2 more"), (0xEE, 0xEF, None, "2 more"), (0x80, 0xBF, "2 more", "1 more"),
    (0xF0, 0xF0, None, "F0"), (0x90, 0xBF, "F0", "2 more"),
    (0xF4, 0xF4, None, "F4"), (0x80, 0x8F, "F4", "2 more"),
    (0xF1, 0xF3, None, "3 more"), (0x80, 0xBF, "3 more", "2 more"),
)  # fmt: skip


def split_exactly(caption: str) -> list[str]:
    """The marked words of the caption in NFC."""
    parts = list(_parts(unicodedata.normalize("NFC", caption)))
    words, is_spaced = [], True
    for at, part in enumerate(parts):
        if part == SPACE and 0 < at < len(parts) - 1 and _takes_space(parts[at + 1]):
            is_spaced = True
            continue
        words.append(_marked(part, is_glued=not (is_spaced and _takes_space(part))))
        is_spaced = False
    return words


def join_exactly(words: Iterable[str]) -> str:
    text = ""
    for word in words:
        text += plain(word) if word.startswith(GLUED) or not text else SPACE + plain(word)
    return unicodedata.normalize("NFC", text)


@lru_cache(maxsize=1 << 16)
def plain(word: str) -> str:
    """A marked word as it is written."""
    text = _BYTES.sub(
        lambda run: bytes.fromhex(run[0].replace(BYTE, "")).decode(errors="replace"),
        word.lstrip(MARKS),
    )
    if CAPITALS in word:
        return text.upper()
    return text[:1].upper() + text[1:] if CAPITAL in word else text


@lru_cache(maxsize=1 << 16)
def gist(word: str) -> str:
    """What is the same wherever a word is repeated. Punctuation has none."""
    text = plain(word)
    return text.lower() if _MEANS_SOMETHING.search(text) else ""


def is_apart(before: str, word: str) -> bool:
    """Whether a reader sees two words: a space parts them, or each character is one."""
    if not word.startswith(GLUED) or plain(before).isspace() or plain(word).isspace():
        return True
    return bool(gist(word)) and (stands_alone(plain(word)) or stands_alone(plain(before)))


def as_exact_token(word: str) -> str:
    """A word of a vocabulary that isn't exact, with the spacing that it had there."""
    return _marked(word, is_glued=not _takes_space(word) or word == "'s")


def as_bytes(text: str) -> list[str]:
    return [f"{BYTE}{byte:02X}" for byte in text.encode(errors="replace")]


def moves_of(token: str) -> dict[str, str]:
    """The places at which search may write a token, each with the place that it leads to."""
    if token.startswith(BYTE):
        byte = int(token[1:3], 16)
        return {
            place: after
            for low, high, before, after in _UTF8
            if low <= byte <= high
            for place in ([before] if before else [FIRST, BETWEEN, MARKED, INSIDE])
        }
    text, is_glued = token.removesuffix(MORE).lstrip(MARKS), token.startswith(GLUED)
    if token.endswith(MORE):
        after = INSIDE if text else MARKED
    elif text:
        after = BETWEEN
    else:  # It only ends a word that is already spelled.
        return {INSIDE: BETWEEN}
    moves = {BETWEEN: after}
    if can_begin(text) or not text:
        if not (is_glued and text) or spacing_of(text) == "unspaced":
            moves[FIRST] = after
    if not is_glued:
        moves[MARKED] = after
    if token[0] not in MARKS:
        moves[INSIDE] = after
    return moves


def _parts(text: str) -> Iterator[str]:
    """Words, and each character between them."""
    end = 0
    for start, stop in spans_of_words(text):
        yield from _CHARACTER.findall(text[end:start])
        yield text[start:stop]
        end = stop
    yield from _CHARACTER.findall(text[end:])


def _takes_space(part: str) -> bool:
    """Other parts are always glued, so that a Chinese character needs only one token."""
    return not part.isspace() and spacing_of(part) != "unspaced"


@lru_cache(maxsize=1 << 16)
def _marked(part: str, is_glued: bool) -> str:
    glue = GLUED if is_glued else ""
    if _ESCAPED.search(part):
        return glue + "".join(as_bytes(part))
    if part != (lower := part.lower()):
        for word in (CAPITAL + lower, CAPITALS + lower):
            if plain(word) == part:
                return glue + word
    return glue + part
