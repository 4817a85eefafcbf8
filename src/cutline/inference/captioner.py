"""`Captioner`: the only way to a caption, for programs and for every command.

Worker threads each prepare a picture of their own, and caption a batch when one is ready. So every
core always has work, and none waits for another in the middle of a layer.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from cutline.arguments import checked
from cutline.errors import CutlineError, ImageError, require_training_extra
from cutline.events import Listener, Notice, ignore
from cutline.images import ImageInput, as_it_is_now, is_open_file, name_of
from cutline.inference.compact import CompactEngine
from cutline.inference.engine import (
    Caption,
    Embeds,
    Engine,
    Explains,
    GivesKeywords,
    KeepsReplies,
    Source,
)
from cutline.limits import MAX_KEYWORDS
from cutline.machine import Workers
from cutline.model.folder import (
    DEFAULT_MODEL,
    Models,
    each_of,
    is_on_the_hub,
    is_shipped,
    open_models,
)
from cutline.model.manifest import MANIFEST_FILE
from cutline.options import Asking, Device, Precision, SearchOptions, Speed, is_large
from cutline.search.word_details import Word

_Locations = tuple[str | Path, ...]
_Result = TypeVar("_Result")


class Captioner:
    """A model, ready to caption. Make one with `Captioner.load`; threads may share it."""

    @checked
    def __init__(
        self,
        model: Models = DEFAULT_MODEL,
        *,
        precision: Precision = "auto",
        fast: bool = False,
        device: Device = "auto",
        endpoint: str | None = None,
        prompt: str | None = None,
    ) -> None:
        speed, asking = Speed(precision, fast, device), Asking(prompt, endpoint)
        self._engine: Engine = _engine_of(model, speed, asking)
        self._pickled: tuple[object, ...] = (_locations_of(model), speed, asking)
        self._engine.open(alone=True)

    @classmethod
    def load(
        cls,
        model: Models = DEFAULT_MODEL,
        *,
        precision: Precision = "auto",
        fast: bool = False,
        device: Device = "auto",
        endpoint: str | None = None,
        prompt: str | None = None,
    ) -> "Captioner":
        """Open a model by folder or hub name, the default one, or a list as an ensemble.

        The first use fetches the encoder. `auto` is the fastest that this machine does well;
        `fast` gives up some quality for several times the speed. A large model is `vlm:NAME`, or
        `api:NAME` with its `endpoint`, and takes a `prompt`.
        """
        return cls(
            model, precision=precision, fast=fast, device=device, endpoint=endpoint, prompt=prompt
        )

    @checked
    def caption(
        self,
        image: ImageInput,
        *,
        beam: int | None = None,
        search: SearchOptions | None = None,
        keywords: int = 0,
    ) -> Caption:
        """Caption a path, a file or its bytes, a PIL image, or an RGB array with channels last.

        The caption also has up to `keywords` keywords. A model that has none refuses.
        """
        settled = self._settled(beam, search)._with_keywords(keywords)
        (result,) = settled._results([Source(as_it_is_now(image), name_of(image))])
        if isinstance(result, ImageError):
            raise result
        return result

    @checked
    def caption_many(
        self,
        images: Iterable[ImageInput],
        *,
        beam: int | None = None,
        search: SearchOptions | None = None,
        keywords: int = 0,
        on_error: Callable[[ImageError], None] | None = None,
    ) -> Iterator[Caption]:
        """Caption pictures in order, lazily, a batch at a time.

        A picture that can't be read raises ImageError, after the captions of those before it. With
        `on_error`, the error goes there instead, and the picture is skipped. Each caption and each
        error has its picture's `index`.
        """
        sources = _sources_of(images, "caption")
        results = self._settled(beam, search)._with_keywords(keywords)._results(sources)
        return (replace(it, index=index) for index, it in _without_errors(results, on_error))

    @checked
    def embed(self, image: ImageInput) -> NDArray[np.float32]:
        """The encoder's vector for a picture, of length 1: a dot product says how alike two are."""
        (result,) = self._embeddings([Source(as_it_is_now(image), name_of(image))])
        if isinstance(result, ImageError):
            raise result
        return result

    @checked
    def embed_many(
        self, images: Iterable[ImageInput], *, on_error: Callable[[ImageError], None] | None = None
    ) -> Iterator[NDArray[np.float32]]:
        """Embed pictures in order, lazily. Errors are treated as in `caption_many`."""
        results = self._embeddings(_sources_of(images, "embed"))
        return (embedding for _, embedding in _without_errors(results, on_error))

    def __reduce__(self) -> tuple[Callable[..., "Captioner"], tuple[object, ...]]:
        """A pickle holds the model's location alone, so it is cheap to send to workers."""
        return _reopen, self._pickled

    # The methods below are for the rest of cutline, and are no part of the public interface.

    @classmethod
    def _over(cls, engine: Engine) -> "Captioner":
        """Its model is opened when the first picture comes."""
        captioner = cls.__new__(cls)
        captioner._engine = engine
        return captioner

    def _settled(self, beam: int | None, search: SearchOptions | None) -> "Captioner":
        return self._over(self._engine.settled(beam, search))

    def _with_keywords(self, count: int) -> "Captioner":
        if not 0 <= count <= MAX_KEYWORDS:
            raise CutlineError(f"keywords must be from 0 to {MAX_KEYWORDS}, not {count}")
        if not count:
            return self
        if not isinstance(engine := self._engine, GivesKeywords):
            raise CutlineError(f"{engine.about.name} has no keywords; the default model has")
        return self._over(engine.with_keywords(int(count)))

    def _results(self, sources: Iterable[Source]) -> Iterator[Caption | ImageError]:
        """One for each source, in order."""
        if not (first := list(islice(waiting := iter(sources), 2))):
            return  # Without opening the model, which may mean a download.
        pace = self._engine.open(alone=len(first) == 1)
        # In this order, so that a stopped job's threads are told before they are waited for.
        with Workers(pace.workers) as workers, _for_one_job(self._engine) as engine:
            if len(first) == 1:
                yield from engine.caption(engine.prepare(first, alone=True))
                return
            sources = chain(first, waiting)
            prepared = workers.map_batches(engine.prepare, sources, pace.prepared_together)
            yield from workers.map_batches(engine.caption, prepared, pace.captioned_together)

    def _embeddings(self, sources: Iterable[Source]) -> Iterator[NDArray[np.float32] | ImageError]:
        if not isinstance(engine := self._engine, Embeds):
            raise CutlineError(f"{engine.about.name} gives no embeddings; cutline's own models do")
        return (
            it if isinstance(it, ImageError) else _of_unit_length(engine.embedding_of(it))
            for it in self._prepared(sources)
        )

    def _prepared(self, sources: Iterable[Source]) -> Iterator[object]:
        first = list(islice(waiting := iter(sources), 2))
        if len(first) == 1:
            self._engine.open(alone=True)
            yield from self._engine.prepare(first, alone=True)
        elif first:
            pace, sources = self._engine.open(), chain(first, waiting)
            with Workers(pace.workers) as workers:
                yield from workers.map_batches(
                    self._engine.prepare, sources, pace.prepared_together
                )

    def _explained(self, source: Source, runners_up: int = 0) -> tuple[Caption, list[Word]]:
        engine = self._engine
        if not isinstance(engine, Explains):
            raise CutlineError(f"{engine.about.name} can't say how it came to its words")
        engine.open(alone=True)
        (prepared,) = engine.prepare([source], alone=True)
        if isinstance(prepared, ImageError):
            raise prepared
        return engine.words_of(prepared, runners_up)


