"""The process's standard streams, any of which may be closed, full, or a pipe that has ended."""

import errno
import io
import os
import sys
from contextlib import suppress
from typing import Any, TextIO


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
