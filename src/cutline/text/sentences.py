"""A caption as a sentence."""

import regex

from cutline.text.words import UNSPACED_LETTER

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
    (r"[\p{L}\p{N}][\p{M}--[\ufe0f\u20e3]]*", "."),
)


def as_sentence(caption: str, prefix: str = "") -> str:
    """With a capital, unless it goes on from the prefix, which stays as it is; and a full stop."""
    if not prefix.strip() or prefix.rstrip()[-1] in ".:!?":
        caption = caption[:1].title() + caption[1:]
    ends = (stop for last, stop in _STOPS if regex.search(f"(?V1)(?:{last})$", caption))
    return prefix + caption + next(ends, "")