def open_captioner(
    model: Models,
    speed: Speed,
    beam: int | None = None,
    search: SearchOptions | None = None,
    listener: Listener = ignore,
    asking: Asking | None = None,
) -> Captioner:
    """For a command. Model and options are checked now, and the networks are opened when needed."""
    captioner = Captioner._over(_engine_of(model, speed, asking))._settled(beam, search)
    own = captioner._engine.about.beam
    if search and not search.sample and beam is None and own and (wide := search.n_best) > own:
        widens = f"--n-best {wide} widens the beam from {own} to {wide}"
        listener(Notice(f"{widens}, which may change the best caption"))
    return captioner


def open_for_scores(
    model: Models,
    precision: Precision | None,
    fast: bool,
    device: Device,
    backend: str = "onnx",
    decoder: str | None = None,
    asking: Asking | None = None,
) -> Captioner:
    """In fp32, unless another precision is named or the model was exported in one."""
    if any(map(is_large, each_of(model))):
        if backend == "torch":
            raise CutlineError("--backend is for cutline's own models, and not for a large one")
        return Captioner._over(_engine_of(model, Speed(precision or "auto", fast, device), asking))
    _refuse(asking)
    models = open_models(model)
    if backend == "torch":
        require_training_extra("--backend torch")
        from cutline.networks.torch_engine import torch_engine

        return Captioner._over(torch_engine(models, device, may_import=decoder))
    usual: Precision = "auto" if all(it.manifest.exported for it in models) else "fp32"
    return Captioner._over(CompactEngine.on_onnx(models, Speed(precision or usual, fast, device)))


