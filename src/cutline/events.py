"""How the library tells a caller what it is doing, since it never prints."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`done` of `total` units of one stage are finished."""

    stage: str
    done: int
    total: int
    unit: str
    detail: str = ""


@dataclass(frozen=True)
class Notice:
    """One line worth keeping: an epoch's scores, or a warning about the input."""

    text: str
    warning: bool = False


Listener = Callable[[Progress | Notice], None]


def ignore(event: Progress | Notice) -> None:
    """The listener of a caller who gave none."""


class KeepingWarnings:
    """A listener that passes everything on, and keeps the warnings for a report."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self.warnings: list[str] = []

    def __call__(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice) and event.warning:
            self.warnings.append(event.text)
        self._listener(event)
