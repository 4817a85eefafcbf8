"""`model.json`: what a model is, how it was made and how well it does."""

from pathlib import PurePosixPath, PureWindowsPath
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from cutline.documents import parse_json
from cutline.hub import is_hub_name
from cutline.model.encoders import known_encoder
from cutline.recipe import Recipe

MANIFEST_FILE = "model.json"
MODEL_FORMAT = 5
FIRST_SEALED_FORMAT = 3
EARLY_GAIN = 4
"""What an early layer's normalised output is multiplied by, to vary as much as the last's."""


class _Record(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Preprocessing(_Record):
    """The loader resizes; the encoder's graph crops and normalises."""

    size: int = Field(ge=1, le=5120)
    crop: int | None = Field(None, ge=1, le=5120)
    """The side of the centre that the graph keeps, if it doesn't keep all."""
    resize: Literal["squash-bicubic"] = "squash-bicubic"
    mean: tuple[float, float, float]
    std: tuple[float, float, float]

    @property
    def seen(self) -> float:
        """The share of each side, about the centre, that the grid covers."""
        return (self.crop or self.size) / self.size


class EncoderRecord(_Record):
    """An encoder: where its weights are, and what it takes and gives."""

    name: str
    revision: str | None = Field(pattern=r"^\w[\w.-]*$")
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    inside: bool = False
    """Whether the weights are in the model's folder. If not, the name leads to them."""
    config: str | None = None
    """For one that is inside, its architecture as JSON, so that torch needs no other file."""
    parameters: int
    channels: int = Field(ge=1, le=65_536)
    embedding: int = Field(ge=1, le=65_536)
    grid: int = Field(ge=1, le=5120)
    preprocessing: Preprocessing
    early_layer: int | None = Field(None, ge=1)
    """The block whose output is the second half of the features' channels."""

    @field_validator("name")
    @classmethod
    def _is_not_relative(cls, name: str) -> str:
        paths = (PurePosixPath(name), PureWindowsPath(name))
        is_folder = any(it.is_absolute() for it in paths) and ".." not in paths[1].parts
        if "\0" in name or not (is_folder or is_hub_name(name) or known_encoder(name)):
            raise ValueError("neither a hub name nor a folder's absolute path")
        return name

    @field_validator("config")
    @classmethod
    def _is_a_table(cls, config: str | None) -> str | None:
        if not isinstance(parse_json(config or "null"), dict | None):
            raise ValueError("not a JSON object")
        return config


class TeacherRecord(_Record):
    """The model that wrote a corpus's captions."""

    name: str
    prompt: str
    learned: int
    """Training pictures whose captions no person has checked."""
    validated: int
    """The same, of validation pictures."""


class DataRecord(_Record):
    """One corpus's share of the training split."""

    name: str
    images: int
    captions: int
    credit: str = ""
    teacher: TeacherRecord | None = None


class EpochRecord(_Record):
    epoch: int
    stage: str = "train"
    loss: float
    """In the self-critical stage, the mean reward, negated."""
    seconds: float
    scores: dict[str, float]


class TrainingRecord(_Record):
    command: str
    best_epoch: int
    validation_images: int
    epochs: tuple[EpochRecord, ...]
    validated_by_teacher: bool = False
    """Whether the scores measure only agreement with a teacher."""


class ExportRecord(_Record):
    """How `cutline export` made the graphs whole."""

    int8: bool
    fast: bool
    size: int = Field(ge=1, le=5120)
    """Of the pictures that the encoder's graph takes."""
    encoder_sha256: str
    """Of that graph."""


class Manifest(_Record):
    kind: Literal["cutline-model"] = "cutline-model"
    format: int = MODEL_FORMAT
    cutline_version: str
    recipe: Recipe
    encoder: EncoderRecord
    decoder_parameters: int
    data: tuple[DataRecord, ...]
    training: TrainingRecord
    scores: dict[str, float]
    """The kept epoch's, on generated validation captions. Empty without a validation split."""
    graphs: dict[str, tuple[str, ...]]
    """For each graph's file, the safetensors keys that fill it. Empty if the export failed."""
    confidence: Literal["calibrated", "uncalibrated"] | None = None
    """None for a model without `confidence.json`."""
    names: int = Field(0, ge=0)
    """How many its bank has; 0 for a model without one."""
    exported: ExportRecord | None = None
    checksums: dict[str, str] | None = None
    """Each other file's SHA-256. None before format 3."""
    seal: str | None = None
    """A SHA-256 of all the above."""

    @model_validator(mode="after")
    def _has_the_names_that_it_reads(self) -> Self:
        if self.recipe.names.bank and not self.names:
            raise ValueError("its decoder reads names, and it has none")
        return self
