"""The standard streams, any of which may be closed or full; progress; and the exit statuses."""

import errno
import io
import os
import sys
import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any, TextIO

import typer

from cutline.errors import DeviceWarning, printable
from cutline.events import Listener, Notice, Progress

if TYPE_CHECKING:
    from rich.progress import Progress as Bars

SOME_FAILED, NOTHING_DONE = 1, 2

_SECONDS_BETWEEN_LOG_LINES = 30


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def warn(text: str) -> None:
    say(f"warning: {text}")


@contextmanager
def showing_warnings() -> Iterator[None]:
    """The library's own as one line, without Python's file name and source."""
    usual = warnings.showwarning

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        if isinstance(message, DeviceWarning):
            warn(str(message))
        else:
            usual(message, *where, **more)

    warnings.showwarning = show
    try:
        yield
    finally:
        warnings.showwarning = usual


def complain(text: str) -> None:
    say(f"error: {text}")


def exit_if_any(failures: Sequence[str], what: str) -> None:
    if failures:
        complain(f"{len(failures):,} missing or broken pictures were left out of {what}")
        raise typer.Exit(SOME_FAILED)


@contextmanager
def showing_progress(bar: bool = True) -> Iterator[Listener]:
    """A bar on a terminal. Elsewhere, as in a job's log, a line now and then."""
    display = _Display(use_bar=bar and sys.stderr.isatty(), use_log=not sys.stderr.isatty())
    try:
        yield display
    finally:
        display.close()


class _Display:
    def __init__(self, use_bar: bool, use_log: bool) -> None:
        self._use_bar, self._use_log = use_bar, use_log
        self._bars: Bars | None = None
        self._stage = ""
        self._began = (0.0, 0)
        self._shown_at = time.monotonic()

    def __call__(self, event: Progress | Notice) -> None:
        if isinstance(event, Notice):
            (warn if event.warning else say)(event.text)
            return
        now = time.monotonic()
        if event.stage != self._stage:
            self._stage, self._began = event.stage, (now, event.done)
        if event.done >= event.total > 0:
            self.close()
        elif self._use_bar and now - self._shown_at > 0.1 and event.done > self._began[1]:
            # Not before the first unit is done: a first use shows the hub's own bar until then.
            self._draw(event, self._status(event, now))
            self._shown_at = now
        elif (
            self._use_log and now - max(self._shown_at, self._began[0]) > _SECONDS_BETWEEN_LOG_LINES
        ):
            share = f"{event.done / event.total:.0%}" if event.total else f"{event.done:,}"
            say(f"{event.stage} {share}: {self._status(event, now)}")
            self._shown_at = now

    def close(self) -> None:
        if self._bars is not None:
            self._bars.stop()
            self._bars = None

    def _status(self, event: Progress, now: float) -> str:
        parts = [event.detail] if event.detail else []
        if (rate := (event.done - self._began[1]) / max(now - self._began[0], 1e-6)) > 0:
            parts.append(f"{rate:,.{0 if rate >= 20 else 1}f} {event.unit}/s")
            if event.total:
                minutes, seconds = divmod(round((event.total - event.done) / rate), 60)
                parts.append(f"{minutes}:{seconds:02} left")
        return ", ".join(parts)

    def _draw(self, event: Progress, status: str) -> None:
        if self._bars is None:
            from rich.console import Console
            from rich.progress import BarColumn, TextColumn
            from rich.progress import Progress as Bars

            self._bars = Bars(
                TextColumn("{task.description}", markup=False),
                BarColumn(bar_width=None),
                TextColumn("{task.fields[status]}", markup=False),
                console=Console(stderr=True),
                transient=True,
                redirect_stdout=False,
                auto_refresh=False,
            )
            self._bars.add_task("", status="")
            self._bars.start()
        self._bars.update(
            self._bars.task_ids[0], description=printable(event.stage), completed=event.done,
            total=event.total or None, status=status, refresh=True,
        )  # fmt: skip


class _Results(io.FileIO):
    def write(self, content: Any) -> int:
        try:
            return super().write(content)
        except OSError as error:
            # What is still buffered goes nowhere, or Python would fail again on its way out.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self.fileno())
            is_closed_pipe = sys.platform == "win32" and error.errno == errno.EINVAL
            number = errno.EPIPE if is_closed_pipe else error.errno
            raise OSError(number, error.strerror, "standard output") from None


class _Remarks(io.FileIO):
    def write(self, content: Any) -> int:
        with suppress(OSError):  # Nobody's reading them is no reason to stop the work.
            return super().write(content)
        return len(content)


def guard_streams() -> None:
    sys.stdin = sys.stdin or open(os.devnull, encoding="utf-8")  # noqa: SIM115
    sys.stdout, sys.stderr = _guarded(sys.stdout, _Results), _guarded(sys.stderr, _Remarks)


def _guarded(stream: Any, kind: type[io.FileIO]) -> TextIO:
    if stream is not None and stream.isatty():  # Windows' console is no plain file.
        return stream  # type: ignore[no-any-return]
    # Writing to a stream that was closed from the start must still fail.
    number = os.open(os.devnull, os.O_RDONLY) if stream is None else stream.fileno()
    buffer = io.BufferedWriter(kind(number, "w", closefd=False))
    by_line = kind is _Remarks or getattr(stream, "write_through", False)
    return io.TextIOWrapper(buffer, "utf-8", "backslashreplace", line_buffering=by_line)
