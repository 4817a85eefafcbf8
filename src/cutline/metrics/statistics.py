"""A metric as a row of numbers for each image; the scores of their sum, and how sure they are."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

SAMPLES = 1000
_SEED = 12345
_SAMPLES_AT_ONCE = 20


@dataclass(frozen=True)
class Statistics:
    names: tuple[str, ...]
    rows: Numbers
    """(images, columns)"""
    aggregate: Callable[[Numbers], Numbers]
    """Sums of rows (samples, columns) → scores from 0 to 1 (samples, names); to 10 for CIDEr."""

    @classmethod
    def mean_of(cls, name: str, values: Numbers) -> "Statistics":
        """A metric whose corpus score is the mean of its images' scores."""
        rows = np.column_stack([values, np.ones(len(values))])
        return cls((name,), rows, lambda sums: sums[:, :1] / sums[:, 1:])

    def scores(self, sums: Numbers) -> dict[str, Numbers]:
        return dict(zip(self.names, 100 * self.aggregate(sums).T, strict=True))


def corpus_scores(measured: Iterable[Statistics]) -> dict[str, float]:
    return {
        name: float(values[0])
        for metric in measured
        for name, values in metric.scores(metric.rows.sum(axis=0, keepdims=True)).items()
    }


def image_scores(measured: Iterable[Statistics]) -> dict[str, Numbers]:
    return {
        name: values for metric in measured for name, values in metric.scores(metric.rows).items()
    }


@dataclass(frozen=True)
class Difference:
    """One metric, of these predictions against the baseline's."""

    baseline: float
    difference: float
    interval: tuple[float, float]
    """95%, from the paired bootstrap."""
    p_value: float
    """Two-sided, from approximate randomisation."""


def intervals(
    measured: Sequence[Statistics], luck: Mapping[str, Numbers] | None = None
) -> dict[str, tuple[float, float]]:
    """95% percentile intervals, from resampling images. CIDEr's n-gram weights stay as they are.

    `luck` is what else moves each score, from `luck_of_seeds`.
    """
    samples = _resampled(measured)
    return {name: _middle(it + (luck[name] if luck else 0)) for name, it in samples.items()}


def luck_of_seeds(*variants: Sequence[Mapping[str, float]]) -> dict[str, Numbers]:
    """Draws of how far other seeds would move a variant's mean score, or two variants' difference.

    Each variant is its seeds' scores. A few seeds tell their spread only roughly, so the draws are
    from Student's t, with Welch's degrees of freedom, and not from resampling the seeds.
    """
    repeated = [seeds for seeds in variants if len(seeds) > 1]
    counts, luck = np.array([len(seeds) for seeds in repeated]), {}
    for name in repeated[0][0] if repeated else ():
        variances = [np.var([it[name] for it in seeds], ddof=1) for seeds in repeated] / counts
        total = variances.sum()
        freedom = total**2 / (variances**2 / (counts - 1)).sum() if total else 1
        luck[name] = total**0.5 * np.random.default_rng(_SEED + 1).standard_t(freedom, SAMPLES)
    return luck


def compare(
    ours: Sequence[Statistics],
    theirs: Sequence[Statistics],
    luck: Mapping[str, Numbers] | None = None,
) -> dict[str, Difference]:
    our_scores, their_scores = corpus_scores(ours), corpus_scores(theirs)
    # One seed draws the same images for both, which is what pairs them.
    our_samples, their_samples = _resampled(ours), _resampled(theirs)
    by_chance = _shuffled_differences(ours, theirs)
    result = {}
    for name, score in our_scores.items():
        difference = score - their_scores[name]
        moved = luck[name] if luck else 0
        as_large = int(np.sum(np.abs(by_chance[name] + moved) >= abs(difference) - 1e-9))
        interval = _middle(our_samples[name] - their_samples[name] + moved)
        p_value = (as_large + 1) / (SAMPLES + 1)
        result[name] = Difference(their_scores[name], difference, interval, p_value)
    return result


def _resampled(measured: Sequence[Statistics]) -> dict[str, Numbers]:
    images, random = len(measured[0].rows), np.random.default_rng(_SEED)

    def draws() -> Numbers:
        return np.bincount(random.integers(images, size=images), minlength=images).astype(float)

    weights = (
        np.stack([draws() for _ in range(_SAMPLES_AT_ONCE)])
        for _ in range(SAMPLES // _SAMPLES_AT_ONCE)
    )
    sums = _weighted_sums(weights, [metric.rows for metric in measured])
    return {
        name: values
        for metric, own in zip(measured, sums, strict=True)
        for name, values in metric.scores(own).items()
    }


def _shuffled_differences(
    ours: Sequence[Statistics], theirs: Sequence[Statistics]
) -> dict[str, Numbers]:
    """The differences that appear when a coin decides, image by image, whose caption is whose."""
    images, random = len(ours[0].rows), np.random.default_rng(_SEED)
    coins = (
        random.integers(2, size=(_SAMPLES_AT_ONCE, images)).astype(float)
        for _ in range(SAMPLES // _SAMPLES_AT_ONCE)
    )
    gaps = [other.rows - one.rows for one, other in zip(ours, theirs, strict=True)]
    differences: dict[str, Numbers] = {}
    for one, other, moved in zip(ours, theirs, _weighted_sums(coins, gaps), strict=True):
        first = one.scores(one.rows.sum(axis=0) + moved)
        second = other.scores(other.rows.sum(axis=0) - moved)
        differences |= {name: first[name] - second[name] for name in first}
    return differences


def _weighted_sums(weights: Iterator[Numbers], tables: Sequence[Numbers]) -> list[Numbers]:
    """(samples, columns) for each table, without holding all the samples' weights at once."""
    parts = [[some @ table for table in tables] for some in weights]
    return [np.concatenate(own) for own in zip(*parts, strict=True)]


def _middle(values: Numbers) -> tuple[float, float]:
    low, high = np.percentile(values, [2.5, 97.5])
    return float(low), float(high)
