"""Scoring an epoch on captions that the decoder generates, and fitting the confidence to them."""

import base64
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple, replace
from itertools import chain, zip_longest

import numpy as np
import torch

from cutline.corpus.examples import Corpus, Example, warn_of
from cutline.corpus.pictures import check_pictures
from cutline.events import Listener, Progress
from cutline.inference.confidence import CONFIDENCE_FORMAT, Confidence, Doubts, evidence, unit_rows
from cutline.inference.onnx import Array
from cutline.metrics.references import References
from cutline.metrics.statistics import corpus_scores
from cutline.metrics.tokenisers import TOKENISERS, fitting_tokeniser
from cutline.model.folder import ModelFolder
from cutline.names.bank import Bank
from cutline.names.finding import findings_in
from cutline.names.nouns import Scales, learn_scales, nouns_in
from cutline.names.pointer import named
from cutline.networks.decoder import Decoder, pool_for, search_with, trained_decoder
from cutline.networks.devices import device_named
from cutline.networks.encoder import reload_encoder
from cutline.options import SearchOptions
from cutline.recipe import Recipe
from cutline.search import Hypothesis
from cutline.search.plan import Plan
from cutline.search.rules import Spelling
from cutline.training.data import Keyed, Sample, spread
from cutline.training.distributed import Group
from cutline.training.feature_cache import FeatureCache
from cutline.training.features import Encoding, Features, frozen_precision
from cutline.training.hardware import Hardware, within_usable_cores
from cutline.training.pointing import read_names

FEWEST_TO_CALIBRATE = 100

_BATCH = 32
_FAMILIAR_IF_CACHED, _FAMILIAR_OTHERWISE = 12_000, 500
_FOLLOWED = 8
# CIDEr weighs an n-gram by how few pictures have it, which is nothing when there is one picture.
_FEWEST_PICTURES = 2

_PROTOTYPES, _ROUNDS = 256, 8
_HELD_OUT_EVERY = 5
# In spreads, from the median distance to the 90th percentile. The least spread leaves room for
# int8 and --fast, which move the embeddings of a narrow corpus further than they lie apart.
_EDGE, _SOFTNESS, _LEAST_SPREAD = 1.75, 0.1, 0.05
_NEWTON_STEPS, _RIDGE = 20, 0.01


