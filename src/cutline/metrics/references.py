"""References, prepared once, against which any number of captions can then be measured."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from cutline.metrics.bleu import bleu_statistics
from cutline.metrics.cider import Weights, cider_statistics
from cutline.metrics.ngrams import NgramIndex, ReferenceCounts
from cutline.metrics.rouge import rouge_statistics
from cutline.metrics.statistics import Statistics


class References:
    """Every caption here is already tokenised: its tokens with one space between them."""

    def __init__(
        self, images: Sequence[Sequence[str]], documents: Sequence[Sequence[str]] | None = None
    ) -> None:
        """CIDEr's document frequencies come from `documents`, or else from the images."""
        self.images = images
        sentences, sizes = list(chain.from_iterable(images)), [len(image) for image in images]
        background = list(chain.from_iterable(documents or ()))
        self._index = NgramIndex()
        counted = self._index.learn(sentences + background)
        self._counts = ReferenceCounts(counted, np.array(sizes))

        # For each sentence, the document that it counts towards; -1 for none.
        owners = np.repeat(np.arange(len(images)), sizes)
        if documents is not None:
            theirs = np.repeat(np.arange(len(documents)), [len(document) for document in documents])
            owners = np.concatenate([np.full(len(sentences), -1), theirs])
        self._weights = Weights(self._index, counted, owners)

    def measure(
        self, captions: Sequence[str], images: Sequence[int] | None = None
    ) -> list[Statistics]:
        """BLEU, ROUGE-L and CIDEr-D of each caption, against the image at the same place.

        `images` gives each caption's image instead, so that one image can have many captions.
        """
        chosen = range(len(self.images)) if images is None else images
        assert len(chosen) == len(captions)
        overlap = self._counts.overlap(self._index.count(captions), np.array(chosen, np.int64))
        return [
            bleu_statistics(overlap),
            rouge_statistics(captions, [self.images[image] for image in chosen]),
            cider_statistics(overlap, self._weights),
        ]
