"""What a study asks for: trainings, and the variants that test them."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from cutline.corpus.layout import ReadOptions
from cutline.recipe import Recipe


@dataclass(frozen=True)
class Training:
    recipe_name: str
    settings: Mapping[str, object]
    recipe: Recipe
    corpora: tuple[str, ...]
    origin: "Training | None"

    @property
    def key(self) -> str:
        """Defaults never change, so without them it stays the same when recipes gain keys."""
        own = self.recipe.model_dump(exclude_defaults=True)
        return digest_of([own, self.corpora, self.origin and self.origin.key])

    @property
    def root(self) -> "Training":
        return self.origin.root if self.origin else self


@dataclass(frozen=True)
class Trial:
    """One variant with one seed, tested on one corpus: what one result is of."""

    variant: str
    seed: int
    corpus: str
    split: str
    training: Training
    recipe: Recipe
    """The training's, with the variant's own search."""

    @property
    def key(self) -> str:
        search = self.recipe.search.model_dump(exclude_defaults=True)
        return digest_of([self.training.key, search, self.corpus, self.split])


@dataclass(frozen=True)
class Study:
    title: str
    data: Mapping[str, tuple[Path, ReadOptions]]
    trials: tuple[Trial, ...]
    baselines: Mapping[str, str]
    """For each variant, the one that it is compared with."""


def digest_of(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]


def named_file(name: str, key: str) -> str:
    """The name is for people. Only the key identifies."""
    return f"{re.sub('[^a-z0-9]+', '-', name.lower())[:40].strip('-') or 'variant'}-{key}"
