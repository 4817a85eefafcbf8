"""From what search found to a `Caption`: its text, its confidence and its keywords."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from cutline.inference.confidence import Confidence, Doubts, mean_probability
from cutline.inference.engine import Caption
from cutline.inference.onnx import Array
from cutline.model.folder import ModelFolder
from cutline.names.bank import Bank, Name
from cutline.names.finding import Finding, findings_in
from cutline.names.gender import neutral_words, reworded
from cutline.names.keywords import keywords_of
from cutline.names.nouns import Noun, nouns_in
from cutline.names.plain import is_no_photo, plain_caption
from cutline.names.pointer import as_used, filled, named
from cutline.search import Hypothesis
from cutline.search.plan import Plan
from cutline.search.word_details import Word
from cutline.text.vocabulary import Vocabulary


class Sight(NamedTuple):
    """What a picture's embedding tells."""

    finding: Finding | None
    distance: float
    """From the training pictures."""


class Said(NamedTuple):
    caption: Caption
    hypothesis: Hypothesis | None
    """None for a plain caption."""
    nouns: Sequence[Noun] = ()
    doubts: Doubts | None = None
    replaced: Mapping[str, str] = {}
    """Words of the decoder's, each with what the caption says instead."""


@dataclass(frozen=True)
class Wording:
    vocabulary: Vocabulary
    confidence: Confidence | None
    bank: Bank | None
    points: bool
    has_plain_captions: bool

    @classmethod
    def of(cls, model: ModelFolder) -> Self:
        names = model.manifest.recipe.names
        return cls(
            model.vocabulary, Confidence.of(model), Bank.of(model), bool(names.bank), names.plain
        )

    def sights_of(self, embeddings: Array, keywords: int) -> list[Sight]:
        findings: Sequence[Finding | None] = [None] * len(embeddings)
        if self.bank and (self.points or keywords):
            findings = findings_in(self.bank, embeddings)
        distances = [0.0] * len(embeddings)
        if self.confidence:
            distances = self.confidence.distances(embeddings).tolist()
        return list(map(Sight, findings, distances))

    def chooses(self, plan: Plan) -> bool:
        """Whoever asks for an opening or for samples wants the decoder's words."""
        return self.has_plain_captions and not plan.opening and plan.temperature is None

    def ranked(
        self, found: Sequence[Hypothesis], sight: Sight, plan: Plan, keywords: int
    ) -> list[Said]:
        """The best first, which has the keywords."""
        said = [self._said(it, sight) for it in found]
        if sight.finding and self.chooses(plan):
            good = (it for it in said if _is_borne_out(it, sight.finding, sight.distance))
            best = next(good, None) or _plain(sight.finding)
            said = [best, *(it for it in said if it is not best)]
            said = [self._without_guesses(it, sight.finding) for it in said[: plan.results]]
        if sight.finding and keywords:
            words = keywords_of(sight.finding, said[0].nouns, keywords)
            said[0] = said[0]._replace(caption=replace(said[0].caption, keywords=words))
        return said[: plan.results]

    def name_in(self, found: Hypothesis, sight: Sight) -> Name | None:
        """What the pointer stands for."""
        if not (sight.finding and self.points):
            return None
        return as_used(sight.finding, self.vocabulary.decode(found.symbols))

    def _without_guesses(self, said: Said, found: Finding) -> Said:
        if said.hypothesis is None or self.confidence is None:
            return said
        words = neutral_words(said.caption.text, found, self.confidence.nouns)
        caption = replace(said.caption, text=reworded(said.caption.text, words))
        return said._replace(caption=caption, replaced=words)

    def _said(self, found: Hypothesis, sight: Sight) -> Said:
        text = self.vocabulary.decode(found.symbols).strip()
        text = named(text, sight.finding) if self.points else text
        nouns, doubts, trust = [], None, mean_probability(found)
        if self.confidence and self.confidence.nouns and sight.finding:
            nouns = nouns_in(text, sight.finding, self.confidence.nouns)
            doubts = Doubts.of(nouns, sight.finding)
        if self.confidence:
            trust = self.confidence.in_caption(found, sight.distance, doubts)
        return Said(Caption(text, found.log_probability, confidence=trust), found, nouns, doubts)


def _is_borne_out(said: Said, found: Finding, distance: float) -> bool:
    if said.doubts is None:  # Its training captions had too few nouns to learn from.
        return True
    repeats_a_noun = len({it.name for it in said.nouns}) < len(said.nouns)
    support = np.dot(found.bank.listing.thresholds.borne_out, (1, distance, *said.doubts))
    return bool(support > 0) and not repeats_a_noun and not is_no_photo(found)


def _plain(found: Finding) -> Said:
    return Said(Caption(plain_caption(found), math.log(found.share), confidence=found.trust), None)


def plain_words(caption: Caption) -> list[Word]:
    """No decoder wrote them, so each is as likely as the whole, and has no attention."""
    return [Word(it, math.exp(caption.score or 0), None) for it in caption.text.split()]


def reworded_words(words: Sequence[Word], replaced: Mapping[str, str]) -> list[Word]:
    """As `reworded` does for text."""
    texts = reworded("\n".join(it.text for it in words), replaced).split("\n")
    if len(texts) != len(words):  # A word has a line break of its own.
        return list(words)
    return [word._replace(text=text) for word, text in zip(words, texts, strict=True)]


def filled_words(words: Sequence[Word], name: Name | None) -> list[Word]:
    """As `filled` does for text. The word before a pointer may be an article that must go."""
    said: list[Word] = []
    for word in words:
        if (text := filled(word.text, name)) != word.text and said:
            both = filled(f"{said[-1].text} {word.text}", name)
            if " " in both[: -len(text)]:
                said[-1] = said[-1]._replace(text=both[: -len(text) - 1])
            else:
                text, _ = both, said.pop()
        others = tuple((it and filled(it, name), chance) for it, chance in word.runners_up)
        said.append(word._replace(text=text, runners_up=others))
    return said
