"""A study's folder. Each result is one file, so results of several machines merge by copying."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from cutline.documents import NewerFormatError, check_format, parse_json, read_note
from cutline.errors import CutlineError, cause_of, some_of
from cutline.metrics.bleu import bleu_from
from cutline.metrics.statistics import Statistics
from cutline.runtime.manifest import EpochRecord
from cutline.storage import write_whole
from cutline.study.design import Trial, named_file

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
