"""Uvicorn's HTTP, with a time limit that it lacks: for a request's headers to arrive."""

import asyncio

from uvicorn.protocols.http.h11_impl import H11Protocol

from cutline.options import HEADER_SECONDS


class TimedProtocol(H11Protocol):
    """Otherwise, clients that fall silent would hold sockets until the process had none left."""

    _timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._await_headers()

    def on_response_complete(self) -> None:
        self._await_headers()  # First, since a request that is waiting its turn begins next.
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._timer:
            self._timer.cancel()
        super().connection_lost(exc)

    def _await_headers(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = self.loop.call_later(HEADER_SECONDS, self._close_if_still_at, self.cycle)

    def _close_if_still_at(self, answered: object) -> None:
        if self.cycle is answered:
            self.transport.close()
