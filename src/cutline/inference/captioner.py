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

from PIL import Image

from cutline.arguments import checked
from cutline.errors import CutlineError, ImageError, require_training_extra
from cutline.events import Listener, Notice, ignore
from cutline.images import ImageInput, as_it_is_now, is_open_file, name_of
from cutline.inference.compact import CompactEngine
from cutline.inference.engine import Caption, Engine, Explains, KeepsReplies, Source
from cutline.machine import Workers
from cutline.model.folder import (
    DEFAULT_MODEL,
    Models,
    each_of,
    is_on_the_hub,
    open_models,
)
from cutline.model.manifest import MANIFEST_FILE
from cutline.options import Asking, Device, Precision, SearchOptions, Speed, is_large
from cutline.search.word_details import Word

_Locations = tuple[str | Path, ...]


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
        self, image: ImageInput, *, beam: int | None = None, search: SearchOptions | None = None
    ) -> Caption:
        """Caption a path, a file or its bytes, a PIL image, or an RGB array with channels last."""
        source = Source(as_it_is_now(image), name_of(image))
        (result,) = self._settled(beam, search)._results([source])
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
        on_error: Callable[[ImageError], None] | None = None,
    ) -> Iterator[Caption]:
        """Caption pictures in order, lazily, a batch at a time.

        A picture that can't be read raises ImageError, after the captions of those before it. With
        `on_error`, the error goes there instead, and the picture is skipped. Each caption and each
        error has its picture's `index`.
        """
        if isinstance(images, str | bytes | os.PathLike | Image.Image) or is_open_file(images):
            raise CutlineError("caption_many takes several pictures; use caption for one")
        sources = (
            Source(as_it_is_now(image), name_of(image), name_of(image) or f"images[{index}]")
            for index, image in enumerate(images)
        )
        return _captions_among(self._settled(beam, search)._results(sources), on_error)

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


def _captions_among(
    results: Iterable[Caption | ImageError], on_error: Callable[[ImageError], None] | None
) -> Iterator[Caption]:
    for index, result in enumerate(results):
        if isinstance(result, Caption):
            yield replace(result, index=index)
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
    precision: Precision = "auto",
    fast: bool = False,
    device: Device = "auto",
    endpoint: str | None = None,
    prompt: str | None = None,
) -> Caption:
    """Caption one picture. The model stays open for the next call."""
    speed, asking = Speed(precision, fast, device), Asking(prompt, endpoint)
    return _reopen(_locations_of(model), speed, asking).caption(image, beam=beam, search=search)


def _locations_of(model: Models) -> _Locations:
    return tuple(map(_location_of, each_of(model)))


def _location_of(model: str | os.PathLike[str]) -> str | Path:
    """What another process, in another folder, would find it by."""
    if is_large(model):
        kind, _, name = str(model).partition(":")
        is_a_folder = kind == "vlm" and os.path.isdir(name)
        return f"vlm:{os.path.realpath(name)}" if is_a_folder else str(model)
    is_a_name = model == DEFAULT_MODEL or is_on_the_hub(model)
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
