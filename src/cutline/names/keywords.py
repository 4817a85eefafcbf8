"""A picture's keywords: its subject, what else is in it, and the kind of picture that it is."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from cutline.names.finding import Finding
from cutline.names.nouns import Noun

_CANDIDATES, _MOST_OTHERS = 300, 8
_MEDIUM = re.compile(r"an? (.*) of \{\}")


def keywords_of(found: Finding, nouns: Sequence[Noun], count: int) -> tuple[str, ...]:
    """The best first. `nouns` are those of the decoder's caption."""
    names, thresholds = found.bank.names, found.bank.listing.thresholds
    medium = _MEDIUM.findall(found.way("medium"))
    subject = found.bank.lineage(found.chosen) if found.best_fit >= thresholds.keyword_fit else []
    confirmed = [
        it.name
        for it in sorted(nouns, key=lambda it: -it.support)
        if it.support >= thresholds.keyword_support and found.bank.roles[it.name] != "word"
    ]
    others = list(islice(_others(found, [*subject, *confirmed]), _MOST_OTHERS))
    broader = [it for name in (*confirmed, *others) for it in found.bank.lineage(name)[1:2]]
    first = [names[it].text for it in (*_own(found), *subject[:1])]
    later = [names[it].text for it in (*confirmed, *others, *subject[1:], *broader)]
    return tuple(islice(dict.fromkeys([*first, *medium, *later]), count))


def _own(found: Finding) -> list[int]:
    """A user's names that fit nearly as well as the best of ours, which may mean the same."""
    own, margin = (
        np.flatnonzero(found.bank.roles == "own"),
        found.bank.listing.thresholds.own_margin,
    )
    if not len(own):
        return []
    best = int(own[found.fits[own].argmax()])
    return [best] if found.fits[best] >= found.best_fit - margin else []


def _others(found: Finding, said: Sequence[int]) -> Iterator[int]:
    """Names that fit what those before them leave unexplained. So a beagle is no basset as well."""
    bank, thresholds = found.bank, found.bank.listing.thresholds
    ranks = np.where(np.isfinite(bank.bonuses), found.fits, -np.inf)
    count = min(_CANDIDATES, len(ranks))
    best = np.sort(np.argpartition(-ranks, count - 1)[:count])
    best = np.array([*dict.fromkeys([*said, *best[ranks[best] >= thresholds.other_fit]])], int)
    rests = bank.vectors[best]
    waiting = list(range(len(dict.fromkeys(said))))
    while len(best):
        if waiting:
            at = waiting.pop(0)
        else:
            unexplained = np.einsum("nz,z->n", rests, found.direction)
            if unexplained[at := int(unexplained.argmax())] < thresholds.other_news:
                return
            yield int(best[at])
        if (length := np.linalg.norm(rests[at])) > 1e-4:
            unit = rests[at] / length
            rests = rests - np.einsum("nz,z->n", rests, unit)[:, None] * unit
