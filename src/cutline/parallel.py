"""Threads that work through a stream in order, a bounded distance ahead of its reader."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class Workers:
    """Pillow, NumPy and ONNX Runtime release the interpreter's lock, so threads fill the cores."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="cutline")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def map(self, work: Callable[[_Item], _Result], items: Iterable[_Item]) -> Iterator[_Result]:
        """`items` is read by the calling thread alone, so it may be another `map`."""
        return self.map_batches(lambda batch: [work(batch[0])], items, 1)

    def map_batches(
        self, work: Callable[[list[_Item]], Iterable[_Result]], items: Iterable[_Item], size: int
    ) -> Iterator[_Result]:
        """A finished batch's results come out without waiting for the next batch to fill."""
        pending: deque[Future[Iterable[_Result]]] = deque()
        batch: list[_Item] = []
        for item in items:
            batch.append(item)
            if len(batch) == size:
                pending.append(self._pool.submit(work, batch))
                batch = []
            while pending and (len(pending) > 2 * self.count or pending[0].done()):
                yield from pending.popleft().result()
        if batch:
            pending.append(self._pool.submit(work, batch))
        while pending:
            yield from pending.popleft().result()
