"""A run's checkpoint: one safetensors file that holds all that `--resume` needs.

The order of the data and the dropout follow from the seed and the position, so neither is stored.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from cutline.errors import ModelError, cause_of
from cutline.recipe import STAGES, Recipe
from cutline.runtime.confidence import Confidence
from cutline.runtime.manifest import DataRecord, EncoderRecord, EpochRecord
from cutline.storage import write_whole

CHECKPOINT_FILE = "checkpoint.safetensors"
RUN_FORMAT = 1
_METADATA_KEY = "cutline-run"
_PREFIXES = ("decoder/", "best/", "optimiser/")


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
    log_bytes: int = 0
    batch_losses: list[float] = []
    """Of the epoch under way, so its length is the next batch."""
    seconds: float = 0.0


def save_checkpoint(folder: Path, run: Run, *parts: Mapping[str, Tensor]) -> None:
    """`parts` are the current weights, the best epoch's, and the optimiser's state."""
    stored = {
        prefix + key: tensor.detach().to("cpu", copy=True).contiguous()
        for prefix, part in zip(_PREFIXES, parts, strict=True)
        for key, tensor in part.items()
    }
    write_whole(folder / CHECKPOINT_FILE, save(stored, {_METADATA_KEY: run.model_dump_json()}))


def read_run(folder: Path) -> Run:
    path = folder / CHECKPOINT_FILE
    try:
        with safe_open(path, framework="pt") as file:
            text = (file.metadata() or {})[_METADATA_KEY]
        if (stored_format := json.loads(text)["format"]) != RUN_FORMAT:
            raise ModelError(
                f"{path}: run format {stored_format!r}, but this cutline reads format "
                f"{RUN_FORMAT}; upgrade cutline"
            )
        return Run.model_validate_json(text)
    except (KeyError, TypeError) as error:
        raise ModelError(f"{path}: not a cutline checkpoint") from error
    except (SafetensorError, OSError, ValueError) as error:
        raise ModelError(f"{path}: a damaged checkpoint: {cause_of(error)}") from error


def read_tensors(folder: Path) -> list[dict[str, Tensor]]:
    """The parts that `save_checkpoint` was given."""
    stored = load_file(folder / CHECKPOINT_FILE)
    # Copied out of the mapped file, which Windows won't let us replace while it is in use.
    return [
        {
            key.removeprefix(prefix): it.clone()
            for key, it in stored.items()
            if key.startswith(prefix)
        }
        for prefix in _PREFIXES
    ]
