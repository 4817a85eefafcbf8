"""How far a caption can be trusted: by its probability, and by how familiar its picture is."""

import base64
import math
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from cutline.documents import check_format, parse_json, read_note
from cutline.errors import ModelError, cause_of
from cutline.inference.onnx import Array
from cutline.model.folder import CONFIDENCE_FILE, ModelFolder
from cutline.search import Hypothesis

CONFIDENCE_FORMAT = 1


class Confidence(BaseModel):
    """`confidence.json`"""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    format: int = CONFIDENCE_FORMAT
    channels: int = Field(ge=1)
    prototypes: str
    """Typical embeddings of the training pictures: rows of int8, in base64."""
    edge: float
    """The distance from the nearest of them at which confidence is halved."""
    softness: float = Field(gt=0)
    weights: tuple[float, float, float, float] | None = None
    """Of a logistic regression on the `evidence`. None if it is uncalibrated."""

    @classmethod
    def of(cls, model: ModelFolder) -> "Confidence | None":
        if model.manifest.confidence is None:
            return None
        return cls._read(model.file(CONFIDENCE_FILE), model.manifest.encoder.embedding)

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
        return self.model_dump_json().encode() + b"\n"

    @property
    def kind(self) -> Literal["calibrated", "uncalibrated"]:
        return "uncalibrated" if self.weights is None else "calibrated"

    def distances(self, embeddings: Array) -> Array:
        """(B, z) → (B,): 1 minus the cosine with the nearest prototype."""
        # Not a matrix product, whose library would wake threads on the cores that are encoding.
        cosines = np.einsum("bz,pz->bp", unit_rows(embeddings), self._directions)
        distances: Array = 1 - cosines.max(axis=1)
        return distances

    def in_caption(self, hypothesis: Hypothesis, distance: float) -> float:
        familiar = _sigmoid((self.edge - distance) / self.softness)
        if self.weights is None:
            return familiar * mean_probability(hypothesis)
        return familiar * _sigmoid(float(np.dot(self.weights, evidence(hypothesis, distance))))

    @cached_property
    def _directions(self) -> Array:
        rows = np.frombuffer(base64.b64decode(self.prototypes, validate=True), np.int8)
        return unit_rows(rows.reshape(-1, self.channels))


def evidence(hypothesis: Hypothesis, distance: float) -> tuple[float, float, float, float]:
    return 1, mean_probability(hypothesis), math.log(1 + len(hypothesis.symbols)), distance


def mean_probability(hypothesis: Hypothesis) -> float:
    """The geometric mean over its symbols and its end."""
    return math.exp(hypothesis.log_probability / (1 + len(hypothesis.symbols)))


def unit_rows(rows: Array) -> Array:
    rows = rows.astype(np.float32)
    units: Array = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-12)
    return units


def _sigmoid(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2
