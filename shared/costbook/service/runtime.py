"""What every service has: a FastStream app, a cache of the settings, and background tasks."""

import asyncio
import contextlib
import gc
import logging
from collections.abc import Awaitable, Callable, Coroutine
from datetime import UTC, datetime
from typing import Any

from faststream import FastStream
from faststream.nats import NatsMessage

from costbook.core.errors import UnavailableError
from costbook.service.broker import Broker
from costbook.service.environment import read_environment
from costbook.store.config import ConfigCache, ledger_id
from costbook.store.database import Session
from costbook.wire import subjects
from costbook.wire.codec import encode
from costbook.wire.messages import Hello
from costbook.wire.tasks import cancel_all

log = logging.getLogger("costbook")

RETRY_SECONDS = 0.2
_STOP_SECONDS = 10


class Service:
    def __init__(self, name: str) -> None:
        self.name, self.environment, self.cache = name, read_environment(), ConfigCache()
        self.broker = Broker(self.environment.service_nats_url, f"costbook {name}")
        self.connection = self.broker.reconnecting
        self.app = FastStream(self.broker, logger=None, on_shutdown=[self._finish_work])
        self.broker.subscriber(subjects.HELLO, "services", no_reply=True)(self._hello)
        self.http: Callable[..., Awaitable[None]] | None = (
            None  # an ASGI app, in place of the probes
        )
        self.own_problems: Callable[[], list[str]] = list
        self.stop_intake: list[Callable[[], Awaitable[None]]] = []  # run in order, at a stop
        self.stopping = False
        self._ledger_id = ""
        self._probe_session, self._probing = Session(timeout_seconds=2), asyncio.Lock()
        self._loops: list[asyncio.Task[None]] = []
        self._jobs: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        """Until SIGTERM or SIGINT."""
        self.app.on_startup(self._start)  # the last hook, as it waits for the database
        await self.app.run()

    async def problems(self) -> list[str]:
        """Empty when ready."""
        found = ["stopping"] if self.stopping else self.own_problems()
        if not self.connection.ready.is_set():
            found.append(f"NATS: {self.connection.problem}")
        try:
            async with self._probing:
                await self._probe_session.run(ledger_id)
        except UnavailableError as error:
            found.append(str(error))
        return found

    def spawn(self, job: Coroutine[Any, Any, None]) -> None:
        """A stop waits for it."""
        task = asyncio.create_task(job)
        self._jobs.add(task)
        task.add_done_callback(self._jobs.discard)

    def every(self, seconds: float, step: Callable[[], Awaitable[object]]) -> None:
        """Repeat `step` for as long as the service runs, whatever it raises."""

        async def loop() -> None:
            while True:
                await _until_done(step, Exception, seconds)
                if seconds:
                    await asyncio.sleep(seconds)

        self._loops.append(asyncio.create_task(loop()))

    async def _start(self) -> None:
        await _until_done(self._open_database, UnavailableError, 0, "; trying again")
        self.cache.config.prices.preload()  # now, rather than under a lock
        tune_collector()
        log.info("started")

    async def _open_database(self) -> None:
        async with self._probing:
            await self._probe_session.run(self.cache.refresh)
            self._ledger_id = await self._probe_session.run(ledger_id)

    async def _finish_work(self) -> None:
        self.stopping = True
        with contextlib.suppress(Exception):
            async with asyncio.timeout(_STOP_SECONDS):
                for stop in self.stop_intake:
                    await stop()
                while self._jobs:
                    await asyncio.wait(self._jobs)
                if nats := self.connection.nats:
                    await nats.flush()
        await cancel_all((*self._loops, *self._jobs))

    async def _hello(self, message: NatsMessage) -> None:
        # A worker chooses the reply's subject, and must not make a service publish elsewhere.
        if message.reply_to.startswith(subjects.REPLY_PREFIX):
            hello = Hello(self._ledger_id, datetime.now(UTC))
            await self.broker.publish(encode(hello), message.reply_to)


def tune_collector() -> None:
    """Once a service has started. Its work makes many short-lived objects, and few cycles."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)


def log_failure(error: Exception, suffix: str = "") -> None:
    if isinstance(error, UnavailableError):
        log.warning("%s%s", error, suffix)
    else:
        log.error("unexpected failure", exc_info=error)


async def _until_done(
    step: Callable[[], Awaitable[object]],
    retried: type[Exception],
    pause_seconds: float,
    suffix: str = "",
) -> None:
    """A failure that repeats is logged once."""
    reported = ""
    while True:
        try:
            await step()
            return
        except retried as error:
            if str(error) != reported:
                reported = str(error)
                log_failure(error, suffix)
            await asyncio.sleep(RETRY_SECONDS + pause_seconds)
