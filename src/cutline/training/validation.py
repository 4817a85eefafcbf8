"""Scoring an epoch on captions that the decoder generates."""

from collections.abc import Sequence
from dataclasses import astuple
from itertools import chain

import numpy as np

from cutline.events import Listener, Progress
from cutline.metrics.references import References
from cutline.metrics.statistics import corpus_scores
from cutline.metrics.tokenisers import TOKENISERS, fitting_tokeniser
from cutline.networks.decoder import Decoder
from cutline.networks.decoders import search_with
from cutline.recipe import Recipe
from cutline.runtime.confidence import Confidence
from cutline.runtime.sessions import Array
from cutline.search.beam import Hypothesis
from cutline.search.plan import Plan
from cutline.search.spelling import Spelling
from cutline.training.calibrating import calibrated, confirmed_shares, familiar_with
from cutline.training.data import Keyed
from cutline.training.features import Features
from cutline.training.group import Group

FEWEST_TO_CALIBRATE = 100

_BATCH = 32
_FAMILIAR_IF_CACHED, _FAMILIAR_OTHERWISE = 12_000, 500
_FOLLOWED = 8
# CIDEr weighs an n-gram by how few pictures have it, which is nothing when there is one picture.
_FEWEST_PICTURES = 2


class Validator:
    def __init__(
        self,
        pictures: Sequence[Keyed],
        features: Features,
        spelling: Spelling,
        recipe: Recipe,
        group: Group,
    ) -> None:
        self._features, self._spelling, self._group = features, spelling, group
        self._plan = Plan.settle(recipe, spelling.vocabulary)
        self.keys = [key for key, _ in pictures] if len(pictures) >= _FEWEST_PICTURES else []
        self._followed = slice(0, None, max(1, -(-len(self.keys) // _FOLLOWED)))
        self.followed = [example for _, example in pictures[: len(self.keys)][self._followed]]
        self.latest: list[str] = []
        """What the last decoder to be scored said of the `followed` pictures."""
        self._found: list[Hypothesis] = []
        if self.keys:
            captions = [example.captions for _, example in pictures]
            self._tokenise = TOKENISERS[fitting_tokeniser(captions)]
            self._references = References([list(map(self._tokenise, own)) for own in captions])

    def score(self, decoder: Decoder, listener: Listener) -> dict[str, float]:
        """Empty if there are too few pictures."""
        if not self.keys:
            return {}
        share = -(-len(self.keys) // self._group.size)
        keys = self.keys[self._group.rank * share :][:share]
        found = best_hypotheses(
            keys, decoder, self._features, self._spelling, self._plan, "Validating", listener
        )
        by_rank = self._group.gathered([astuple(it) for it in found])
        self._found = [Hypothesis(tuple(symbols), score) for symbols, score in chain(*by_rank)]
        captions = self._captions()
        self.latest = captions[self._followed]
        return corpus_scores(self._references.measure(list(map(self._tokenise, captions))))

    def confidence(self, learned: Sequence[bytes]) -> Confidence:
        """For the last decoder to be scored, which was trained on the pictures `learned`."""
        most = _FAMILIAR_IF_CACHED if self._features.has_cached(learned) else _FAMILIAR_OTHERWISE
        confidence = familiar_with(self._embeddings(learned[:: -(-len(learned) // most)]))
        if len(self.keys) < FEWEST_TO_CALIBRATE:
            return confidence
        captions = list(map(self._tokenise, self._captions()))
        shares = confirmed_shares(captions, self._references.images)
        return calibrated(confidence, self._found, self._embeddings(self.keys), shares)

    def _captions(self) -> list[str]:
        return [self._spelling.vocabulary.decode(it.symbols) for it in self._found]

    def _embeddings(self, keys: Sequence[bytes]) -> Array:
        batches = (keys[first : first + _BATCH] for first in range(0, len(keys), _BATCH))
        return np.concatenate([self._features.embeddings(batch) for batch in batches])


def best_hypotheses(
    keys: Sequence[bytes],
    decoder: Decoder,
    features: Features,
    spelling: Spelling,
    plan: Plan,
    stage: str,
    listener: Listener,
) -> list[Hypothesis]:
    found = []
    for first in range(0, len(keys), _BATCH):
        listener(Progress(stage, first, len(keys), "pictures"))
        encoded = features.to_validate_on(keys[first : first + _BATCH])
        found += [best for (best,) in search_with(decoder, *encoded, spelling, plan)]
    listener(Progress(stage, len(keys), len(keys), "pictures"))
    return found
