"""Scoring an epoch on captions that the decoder generates."""

from collections.abc import Sequence
from itertools import chain

from cutline.events import Listener, Progress
from cutline.metrics.references import References
from cutline.metrics.statistics import corpus_scores
from cutline.metrics.tokenisers import TOKENISERS, fitting_tokeniser
from cutline.networks.decoder import Decoder
from cutline.networks.decoders import search_with
from cutline.recipe import Recipe
from cutline.search.plan import Plan
from cutline.search.spelling import Spelling
from cutline.training.data import Keyed
from cutline.training.features import Features
from cutline.training.group import Group

_BATCH = 32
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
        captions = captions_of(
            keys, decoder, self._features, self._spelling, self._plan, "Validating", listener
        )
        captions = list(chain(*self._group.gathered(captions)))
        self.latest = captions[self._followed]
        return corpus_scores(self._references.measure(list(map(self._tokenise, captions))))


def captions_of(
    keys: Sequence[bytes],
    decoder: Decoder,
    features: Features,
    spelling: Spelling,
    plan: Plan,
    stage: str,
    listener: Listener,
) -> list[str]:
    captions = []
    for first in range(0, len(keys), _BATCH):
        listener(Progress(stage, first, len(keys), "pictures"))
        encoded = features.to_validate_on(keys[first : first + _BATCH])
        for (best,) in search_with(decoder, *encoded, spelling, plan):
            captions.append(spelling.vocabulary.decode(best.symbols))
    listener(Progress(stage, len(keys), len(keys), "pictures"))
    return captions
