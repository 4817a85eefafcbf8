"""A bank: names, ways to say them, and the embedding of each. It is two files of a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator
from safetensors import SafetensorError
from safetensors.numpy import load, save

from cutline.documents import check_format, parse_json, read_note
from cutline.errors import ModelError, cause_of
from cutline.model.folder import NAMES_FILE, VECTORS_FILE, ModelFolder

NAMES_FORMAT = 1
NOTHING_BROADER = -1

Floats = NDArray[np.floating[Any]]
Role = Literal["thing", "scene", "kind", "word"]
Facet = Literal["medium", "number", "colour", "setting"]


class Name(NamedTuple):
    text: str
    article: str
    """Empty for "rice" and "scissors"."""
    plural: str
    """Empty for a name that has no other number."""
    phrase: str
    """What a plain caption says, where that is more than the article and the text."""
    broader: int
    group: int

    def with_article(self) -> str:
        return self.phrase or f"{self.article} {self.text}".lstrip()


class Ways(NamedTuple):
    """What may be said of one facet of a picture. The first way is to say nothing."""

    row: int
    """Of the first way's vector; the others' follow."""
    texts: tuple[str, ...]


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class Group(_Stored):
    role: Role
    ways: dict[Facet, Ways] = {}


class Thresholds(_Stored):
    """They are stored, so that a model goes on saying what it said. docs/names.md has their use."""

    sharpness: float = 130.0
    under_broad: float = 0.2
    narrower: float = 0.6
    facets: dict[Facet, float] = {"medium": 0.95, "number": 0.75, "colour": 0.5, "setting": 0.5}
    trust: tuple[float, float, float] = (-5.2, 2.4, 30.0)
    borne_out: tuple[float, float, float, float] = (18.2, -70.0, 1.0, -30.0)
    keyword_fit: float = 0.07
    keyword_support: float = 1.0
    keyword_sharpness: float = 90.0
    keyword_share: float = 0.03
    beside_nouns: float = 0.1
    narrow_keyword_share: float = 0.15
    own_margin: float = 0.025
    gender: float = 1.25


class Listing(_Stored):
    """`names.json`"""

    format: int = NAMES_FORMAT
    thresholds: Thresholds = Thresholds()
    groups: tuple[Group, ...]
    names: tuple[Name, ...] = Field(min_length=1)
    broad: tuple[int, ...] = ()
    """The names that tell little, such as "animal"."""
    own: dict[int, int | None] = {}
    """A user's names, each with the one of the others that it is much like, if there is one."""

    @model_validator(mode="after")
    def _is_a_tree(self) -> Self:
        for at, name in enumerate(self.names):
            if not (NOTHING_BROADER <= name.broader < at and 0 <= name.group < len(self.groups)):
                raise ValueError(f"{name.text!r:.40} is under nothing that comes before it")
        if not all(0 <= it < len(self.names) for it in (*self.broad, *self.own)):
            raise ValueError("it refers to names that it hasn't")
        return self


@dataclass(frozen=True, eq=False)
class Bank:
    listing: Listing
    tensors: Mapping[str, NDArray[Any]]
    """`ways`, and `names` in the listing's order: int8, each row times its `_scales`. From each
    was taken the `centre`, which all text shares and which tells nothing."""

    @classmethod
    def of_vectors(cls, listing: Listing, names: Floats, ways: Floats, centre: Floats) -> Self:
        tensors = rounded("names", names - centre) | rounded("ways", ways - centre)
        return cls(listing, tensors | {"centre": centre.astype(np.float32)})

    @classmethod
    def of(cls, model: ModelFolder) -> Self | None:
        if not model.manifest.names:
            return None
        try:
            if isinstance(stored := parse_json(text := read_note(model.file(NAMES_FILE))), dict):
                check_format(stored.get("format"), "names", NAMES_FORMAT)
            listing = Listing.model_validate_json(text)
            bank = cls(listing, load(model.file(VECTORS_FILE).read_bytes()))
            bank._check(model.manifest.encoder.embedding)
        except (OSError, ValueError, SafetensorError) as error:
            raise ModelError(f"{model.path / NAMES_FILE}: {cause_of(error)}") from error
        return bank

    def files(self) -> dict[str, bytes]:
        listed = self.listing.model_dump_json().encode() + b"\n"
        return {NAMES_FILE: listed, VECTORS_FILE: save(dict(self.tensors))}

    @property
    def names(self) -> tuple[Name, ...]:
        return self.listing.names

    def group_of(self, name: int) -> Group:
        return self.listing.groups[self.names[name].group]

    def lineage(self, name: int) -> list[int]:
        """The name, and ever broader ones."""
        found = [name]
        while (broader := self.names[found[-1]].broader) != NOTHING_BROADER:
            found.append(broader)
        return found

    def rows(self, key: Literal["names", "ways"], chosen: Any = slice(None)) -> Floats:
        rows: Floats = self.tensors[key][chosen] * self.tensors[f"{key}_scales"][chosen, None]
        return rows

    @cached_property
    def vectors(self) -> Floats:
        """The names', less the centre."""
        return self.rows("names")

    @cached_property
    def spellings(self) -> Mapping[str, list[int]]:
        """The names that each singular or plural, in lower case, may mean."""
        meanings: dict[str, list[int]] = {}
        for at, name in enumerate(self.names):
            for form in {name.text.lower(), name.plural.lower()} - {""}:
                meanings.setdefault(form, []).append(at)
        return meanings

    @cached_property
    def is_offered(self) -> NDArray[np.bool_]:
        """Of each name. The others are only checked."""
        by_group = np.array([group.role != "word" for group in self.listing.groups])
        return by_group[[name.group for name in self.names]]

    def _check(self, channels: int) -> None:
        every = [ways for group in self.listing.groups for ways in group.ways.values()]
        names, ways = len(self.names), sum(len(it.texts) for it in every)
        expected = {
            "names": (names, channels), "names_scales": (names,),
            "ways": (ways, channels), "ways_scales": (ways,), "centre": (channels,),
        }  # fmt: skip
        shapes = {key: tensor.shape for key, tensor in self.tensors.items()}
        if shapes != expected or not all(
            0 <= it.row < it.row + len(it.texts) <= ways for it in every
        ):
            raise ValueError(f"it doesn't fit {VECTORS_FILE}, or this model's encoder")


def rounded(key: str, rows: Floats) -> dict[str, NDArray[Any]]:
    scales = (np.abs(rows).max(axis=1) / 127).clip(min=1e-12).astype(np.float32)
    return {key: np.rint(rows / scales[:, None]).astype(np.int8), f"{key}_scales": scales}
