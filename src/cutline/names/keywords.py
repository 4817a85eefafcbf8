"""A picture's keywords: its subject, what else is in it, and the kind of picture that it is."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice

from cutline.names.bank import NOTHING_BROADER
from cutline.names.finding import Finding, shares_at
from cutline.names.nouns import Noun

_MEDIUM = re.compile(r"an? (.*) of \{\}")


def keywords_of(found: Finding, nouns: Sequence[Noun], count: int) -> tuple[str, ...]:
    """The best first. `nouns` are those of the decoder's caption, if that is the one given."""
    bank, thresholds = found.bank, found.bank.listing.thresholds
    is_seen = found.best_fit >= thresholds.keyword_fit
    subject = bank.lineage(found.chosen) if is_seen else []
    confirmed = [
        it.name
        for it in sorted(nouns, key=lambda it: -it.support)
        if it.support >= thresholds.keyword_support
    ]
    # A word that sorts people is never offered, and the one that it stands under is.
    confirmed = [it if bank.is_offered[it] else bank.names[it].broader for it in confirmed]
    others = _others(
        found, least=thresholds.beside_nouns if confirmed else thresholds.keyword_share
    )
    ours = [*subject[:1], *confirmed, *subject[1:], *(others if is_seen else ())]
    ours = [it for it in ours if it != NOTHING_BROADER]
    texts = [bank.names[it].text for it in (*_own(found, ours), *ours)]
    texts[1:1] = _MEDIUM.findall(found.way("medium"))
    return tuple(islice(_distinct(texts), count))


def _others(found: Finding, least: float) -> Iterator[int]:
    """Names with a fair share of a milder vote. A narrow one is mostly a rival of the subject's,
    as "basset" is of "beagle", so it needs more."""
    bank, listing = found.bank, found.bank.listing
    shares = shares_at(bank, found.fits, listing.thresholds.keyword_sharpness)
    for name in sorted(shares, key=lambda it: -shares[it]):
        is_narrow = bank.names[name].broader >= 0 and bank.names[name].broader not in listing.broad
        needed = listing.thresholds.narrow_keyword_share if is_narrow else least
        if shares[name] >= needed and name not in listing.broad and not _has_lost(name, found):
            yield name


def _has_lost(name: int, found: Finding) -> bool:
    """To a sure subject of its own group, as "toaster" does to "microwave"."""
    bank = found.bank
    is_rival = bank.names[name].group == found.name.group and found.chosen not in bank.lineage(name)
    return is_rival and found.share >= bank.listing.thresholds.narrower


def _own(found: Finding, ours: Sequence[int]) -> Iterator[int]:
    """The user's name that fits nearly as well as the best of all; and for each of ours, the one
    that is much like it and fits nearly as well, as its translation does."""
    own, margin = found.bank.listing.own, found.bank.listing.thresholds.own_margin
    contests = [(list(own), found.best_fit)]
    contests += [([it for it in own if own[it] == name], found.fits[name]) for name in ours]
    for rivals, to_beat in contests:
        best = max(rivals, key=found.fits.__getitem__, default=None)
        if best is not None and found.fits[best] >= to_beat - margin:
            yield best


def _distinct(texts: Sequence[str]) -> Iterator[str]:
    """Without "skis" after "ski"."""
    said = set()
    for text in texts:
        if (stem := text.lower().removesuffix("s")) not in said:
            said.add(stem)
            yield text
