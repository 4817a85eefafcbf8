"""Splitting a caption into words, and joining words as their script's writers would.

In scripts that put no spaces between words, each written character is a "word": that needs no
dictionary, and any vocabulary can spell any sentence. A space that such a text does have is
a word too.
"""

import unicodedata
from collections.abc import Iterable
from functools import lru_cache

import regex

SPACE = " "
UNKNOWN = "<unk>"
# Where a caption can stand between two tokens.
FIRST, BETWEEN = "first", "between"
_PAUSES = "，、。；：！？"

UNSPACED_LETTER = (
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ーｰ]"
    r"&&[\p{L}\p{M}\p{N}]]"
)
_EMOJI = r"(?:[\p{Extended_Pictographic}\p{Regional_Indicator}]|[0-9#*]\ufe0f?\u20e3)"
# Marks carry the vowels of Hindi and Arabic; the joiners are part of Persian and Indic spelling.
_LETTER = r"[\p{L}\p{M}\p{N}\u200c\u200d]"
_RUN = rf"(?:(?!{_EMOJI})[{_LETTER}--{UNSPACED_LETTER}])+"
_WORD = regex.compile(
    rf"""
      (?={_EMOJI}|{UNSPACED_LETTER}) \X
    | [{_PAUSES}\u0f0b]
    | (?: \# | (?<!{_RUN}) @ ) (?:{_LETTER}|_)+
    | (?<={_LETTER}\ ?) 's (?!{_LETTER})
    | (?=[\p{{L}}\p{{N}}]) {_RUN}
      (?: (?: [-_&] | '(?!s(?!{_LETTER})) | (?<=\d)[.,:/](?=\d) ) {_RUN} )*
    """,
    regex.VERBOSE | regex.VERSION1,
)
_UNSPACED = regex.compile(rf"{UNSPACED_LETTER}|[{_PAUSES}\u0f0b]", regex.VERSION1)
_IS_EMOJI = regex.compile(_EMOJI)

# By the last letter. Thai and Lao mark no end, and neither does an emoji or a tag.
_STOPS = (
    (r"[#@]\w+|[\p{Thai}\p{Lao}]", ""),
    (r"[\p{Devanagari}\p{Bengali}\p{Gurmukhi}]", "।"),
    (r"\p{Khmer}", "។"),
    (r"\p{Myanmar}", "။"),
    (r"\p{Tibetan}", "།"),
    (r"\p{Ethiopic}", "።"),
    (r"\p{Armenian}", "։"),
    (UNSPACED_LETTER, "。"),
    (r"[\p{L}\p{N}][\p{M}--[\ufe0f\u20e3]]*|(?<=\d ?)[%°\p{Sc}]|(?<![.!?])[)\]]", "."),
)


def split_words(caption: str, lowercase: bool = True) -> list[str]:
    """The caption's words in NFC, without the punctuation of spaced scripts."""
    text = unicodedata.normalize("NFC", caption.lower() if lowercase else caption).replace("’", "'")
    if text.isascii():
        return _WORD.findall(text)
    words: list[str] = []
    end = 0
    for match in _WORD.finditer(text):
        word, gap, end = match[0], text[end : match.start()], match.end()
        if word in _PAUSES and not (words and _UNSPACED.match(words[-1])):
            continue
        parted = any(sign.isspace() or sign == "," for sign in gap)
        if parted and words and word != "'s" and _written_together(words[-1], word):
            words.append(SPACE)
        words.append(word)
    while words and (words[-1] in _PAUSES or words[-1] == SPACE):
        words.pop()
    return words


def spans_of_words(text: str) -> list[tuple[int, int]]:
    """Where the words of a text in NFC begin and end."""
    return [match.span() for match in _WORD.finditer(text.replace("’", "'"))]


def join_words(words: Iterable[str]) -> str:
    text, previous = "", SPACE
    for word in words:
        text += word if _written_together(previous, word) else SPACE + word
        previous = word
    return SPACE.join(text.split())


def can_begin(word: str) -> bool:
    """Whether a caption may start with this word; the others only lean on one before them."""
    return word not in (SPACE, "'s", "\u0f0b") and word not in _PAUSES


def stands_alone(word: str) -> bool:
    """Whether it is one written character that never begins a longer word."""
    return word == SPACE or bool(_UNSPACED.match(word) or _IS_EMOJI.match(word))


def spacing_of(word: str) -> str:
    """How `join_words` treats it, for clients that have no Unicode tables."""
    if _UNSPACED.match(word):
        return "unspaced"
    return "suffix" if word == "'s" else "emoji" if _IS_EMOJI.match(word) else "spaced"


@lru_cache(maxsize=1 << 16)
def _written_together(left: str, right: str) -> bool:
    if right == "'s" or _UNSPACED.match(left) or _UNSPACED.match(right):
        return True
    return bool(_IS_EMOJI.match(left) and _IS_EMOJI.match(right))


def as_sentence(caption: str, prefix: str = "") -> str:
    """With a capital, unless it goes on from the prefix, which stays as it is; and a full stop."""
    has_own_case = any(map(str.isupper, caption.partition(SPACE)[0]))  # As "iPhone" has.
    if not has_own_case and (not prefix.strip() or prefix.rstrip()[-1] in ".:!?"):
        caption = caption[:1].title() + caption[1:]
    ends = (stop for last, stop in _STOPS if regex.search(f"(?V1)(?:{last})$", caption))
    return prefix + caption + next(ends, "")
