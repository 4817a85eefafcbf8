"""The engine of large vision-language models, which are shown a picture and asked in words."""

import hashlib
import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from PIL import Image

from cutline.corpus.examples import length_fault
from cutline.errors import CutlineError, ImageError, ReplyError, require_vlm_extra, shortened
from cutline.files import cache_folder, write_whole
from cutline.images import load_preview
from cutline.inference.engine import About, Caption, Pace, Source
from cutline.options import Asking, SearchOptions, Speed
from cutline.text.large_replies import as_one_line

DEFAULT_PROMPT = "Describe this image in one short sentence, as alt text."

_LONGEST_SIDE = 1024
_REPLY_FORMAT = 1


class NoReply(NamedTuple):
    cause: str


class Question(NamedTuple):
    prompt: str
    opening: str = ""
    """The reply's first words."""


class Halt(threading.Event):
    """Set when a job's threads should ask for nothing more."""

    fault = CutlineError("the job was stopped")

    def check(self, after_seconds: float = 0) -> None:
        if self.wait(after_seconds):
            raise self.fault


class LargeModel(Protocol):
    """A `CutlineError` from it ends the job, and a `NoReply` fails one picture."""

    name: str
    takes_opening: bool

    @property
    def destination(self) -> str:
        """Where it sends pictures, if it does."""

    def identity(self) -> Mapping[str, object]:
        """All that its replies depend on, as JSON, beside the question and the picture."""

    def open(self) -> Pace: ...

    def replies(
        self, pictures: Sequence[Image.Image], question: Question, halt: Halt
    ) -> Sequence[str | NoReply]: ...


class _Shown(NamedTuple):
    picture: Image.Image
    name: str | None
    called: str
    key: str


class _KeptReplies:
    """Each is on disk from when it arrives until its job has ended, so a kill costs none.

    A journal can't do that: it gets rows in order, and some jobs have none. They aren't kept for
    longer, since a server may put another model behind the same name.
    """

    def __init__(self) -> None:
        self._used: set[str] = set()
        self._folder: Path | None = None
        with suppress(OSError):  # A journal still has most of them.
            self._folder = cache_folder("replies")

    def get(self, key: str) -> str | None:
        self._used.add(key)
        with suppress(OSError, ValueError):
            match self._folder and json.loads((self._folder / key).read_bytes()):
                case {"format": number, "text": str(text), "sha256": digest}:
                    if number == _REPLY_FORMAT and digest == _digest([key, text]):
                        return text
        return None

    def put(self, key: str, text: str) -> None:
        if self._folder:
            kept = {"format": _REPLY_FORMAT, "text": text, "sha256": _digest([key, text])}
            with suppress(OSError):
                write_whole(self._folder / key, json.dumps(kept))

    def forget(self) -> None:
        for key in self._used:
            if self._folder:
                with suppress(OSError):
                    (self._folder / key).unlink()


@dataclass(frozen=True)
class LargeEngine:
    model: LargeModel
    question: Question
    _halt: Halt | None = None
    _kept: _KeptReplies | None = None

    @property
    def about(self) -> About:
        language = "en" if self.question.prompt == DEFAULT_PROMPT else ""
        return About(self.model.name, language, destination=self.model.destination, is_costly=True)

    def settled(self, beam: int | None, search: SearchOptions | None) -> Self:
        search = search or SearchOptions()
        for flag, is_given in {
            "--beam": beam is not None,
            "--length-penalty": search.length_penalty is not None,
            "--no-repeat": search.no_repeat is not None,
            "--whole-words": search.whole_words is not None,
            "--n-best": search.n_best > 1,
            "--sample": search.sample,
            "--opening": search.opening and not self.model.takes_opening,
        }.items():
            if is_given:
                raise CutlineError(f"{self.model.name} can't follow {flag}; steer it with --prompt")
        return replace(self, question=self.question._replace(opening=search.opening.strip()))

    def mark(self) -> str:
        return f"{self.model.name} {_digest(self.identity())[:12]}"

    def identity(self) -> dict[str, object]:
        return {**self.model.identity(), **self.question._asdict()}

    def signature(self) -> str:
        return f"model:{self.model.name}|prompt:{_digest(self.question)[:8]}"

    def open(self, alone: bool = False) -> Pace:
        return self.model.open()

    @contextmanager
    def for_one_job(self) -> Iterator[Self]:
        """Its replies outlast a kill, and a fault in one thread stops the others."""
        halt, kept = Halt(), _KeptReplies()
        try:
            yield replace(self, _halt=halt, _kept=kept)
        finally:
            halt.set()
        kept.forget()

    def prepare(self, sources: Sequence[Source], alone: bool = False) -> list[_Shown | ImageError]:
        return list(map(self._shown, sources))

    def caption(self, prepared: Sequence[_Shown | ImageError]) -> list[Caption | ImageError]:
        shown = {it.key: it for it in prepared if isinstance(it, _Shown)}
        said: dict[str, str | NoReply] = {}
        if self._kept:
            said = {key: text for key in shown if (text := self._kept.get(key))}
        if unasked := [it for key, it in shown.items() if key not in said]:
            for it, reply in zip(unasked, self._ask(unasked), strict=True):
                said[it.key] = reply = reply if isinstance(reply, NoReply) else _checked(reply)
                if self._kept and isinstance(reply, str):
                    self._kept.put(it.key, reply)
        return [_result(it, said[it.key]) if isinstance(it, _Shown) else it for it in prepared]

    def _ask(self, shown: Sequence[_Shown]) -> Sequence[str | NoReply]:
        (halt := self._halt or Halt()).check()
        try:
            return self.model.replies([it.picture for it in shown], self.question, halt)
        except CutlineError as error:
            halt.fault = error
            halt.set()
            raise

    def _shown(self, source: Source) -> _Shown | ImageError:
        if isinstance(source.image, ImageError):
            return source.image
        called = source.called or source.name or "the image"
        try:
            picture = load_preview(source.image, _LONGEST_SIDE, called, False, source.most_pixels)
        except ImageError as error:
            return error
        picture.info = {}
        pixels = hashlib.sha256(picture.tobytes()).hexdigest()
        key = _digest([self.identity(), picture.size, pixels])[:32]
        return _Shown(picture, source.name, called, key)


def large_engine(name: str, speed: Speed, asking: Asking) -> LargeEngine:
    kind, _, own_name = name.partition(":")
    if not own_name.strip():
        raise CutlineError(f"{name} needs a model's name after its colon")
    model: LargeModel
    if kind == "api":
        from cutline.inference.endpoint import Endpoint

        model = Endpoint(name, asking.endpoint, speed)
    elif asking.endpoint is not None:
        raise CutlineError(f"{name} runs on this machine; --endpoint goes with api:NAME")
    else:
        require_vlm_extra(name)
        from cutline.networks.vlm import Vlm

        model = Vlm(name, speed)
    return LargeEngine(model, Question(asking.prompt or DEFAULT_PROMPT))


def _checked(reply: str) -> str | NoReply:
    if not (text := as_one_line(reply)):
        return NoReply("the reply is empty")
    return NoReply(f"the reply is {fault}") if (fault := length_fault(text)) else text


def _result(shown: _Shown, said: str | NoReply) -> Caption | ImageError:
    if isinstance(said, NoReply):
        return ReplyError(f"{shortened(shown.called)}: {said.cause}")
    return Caption(said, None, shown.name, confidence=None)


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
