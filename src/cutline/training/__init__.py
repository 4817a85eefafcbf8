"""Training. This file imports no torch, so that `train` can say how to install it."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cutline.arguments import checked
from cutline.corpus.detection import NoCaptionsError, files_read
from cutline.corpus.reader import read_corpus
from cutline.errors import CutlineError, DataError, ModelError, explained, require_training_extra
from cutline.events import Listener, ignore
from cutline.machine import is_leader
from cutline.model.folder import ModelFolder
from cutline.options import Asking, ReadOptions, Speed
from cutline.recipe import load_recipe
from cutline.report.pages import checked_page


@dataclass(frozen=True)
class TrainResult:
    """A finished run. It is also a path, so `Captioner.load` takes it."""

    model: Path
    best_epoch: int
    scores: dict[str, float]
    """The kept epoch's validation scores."""
    failures: tuple[str, ...]
    """Why each missing or broken training or validation picture was left out."""

    def __fspath__(self) -> str:
        return str(self.model)


@checked
def train(
    data: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    recipe: str | os.PathLike[str] | None = None,
    settings: Mapping[str, object] | None = None,
    from_model: str | os.PathLike[str] | None = None,
    teacher: str | os.PathLike[str] | None = None,
    endpoint: str | None = None,
    prompt: str | None = None,
    resume: bool = False,
    device: str = "auto",
    report: str | os.PathLike[str] | None = None,
    reading: ReadOptions | None = None,
    on_event: Listener | None = None,
) -> TrainResult:
    """Train a model on one or more corpora, and leave it in the folder `out`.

    `recipe` is a name or a TOML file: `default` if not given, or a resumed run's own. `settings`
    change it, by dotted key: `{"train.epochs": 5}`. `from_model` is a trained model to start from.
    A `teacher` captions the pictures that have no caption; `endpoint` and `prompt` are for it.
    """
    name, settings = None if recipe is None else os.fspath(recipe), settings or {}
    origin = None if from_model is None else ModelFolder.open(from_model)
    if origin is not None:
        origin.check_has_weights("--from")
    elif not resume:
        load_recipe(name or "default").updated(settings)  # Refused at once, not after the imports.
    require_training_extra("training")
    sources = [data] if isinstance(data, str | os.PathLike) else data
    page = checked_page(report, needs_plots=True, inputs=files_read(sources, reading))
    if not sources:
        raise DataError("there is nothing to train on: give a folder or a caption file")
    listener = on_event if on_event and is_leader() else ignore
    asking, captioner = Asking(prompt, endpoint), None
    if teacher is not None:
        from cutline.inference.captioner import open_captioner

        is_on_the_cpu = device == "cpu" and not str(teacher).startswith("api:")
        speed = Speed(device="cpu" if is_on_the_cpu else "auto")
        captioner = open_captioner(teacher, speed, asking=asking)
    elif asking != Asking():
        raise CutlineError("--endpoint and --prompt go with --teacher")
    corpora = []
    for source in sources:
        with suppress(NoCaptionsError) if captioner else nullcontext():
            corpora.append(read_corpus(source, reading, among_others=len(sources) > 1))

    from cutline.training.request import Request, check_beforehand
    from cutline.training.run import run_training

    try:
        request = Request(corpora, Path(out), name, settings, origin, resume, device, page)
        if captioner:
            from cutline.training.teacher import Teaching

            check_beforehand(request)
            paths, reading = list(map(Path, sources)), reading or ReadOptions()
            teaching = Teaching(paths, captioner, reading, Path(out), listener)
            request = replace(request, corpora=teaching.completed(corpora))
        run, lost = run_training(request, listener)
    except OSError as error:
        raise ModelError(explained(error, out)) from error
    scores = run.epochs[run.best_epoch - 1].scores
    return TrainResult(Path(out), run.best_epoch, scores, tuple(map(str, lost)))
