"""Many requests' pictures through one captioner: each prepared on a core, and searched together.

All of its state belongs to the event loop's thread.
"""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from fastapi import HTTPException

from cutline.errors import ImageError
from cutline.images import load_preview
from cutline.inference.captioner import Captioner
from cutline.inference.engine import Caption, Explains, Source
from cutline.report.pages import address_of
from cutline.search.word_details import Word

# An encoded picture waits for others only while there are some, and for no longer than this.
_PATIENCE_SECONDS = 0.5
_RETRY_SECONDS = 2
_PREVIEW_SIDE = 720

Outcome = tuple[Caption, list[Word] | None] | ImageError


class _Ready(NamedTuple):
    encoded: object
    keywords: int


class Queue:
    """It only counts. A request takes a place before its body is read, so memory is bounded too."""

    def __init__(self, places: int) -> None:
        self.places, self.taken = places, 0

    @contextmanager
    def place(self) -> Iterator[Callable[[int], None]]:
        """Yields a function that widens the place to so many pictures."""
        held = 0

        def hold(pictures: int) -> None:
            nonlocal held
            if self.taken - held + pictures > self.places:
                retry = {"Retry-After": str(_RETRY_SECONDS)}
                raise HTTPException(503, "the queue is full; try again shortly", retry)
            self.taken, held = self.taken - held + pictures, pictures

        hold(1)
        try:
            yield hold
        finally:
            self.taken -= held


class Batcher:
    def __init__(self, captioner: Captioner) -> None:
        self._captioner = captioner
        self._pace = captioner._engine.open()
        # Searches have threads of their own, so that they never wait behind the whole queue.
        self._encoders = ThreadPoolExecutor(self._pace.workers, "cutline-encoder")
        self._searchers = ThreadPoolExecutor(self._pace.workers, "cutline-search")
        self._encoding = 0
        self._ready: list[_Ready] = []
        self._searched: asyncio.Future[list[Caption | ImageError]] | None = None
        self._due = asyncio.Event()

    async def caption(
        self, source: Source, with_words: bool, keywords: int, alone: bool
    ) -> Outcome:
        """A picture that is `alone` in the server gets all the cores."""
        run = asyncio.get_running_loop().run_in_executor
        engine = self._captioner._with_keywords(keywords)._engine
        self._encoding += 1
        try:
            (encoded,) = await run(self._encoders, engine.prepare, [source], alone)
        finally:
            self._encoding -= 1
            if not self._encoding:
                self._due.set()
        if isinstance(encoded, ImageError):
            return encoded
        if with_words and isinstance(engine, Explains):
            return await run(self._searchers, engine.words_of, encoded)
        result = await self._search_with_others(_Ready(encoded, keywords))
        return (result, None) if isinstance(result, Caption) else result

    async def preview(self, picture: bytes) -> str:
        """On an encoder's thread, which bounds how many pictures are open at once."""
        return await asyncio.get_running_loop().run_in_executor(
            self._encoders, lambda: address_of(load_preview(picture, _PREVIEW_SIDE))
        )

    async def _search_with_others(self, picture: _Ready) -> Caption | ImageError:
        if self._searched is None or len(self._ready) == self._pace.captioned_together:
            self._ready, self._due = [], asyncio.Event()
            self._searched = asyncio.ensure_future(self._search(self._ready, self._due))
        place = len(self._ready)
        self._ready.append(picture)
        if len(self._ready) == self._pace.captioned_together or not self._encoding:
            self._due.set()
        return (await asyncio.shield(self._searched))[place]

    async def _search(self, batch: list[_Ready], due: asyncio.Event) -> list[Caption | ImageError]:
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_PATIENCE_SECONDS, due.set)
        await due.wait()
        timer.cancel()
        if batch is self._ready:
            self._searched = None
        return await loop.run_in_executor(self._searchers, self._caption, batch)

    def _caption(self, batch: list[_Ready]) -> list[Caption | ImageError]:
        """Those that ask for as many keywords are searched together."""
        found = {}
        for count in {it.keywords for it in batch}:
            engine = self._captioner._with_keywords(count)._engine
            found[count] = iter(
                engine.caption([it.encoded for it in batch if it.keywords == count])
            )
        return [next(found[it.keywords]) for it in batch]
