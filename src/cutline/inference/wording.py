"""From what search found to a `Caption`: its text, its confidence and its keywords."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from cutline.inference.confidence import Confidence, Doubts, mean_probability
from cutline.inference.engine import Caption
from cutline.inference.onnx import Array
from cutline.model.folder import ModelFolder
from cutline.names.bank import Bank, Name
from cutline.names.finding import Finding, findings_in
from cutline.names.keywords import keywords_of
from cutline.names.nouns import Noun, nouns_in
from cutline.names.plain import plain_caption
from cutline.names.pointer import filled
from cutline.search import Hypothesis
from cutline.search.plan import Plan
from cutline.search.word_details import Word
from cutline.text.vocabulary import Vocabulary


@dataclass(frozen=True)
class Sight:
    """What a picture's embedding tells."""

    finding: Finding | None
    distance: float
    """From the training pictures."""


@dataclass(frozen=True)
class Wording:
    vocabulary: Vocabulary
    confidence: Confidence | None
    bank: Bank | None
    points: bool
    may_be_plain: bool

    @classmethod
    def of(cls, model: ModelFolder) -> Self:
        names = model.manifest.recipe.names
        return cls(
            model.vocabulary, Confidence.of(model), Bank.of(model), bool(names.bank), names.plain
        )

    def sight_of(self, embedding: Array, keywords: int) -> Sight:
        is_needed = self.points or keywords
        finding = findings_in(self.bank, embedding[None])[0] if self.bank and is_needed else None
        distances = self.confidence.distances(embedding[None]) if self.confidence else [0]
        return Sight(finding, float(distances[0]))

    def captions(
        self, found: Sequence[Hypothesis], sight: Sight, plan: Plan, keywords: int
    ) -> list[tuple[Caption, Hypothesis | None]]:
        """The best first, which has the keywords. A plain caption has no hypothesis."""
        said = [self._said(it, sight) for it in found]
        ranked: list[tuple[Caption, Hypothesis | None]] = [
            (caption, hypothesis) for (caption, _, _), hypothesis in zip(said, found, strict=True)
        ]
        _, nouns, doubts = said[0]
        # Whoever asks for an opening or for samples wants the decoder's words.
        is_free = self.may_be_plain and not plan.opening and plan.temperature is None
        if sight.finding and is_free and doubts and not _is_borne_out(doubts, sight):
            ranked = [(_plain(sight.finding), None), *ranked][: plan.results]
        if sight.finding and keywords:
            best, hypothesis = ranked[0]
            ranked[0] = (
                replace(best, keywords=keywords_of(sight.finding, nouns, keywords)),
                hypothesis,
            )
        return ranked

    def name_in(self, sight: Sight) -> Name | None:
        """What the pointer stands for."""
        return sight.finding.name if sight.finding and self.points else None

    def _said(self, found: Hypothesis, sight: Sight) -> tuple[Caption, list[Noun], Doubts | None]:
        text = filled(self.vocabulary.decode(found.symbols).strip(), self.name_in(sight))
        nouns, doubts, trust = [], None, mean_probability(found)
        if self.confidence and self.confidence.nouns and sight.finding:
            nouns = nouns_in(text, sight.finding, self.confidence.nouns)
            doubts = Doubts.of(nouns, sight.finding)
        if self.confidence:
            trust = self.confidence.in_caption(found, sight.distance, doubts)
        return Caption(text, found.log_probability, confidence=trust), nouns, doubts


def _is_borne_out(doubts: Doubts, sight: Sight) -> bool:
    assert sight.finding is not None
    thresholds = sight.finding.bank.listing.thresholds
    weights = thresholds.borne_out
    return (
        weights[0]
        + weights[1] * sight.distance
        + weights[2] * doubts.weakest
        + weights[3] * doubts.missed
        > 0
    )


def _plain(found: Finding) -> Caption:
    return Caption(plain_caption(found), math.log(found.share), confidence=found.trust)


def plain_words(caption: Caption) -> list[Word]:
    """No decoder wrote them, so each is as likely as the whole, and has no attention."""
    return [Word(it, math.exp(caption.score or 0), None) for it in caption.text.split()]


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
