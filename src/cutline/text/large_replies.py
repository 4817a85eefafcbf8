"""What a large model says: as one harmless line, and as a caption that is fit to learn from."""

import re
import unicodedata
from collections import Counter

from cutline.errors import CONTROL
from cutline.text.words import split_words

_THOUGHTS = re.compile(r"\A.*</think(?:ing)?>", re.DOTALL)
# Halves of emoji, what XML can't hold, and what turns the text around it backwards.
_UNWRITABLE = re.compile(r"[\ud800-\udfff\ufffe\uffff\ufeff\u202a-\u202e\u2066-\u2069]")

_PICTURE = r"(?:image|picture|photo|photograph)"
_OPENING = re.compile(
    rf"""
      (?: sure | certainly | okay | of\ course ) [,.!]\ *
    | (?: here(?:['’]s|\ is) [^:.]{{0,80}} | alt[ -]?text | caption | description ) \ ?:\ *
    | in\ (?:this|the)\ {_PICTURE} ,?\ (?: (?:i|we|you)\ (?:can\ )?see\ | there\ (?:is|are)\ )?
    | (?: this | the )\ {_PICTURE}\ (?: is\ of | is | shows | depicts | features | displays
        | captures | contains | presents | portrays | showcases )\ (?=\w)
    | (?: (?: this\ is | it\ is | it['’]s )\ )? an?\ {_PICTURE}\ (?: of | showing )\ (?=\w)
    | (?: this\ is | (?:i|we|you)\ can\ see )\ (?=\w)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_QUOTED = re.compile(r'["“«]([^"“”«»]+)["”»]\.?')
_REFUSAL = re.compile(
    r"""
      ^ (?: sorry | unfortunately | as\ an?\ (?:ai|language\ model) ) \b
    | (?: ^ | [.,!]\ | but\ ) i (?: ['’]m | \ am )? \ (?: sorry | apologi[sz]e | unable | not\ able
        | can['’]t | cannot | can\ not | won['’]t | (?:do\ not|don['’]t)\ (?:see|have|know) ) \b
    | ^ (?: there\ is\ )? no\ (?:image|picture)\b
    | \b please\ (?: provide | upload | attach | share )\ (?:an?|the)\ (?:image|picture|photo)
    """,
    re.IGNORECASE | re.VERBOSE,
)
_LOOP_WORDS, _LOOP_TIMES = 4, 3


def as_one_line(reply: str) -> str:
    """Without what a reasoning model thought first."""
    text = CONTROL.sub(" ", _UNWRITABLE.sub("", _THOUGHTS.sub("", reply)))
    return unicodedata.normalize("NFC", " ".join(text.split()))


def without_opening(reply: str) -> str:
    """Also without bold marks, and quotes around the whole. The openings are English."""
    text = reply.replace("**", "").strip()
    has_capital = text.lstrip('"“«')[:1].isupper()
    while True:
        if quoted := _QUOTED.fullmatch(text):
            text = quoted[1].strip()
        elif opening := _OPENING.match(text):
            text = text[opening.end() :]
        else:
            break
    has_own_case = any(map(str.isupper, text.partition(" ")[0]))
    return text[:1].title() + text[1:] if has_capital and not has_own_case else text


def why_no_caption(text: str) -> str | None:
    if _REFUSAL.search(text):
        return "a refusal"
    if not (words := split_words(text)):
        return "no words"
    runs = Counter(zip(*(words[at:] for at in range(_LOOP_WORDS)), strict=False))
    return "a loop" if max(runs.values(), default=0) >= _LOOP_TIMES else None
