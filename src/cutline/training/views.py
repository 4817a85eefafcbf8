"""A picture as the encoder is to see it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cutline.corpus.checking import content_key
from cutline.corpus.model import Example
from cutline.errors import DataError
from cutline.images import Pixels, load_pixels
from cutline.runtime.manifest import Preprocessing


class View(NamedTuple):
    key: bytes
    flipped: bool = False
    corner: tuple[int, int] | None = None
    """Of a crop that isn't the centre."""

    @property
    def cache_key(self) -> bytes:
        return content_key(self.key + b"flipped") if self.flipped else self.key

    def pixels(self, example: Example, content: bytes, size: int, crop: int | None) -> Pixels:
        if content_key(content) != self.key:
            raise DataError(
                f"{example.picture}: changed while training read it; run the command again"
            )
        pixels = load_pixels(content, size, name=str(example.picture))
        if self.corner is not None and crop is not None:
            top, left = self.corner
            pixels = pixels[top : top + crop, left : left + crop]
        return pixels[:, ::-1] if self.flipped else pixels


def number_of(key: bytes) -> int:
    """What is random about a picture follows from this, and so not from its batch or process."""
    return int(key[:15], 16)


def views_to_cache(key: bytes, augment: str) -> list[View]:
    """All that `drawn_view` can give, unless crops make them too many."""
    flips = {"none": [False], "flip": [False, True], "crop-flip": []}[augment]
    return [View(key, flipped) for flipped in flips]


def drawn_view(key: bytes, seed: Sequence[int], augment: str, preprocessing: Preprocessing) -> View:
    if augment == "none":
        return View(key)
    random = np.random.default_rng([*seed, number_of(key)])
    flipped = bool(random.integers(2))
    if augment == "flip" or preprocessing.crop is None:
        return View(key, flipped)
    top, left = random.integers(preprocessing.size - preprocessing.crop + 1, size=2)
    return View(key, flipped, (int(top), int(left)))
