"""The tokenisers that a score can be made with. Each gives tokens with one space between them."""

import unicodedata
from collections.abc import Callable, Iterable, Sequence

import regex

from cutline.metrics import ptb
from cutline.metrics.ptb import MARKS
from cutline.text.words import UNSPACED_LETTER, can_begin, split_words

# What the toolkit's tokeniser can't split, or would cut out of the middle of a word.
_BEYOND_PTB = regex.compile(
    rf"{UNSPACED_LETTER}|[\p{{M}}--[{MARKS}\p{{Inherited}}]]", regex.VERSION1
)
_TOLERATED_SHARE = 0.1


def _ptb(caption: str) -> str:
    """In NFC, as `split_words` gives it, so that an accent matches however it is stored."""
    return ptb.tokenise(unicodedata.normalize("NFC", caption))


def _unicode(caption: str) -> str:
    """Words of any script, and single characters of those without spaces; no punctuation."""
    return " ".join(word for word in split_words(caption) if can_begin(word) or word == "'s")


TOKENISERS: dict[str, Callable[[str], str]] = {"ptb": _ptb, "unicode": _unicode}


def fitting_tokeniser(references: Iterable[Sequence[str]]) -> str:
    """The toolkit's, unless more than a tenth of the captions are in scripts that it can't read."""
    beyond = [
        not caption.isascii() and _BEYOND_PTB.search(caption) is not None
        for captions in references
        for caption in captions
    ]
    return "unicode" if sum(beyond) > _TOLERATED_SHARE * len(beyond) else "ptb"
