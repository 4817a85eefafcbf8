"""Saying "person" where the encoder doesn't bear out the gender that the decoder guessed."""

import re
from collections.abc import Mapping

from cutline.names.finding import Finding
from cutline.names.nouns import Scales, nouns_in, spellings_in

_MALE = {
    "man": "person", "men": "people", "guy": "person", "guys": "people", "boy": "child",
    "boys": "children",
}  # fmt: skip
_FEMALE = {
    "woman": "person", "women": "people", "lady": "person", "ladies": "people", "girl": "child",
    "girls": "children",
}  # fmt: skip
_PRONOUNS = {
    "his": "their", "him": "them", "himself": "themselves", "her": "their", "herself": "themselves",
}  # fmt: skip
_COMPARED = ("man", "boy", "woman", "girl")
_WORD = re.compile(r"\b[a-z]+\b(?!-)", re.I)
_HER_AS_AN_OBJECT = re.compile(r"\bher\b(?!\s+(?!(?:a|an|the|and|at|in|on|with)\b)\w)")


def neutral_words(text: str, found: Finding, scales: Scales) -> Mapping[str, str]:
    """What to replace in a caption. One that names both genders is left alone."""
    said = spellings_in(found.bank, text.replace("'s", ""))
    male, female = ({it: own[it] for it in said if it in own} for own in (_MALE, _FEMALE))
    if bool(male) == bool(female) or not all(it in scales for it in _COMPARED):
        return {}
    man, boy, woman, girl = (nouns_in(it, found, scales)[0].support for it in _COMPARED)
    for_male = (man + boy - woman - girl) / 2
    is_sure = (for_male if male else -for_male) >= found.bank.listing.thresholds.gender
    return {} if is_sure else male | female | _PRONOUNS


def reworded(text: str, words: Mapping[str, str]) -> str:
    def replaced(match: re.Match[str]) -> str:
        if (word := words.get(match[0].lower())) is None:
            return match[0]
        return word.capitalize() if match[0][0].isupper() else word

    return _WORD.sub(replaced, _HER_AS_AN_OBJECT.sub("them", text)) if words else text
