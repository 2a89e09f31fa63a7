"""A batch is whatever arrived while the last one ran."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

from prometheus_client import Histogram

from costbook.core.errors import UnavailableError

Item = TypeVar("Item")
Result = TypeVar("Result")

_BATCH_SIZE = Histogram(
    "costbook_batch_size",
    "Events or requests in one transaction.",
    ["lane"],
    buckets=(1, 4, 16, 64, 256, 1024, 4096),
)


class _Job(NamedTuple, Generic[Item, Result]):
    items: Sequence[Item]
    deadline: float
    done: asyncio.Future[tuple[Result, int]]


class Batcher(Generic[Item, Result]):
    def __init__(
        self,
        lane: str,
        work: Callable[[list[Item]], Awaitable[Result]],
        *,
        batch_size: int,
        most_waiting: int,
    ) -> None:
        self._lane, self._work = lane, work
        self._batch_size, self._most_waiting = batch_size, most_waiting
        self._sizes = _BATCH_SIZE.labels(lane)
        self._jobs: deque[_Job[Item, Result]] = deque()
        self._waiting = 0
        self._worker: asyncio.Task[None] | None = None

    def submit(
        self, items: Sequence[Item], deadline: float = float("inf")
    ) -> asyncio.Future[tuple[Result, int]]:
        """The result of the batch that these items ran in, and where in it they began."""
        done: asyncio.Future[tuple[Result, int]] = asyncio.get_running_loop().create_future()
        if self._waiting >= self._most_waiting:
            done.set_exception(UnavailableError(f"overloaded: {self._waiting:,} {self._lane} wait"))
            return done
        self._jobs.append(_Job(items, deadline, done))
        self._waiting += len(items)
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._drain())
        return done

    async def _drain(self) -> None:
        while self._jobs:
            batch: list[Item] = []
            starts = []
            now = time.time()
            while self._jobs and len(batch) < self._batch_size:
                items, deadline, done = self._jobs.popleft()
                self._waiting -= len(items)
                if done.cancelled():
                    continue
                if deadline < now:
                    done.set_exception(UnavailableError("the request's deadline has passed"))
                else:
                    starts.append((done, len(batch)))
                    batch += items
            if not starts:
                continue
            self._sizes.observe(len(batch))
            try:
                result = await self._work(batch)
            except Exception as error:
                for done, _ in starts:
                    if not done.cancelled():
                        done.set_exception(error)
            else:
                for done, start in starts:
                    if not done.cancelled():
                        done.set_result((result, start))
            await asyncio.sleep(0)  # let the answers go out before the next batch is prepared
