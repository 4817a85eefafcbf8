"""CIDEr-D (Vedantam et al. 2015): clipped tf-idf cosines, with a penalty for another length."""

import numpy as np

from cutline.metrics.ngrams import (
    ORDERS,
    Counted,
    Counts,
    Integers,
    NgramIndex,
    Overlap,
    paired,
    unpaired,
)
from cutline.metrics.statistics import Numbers, Statistics

_SIGMA = 6.0


class Weights:
    """Every n-gram's inverse document frequency, and every reference's norms."""

    def __init__(self, index: NgramIndex, counted: Counted, document_of: Integers) -> None:
        log_documents = np.log(document_of.max() + 1)
        self._idf: list[Numbers] = []
        for order, counts in enumerate(counted.orders):
            document = document_of[counts.sentence]
            pairs = np.sort(paired(document, counts.gram)[document >= 0])
            _, grams = unpaired(pairs[np.diff(pairs, prepend=-1) != 0])
            # One more at the end, for all the n-grams that no document has.
            frequencies = np.bincount(grams, minlength=index.size(order) + 1)
            self._idf.append(log_documents - np.log(np.maximum(frequencies, 1)))
        self.reference_norms = [
            self.norms(order, counts, len(counted.lengths))
            for order, counts in enumerate(counted.orders)
        ]

    def of(self, order: int, grams: Integers) -> Numbers:
        return self._idf[order].take(grams, mode="clip")

    def norms(self, order: int, counts: Counts, sentences: int) -> Numbers:
        squares = (counts.times * self.of(order, counts.gram)) ** 2
        return np.sqrt(np.bincount(counts.sentence, squares, sentences))


def cider_statistics(overlap: Overlap, weights: Weights) -> Statistics:
    lengths, pairs = overlap.captions.lengths, len(overlap.pair_caption)
    similarity = np.zeros(pairs)
    for order, (counts, shared) in enumerate(
        zip(overlap.captions.orders, overlap.shared, strict=True)
    ):
        clipped = np.minimum(counts.times[shared.entry], shared.times)
        products = clipped * shared.times * weights.of(order, counts.gram[shared.entry]) ** 2
        norms = weights.norms(order, counts, len(lengths))[overlap.pair_caption]
        norms = norms * weights.reference_norms[order][overlap.pair_reference]
        similarity += np.bincount(shared.pair, products, pairs) / np.where(norms == 0, 1, norms)

    gap = lengths[overlap.pair_caption] - overlap.pair_reference_length
    similarity *= np.exp(-(gap**2) / (2 * _SIGMA**2))
    references = np.bincount(overlap.pair_caption)
    values = 10 * np.bincount(overlap.pair_caption, similarity) / (ORDERS * references)
    return Statistics.mean_of("cider", values)