class Validator:
    def __init__(
        self,
        pictures: Sequence[Keyed],
        features: Features,
        spelling: Spelling,
        recipe: Recipe,
        group: Group,
        bank: Bank | None = None,
    ) -> None:
        self._bank, self._checks_nouns = bank if recipe.names.bank else None, recipe.names.plain
        self._features, self._spelling, self._group = features, spelling, group
        self._plan = Plan.settle(recipe, spelling.vocabulary)
        self.keys = [key for key, _ in pictures] if len(pictures) >= _FEWEST_PICTURES else []
        self._followed = slice(0, None, max(1, -(-len(self.keys) // _FOLLOWED)))
        self.followed = [example for _, example in pictures[: len(self.keys)][self._followed]]
        self.latest: list[str] = []
        """What the last decoder to be scored said of the `followed` pictures."""
        self._found: list[Hypothesis] = []
        self._captions: list[str] = []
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
            keys,
            decoder,
            self._features,
            self._spelling,
            self._plan,
            self._bank,
            "Validating",
            listener,
        )
        said = list(chain(*self._group.gathered([(*astuple(it), text) for it, text in found])))
        self._found = [Hypothesis(tuple(symbols), score) for symbols, score, _ in said]
        self._captions = captions = [text for _, _, text in said]
        self.latest = captions[self._followed]
        return corpus_scores(self._references.measure(list(map(self._tokenise, captions))))

    def confidence(self, samples: Sequence[Sample]) -> Confidence:
        """For the last decoder to be scored, which was trained on these."""
        texts = {it.key: it.texts for it in samples}
        whole = self._features.seen_whole([it.key for it in samples])
        most = _FAMILIAR_IF_CACHED if self._features.has_cached(whole) else _FAMILIAR_OTHERWISE
        learned = spread(whole, most)
        confidence = familiar_with(embeddings := self._embeddings(learned))
        if self._bank is not None and self._checks_nouns:
            nouns = learn_scales(self._bank, unit_rows(embeddings), [texts[it] for it in learned])
            confidence = confidence.model_copy(update={"format": CONFIDENCE_FORMAT, "nouns": nouns})
        if len(self.keys) < FEWEST_TO_CALIBRATE:
            return confidence
        captions = list(map(self._tokenise, self._captions))
        shares = confirmed_shares(captions, self._references.images)
        embeddings = self._embeddings(self.keys)
        doubts = self._doubts(embeddings, confidence.nouns)
        return calibrated(confidence, self._found, embeddings, shares, doubts)

    def _doubts(self, embeddings: Array, scales: Scales) -> list[Doubts]:
        if self._bank is None or not scales:
            return []
        said = zip(self._captions, findings_in(self._bank, embeddings), strict=True)
        return [Doubts.of(nouns_in(text, found, scales), found) for text, found in said]

    def _embeddings(self, keys: Sequence[bytes]) -> Array:
        batches = (keys[first : first + _BATCH] for first in range(0, len(keys), _BATCH))
        return np.concatenate([self._features.embeddings(batch) for batch in batches])


def best_hypotheses(
    keys: Sequence[bytes],
    decoder: Decoder,
    features: Features,
    spelling: Spelling,
    plan: Plan,
    bank: Bank | None,
    stage: str,
    listener: Listener,
) -> list[tuple[Hypothesis, str]]:
    """Each with its text. `bank` is the one that the decoder reads, if it does."""
    found = []
    for first in range(0, len(keys), _BATCH):
        listener(Progress(stage, first, len(keys), "pictures"))
        grid, embedding = features.to_validate_on(keys[first : first + _BATCH])
        embedding, findings = read_names(bank, embedding)
        searched = search_with(decoder, grid, embedding, spelling, plan)
        for (best,), finding in zip(searched, findings, strict=True):
            found.append((best, named(spelling.vocabulary.decode(best.symbols), finding)))
    listener(Progress(stage, len(keys), len(keys), "pictures"))
    return found


def familiar_with(embeddings: Array) -> Confidence:
    """Uncalibrated. Some pictures are kept from the prototypes, to show how far new ones lie."""
    is_held_out = np.arange(len(embeddings)) % _HELD_OUT_EVERY == _HELD_OUT_EVERY - 1
    prototypes = _means(unit_rows(embeddings[~is_held_out]))
    rounded = np.rint(127 * prototypes / np.abs(prototypes).max(axis=1, keepdims=True).clip(1e-12))
    stored = base64.b64encode(rounded.astype(np.int8).tobytes()).decode()
    # With none to hold out, it knows too little to call any picture strange.
    unbounded = Confidence(channels=embeddings.shape[1], prototypes=stored, edge=3, softness=0.1)
    if not is_held_out.any():
        return unbounded
    distances = unbounded.distances(embeddings[is_held_out])
    usual, far, farthest = np.percentile(distances, [50, 90, 99]).tolist()
    spread = max(far - usual, _LEAST_SPREAD)
    edge = max(usual + _EDGE * spread, farthest)
    return unbounded.model_copy(update={"edge": edge, "softness": _SOFTNESS * spread})


def calibrated(
    confidence: Confidence,
    said: Sequence[Hypothesis],
    embeddings: Array,
    shares: Sequence[float],
    doubts: Sequence[Doubts] = (),
) -> Confidence:
    """A logistic regression of the `confirmed_shares`, by Newton's method."""
    distances = confidence.distances(embeddings).tolist()
    rows = np.array([evidence(*it) for it in zip_longest(said, distances, doubts)])
    weights, ridge = np.zeros(rows.shape[1]), _RIDGE * np.eye(rows.shape[1])
    for _ in range(_NEWTON_STEPS):
        expected = (1 + np.tanh(rows @ weights / 2)) / 2
        slope = rows.T @ (expected - shares) + ridge @ weights
        weights -= np.linalg.solve((rows.T * expected * (1 - expected)) @ rows + ridge, slope)
    return confidence.model_copy(update={"weights": tuple(weights.tolist())})


def confirmed_shares(captions: Sequence[str], references: Sequence[Sequence[str]]) -> list[float]:
    """Of each tokenised caption's words, the share that its references use, weighed by rarity."""
    used = [{word for text in own for word in text.split()} for own in references]
    pictures = Counter(word for own in used for word in own)
    shares = []
    for caption, own in zip(captions, used, strict=True):
        words = dict.fromkeys(caption.split())
        weights = {word: math.log((len(used) + 1) / max(1, pictures[word])) for word in words}
        shares.append(
            sum(it for word, it in weights.items() if word in own) / (sum(weights.values()) or 1)
        )
    return shares


def _means(units: Array) -> Array:
    """Spherical k-means."""
    count = min(_PROTOTYPES, len(units))
    means = units[np.arange(count) * len(units) // count]
    for _ in range(_ROUNDS):
        sums = 1e-3 * means  # One that is nearest to none stays where it is.
        np.add.at(sums, (units @ means.T).argmax(axis=1), units)
        means = unit_rows(sums)
    return means


class CachedCaptioner:
    """It imports the decoder's class that the model names: the caller must have trained it."""

    def __init__(self, model: ModelFolder, device: str) -> None:
        self._recipe, record = model.manifest.recipe, model.manifest.encoder
        self._hardware = Hardware.detect(self._recipe.train.precision, device_named(device))
        with torch.random.fork_rng(devices=[]):
            self._encoder = reload_encoder(self._recipe.encoder, record, model.path)
            self._decoder = trained_decoder(model).to(self._hardware.device)
        self._spelling = Spelling(model.vocabulary)
        self._bank = Bank.of(model) if self._recipe.names.bank else None
        self.precision = frozen_precision(self._encoder, self._recipe.train, self._hardware)

    @within_usable_cores()
    def caption(
        self,
        corpus: Corpus,
        split: str,
        beam: int | None,
        search: SearchOptions,
        listener: Listener,
    ) -> tuple[tuple[Example, ...], list[str]]:
        """The split's examples whose pictures open, and their captions."""
        record, hardware = self._encoder.record, self._hardware
        cache = FeatureCache(record, self.precision)
        part = replace(corpus, examples=tuple(corpus.split(split)), problems=())
        part, keys = check_pictures(part, listener, known_good=cache)
        warn_of(part.problems, listener)
        encoding = Encoding(dict(zip(keys, part.examples, strict=True)), self._encoder, hardware)
        pool = pool_for(self._recipe, record)
        features = Features(encoding, cache, pool, "none", hardware, Group())
        features.freeze(record.sha256, [], keys, listener)
        spelling, plan = self._spelling, self._plan(beam, search)
        found = best_hypotheses(
            keys, self._decoder, features, spelling, plan, self._bank, "Testing", listener
        )
        return part.examples, [text for _, text in found]

    def signature(self, beam: int | None, search: SearchOptions) -> str:
        return f"{self._plan(beam, search).signature()}|features:{self.precision}"

    def _plan(self, beam: int | None, search: SearchOptions) -> Plan:
        return Plan.settle(self._recipe, self._spelling.vocabulary, beam, search)
