"""Self-critical training: the decoder's own captions, made likelier as they beat a baseline."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from cutline.metrics.references import References
from cutline.metrics.statistics import image_scores
from cutline.metrics.tokenisers import TOKENISERS, fitting_tokeniser
from cutline.names.pointer import named
from cutline.networks.decoder import Decoder, search_with
from cutline.networks.devices import sent
from cutline.recipe import Recipe
from cutline.search import Hypothesis
from cutline.search.plan import Plan
from cutline.search.rules import Spelling
from cutline.training.data import Keyed, pack_captions
from cutline.training.feature_cache import number_of
from cutline.training.hardware import Hardware
from cutline.training.likelihood import Part

# Unless the end counts as a word, "... with a" is rewarded for its common n-grams.
_END = " <end>"
# The reward sees no case or punctuation, so in exact text one of each picture's own captions is
# learned beside the decoder's, with this weight. A hypothesis's is about 0.05.
_ANCHOR = 0.02


class SelfCritical:
    def __init__(
        self,
        decoder: Decoder,
        pictures: Sequence[Keyed],
        spelling: Spelling,
        recipe: Recipe,
        hardware: Hardware,
    ) -> None:
        self._decoder, self._spelling, self._hardware = decoder, spelling, hardware
        self._settings = recipe.self_critical
        self._greedy = Plan(1, recipe.text.max_words, whole_words=recipe.search.whole_words)
        captions: dict[bytes, list[str]] = {}
        for key, example in pictures:
            captions.setdefault(key, []).extend(example.captions)
        self._place = {key: place for place, key in enumerate(captions)}
        self._tokenise = TOKENISERS[fitting_tokeniser(list(captions.values()))]
        self._references = References(
            [[self._tokenise(it) + _END for it in own] for own in captions.values()]
        )

    def __call__(self, part: Part) -> tuple[Tensor, float]:
        """What it reports is the mean reward, negated."""
        found, rewards, advantages = self._try_captions(part)
        start, end = self._spelling.start, self._spelling.end
        spelled = [[(start, *it.symbols, end) for it in own] for own in found]
        shares = [own / len(own) for own in advantages]
        if self._spelling.vocabulary.exact:
            for at, references in enumerate(it.captions for it in part.samples):
                spelled[at].append(tuple(references[part.seed % len(references)]))
                shares[at] = np.append(shares[at], _ANCHOR)
        captions, places = pack_captions(spelled, self._hardware.device)
        with self._hardware.autocast():
            logits, _ = self._decoder.train()(part.features, part.embedding, captions)
        surprise = nn.functional.cross_entropy(logits.float(), captions.targets, reduction="none")
        shares = [own * it.weight for own, it in zip(shares, part.samples, strict=True)]
        weights = sent(torch.from_numpy(np.concatenate(shares)).float(), surprise.device)
        loss = (surprise * weights[places]).sum() / len(part.batch)
        return loss, -sum(float(own.mean()) for own in rewards) / len(part.batch)

    def _try_captions(
        self, part: Part
    ) -> tuple[list[list[Hypothesis]], list[NDArray[np.float64]], list[NDArray[np.float64]]]:
        """Each image's captions, their rewards, and by how much those beat their baseline."""
        count = self._settings.hypotheses
        plan = replace(self._greedy, width=count, results=count)
        if self._settings.method == "sample":
            found = self._search(
                part, replace(plan, temperature=1.0, seed=part.seed, whole_words=False)
            )
            rewards = self._rewards(part, found)
            baselines = [(own.sum() - own) / (count - 1) for own in rewards]
        else:
            found = self._search(part, plan)
            rewards = self._rewards(part, found)
            if self._settings.method == "beam":
                baselines = self._rewards(part, self._search(part, self._greedy))
            else:
                baselines = [own.mean() for own in rewards]
        return found, rewards, [a - b for a, b in zip(rewards, baselines, strict=True)]

    def _search(self, part: Part, plan: Plan) -> list[list[Hypothesis]]:
        names = [number_of(sample.key) for sample in part.samples]
        return search_with(
            self._decoder, part.features, part.embedding, self._spelling, plan, names
        )

    def _rewards(self, part: Part, found: list[list[Hypothesis]]) -> list[NDArray[np.float64]]:
        decode, counts = self._spelling.vocabulary.decode, [len(own) for own in found]
        texts = [
            self._tokenise(named(decode(it.symbols), finding)) + _END
            for own, finding in zip_longest(found, part.findings)
            for it in own
        ]
        images = np.repeat([self._place[sample.key] for sample in part.samples], counts)
        scores = image_scores(self._references.measure(texts, images.tolist()))
        weighed = self._settings.cider_weight * scores["cider"]
        weighed = weighed + self._settings.bleu_weight * scores["bleu4"]
        return np.split(weighed / 100, np.cumsum(counts)[:-1])
