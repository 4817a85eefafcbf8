"""A model's confidence and runners-up, worked out behind the person who is reviewing."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cutline.errors import CutlineError, ImageError, explained
from cutline.events import Listener, Notice
from cutline.inference.captioner import Captioner
from cutline.inference.engine import Caption, Source
from cutline.review.items import Item
from cutline.review.session import Session
from cutline.review.stores import said, stamp_of
from cutline.writers.verdicts import Suggestion

_AT_A_TIME = 4
_SECONDS_TO_STOP = 5


class Suggester:
    """First for the pictures in view; then for all whose place in the order it could change."""

    def __init__(self, session: Session, captioner: Captioner, listener: Listener) -> None:
        self._session, self._captioner, self._listener = session, captioner, listener
        self._model = captioner._engine.mark()
        self._in_view: Sequence[Item] = ()
        self._rest = deque(() if captioner._engine.about.is_costly else session.data.items)
        self._unreadable: set[str] = set()
        self._wake, self._stopped = threading.Event(), False

    def look_at(self, items: Sequence[Item]) -> None:
        self._in_view = items
        self._wake.set()

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._stopped = True
            self._wake.set()
            thread.join(_SECONDS_TO_STOP)  # It may be in the middle of a download.

    def _run(self) -> None:
        self._wake.wait()  # For a page, which should have the machine to itself while it opens.
        try:
            while not self._stopped:
                self._wake.clear()
                if items := self._next():
                    self._suggest(items)
                elif not self._stopped:
                    self._wake.wait()
        except (CutlineError, OSError, MemoryError) as error:
            cause = str(error) if isinstance(error, CutlineError) else explained(error)
            self._session.notes.append(note := f"The model makes no suggestions: {cause}")
            self._listener(Notice(note, warning=True))

    def _next(self) -> list[Item]:
        if in_view := list(filter(self._lacks_one, self._in_view)):
            return in_view
        items: list[Item] = []
        while self._rest and len(items) < _AT_A_TIME:
            item = self._rest.popleft()
            # Several captions are people's, and a file's own confidence needs no second one.
            could_move = len(said(item.held.captions)) == 1 and item.held.confidence is None
            if could_move and not self._session.state_of(item) and self._lacks_one(item):
                items.append(item)
        return items

    def _lacks_one(self, item: Item) -> bool:
        if item.id in self._unreadable:
            return False
        known = self._session.suggestion_for(item)
        return known is None or (known.model, known.stamp) != (self._model, _stamp(item))

    def _suggest(self, items: list[Item]) -> None:
        stamps, found = [_stamp(item) for item in items], []
        results = self._captioner._results(map(self._source, items))
        for item, stamp, caption in zip(items, stamps, results, strict=True):
            if not isinstance(caption, Caption):
                self._unreadable.add(item.id)  # The page says why, in place of the picture.
                continue
            texts = tuple(it.text for it in (caption, *caption.alternatives))
            confidence = None if caption.confidence is None else round(caption.confidence, 3)
            found.append((item, Suggestion(item.noted_as, self._model, stamp, texts, confidence)))
        if not self._stopped:
            self._session.suggest(found)

    def _source(self, item: Item) -> Source:
        try:
            return Source(self._session.data.content_of(item), item.name)
        except ImageError as error:
            return Source(error, item.name)


def _stamp(item: Item) -> str:
    return stamp_of(item.place or item.store.file)
