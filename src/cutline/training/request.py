"""What `train` was asked for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cutline.corpus.model import Corpus
from cutline.runtime.folder import ModelFolder


@dataclass(frozen=True)
class Request:
    corpora: Sequence[Corpus]
    folder: Path
    recipe: str | None
    settings: Mapping[str, object]
    origin: ModelFolder | None
    resume: bool
    device: str
    report: Path | None = None
