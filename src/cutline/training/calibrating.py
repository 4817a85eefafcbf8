"""Fitting a model's confidence: to its training pictures, and to its validation captions."""

import base64
import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from cutline.runtime.confidence import Confidence, evidence, unit_rows
from cutline.runtime.sessions import Array
from cutline.search.beam import Hypothesis

_PROTOTYPES, _ROUNDS = 256, 8
_HELD_OUT_EVERY = 5
# In spreads, from the median distance to the 90th percentile. The least spread leaves room for
# int8 and --fast, which move the embeddings of a narrow corpus further than they lie apart.
_EDGE, _SOFTNESS, _LEAST_SPREAD = 1.75, 0.1, 0.05
_NEWTON_STEPS, _RIDGE = 20, 0.01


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
    confidence: Confidence, said: Sequence[Hypothesis], embeddings: Array, shares: Sequence[float]
) -> Confidence:
    """A logistic regression of the `confirmed_shares`, by Newton's method."""
    distances = confidence.distances(embeddings).tolist()
    rows = np.array([evidence(*it) for it in zip(said, distances, strict=True)])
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
