"""What stands behind a `Captioner`: an engine, which turns pictures into captions.

The protocol asks for little: a score, a confidence, attention, keywords and an embedding are things
that one may have.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from cutline.errors import ImageError
from cutline.images import ImageInput
from cutline.model.folder import ModelFolder
from cutline.options import SearchOptions
from cutline.search.word_details import Word
from cutline.text.words import as_sentence


@dataclass(frozen=True)
class Caption:
    text: str
    score: float | None
    """The natural logarithm of the probability that the model gives this caption, if it does."""
    file_name: str | None = None
    """The picture's path as it was given, if it was given by path."""
    alternatives: tuple["Caption", ...] = ()
    """The runners-up, or the further samples, where `n_best` asks for them."""
    confidence: float | None = 0.0
    """From 0 to 1: the share of its words, weighed by their rarity, that people would use too."""
    index: int | None = field(default=None, compare=False)
    """From `caption_many`: the picture's place among those given, from 0."""
    keywords: tuple[str, ...] = ()
    """Best first, where `keywords` asks for them. A plain picture gets fewer than were asked."""

    @property
    def sentence(self) -> str:
        """The text with a capital and a full stop, as its script has them."""
        return as_sentence(self.text)


class Source(NamedTuple):
    image: ImageInput | ImageError
    """Another thread reads it, later. An error takes its turn among the results."""
    name: str | None
    called: str | None = None
    """By errors, where that isn't `name`."""
    most_pixels: int | None = None


class About(NamedTuple):
    """What an engine can say of its model without opening it."""

    name: str
    language: str = "en"
    seen: float = 1.0
    """The share of each side, about the centre, that the model looks at."""
    beam: int | None = None
    """The width that it searches with unless it is told another."""
    destination: str = ""
    """The host that it sends pictures to, if it does."""
    is_costly: bool = False
    """Whether a caption takes seconds or money, so that none is made on the off chance."""
    has_keywords: bool = False

    @classmethod
    def of(cls, models: Sequence[ModelFolder]) -> "About":
        name, manifest = " + ".join(model.name for model in models), models[0].manifest
        recipe, seen = manifest.recipe, manifest.encoder.preprocessing.seen
        return cls(
            name, recipe.text.language, seen, recipe.search.beam, has_keywords=bool(manifest.names)
        )


class Pace(NamedTuple):
    """How an engine's work is best shared out."""

    workers: int
    prepared_together: int = 1
    captioned_together: int = 1


class Engine(Protocol):
    """Threads share one. A picture is prepared as soon as it comes, and captioned in a batch."""

    @property
    def about(self) -> About: ...

    def settled(self, beam: int | None, search: SearchOptions | None) -> Self:
        """The same model with these options. It refuses those that it can't follow."""

    def mark(self) -> str:
        """The model's name and version, to store beside its captions."""

    def identity(self) -> Mapping[str, object]:
        """All that its captions depend on, as JSON. A stopped job continues only with the same."""

    def signature(self) -> str:
        """How its captions are made, for a score's signature."""

    def open(self, alone: bool = False) -> Pace:
        """Get ready, once, which may mean a download. `alone` if pictures will come singly."""

    def prepare(self, sources: Sequence[Source], alone: bool = False) -> list[Any]:
        """For each, whatever `caption` needs of it, or an ImageError."""

    def caption(self, prepared: Sequence[Any]) -> list[Caption | ImageError]:
        """An ImageError keeps its place."""


@runtime_checkable
class KeepsReplies(Protocol):
    """An engine whose captions are too dear to be made twice."""

    def for_one_job(self) -> AbstractContextManager[Engine]:
        """What it has been told is forgotten only if the block runs to its end."""


@runtime_checkable
class Explains(Protocol):
    """An engine that can say how it came to each word."""

    def words_of(self, prepared: Any, runners_up: int = 0) -> tuple[Caption, list[Word]]:
        """With `runners_up` for each word, the caption also has all its alternatives."""


@runtime_checkable
class GivesKeywords(Protocol):
    """An engine whose model may know names for things: `About.has_keywords` says if it does."""

    def with_keywords(self, count: int) -> Self:
        """Its captions carry up to `count`, and its identity says so. It refuses if it has none."""


@runtime_checkable
class Embeds(Protocol):
    """An engine that sees each picture as one vector."""

    def embedding_of(self, prepared: Any) -> NDArray[np.float32]:
        """Pictures that are alike have embeddings that point alike."""
