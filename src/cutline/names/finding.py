"""What a bank finds in one picture: how well each name fits it, and the name to call it by."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cutline.names.bank import NOTHING_BROADER, Bank, Facet, Floats, Name

# Those behind these have next to no share.
_CANDIDATES = 48
# For a larger product, NumPy's library would wake threads on the cores that are encoding.
_BLOCK = 8


@dataclass(frozen=True)
class Finding:
    bank: Bank
    direction: Floats
    """The picture's embedding, of length 1."""
    fits: Floats
    """For each name: its cosine with the picture, less that of the bank's centre."""
    shares: dict[int, float]
    """For the likelier names: the probability of each, together with its narrower ones."""
    chosen: int

    @property
    def name(self) -> Name:
        return self.bank.names[self.chosen]

    @cached_property
    def best_fit(self) -> float:
        """Of the chosen name, or a narrower one."""
        return max(
            float(self.fits[it]) for it in self.shares if self.chosen in self.bank.lineage(it)
        )

    @property
    def share(self) -> float:
        return min(1.0, self.shares[self.chosen])

    @property
    def trust(self) -> float:
        """The chance that the chosen name is true of the picture."""
        bias, of_share, of_fit = self.bank.listing.thresholds.trust
        return 1 / (1 + math.exp(-bias - of_share * self.share - of_fit * self.best_fit))

    def way(self, facet: Facet) -> str:
        """What can be said of this facet of the chosen name. Empty if nothing is sure enough."""
        if (ways := self.bank.group_of(self.chosen).ways.get(facet)) is None:
            return ""
        thresholds = self.bank.listing.thresholds
        rows = self.bank.rows("ways", slice(ways.row, ways.row + len(ways.texts)))
        shares = _softmax(thresholds.sharpness * np.einsum("wz,z->w", rows, self.direction))
        # A drawing is also a sketch, so it is enough to be sure that it is no plain photo.
        sureness = 1 - shares[0] if facet == "medium" else shares.max()
        return (
            ways.texts[int(shares.argmax())] if sureness >= thresholds.facets.get(facet, 2) else ""
        )


def findings_in(bank: Bank, embeddings: Floats) -> list[Finding]:
    """Reading the names' vectors is most of its time, so a batch takes little more than one."""
    directions = embeddings.astype(np.float32)
    directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(min=1e-12)
    blocks, rest = np.split(bank.vectors, [len(bank.vectors) // _BLOCK * _BLOCK])
    by_block = blocks.reshape(-1, _BLOCK, blocks.shape[1]) @ directions.T
    fits = np.concatenate([by_block.reshape(-1, len(directions)), rest @ directions.T]).T.copy()
    return [_finding(bank, *own) for own in zip(directions, fits, strict=True)]


def shares_at(bank: Bank, fits: Floats, sharpness: float) -> dict[int, float]:
    """A vote among the best names. What goes to one also goes to those that are broader."""
    ranks = np.where(bank.is_offered, fits, -np.inf)
    count = min(_CANDIDATES, len(ranks))
    best = np.sort(np.argpartition(-ranks, count - 1)[:count])
    shares: dict[int, float] = {}
    for name, share in zip(best.tolist(), _softmax(sharpness * ranks[best]).tolist(), strict=True):
        for each in bank.lineage(name):
            shares[each] = shares.get(each, 0) + share
    return shares


def _finding(bank: Bank, direction: Floats, fits: Floats) -> Finding:
    thresholds = bank.listing.thresholds
    shares = shares_at(bank, fits, thresholds.sharpness)
    chosen = NOTHING_BROADER
    while narrower := [it for it in shares if bank.names[it].broader == chosen]:
        likeliest = max(narrower, key=shares.__getitem__)
        is_broad = chosen in bank.listing.broad
        needed = thresholds.under_broad * shares[chosen] if is_broad else thresholds.narrower
        if chosen != NOTHING_BROADER and shares[likeliest] < needed:
            break
        chosen = likeliest
    return Finding(bank, direction, fits, shares, chosen)


def _softmax(logits: Floats) -> Floats:
    weights: Floats = np.exp(logits - logits.max())
    shares: Floats = weights / weights.sum()
    return shares
