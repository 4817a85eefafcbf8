"""What a study's file asks for: trainings, and the variants that test them."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cutline.documents import read_toml
from cutline.errors import RecipeError, cause_of
from cutline.options import ReadOptions
from cutline.recipe import Recipe, as_named_in, built_in_recipes, load_recipe

STUDY_FORMAT = 3
_MOST_TRIALS = 10_000
_TOO_MANY = f"more than {_MOST_TRIALS:,} results are asked for"

_Names = Annotated[list[str], Field(min_length=1)]
_Places = Mapping[str, str | os.PathLike[str]]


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


class _Shared(BaseModel):
    """What the top of the file says for all, and a variant may say for itself."""

    model_config = ConfigDict(extra="forbid", strict=True)

    recipe: str | None = None
    set: dict[str, Any] = {}
    train_on: _Names | None = None
    test_on: _Names | None = None
    baseline: str | None = None


class _Variant(_Shared):
    name: Annotated[str, Field(pattern=r"^[^\x00-\x1f\x7f]+$")]
    origin: Annotated[str | None, Field(alias="from")] = None


class _File(_Shared):
    format: int = 1
    title: str | None = None
    seeds: Annotated[list[int], Field(min_length=1)] = [0]
    split: Annotated[str, Field(pattern="^(val|test)$")] = "test"
    data: Annotated[dict[str, str | dict[str, str]], Field(min_length=1)]
    grid: dict[str, Any] = {}
    variants: list[_Variant] = []


class _Overrides(NamedTuple):
    settings: Mapping[str, object]
    max_epochs: int | None


def read_study(
    path: Path, data: _Places, settings: Mapping[str, object], max_epochs: int | None = None
) -> Study:
    table = read_toml(path, "study", STUDY_FORMAT)
    try:
        return _study(_File.model_validate(table), path, data, _Overrides(settings, max_epochs))
    except ValidationError as error:
        raise RecipeError(f"{path}: {cause_of(error)}") from error
    except RecipeError as error:
        raise RecipeError(f"{path}: {error}") from error


def _study(file: _File, path: Path, places: _Places, overrides: _Overrides) -> Study:
    if unknown := {it.removesuffix(".images") for it in places} - file.data.keys():
        raise RecipeError(f"--data {min(unknown)}: its corpora are {', '.join(file.data)}")
    data = {name: _corpus(name, it, path.parent, places) for name, it in file.data.items()}
    variants: dict[str, _Variant] = {}
    trials: list[Trial] = []
    trainings: dict[tuple[str, int], Training] = {}
    for variant in _variants(file):
        if variants.setdefault(variant.name, variant) is not variant:
            raise RecipeError(f"two variants are named {variant.name!r}")
        for seed in dict.fromkeys(file.seeds):
            try:
                own = list(_trials(file, variant, seed, trainings, overrides, path.parent))
            except RecipeError as error:
                raise RecipeError(f"variant {variant.name!r}: {error}") from error
            trainings[variant.name, seed] = own[0].training
            if len(trials := trials + own) > _MOST_TRIALS:
                raise RecipeError(_TOO_MANY)
    first = file.baseline or next(iter(variants))
    baselines = {name: it.baseline or it.origin or first for name, it in variants.items()}
    if unknown := set(baselines.values()) - variants.keys():
        raise RecipeError(f"baseline: no variant is named {min(unknown)!r}")
    return Study(file.title or path.stem, data, tuple(trials), baselines)


def _corpus(
    name: str, given: str | dict[str, str], beside: Path, places: _Places
) -> tuple[Path, ReadOptions]:
    keys = {"path": given} if isinstance(given, str) else dict(given)
    known = ["path", *(field.name for field in fields(ReadOptions))]
    if "path" not in keys or keys.keys() - set(known):
        raise RecipeError(f"data.{name}: expected a path, or a table of {', '.join(known)}")
    path = beside / os.path.expanduser(keys.pop("path"))
    folders: dict[str, Any] = {
        key: beside / os.path.expanduser(keys[key]) for key in ("images", "splits") if key in keys
    }
    if f"{name}.images" in places:
        folders["images"] = places[f"{name}.images"]
    return Path(places.get(name, path)), replace(ReadOptions(**keys), **folders)


def _variants(file: _File) -> Iterator[_Variant]:
    """Each one that is listed, at each point of the grid."""
    grid = _dotted(file.grid)
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise RecipeError(f"grid.{key}: expected a list of values")
    listed = file.variants or [_Variant(name="base")]
    if len(listed) * len(set(file.seeds)) * math.prod(map(len, grid.values())) > _MOST_TRIALS:
        raise RecipeError(_TOO_MANY)
    for variant, values in product(listed, product(*grid.values())):
        point = dict(zip(grid, values, strict=True))
        labels = [f"{key.rpartition('.')[2]}={value}" for key, value in point.items()]
        names = {
            key: ", ".join([name, *labels] if file.variants or not labels else labels)
            for key in ("name", "origin", "baseline")
            if (name := getattr(variant, key))
        }
        yield variant.model_copy(update=names | {"set": _dotted(variant.set) | point})


def _trials(
    file: _File,
    variant: _Variant,
    seed: int,
    earlier: Mapping[tuple[str, int], Training],
    overrides: _Overrides,
    beside: Path,
) -> Iterator[Trial]:
    overriding, most = overrides
    origin = earlier.get((variant.origin or "", seed))
    if variant.origin is not None and origin is None:
        raise RecipeError(f"from: no variant before it is named {variant.origin!r}")
    name = as_named_in(file.format, variant.recipe or file.recipe or "default")
    name = name if name in built_in_recipes() else str(beside / name)
    shared, corpora = _dotted(file.set), file.train_on or list(file.data)[:1]
    if origin is not None:
        # It goes on with its origin's settings, but has only the stages that it asks for.
        stages = {f"{stage}.epochs": 0 for stage in origin.recipe.stages()}
        shared = {**origin.settings, **stages, "embeddings.source": ""}
        name, corpora = name if variant.recipe else origin.recipe_name, list(origin.corpora)
    corpora = variant.train_on or corpora
    # A variant's own search is for testing, so variants that differ only in it share a training.
    search = {key: it for key, it in variant.set.items() if key.startswith("search.")}
    own = {key: it for key, it in variant.set.items() if key not in search}
    settings = shared | own | dict(overriding) | {"train.seed": seed}
    if "train.seed" in {**_dotted(file.set), **own, **overriding}:
        raise RecipeError("train.seed: a study's seeds go in `seeds`")
    if source := settings.get("embeddings.source"):
        if os.path.isfile(beside / str(source)) and "embeddings.source" not in overriding:
            settings["embeddings.source"] = os.path.relpath(beside / str(source))
    for stage, planned in load_recipe(name).updated(settings).stages().items():
        if most is not None and planned.epochs > most:
            settings[f"{stage}.epochs"] = most
    recipe = load_recipe(name).updated(settings)
    training = Training(name, settings, recipe, tuple(corpora), origin)
    tested = variant.test_on or file.test_on or corpora
    if unknown := {*corpora, *tested} - file.data.keys():
        raise RecipeError(f"[data] has no {min(unknown)!r}")
    searching = recipe.updated({key: it for key, it in search.items() if key not in overriding})
    for corpus in dict.fromkeys(tested):
        yield Trial(variant.name, seed, corpus, file.split, training, searching)


def _dotted(table: Mapping[str, Any]) -> dict[str, Any]:
    """TOML reads `a.b = 1` as a table in a table."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        inner = _dotted(value) if isinstance(value, dict) else {"": value}
        flat |= {f"{key}.{name}".removesuffix("."): it for name, it in inner.items()}
    return flat
