"""BLEU-1 to 4 (Papineni et al. 2002), against the reference of the closest length."""

import numpy as np

from cutline.metrics.ngrams import ORDERS, Overlap, paired, unpaired
from cutline.metrics.statistics import Numbers, Statistics

# The toolkit adds these above and below every ratio. They decide an image's score when one order
# has no match.
_ABOVE, _BELOW = 1e-15, 1e-9


def bleu_statistics(overlap: Overlap) -> Statistics:
    """Columns: matches of each order, n-grams of each order, length, the reference's length."""
    lengths = overlap.captions.lengths
    matches = []
    for counts, shared in zip(overlap.captions.orders, overlap.shared, strict=True):
        most = np.zeros_like(counts.times)
        np.maximum.at(most, shared.entry, shared.times)
        matches.append(np.bincount(counts.sentence, np.minimum(counts.times, most), len(lengths)))
    offered = [np.maximum(lengths - order, 0) for order in range(ORDERS)]

    theirs = overlap.pair_reference_length
    nearest_then_shortest = paired(np.abs(theirs - lengths[overlap.pair_caption]), theirs)
    _, closest = unpaired(np.minimum.reduceat(nearest_then_shortest, overlap.first_pair))
    rows = np.column_stack([*matches, *offered, lengths, closest]).astype(np.float64)
    return bleu_from(rows)


def bleu_from(rows: Numbers) -> Statistics:
    return Statistics(tuple(f"bleu{order + 1}" for order in range(ORDERS)), rows, _aggregate)


def _aggregate(sums: Numbers) -> Numbers:
    precisions = (sums[:, :ORDERS] + _ABOVE) / (sums[:, ORDERS : 2 * ORDERS] + _BELOW)
    means = np.cumprod(precisions, axis=1) ** (1 / np.arange(1, ORDERS + 1))
    ratio = (sums[:, -2:-1] + _ABOVE) / (sums[:, -1:] + _BELOW)
    scores: Numbers = means * np.exp(np.minimum(1 - 1 / ratio, 0))
    return scores
