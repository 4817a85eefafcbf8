"""Checking a caption's nouns against its picture.

Some names fit every picture a little, and some fit their own only loosely. So training learns for
each noun how its fit tells the pictures whose captions have it from the rest.
"""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cutline.names.bank import Bank, Floats
from cutline.names.finding import Finding

Scales = Mapping[str, tuple[float, float]]
"""For a noun: the log-odds that its fit adds, for each unit; and the fit at which it adds none."""

_WORD = re.compile(r"[^\W_]+(?:['-][^\W_]+)*")
_LONGEST_NAME = 3
_FEWEST_PICTURES = 8
OTHERS = ""
"""The key of the scale for a noun that has none of its own."""


class Noun(NamedTuple):
    name: int
    fit: float
    support: float
    """Log-odds: under 0, the picture is more like those without it."""


def spellings_in(bank: Bank, text: str) -> list[str]:
    """The longest name wins, so a hot dog is no dog."""
    words, found, at = _WORD.findall(text.lower()), [], 0
    while at < len(words):
        for length in range(_LONGEST_NAME, 0, -1):
            if (spelling := " ".join(words[at : at + length])) in bank.spellings:
                found.append(spelling)
                break
        at += length
    return found


def nouns_in(text: str, found: Finding, scales: Scales) -> list[Noun]:
    nouns = []
    for spelling in spellings_in(found.bank, text):
        name = max(found.bank.spellings[spelling], key=found.fits.__getitem__)
        slope, middle = scales.get(spelling, scales[OTHERS])
        nouns.append(Noun(name, fit := float(found.fits[name]), slope * (fit - middle)))
    return nouns


def learn_scales(bank: Bank, directions: Floats, captions: Sequence[Sequence[str]]) -> Scales:
    """From pictures' embeddings, of length 1, and their captions. Empty if no noun is common.

    With and without a noun, its fits are taken to be normal, and to have the same variance.
    """
    pictures = defaultdict(list)
    for picture, own in enumerate(captions):
        for spelling in {it for text in own for it in spellings_in(bank, text)}:
            pictures[spelling].append(picture)
    scales = {}
    for spelling, having in sorted(pictures.items()):
        if _FEWEST_PICTURES <= len(having) <= len(captions) - _FEWEST_PICTURES:
            fits = (directions @ bank.vectors[bank.spellings[spelling]].T).max(axis=1)
            with_it, without = fits[having], np.delete(fits, having)
            variance = (with_it.var() + without.var()) / 2 + 1e-9
            slope = max(0.0, float((with_it.mean() - without.mean()) / variance))
            middle = float(with_it.mean() + without.mean()) / 2
            scales[spelling] = round(slope, 1), round(middle, 4)
    if scales:
        slope, middle = np.median(list(scales.values()), axis=0).tolist()
        scales[OTHERS] = slope, middle
    return scales
