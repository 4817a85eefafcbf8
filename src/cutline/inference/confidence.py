"""How far a caption can be trusted: by its probability, and by how familiar its picture is.

A model that can check a caption's nouns against the picture goes by those instead of familiarity.
"""

import base64
import math
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from cutline.documents import check_format, parse_json, read_note
from cutline.errors import ModelError, cause_of
from cutline.inference.onnx import Array
from cutline.model.folder import CONFIDENCE_FILE, ModelFolder
from cutline.names.finding import Finding
from cutline.names.nouns import OTHERS, Noun
from cutline.search import Hypothesis

CONFIDENCE_FORMAT = 2
_FORMAT_WITHOUT_NOUNS = 1
# Beyond these log-odds a noun is plainly there, or plainly not.
_SUPPORT_LIMIT = 4.0


class Doubts(NamedTuple):
    """What the encoder has against a caption."""

    weakest: float
    """The support of its least supported noun."""
    missed: float
    """How much better the picture's best name fits than any of its nouns."""

    @classmethod
    def of(cls, nouns: Sequence[Noun], found: Finding) -> "Doubts":
        weakest = min((it.support for it in nouns), default=0.0)
        missed = found.best_fit - max((it.fit for it in nouns), default=0.0)
        return cls(max(-_SUPPORT_LIMIT, min(weakest, _SUPPORT_LIMIT)), max(0.0, missed))


class Confidence(BaseModel):
    """`confidence.json`"""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    format: int = _FORMAT_WITHOUT_NOUNS
    channels: int = Field(ge=1)
    prototypes: str
    """Typical embeddings of the training pictures: rows of int8, in base64."""
    edge: float
    """The distance from the nearest of them at which confidence is halved."""
    softness: float = Field(gt=0)
    weights: tuple[float, ...] | None = None
    """Of a logistic regression on the `evidence`. None if it is uncalibrated."""
    nouns: dict[str, tuple[float, float]] = {}
    """The scales that nouns are checked by."""

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.weights is not None and len(self.weights) != 4 + 2 * bool(self.nouns):
            raise ValueError("it has too many weights, or too few")
        if self.nouns and OTHERS not in self.nouns:
            raise ValueError("it lacks the scale of other nouns")
        return self

    @classmethod
    def of(cls, model: ModelFolder) -> "Confidence | None":
        if model.manifest.confidence is None:
            return None
        confidence = cls._read(model.file(CONFIDENCE_FILE), model.manifest.encoder.embedding)
        if confidence.nouns and not model.manifest.recipe.names.bank:
            raise ModelError(f"{model.path / CONFIDENCE_FILE}: it needs names, and there are none")
        return confidence

    @classmethod
    def _read(cls, path: Path, channels: int) -> "Confidence":
        try:
            if isinstance(stored := parse_json(text := read_note(path)), dict):
                check_format(stored.get("format", 1), "confidence", CONFIDENCE_FORMAT)
            confidence = cls.model_validate_json(text)
            if confidence.channels != channels or not len(confidence._directions):
                raise ValueError("it isn't of this model's encoder")
        except (OSError, ValueError) as error:
            raise ModelError(f"{path}: {cause_of(error)}") from error
        return confidence

    def to_json(self) -> bytes:
        return self.model_dump_json(exclude=None if self.nouns else {"nouns"}).encode() + b"\n"

    @property
    def kind(self) -> Literal["calibrated", "uncalibrated"]:
        return "uncalibrated" if self.weights is None else "calibrated"

    def distances(self, embeddings: Array) -> Array:
        """(B, z) → (B,): 1 minus the cosine with the nearest prototype."""
        # Not a matrix product, whose library would wake threads on the cores that are encoding.
        cosines = np.einsum("bz,pz->bp", unit_rows(embeddings), self._directions)
        distances: Array = 1 - cosines.max(axis=1)
        return distances

    def in_caption(
        self, hypothesis: Hypothesis, distance: float, doubts: Doubts | None = None
    ) -> float:
        familiar = (
            1.0 if doubts and self.weights else _sigmoid((self.edge - distance) / self.softness)
        )
        if self.weights is None:
            return familiar * mean_probability(hypothesis)
        return familiar * _sigmoid(
            float(np.dot(self.weights, evidence(hypothesis, distance, doubts)))
        )

    @cached_property
    def _directions(self) -> Array:
        rows = np.frombuffer(base64.b64decode(self.prototypes, validate=True), np.int8)
        return unit_rows(rows.reshape(-1, self.channels))


def evidence(hypothesis: Hypothesis, distance: float, doubts: Doubts | None) -> tuple[float, ...]:
    length = math.log(1 + len(hypothesis.symbols))
    return 1, mean_probability(hypothesis), length, distance, *(doubts or ())


def mean_probability(hypothesis: Hypothesis) -> float:
    """The geometric mean over its symbols and its end."""
    return math.exp(hypothesis.log_probability / (1 + len(hypothesis.symbols)))


def unit_rows(rows: Array) -> Array:
    rows = rows.astype(np.float32)
    units: Array = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
    return units


def _sigmoid(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2
