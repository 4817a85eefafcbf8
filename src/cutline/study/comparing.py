"""A study's results, with each variant's seeds together and beside its baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from cutline.metrics.statistics import Statistics, corpus_scores
from cutline.metrics.uncertainty import Difference, compare, intervals
from cutline.study.design import Study
from cutline.study.results import Result, Results, statistics_of


@dataclass(frozen=True)
class Entry:
    """One variant on one corpus."""

    variant: str
    corpus: str
    seeds: Sequence[Result]

    @cached_property
    def statistics(self) -> list[Statistics]:
        return statistics_of(self.seeds)

    @cached_property
    def scores(self) -> dict[str, float]:
        return corpus_scores(self.statistics)

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return intervals(self.statistics)

    @property
    def curve(self) -> list[tuple[float, float]]:
        """Validation CIDEr-D by epoch, as far as all the seeds went."""
        epochs = zip(*(it.epochs for it in self.seeds), strict=False)
        return [
            (own[0].epoch, fmean(it.scores["cider"] for it in own))
            for own in epochs
            if own[0].scores
        ]

    def against(self, other: "Entry") -> dict[str, Difference]:
        """Empty if they weren't tested on the same pictures."""
        if self.seeds[0].references != other.seeds[0].references:
            return {}
        return compare(self.statistics, other.statistics)


def entries_of(study: Study, results: Results) -> dict[tuple[str, str], Entry]:
    """By variant and corpus, in the file's order."""
    found: dict[tuple[str, str], list[Result]] = {}
    for trial in study.trials:
        if result := results.read(trial):
            seeds = found.setdefault((trial.variant, trial.corpus), [])
            seeds += [result] if not seeds or seeds[0].references == result.references else []
    return {key: Entry(*key, seeds) for key, seeds in found.items()}


def row_of(entry: Entry, baseline: Entry | None) -> dict[str, Any]:
    seeds = entry.seeds
    gaps = entry.against(baseline) if baseline and baseline is not entry else {}
    ciders = [corpus_scores(statistics_of([it]))["cider"] for it in seeds]
    row: dict[str, Any] = {"variant": entry.variant, "corpus": entry.corpus, "seeds": len(seeds)}
    for name, score in entry.scores.items():
        low, high = entry.intervals[name]
        row |= {name: score, f"{name}_low": low, f"{name}_high": high}
    row |= {"cider_worst_seed": min(ciders), "cider_best_seed": max(ciders)}
    row["baseline"] = baseline.variant if baseline and gaps else None
    for name in ("bleu4", "cider"):
        gap = gaps.get(name)
        figures = (gap.difference, *gap.interval, gap.p_value) if gap else (None,) * 4
        keys = (f"{name}_{it}" for it in ("difference", "difference_low", "difference_high", "p"))
        row |= dict(zip(keys, figures, strict=True))
    return row | {
        "parameters": seeds[0].parameters,
        "training_minutes": fmean(sum(epoch.seconds for epoch in it.epochs) for it in seeds) / 60,
        "pictures_a_second": _mean([it.pictures_a_second for it in seeds]),
        "mean_length": _mean([it.captions["mean_length"] for it in seeds]),
        "novel": _mean([it.captions["novel"] for it in seeds]),
    }


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
