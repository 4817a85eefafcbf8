"""Where an encoder's files come from: a folder, the user's cache, or the hub, once."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from cutline.documents import Decoding, read_json
from cutline.errors import ModelError, RecipeError, cause_of
from cutline.files import cache_root
from cutline.hub import cached_hub_file, hub_file, hub_range, is_hub_name, why_it_failed
from cutline.model.encoders import (
    FAMILIES,
    KNOWN_ENCODERS,
    Config,
    EncoderSize,
    Tower,
    family_of,
    known_encoder,
)
from cutline.model.folder import ENCODER_FILE
from cutline.model.manifest import EncoderRecord
from cutline.model.seal import fits, staged
from cutline.model.tower import cut_out, read_from
from cutline.recipe import EncoderSettings

WEIGHTS_FILE = "model.safetensors"
_CONFIG_FILE = "config.json"
_TOWER_FILE = "image-tower.safetensors"


@dataclass(frozen=True)
class EncoderSource:
    """A hub name with its revision, or the absolute path of a folder."""

    name: str
    revision: str | None = None

    @classmethod
    def named(
        cls, name: str, in_timm: Callable[[str], str | None] = lambda name: None
    ) -> "EncoderSource":
        """The source that a recipe's `encoder.name` means."""
        if known := known_encoder(name):
            return cls(known.source, known.revision)
        if name and (folder := Path(name).expanduser()).is_dir():
            return cls(str(folder.resolve()))
        if "/" not in name.removeprefix("timm/"):
            name = in_timm(name.removeprefix("timm/")) or name
        if not is_hub_name(name):
            raise RecipeError(
                f"encoder.name: {name!r} is no folder, no hub name such as timm/resnet34.a1_in1k, "
                f"and none of {', '.join(KNOWN_ENCODERS)}. A file goes in encoder.weights"
            )
        return cls(name)

    @property
    def on_hub(self) -> bool:
        return is_hub_name(self.name)

    def by_hand(self, file_name: str) -> Path:
        """Where someone without a network puts a file."""
        label = self.name.replace("/", "--") if self.on_hub else Path(self.name).name
        return cache_root() / "encoders" / label / file_name

    def fetch(self, file_name: str) -> Path:
        """A local path to one of the encoder's files. The network is the last resort."""
        known = known_encoder(self.name)
        if file_name == WEIGHTS_FILE and known and known.tower:
            return self._tower(known.tower)
        by_hand = self.by_hand(file_name)
        if not self.on_hub and (in_folder := Path(self.name) / file_name).is_file():
            return in_folder
        if by_hand.is_file():
            return by_hand
        if not self.on_hub:
            raise ModelError(
                f"{Path(self.name) / file_name}: the encoder's file is missing. "
                f"Put it there, or at {by_hand}"
            )
        with self._downloading(file_name):
            return hub_file(self.name, file_name, self.revision)

    def _tower(self, tower: Tower) -> Path:
        """From the whole file if that is on this machine, and else from the hub."""
        if (path := self.by_hand(_TOWER_FILE)).is_file():
            return path
        by_hand = self.by_hand(WEIGHTS_FILE)
        whole = (
            by_hand
            if by_hand.is_file()
            else cached_hub_file(self.name, WEIGHTS_FILE, self.revision)
        )
        if whole is None:
            with self._downloading(WEIGHTS_FILE):
                cut_out(tower, partial(hub_range, self.name, WEIGHTS_FILE, self.revision), path)
            return path
        try:
            cut_out(tower, partial(read_from, whole), path)
        except (OSError, ValueError) as error:
            raise ModelError(f"{whole}: can't make {path} of it: {cause_of(error)}") from error
        return path

    @contextmanager
    def _downloading(self, file_name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The kinds depend on the hub's version and its HTTP client.
            address = f"https://huggingface.co/{self.name}/resolve/{self.revision or 'main'}"
            is_large = (known := known_encoder(self.name)) and known.tower
            instead = ". Or caption with --model small, whose encoder is another" * bool(is_large)
            raise ModelError(
                f"can't download the encoder {self.name} ({why_it_failed(error)}). On any machine, "
                f"fetch {address}/{file_name} and put it here at {self.by_hand(file_name)}{instead}"
            ) from error

    def read_config(self) -> tuple[dict[str, Any], "EncoderSource"]:
        """The encoder's configuration, and this source pinned to the revision that gave it."""
        path = self.fetch(_CONFIG_FILE)
        config = read_json(path, Decoding(), reduce=dict)
        if not (isinstance(config, dict) and config and family_of(config)):
            titles = ", ".join(family.title for family in FAMILIES)
            raise RecipeError(f"encoder.name: {self.name} is of none of these families: {titles}")
        return config, self.pinned_to(path)

    def pinned_to(self, fetched: Path) -> "EncoderSource":
        """This source at the revision under which the hub's cache filed one of its files."""
        if self.on_hub and self.revision is None and fetched.parent.parent.name == "snapshots":
            return EncoderSource(self.name, fetched.parent.name)
        return self


def weights_of(record: EncoderRecord, folder: Path) -> Path:
    """The file that the model in `folder` was trained on."""
    if not record.inside:
        weights = EncoderSource(record.name, record.revision).fetch(WEIGHTS_FILE)
    elif fits(staged(weights := folder / ENCODER_FILE), record.sha256):
        return staged(weights)
    if not fits(weights, record.sha256):
        raise ModelError(
            f"{weights}: not the weights that the model was trained on, whose SHA-256 is "
            f"{record.sha256}; {'' if record.inside else 'delete the file or '}replace it"
        )
    return weights


def shape_of(record: EncoderRecord) -> Config:
    """The configuration of a model's encoder, or as much of it as rebuilding needs."""
    if record.config:
        return json.loads(record.config) or {}
    if (known := known_encoder(record.name)) and known.shape:
        return known.shape
    source = EncoderSource(record.name, record.revision)
    if source.on_hub and source.by_hand(WEIGHTS_FILE).is_file():
        if not (path := source.by_hand(_CONFIG_FILE)).is_file():  # Each start would wait in vain.
            raise ModelError(f"{path}: missing")
    return source.read_config()[0]


def encoder_size(settings: EncoderSettings) -> EncoderSize:
    """It fetches no weights."""
    if known := known_encoder(settings.name):
        size, family = known.size, family_of(known.shape) if known.shape else None
    else:
        config, _ = EncoderSource.named(settings.name).read_config()
        if not (family := family_of(config)) or not (width := family.width(config)):
            raise RecipeError(
                f"encoder.name: the configuration of {settings.name} doesn't give its width"
            )
        size = EncoderSize(None, channels=int(width), embedding=int(width))
    has_early_layer = family and family.vit and settings.early_layer
    return size._replace(channels=2 * size.channels) if has_early_layer else size
