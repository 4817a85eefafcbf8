"""A recipe's sections: each setting, its range, and its value when a recipe leaves it out."""

import re
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from cutline.limits import MAX_BEAM

BUILT_IN_DECODERS = ("comic", "transformer", "show-tell", "show-attend-tell")
# Decoders pool smaller grids from this one, so one feature cache serves all of them.
SHARED_GRID = 8

_CLASS_PATH = re.compile(r"\w+(\.\w+)*:\w+")

_Count = Annotated[int, Field(ge=1)]
_CountOrNone = Annotated[int, Field(ge=0)]
_Rate = Annotated[float, Field(ge=0, lt=1)]
_Weight = Annotated[float, Field(ge=0)]
_Positive = Annotated[float, Field(gt=0)]
_Width = Annotated[int, Field(ge=1, le=MAX_BEAM)]
_Seed = Annotated[int, Field(ge=0, lt=2**32)]


class Section(BaseModel):
    # A default here is what a stored recipe means by leaving a key out, so none may change.
    model_config = ConfigDict(
        extra="forbid", frozen=True, strict=True, allow_inf_nan=False, defer_build=True
    )


class EncoderSettings(Section):
    name: str = "facebook/dinov2-small"
    weights: str = ""
    image_size: Annotated[int, Field(ge=1, le=4096)] = 224
    margin: Annotated[int, Field(ge=0, le=1024)] = 0
    grid: _Count | Literal["full", "auto"] = 8
    early_layer: _CountOrNone = 0

    def side_of_grid(self, own: int) -> int:
        """For an encoder whose own grid has this side."""
        if isinstance(self.grid, int):
            return self.grid
        return own if self.grid == "full" else min(own, SHARED_GRID)


class TextSettings(Section):
    code: Literal["radix", "variable-radix", "word", "character", "subword"] = "radix"
    base: Annotated[int, Field(ge=2)] = 256
    digits: Annotated[int, Field(ge=1, le=32)] | Literal["auto"] = "auto"
    min_count: _Count | Literal["auto"] = 5
    keep: _Count | Literal["all"] = "all"
    max_words: _Count = 20
    lowercase: bool = True
    lemmatise: bool = False
    language: str = "en"


class DecoderSettings(Section):
    kind: str = "comic"
    hidden: _Count = 512
    embedding: _Count = 256
    attention: _Count = 512
    heads: _Count = 8
    projection: Literal["none", "untied", "tied"] = "tied"
    start: Literal["hidden", "first_input"] = "hidden"
    share_embeddings: bool = False
    dropout: _Rate = 0.35
    attention_dropout: _Rate = 0.0
    layers: Annotated[int, Field(ge=1, le=64)] = 3
    share_layers: bool = False
    feed_forward: _Count = 1024
    options: dict[str, bool | int | float | str] = Field(default_factory=dict)

    @property
    def is_imported(self) -> bool:
        return self.kind not in BUILT_IN_DECODERS

    @field_validator("kind")
    @classmethod
    def _known_or_a_class(cls, kind: str) -> str:
        if kind not in BUILT_IN_DECODERS and not _CLASS_PATH.fullmatch(kind):
            raise ValueError(
                f"decoder.kind: it should be {', '.join(BUILT_IN_DECODERS)} or "
                f"package.module:Class, not {kind!r}"
            )
        return kind

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        if self.kind in ("comic", "transformer") and self.attention % self.heads:
            raise ValueError(
                f"decoder.heads: {self.heads} heads don't divide decoder.attention, "
                f"{self.attention}"
            )
        if self.options and not self.is_imported:
            raise ValueError(f"decoder.options: they are for a class of your own, not {self.kind}")
        return self


class EmbeddingSettings(Section):
    source: str = ""
    frozen: bool = False
    new_symbols: _CountOrNone = 0


class StageSettings(Section):
    """What each stage of a run sets for itself."""

    epochs: _CountOrNone = 0
    patience: _CountOrNone = 0
    epoch_pictures: _Count | Literal["all"] = "all"
    batch_size: _Count | Literal["auto"] = 32
    largest_batch: _Count = 80
    accumulate: _Count = 1
    learning_rate: _Positive = 1e-4
    final_learning_rate: _Weight = 1e-6
    schedule: Literal["halving", "cosine", "constant"] = "cosine"
    halve_every: _Count = 4
    warmup: _Rate = 0.0


class TrainSettings(StageSettings):
    """The first stage, over the frozen encoder; and what all the stages share."""

    epochs: _CountOrNone = 20
    learning_rate: _Positive = 1e-3
    final_learning_rate: _Weight = 2e-4
    schedule: Literal["halving", "cosine", "constant"] = "halving"
    augment: Literal["none", "flip", "crop-flip"] = "none"
    l2: _Weight = 1e-5
    weight_decay: _Weight = 0.0
    optimiser: Literal["adam", "muon"] = "adam"
    attention_penalty: _Weight = 1.0
    label_smoothing: _Rate = 0.0
    clip_norm: _Weight = 0.0
    adam_epsilon: _Positive = 1e-8
    keep_by: Literal["cider", "bleu4"] = "cider"
    min_validation: _CountOrNone = 0
    seed: _Seed = 0
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    tensorboard: bool = False


class FineTuneSettings(StageSettings):
    encoder_stages: _Count | Literal["all"] = 2
    encoder_learning_rate: _Positive = 1e-5


class SelfCriticalSettings(StageSettings):
    batch_size: _Count | Literal["auto"] = 50
    method: Literal["beam", "beam-mean", "sample"] = "beam"
    hypotheses: Annotated[int, Field(ge=2, le=MAX_BEAM)] = 5
    cider_weight: _Weight = 1.0
    bleu_weight: _Weight = 0.0

    @model_validator(mode="after")
    def _rewards_something(self) -> Self:
        if not self.cider_weight + self.bleu_weight:
            raise ValueError("self_critical.cider_weight: with bleu_weight also 0, nothing is won")
        return self


class SearchSettings(Section):
    beam: _Width = 3
    length_penalty: Annotated[float, Field(ge=0, le=10)] = 0.0
    no_repeat: _CountOrNone = 0
    usual_repeats: Annotated[float, Field(ge=0, le=1)] = 1.0
