"""A run's folder, and its checkpoint: one safetensors file with all that `--resume` needs.

The order of the data and the dropout follow from the seed and the position, so neither is stored.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from cutline.documents import NewerFormatError, check_format, parse_json
from cutline.errors import ModelError, cause_of, some_of
from cutline.files import is_lock, leftovers_in, locked_folder
from cutline.inference.confidence import Confidence
from cutline.metrics import LABELS
from cutline.model.folder import CARD_FILE, check_stays_inside
from cutline.model.manifest import MANIFEST_FILE, DataRecord, EncoderRecord, EpochRecord
from cutline.networks.encoder import digest_of
from cutline.recipe import STAGES, Recipe, built_in_recipes
from cutline.text.vocabulary import Vocabulary

CHECKPOINT_FILE = "checkpoint.safetensors"
LOG_FILE, BOARD_FOLDER = "metrics.jsonl", "tensorboard"
RUN_FORMAT = 3
_RUN_KEY, _CHECKSUM_KEY = "cutline-run", "sha256"
_PREFIXES = ("decoder/", "best/", "optimiser/")

_READ_OR_APPENDED_TO = (CHECKPOINT_FILE, LOG_FILE, BOARD_FOLDER, CARD_FILE, MANIFEST_FILE)


class Origin(BaseModel):
    """The model that a run started from. Resuming needs its folder if its encoder is inside."""

    model_config = ConfigDict(extra="forbid")

    name: str
    path: str
    digest: str
    encoder: EncoderRecord
    data: tuple[DataRecord, ...]


class Run(BaseModel):
    """What a run is, and how far it has come."""

    model_config = ConfigDict(extra="forbid")

    format: int = RUN_FORMAT
    recipe: Recipe
    recipe_name: str
    data_fingerprint: str
    encoder_sha256: str
    vocabulary: str
    origin: Origin | None = None
    start_scores: dict[str, float] = {}
    """The origin's, on this run's validation pictures."""
    epochs: list[EpochRecord] = []
    best_epoch: int = 0
    confidence: Confidence | None = None
    """The best epoch's."""
    stage: Annotated[str, Field(pattern=f"^({'|'.join(STAGES)})$")] = "train"
    """Of the last update."""
    updates: int = 0
    log_bytes: Annotated[int, Field(ge=0)] = 0
    batch_losses: list[float] = []
    """Of the epoch under way, so its length is the next batch."""
    seconds: float = 0.0

    @model_validator(mode="after")
    def _holds_together(self) -> Self:
        Vocabulary.from_json(self.vocabulary)
        scored = [it for it in (self.start_scores, *(it.scores for it in self.epochs)) if it]
        if not bool(self.epochs) <= self.best_epoch <= len(self.epochs):
            raise ValueError("its best epoch is none of its epochs")
        if not all({"bleu4", "cider"} <= it.keys() <= LABELS.keys() for it in scored):
            raise ValueError("its scores aren't those of a run")
        if self.recipe_name not in built_in_recipes():  # Never a path.
            self.recipe_name = "default"
        return self


class Checkpoint(NamedTuple):
    run: Run
    current: Mapping[str, Tensor]
    best: Mapping[str, Tensor]
    optimiser: Mapping[str, Tensor]

    def to_bytes(self) -> bytes:
        stored = {
            prefix + key: tensor.detach().to("cpu", copy=True).contiguous()
            for prefix, part in zip(_PREFIXES, self[1:], strict=True)
            for key, tensor in part.items()
        }
        text = self.run.model_dump_json()
        return save(stored, {_RUN_KEY: text, _CHECKSUM_KEY: _checksum(text, stored)})

    @classmethod
    def parse(cls, content: bytes, path: Path) -> "Checkpoint":
        """From bytes, not from a mapped file, which Windows wouldn't let us replace."""
        try:
            stored = load(content)
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            text = (metadata := header["__metadata__"])[_RUN_KEY]
            check_format(parse_json(text)["format"], "run", RUN_FORMAT)
            if _CHECKSUM_KEY in metadata and metadata[_CHECKSUM_KEY] != _checksum(text, stored):
                raise ValueError("its checksum doesn't fit")
            run = Run.model_validate_json(text)
        except NewerFormatError as error:
            raise ModelError(f"{path}: {error}") from None
        except (KeyError, TypeError) as error:
            raise ModelError(f"{path}: not a cutline checkpoint") from error
        except (SafetensorError, ValueError) as error:
            raise ModelError(f"{path}: a damaged checkpoint: {cause_of(error)}") from error
        parts = (
            {key.removeprefix(it): tensor for key, tensor in stored.items() if key.startswith(it)}
            for it in _PREFIXES
        )
        return cls(run, *parts)


def read_run(folder: Path) -> Run:
    return Checkpoint.parse((path := folder / CHECKPOINT_FILE).read_bytes(), path).run


def _checksum(run: str, tensors: Mapping[str, Tensor]) -> str:
    said = [run, *(f"{key}:{digest_of(tensors[key])}" for key in sorted(tensors))]
    return hashlib.sha256("\n".join(said).encode()).hexdigest()


@contextmanager
def claimed(folder: Path, resume: bool) -> Iterator[Run | None]:
    """Hold `folder` for one run, and yield the run to continue if there is one."""
    earlier_run(folder, resume)  # Before the lock, so that a refused folder isn't even touched.
    with locked_folder(folder, ModelError(f"{folder}: another run is training there now")):
        for leftover in leftovers_in(folder):
            leftover.unlink()
        yield earlier_run(folder, resume)


def earlier_run(folder: Path, resume: bool) -> Run | None:
    if not folder.exists():
        return None
    if not folder.is_dir():
        raise ModelError(f"{folder}: a file, so no model folder can be made there")
    harmless = {folder / ".DS_Store", *leftovers_in(folder)}
    held = sorted(it.name for it in folder.iterdir() if it not in harmless and not is_lock(it))
    if not held:
        return None
    if CHECKPOINT_FILE in held:
        for path in (folder / name for name in _READ_OR_APPENDED_TO if name in held):
            check_stays_inside(path)
            if path.exists() and not (path.is_file() or path.is_dir()):  # A pipe would hang.
                raise ModelError(f"{path}: neither a file nor a folder; delete it")
        run = read_run(folder)
        if not resume:
            raise ModelError(
                f"{folder}: holds a run; continue it with --resume, or use another --out"
            )
        return run
    if MANIFEST_FILE in held and resume:
        raise ModelError(f"{folder}: has no {CHECKPOINT_FILE} to resume from; use another --out")
    raise ModelError(
        f"{folder}: holds something else ({some_of(held, 3)}); use a new or empty --out"
    )
