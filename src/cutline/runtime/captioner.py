"""Captioning pictures with a model folder."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from PIL import Image

from cutline.errors import CutlineError, ImageError
from cutline.images import ImageInput, as_it_is_now, name_of
from cutline.runtime.engine import Caption, Engine, Source
from cutline.runtime.folder import (
    DEFAULT_MODEL,
    Models,
    each_of,
    is_on_the_hub,
    open_models,
)
from cutline.runtime.manifest import MANIFEST_FILE
from cutline.runtime.speed import Device, Precision, Speed
from cutline.search.options import SearchOptions
from cutline.search.plan import Plan

_Locations = tuple[str | Path, ...]


class Captioner:
    """A model, ready to caption. Make one with `Captioner.load`; threads may share it."""

    def __init__(
        self,
        model: Models = DEFAULT_MODEL,
        *,
        precision: Precision = "auto",
        fast: bool = False,
        device: Device = "auto",
    ) -> None:
        models, self._speed = open_models(model), Speed(precision, fast, device)
        self._first, self._locations = models[0], _locations_of(model)
        self._engine = Engine.on_onnx(models, self._speed, alone=True)

    @classmethod
    def load(
        cls,
        model: Models = DEFAULT_MODEL,
        *,
        precision: Precision = "auto",
        fast: bool = False,
        device: Device = "auto",
    ) -> "Captioner":
        """Open a model by folder or hub name, the default one, or a list as an ensemble.

        The first use fetches the encoder. `auto` is the fastest that this machine does well;
        `fast` gives up some quality for several times the speed.
        """
        return cls(model, precision=precision, fast=fast, device=device)

    def caption(
        self, image: ImageInput, *, beam: int | None = None, search: SearchOptions | None = None
    ) -> Caption:
        """Caption a path, a file's bytes, a PIL image, or an RGB array with channels last."""
        return next(self.caption_many([image], beam=beam, search=search))

    def caption_many(
        self,
        images: Iterable[ImageInput],
        *,
        beam: int | None = None,
        search: SearchOptions | None = None,
        on_error: Callable[[ImageError], None] | None = None,
    ) -> Iterator[Caption]:
        """Caption pictures in order, lazily, a batch at a time.

        A picture that can't be read raises ImageError, after the captions of those before it. With
        `on_error`, the error goes there instead, and the picture is skipped.
        """
        if isinstance(images, str | bytes | os.PathLike | Image.Image):
            raise CutlineError("caption_many takes several pictures; use caption for one")
        plan = Plan.settle(self._first.manifest.recipe, self._first.vocabulary, beam, search)
        return self._stream(images, plan, on_error)

    def __reduce__(self) -> tuple[Callable[..., "Captioner"], tuple[object, ...]]:
        """A pickle holds the model's location alone, so it is cheap to send to workers."""
        return _reopen, (self._locations, self._speed)

    def _stream(
        self,
        images: Iterable[ImageInput],
        plan: Plan,
        on_error: Callable[[ImageError], None] | None,
    ) -> Iterator[Caption]:
        sources = (Source(as_it_is_now(image), name_of(image)) for image in images)
        for result in self._engine.stream(sources, plan):
            if isinstance(result, Caption):
                yield result
            elif on_error is None:
                raise result
            else:
                on_error(result)


def caption(
    image: ImageInput,
    model: Models = DEFAULT_MODEL,
    *,
    beam: int | None = None,
    search: SearchOptions | None = None,
    precision: Precision = "auto",
    fast: bool = False,
    device: Device = "auto",
) -> Caption:
    """Caption one picture. The model stays open for the next call."""
    captioner = _reopen(_locations_of(model), Speed(precision, fast, device))
    return captioner.caption(image, beam=beam, search=search)


def _locations_of(model: Models) -> _Locations:
    return tuple(
        str(it) if it == DEFAULT_MODEL or is_on_the_hub(it) else Path(os.path.realpath(it))
        for it in each_of(model)
    )


def _reopen(locations: _Locations, speed: Speed | None = None) -> Captioner:
    manifests = [Path(location) / MANIFEST_FILE for location in locations]
    written_at = tuple(it.stat().st_mtime_ns for it in manifests if it.is_file())
    return _load_once(locations, speed or Speed(), written_at)


@lru_cache(maxsize=2)
def _load_once(locations: _Locations, speed: Speed, written_at: tuple[int, ...]) -> Captioner:
    """A worker unpickles a captioner for every task, and should open each model only once."""
    return Captioner(locations, **vars(speed))
