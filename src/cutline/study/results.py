"""A study's folder. Each result is one file, so results of several machines merge by copying."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from cutline.documents import NewerFormatError, check_format, parse_json, read_note
from cutline.errors import CutlineError, cause_of, some_of
from cutline.files import write_whole
from cutline.metrics.bleu import bleu_from
from cutline.metrics.statistics import (
    Difference,
    Statistics,
    compare,
    corpus_scores,
    intervals,
    luck_of_seeds,
)
from cutline.model.manifest import EpochRecord
from cutline.study.design import Study, Trial, named_file

RESULT_FORMAT = 1
_BLEU_COLUMNS = 10


class Result(BaseModel):
    """It holds all that intervals and paired tests need, and nothing of the corpus itself."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    kind: Literal["cutline-result"] = "cutline-result"
    format: int = RESULT_FORMAT
    variant: str
    seed: int
    corpus: str
    data: str
    """A hash of the names, captions and splits that it was trained and tested on."""
    references: str
    """A hash of the test captions in their order. Only results that agree in it are paired."""
    signature: str
    parameters: int
    epochs: tuple[EpochRecord, ...]
    captions: dict[str, float | None]
    pictures_a_second: float | None = None
    images: tuple[tuple[int, int, int, int, int, int, int, int, int, int, float, float], ...]
    """For each: BLEU's counts, then its ROUGE-L and its CIDEr-D."""


def rows_of(measured: Sequence[Statistics]) -> list[list[float]]:
    bleu, rouge, cider = (it.rows for it in measured)
    rows: list[list[float]] = np.column_stack([bleu, rouge[:, 0], cider[:, 0]]).round(5).tolist()
    return rows


def statistics_of(seeds: Sequence[Result]) -> list[Statistics]:
    """With each image's mean over the seeds."""
    rows = np.mean([it.images for it in seeds], axis=0)
    rouge, cider = rows[:, _BLEU_COLUMNS:].T
    means = [Statistics.mean_of("rouge_l", rouge), Statistics.mean_of("cider", cider)]
    return [bleu_from(rows[:, :_BLEU_COLUMNS]), *means]


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if folder.exists() and not folder.is_dir():
            raise CutlineError(f"{folder}: a file, so no folder can be made there")
        held = sorted(path.name for path in folder.glob("[!.]*"))
        if held and not (folder / "results").is_dir():
            raise CutlineError(
                f"{folder}: holds {some_of(held, 3)}, and no study; use another --out"
            )

    def begin(self) -> None:
        (self.folder / "results").mkdir(parents=True, exist_ok=True)

    def run_folder(self, trial: Trial) -> Path:
        return self._place("runs", trial.variant, trial.training.key, "")

    def predictions_file(self, trial: Trial) -> Path:
        return self._place("predictions", trial.variant, trial.key, ".json")

    def read(self, trial: Trial) -> Result | None:
        if not (path := self._place("results", trial.variant, trial.key, ".json")).exists():
            return None
        try:
            stored = parse_json(text := read_note(path))
            check_format(stored.get("format", 1), "result", RESULT_FORMAT)
            return Result.model_validate_json(text)
        except NewerFormatError as error:
            raise CutlineError(f"{path}: {error}") from None
        except (ValueError, AttributeError) as error:
            raise CutlineError(
                f"{path}: damaged ({cause_of(error)}); delete it to run it again"
            ) from error

    def write(self, trial: Trial, result: Result) -> None:
        path = self._place("results", trial.variant, trial.key, ".json")
        write_whole(path, result.model_dump_json() + "\n")

    def _place(self, kind: str, name: str, key: str, suffix: str) -> Path:
        """Under whatever name it was first given, since variants may be renamed or reordered."""
        known = min((self.folder / kind).glob(f"*-{key}{suffix}"), default=None)
        return known or self.folder / kind / (named_file(name, key) + suffix)


@dataclass(frozen=True)
class Entry:
    """One variant on one corpus."""

    variant: str
    corpus: str
    seeds: Sequence[Result]
    trainings: Sequence[str]
    """For each seed, the key of the first training that its model comes from."""

    @cached_property
    def statistics(self) -> list[Statistics]:
        return statistics_of(self.seeds)

    @cached_property
    def scores(self) -> dict[str, float]:
        return corpus_scores(self.statistics)

    @cached_property
    def scores_by_seed(self) -> list[dict[str, float]]:
        return [corpus_scores(statistics_of([it])) for it in self.seeds]

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        return intervals(self.statistics, luck_of_seeds(self.scores_by_seed))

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
        ours, theirs = self.scores_by_seed, other.scores_by_seed
        if self.trainings != other.trainings:
            return compare(self.statistics, other.statistics, luck_of_seeds(ours, theirs))
        # As with another beam: a seed's luck is the same for both, and mostly cancels.
        pairs = zip(ours, theirs, strict=True)
        gaps = [{name: one[name] - another[name] for name in one} for one, another in pairs]
        return compare(self.statistics, other.statistics, luck_of_seeds(gaps))


def entries_of(study: Study, results: Results) -> dict[tuple[str, str], Entry]:
    """By variant and corpus, in the file's order."""
    found: dict[tuple[str, str], tuple[list[Result], list[str]]] = {}
    for trial in study.trials:
        if result := results.read(trial):
            seeds, trainings = found.setdefault((trial.variant, trial.corpus), ([], []))
            if not seeds or seeds[0].references == result.references:
                seeds.append(result)
                trainings.append(trial.training.root.key)
    return {key: Entry(*key, *own) for key, own in found.items()}


def row_of(entry: Entry, baseline: Entry | None) -> dict[str, Any]:
    seeds = entry.seeds
    gaps = entry.against(baseline) if baseline and baseline is not entry else {}
    ciders = [it["cider"] for it in entry.scores_by_seed]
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