def _engine_of(model: Models, speed: Speed, asking: Asking | None) -> Engine:
    if large := [str(it) for it in each_of(model) if is_large(it)]:
        if len(each_of(model)) > 1:
            raise CutlineError(f"{large[0]} can't be part of an ensemble; give one --model")
        from cutline.inference.large import large_engine

        return large_engine(large[0], speed, asking or Asking())
    _refuse(asking)
    return CompactEngine.on_onnx(open_models(model), speed)


def _refuse(asking: Asking | None) -> None:
    if asking and asking.endpoint is not None:
        raise CutlineError("--endpoint goes with a model named api:NAME")
    if asking and asking.prompt is not None:
        raise CutlineError(
            "--prompt goes with a model named api:NAME or vlm:NAME; cutline's own take --opening"
        )


def _for_one_job(engine: Engine) -> AbstractContextManager[Engine]:
    return engine.for_one_job() if isinstance(engine, KeepsReplies) else nullcontext(engine)


def _sources_of(images: Iterable[ImageInput], method: str) -> Iterator[Source]:
    if isinstance(images, str | bytes | os.PathLike | Image.Image) or is_open_file(images):
        raise CutlineError(f"{method}_many takes several pictures; use {method} for one")
    return (
        Source(as_it_is_now(image), name_of(image), name_of(image) or f"images[{index}]")
        for index, image in enumerate(images)
    )


def _of_unit_length(vector: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.asarray(vector / (np.linalg.norm(vector) or 1), np.float32)


def _without_errors(
    results: Iterable[_Result | ImageError], on_error: Callable[[ImageError], None] | None
) -> Iterator[tuple[int, _Result]]:
    """Each with its picture's place."""
    for index, result in enumerate(results):
        if not isinstance(result, ImageError):
            yield index, result
            continue
        result.index = index
        if on_error is None:
            raise result
        on_error(result)


@checked
def caption(
    image: ImageInput,
    model: Models = DEFAULT_MODEL,
    *,
    beam: int | None = None,
    search: SearchOptions | None = None,
    keywords: int = 0,
    precision: Precision = "auto",
    fast: bool = False,
    device: Device = "auto",
    endpoint: str | None = None,
    prompt: str | None = None,
) -> Caption:
    """Caption one picture. The model stays open for the next call."""
    speed, asking = Speed(precision, fast, device), Asking(prompt, endpoint)
    captioner = _reopen(_locations_of(model), speed, asking)
    return captioner.caption(image, beam=beam, search=search, keywords=keywords)


def _locations_of(model: Models) -> _Locations:
    return tuple(map(_location_of, each_of(model)))


def _location_of(model: str | os.PathLike[str]) -> str | Path:
    """What another process, in another folder, would find it by."""
    if is_large(model):
        kind, _, name = str(model).partition(":")
        is_a_folder = kind == "vlm" and os.path.isdir(name)
        return f"vlm:{os.path.realpath(name)}" if is_a_folder else str(model)
    is_a_name = is_shipped(model) or is_on_the_hub(model)
    return str(model) if is_a_name else Path(os.path.realpath(model))


def _reopen(
    locations: _Locations, speed: Speed | None = None, asking: Asking | None = None
) -> Captioner:
    manifests = [Path(location) / MANIFEST_FILE for location in locations]
    written_at = tuple(it.stat().st_mtime_ns for it in manifests if it.is_file())
    return _load_once(locations, speed or Speed(), asking or Asking(), written_at)


@lru_cache(maxsize=2)
def _load_once(
    locations: _Locations, speed: Speed, asking: Asking, written_at: tuple[int, ...]
) -> Captioner:
    """A worker unpickles a captioner for every task, and should open each model only once."""
    return Captioner(locations, **vars(speed), **vars(asking))
