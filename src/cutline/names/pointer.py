"""The pointer: a word that stands for the picture's chosen name, which the decoder also reads.

It is a letter that no language uses today, with a capital, so exact text and search treat it as
any other word. Training puts it in the name's place, and captioning puts the name back.
"""

import re
from collections.abc import Sequence

import numpy as np

from cutline.names.bank import Floats, Name
from cutline.names.finding import Finding

SINGULAR, PLURAL = "ꝑ", "ꝓ"

_POINTER = re.compile(rf"(?:\b(an?) )?([{SINGULAR}{PLURAL}])", re.IGNORECASE)
_BEFORE_A_WORD = re.compile(rf"\ban? {SINGULAR} (\w+)", re.IGNORECASE)
# So that both vary about as much as the picture's embedding, with which they are normalised.
_VECTOR_LENGTH, _FACTS_GAIN = 12.0, 3.0


def with_names(embeddings: Floats, findings: Sequence[Finding]) -> Floats:
    """(B, z) → (B, 2z + NAME_FACTS)"""
    return np.concatenate([embeddings, readings_of(findings)], axis=1, dtype=np.float32)


def readings_of(findings: Sequence[Finding]) -> Floats:
    return np.stack([_reading(it) for it in findings]).astype(np.float32)


def _reading(found: Finding) -> Floats:
    vector, role = found.bank.vectors[found.chosen], found.bank.group_of(found.chosen).role
    facts = [
        2 * found.share - 1,
        20 * found.best_fit - 2,
        found.name.article in ("a", "an"),
        bool(found.name.phrase),
        role == "scene",
        role == "kind",
    ]
    length = max(float(np.linalg.norm(vector)), 1e-12)
    return np.concatenate([vector * _VECTOR_LENGTH / length, _FACTS_GAIN * np.array(facts)])


def pointed(caption: str, name: Name) -> str:
    """The caption with a pointer wherever it has the name."""
    lower = caption.lower()
    for form, pointer in ((name.text, SINGULAR), (name.plural, PLURAL)):
        if form and form.lower() in lower:
            pattern = rf"(?<![\w-])(?:(a)n? )?({re.escape(form)})(?![\w-])"

            def point(match: re.Match[str], form: str = form, pointer: str = pointer) -> str:
                is_capital = match[2][0].isupper() and not form[0].isupper()
                article = f"{match[1]} " if match[1] else ""
                return article + (pointer.upper() if is_capital else pointer)

            caption = re.sub(pattern, point, caption, flags=re.IGNORECASE)
    return caption


def named(caption: str, found: Finding | None) -> str:
    """What a decoder's caption says of this picture. Without a finding it has no pointer."""
    return filled(caption, as_used(found, caption)) if found else caption


def as_used(found: Finding, caption: str) -> Name:
    """Tennis takes no article, but in "a tennis court" the article is the court's."""
    name, bank = found.name, found.bank
    if name.article in ("a", "an") or not (match := _BEFORE_A_WORD.search(caption)):
        return name
    nouns = (bank.names[it] for it in bank.spellings.get(match[1], ()))
    if any(it.text == match[1] and it.article in ("a", "an") for it in nouns):
        return name._replace(article="an" if name.text[0].lower() in "aeio" else "a")
    return name


def filled(caption: str, name: Name | None) -> str:
    """The caption with the name for each pointer, and with the article that the name takes."""
    if name is None:
        return caption

    def fill(match: re.Match[str]) -> str:
        article, pointer = match.groups()
        said = name.plural if pointer.lower() == PLURAL and name.plural else name.text
        if article and pointer.lower() == SINGULAR:
            said = f"{name.article} {said}".lstrip()
        elif article:
            said = f"{article} {said}"
        return said[0].upper() + said[1:] if match[0][0].isupper() else said

    return _POINTER.sub(fill, caption)
