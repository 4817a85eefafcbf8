"""One review: its pictures as they stand, a person's changes to them, and undo."""

import os
import re
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from cutline.corpus.examples import length_fault
from cutline.errors import CONTROL, CutlineError, DataError, explained
from cutline.review.caption_files import RowStore
from cutline.review.items import Data, Item
from cutline.review.stores import Held, Store, one_line, said
from cutline.text.words import as_sentence
from cutline.writers.verdicts import Note, Receipt, ReviewFile, State, Suggestion, Verdict

_STEPS_OF_UNDO = 1000
_ANYTHING = re.compile(r".*", re.DOTALL)


class Change(NamedTuple):
    id: str
    was: Sequence[str]
    """The captions that the person saw."""
    captions: Sequence[str]
    state: State | None


class Outcome(NamedTuple):
    pictures: list[dict[str, Any]]
    failures: dict[str, str]
    """Why a picture wasn't changed, by its id."""


@dataclass
class _Step:
    """Enough to take one change back."""

    item: Item
    captions_before: Sequence[str]
    captions_after: Sequence[str]
    snapshot_before: object
    snapshot_after: object
    verdict_before: Verdict | None


class Session:
    """Threads share one."""

    def __init__(self, data: Data, review_file: ReviewFile) -> None:
        self.data, self.items = data, {item.id: item for item in data.items}
        self.notes = list(data.notes)
        self._review_file = review_file
        self._names = {
            store: store.file if isinstance(store.file, str) else review_file.name_of(store.file)
            for store in data.stores
        }
        for store, name in self._names.items():
            if isinstance(store, RowStore) and name in review_file.receipts:
                store.our_hashes.add(review_file.receipts[name])
        for item in data.items:
            item.noted_as = review_file.name_of_real(item.place) if item.place else item.key
        self._lock = threading.RLock()
        self._undo: deque[list[_Step]] = deque(maxlen=_STEPS_OF_UNDO)
        # From the clock, so that a page which outlives the server hears of everything again.
        self._revision = self._first_revision = time.time_ns() // 1000
        self._was_opened, self._rereading = False, threading.Thread()
        self._unreadable: dict[Store, str] = {}
        begun = [text[0] for item in data.items for text in item.held.captions[:1] if text]
        self._in_sentences = sum(map(str.isupper, begun)) >= sum(map(str.islower, begun))

    def opening(self) -> dict[str, Any]:
        """For a page that is loaded. Loading it again also reads every sidecar again, behind it."""
        news = self.news()
        if self._was_opened and not self._rereading.is_alive():
            self._rereading = threading.Thread(target=self._look_at_all, daemon=True)
            self._rereading.start()
        self._was_opened = True
        return news

    def news(self, since: int = 0, near: Iterable[Item] = ()) -> dict[str, Any]:
        """The pictures that changed after a revision. Those `near` are read again first."""
        with self._lock:
            for store in self.data.stores:
                self._reread(store)
            for item in near:
                self.look_again(item)
            is_all = since < self._first_revision
            changed = [it for it in self.data.items if is_all or it.revision > since]
            return {
                "revision": self._revision,
                "notes": [*self.notes, *self._unreadable.values()],
                "pictures": [self._record(item) for item in changed],
            }

    def look_again(self, item: Item) -> None:
        with self._lock:
            if (held := item.store.held(item.key)) != item.held:
                item.held = held
                self._touch(item)

    def change(self, changes: Sequence[Change]) -> Outcome:
        """Captions go into the user's files first, and then their states into the review file."""
        with self._lock:
            known = {it.id: it for it in changes if it.id in self.items}
            steps: list[_Step] = []

            def apply(item: Item) -> Verdict:
                steps.append(self._put(item, known[item.id]))
                return self._verdict_on(steps[-1], known[item.id].state)

            outcome = self._in_each_store([self.items[id] for id in known], apply)
            if steps := [step for step in steps if step.item.id not in outcome.failures]:
                self._undo.append(steps)
            gone = "This picture is no longer under review."
            outcome.failures.update({it.id: gone for it in changes if it.id not in known})
            return outcome

    def undo(self) -> Outcome:
        with self._lock:
            steps = {step.item.id: step for step in (self._undo.pop() if self._undo else ())}
            # The last first, since two pictures may share a sidecar.
            items = [step.item for step in reversed(steps.values())]
            return self._in_each_store(items, lambda item: self._take_back(steps[item.id]))

    def suggestion_for(self, item: Item) -> Suggestion | None:
        return self._review_file.suggestions.get(item.noted_as)

    def suggest(self, suggestions: Sequence[tuple[Item, Suggestion]]) -> None:
        with self._lock:
            for item, _ in suggestions:
                self._touch(item)
            self._review_file.add((it for _, it in suggestions), durably=False)

    def state_of(self, item: Item) -> State | None:
        """A verdict holds for the captions that it was given on. Decorative is of the picture."""
        verdict = self._stored_verdict(item)
        if verdict and (verdict.decorative or verdict.captions == said(item.held.captions)):
            return verdict.state
        return None

    def _look_at_all(self) -> None:
        for item in self.data.items:
            self.look_again(item)
            time.sleep(0)  # Whoever waits for the lock gets a turn.

    def _in_each_store(self, items: list[Item], apply: Callable[[Item], Verdict]) -> Outcome:
        by_store: dict[Store, list[Item]] = {}
        for item in items:
            by_store.setdefault(item.store, []).append(item)
        failures: dict[str, str] = {}
        for store, own in by_store.items():
            self._reread(store, thoroughly=True)
            notes: list[Note] = []
            for item in own:
                try:
                    self.look_again(item)
                    if fault := self._unreadable.get(store) or item.held.fault:
                        raise DataError(fault)
                    notes.append(apply(item))
                except (OSError, CutlineError) as error:
                    failures[item.id] = _reason(error)
            try:
                store.flush()
            except (OSError, CutlineError) as error:
                failures |= dict.fromkeys((item.id for item in own), _reason(error))
                self._reread(store, thoroughly=True)
            else:
                if isinstance(store, RowStore):
                    notes += [Receipt(self._names[store], it) for it in store.our_hashes]
                self._note(notes)
            for item in own:
                self.look_again(item)
                self._touch(item)
        return Outcome([self._record(item) for item in items], failures)

    def _note(self, notes: list[Note]) -> None:
        try:
            self._review_file.add(notes)
        except OSError as error:
            note = f"Captions are saved, but not that they were reviewed: {explained(error)}"
            self.notes += [] if note in self.notes else [note]

    def _put(self, item: Item, change: Change) -> _Step:
        store, now = item.store, item.held.captions
        captions = [
            old if one_line(new) == one_line(old) else _cleaned(new)
            for old, new in zip(change.was, change.captions, strict=False)
        ]
        if said(captions) == said(now):  # As when a change is sent again after a kill.
            captions = list(now)
        elif said(change.was) != said(now) or len(captions) != len(now):
            raise DataError(
                f"Another program changed {os.path.basename(store.saved_in(item.key))}, which now "
                f"says “{' / '.join(said(now))}”. Enter saves your text instead; Esc drops it."
            )
        before = store.snapshot(item.key)
        if captions != list(now) or change.state in ("accepted", "corrected"):
            store.put(item.key, captions)
        after = store.snapshot(item.key)
        return _Step(item, now, captions, before, after, self._stored_verdict(item))

    def _take_back(self, step: _Step) -> Verdict:
        item, store, now = step.item, step.item.store, step.item.held.captions
        if store.snapshot(item.key) == step.snapshot_after:
            if step.snapshot_before != step.snapshot_after:
                store.restore(item.key, step.snapshot_before)
        elif said(now) == said(step.captions_after) and len(now) == len(step.captions_before):
            store.put(item.key, step.captions_before)  # What else has changed there stays.
        else:
            raise DataError(f"Another program has changed the caption of {item.name} since.")
        return step.verdict_before or self._verdict(item, None, ())

    def _reread(self, store: Store, thoroughly: bool = False) -> None:
        try:
            has_changed = store.reread(thoroughly)
        except (OSError, CutlineError) as error:
            self._unreadable[store] = _reason(error)
            return
        self._unreadable.pop(store, None)
        for item in self.data.items if has_changed else ():
            if item.store is store:
                self.look_again(item)

    def _touch(self, item: Item) -> None:
        item.revision = self._revision = self._revision + 1

    def _stored_verdict(self, item: Item) -> Verdict | None:
        by_file = self._review_file.verdicts.get(item.noted_as)
        return by_file.get(self._names[item.store]) if by_file else None

    def _verdict_on(self, step: _Step, asked: State | None) -> Verdict:
        """Marking a picture as decorative, and unmarking it, don't forget whose caption it has."""
        before = step.verdict_before
        earlier: State | None = None
        if said(step.captions_after) != said(step.captions_before):
            earlier = "corrected"
        elif before and before.captions == said(step.captions_after):
            earlier = before.otherwise if before.decorative else before.state
        verdict = self._verdict(step.item, asked or earlier, step.captions_after)
        return verdict._replace(otherwise=earlier) if verdict.decorative else verdict

    def _verdict(self, item: Item, state: State | None, captions: Sequence[str]) -> Verdict:
        now = round(time.time(), 3)
        return Verdict(item.noted_as, self._names[item.store], state, said(captions), now)

    def _record(self, item: Item) -> dict[str, Any]:
        held = item.held
        confidence, others = self._opinion(held, self.suggestion_for(item))
        optional = {
            "state": self.state_of(item),
            "confidence": confidence,
            "others": others,
            "keywords": held.keywords or item.tags,
            "fault": held.fault,
        }
        return {
            "id": item.id,
            "revision": item.revision or self._first_revision,
            "name": item.name,
            "captions": held.captions,
            "saved_in": item.store.saved_in(item.key),
            **{name: value for name, value in optional.items() if value or value == 0},
        }

    def _opinion(self, held: Held, model: Suggestion | None) -> tuple[float | None, list[str]]:
        """A model's confidence says something only of its own captions, so only they get it."""
        confidence, others, caption = held.confidence, list(held.runners_up), held.captions[0]
        if model is not None:
            found = _longest_in(caption, model.suggested)
            if found and confidence is None:
                confidence = model.confidence
            if not others:
                others = [self._worded(text, found) for text in model.suggested]
        taken = {text.casefold() for text in held.captions}
        return confidence, [it for it in dict.fromkeys(others) if it.casefold() not in taken][:9]

    def _worded(self, text: str, found: re.Match[str] | None) -> str:
        """As the caption is: with its trigger word, its capital and its full stop."""
        if found is None:
            return as_sentence(text) if self._in_sentences else text
        if found[0][:1].isupper():
            text = text[:1].title() + text[1:]
        return found.string[: found.start()] + text + found.string[found.end() :]


def _longest_in(caption: str, texts: Sequence[str]) -> re.Match[str] | None:
    """One of the texts, if it is all of the caption but for what stands around it."""
    lower = caption.lower()
    for text in sorted(texts, key=len, reverse=True):
        if text and (at := lower.find(text.lower())) >= 0:
            if not caption[at + len(text) :].lstrip()[:1].isalnum():
                return _ANYTHING.match(caption, at, at + len(text))
    return None


def _cleaned(text: str) -> str:
    """One line that every format can hold."""
    text = one_line(CONTROL.sub(" ", text).encode("utf-8", "ignore").decode("utf-8"))
    if fault := length_fault(text):
        raise DataError(f"That is {fault}.")
    return text


def _reason(error: OSError | CutlineError) -> str:
    return str(error) if isinstance(error, CutlineError) else explained(error)
