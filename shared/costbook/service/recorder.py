"""Events from many callers, committed in shared transactions."""

import contextlib
import logging
import time
from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from functools import partial

import psycopg
from prometheus_client import Counter

from costbook.core.errors import UnavailableError
from costbook.core.ledger.events import Event, Rejected
from costbook.core.ledger.receipts import Receipts
from costbook.service.batcher import Batcher
from costbook.service.runtime import Service
from costbook.store.database import Session
from costbook.store.ledger import log as ledger_log
from costbook.store.ledger.log import Recorded
from costbook.wire import subjects
from costbook.wire.codec import encode, explain

log = logging.getLogger("costbook")

_EVENTS = Counter("costbook_events", "Events by the status of their receipt.", ["status"])
_UNPRICED = Counter("costbook_unpriced_events", "Events recorded with no cost.")
_FAULTS_OF_DATA = ("22", "23", "54")


class Recorder:
    def __init__(self, service: Service, stalled_seconds: float) -> None:
        self._service, self._stalled_seconds = service, stalled_seconds
        self._progressed_at = 0.0
        self.uncommitted = 0
        # Two, so that Python prepares one batch while Postgres writes another.
        workers = (partial(self._commit, Session(None, 15, doubt_seconds=3)) for _ in range(2))
        self._batcher = Batcher("events", *workers, batch_size=1000, most_waiting=50_000)
        for status in ("recorded", "duplicate", "conflict", "quarantined"):
            _EVENTS.labels(status)

    async def record(self, items: Sequence[Event | Rejected], *, brief: bool = False) -> Receipts:
        """Returns after the commit. Raises UnavailableError, after which it is safe to repeat."""
        recorded, start = await self._batcher.submit(items)
        self._progressed_at = time.monotonic()
        return recorded.receipts(start, start + len(items), brief=brief)

    @contextlib.contextmanager
    def owing(self, items: Sequence[Event | Rejected]) -> Iterator[None]:
        """Counts these as uncommitted during the block, so that `problems` can see a stall."""
        if not self.uncommitted:
            self._progressed_at = time.monotonic()
        count = len(items) or 1
        self.uncommitted += count
        try:
            yield
        finally:
            self.uncommitted -= count

    def problems(self) -> list[str]:
        seconds = self._stalled_seconds
        stalled = self.uncommitted and time.monotonic() - self._progressed_at > seconds
        return [f"no event has been committed for {seconds} s"] if stalled else []

    async def _commit(self, session: Session, items: list[Event | Rejected]) -> Recorded:
        try:
            recorded = await self._attempt(session, items)
        except Exception as error:
            _raise_unless_data_is_at_fault(error)
            log.error("a batch failed; trying its events one by one", exc_info=error)
            recorded = ledger_log.joined([await self._alone(session, item) for item in items])
        publish = self._service.connection.publish
        if recorded.sheet.notices:
            await publish(subjects.WAKE, b"")
        if items:
            await publish(subjects.RECORDED, b"")
        for status, count in Tally(receipt.status for receipt in recorded.each).items():
            _EVENTS.labels(status).inc(count)
        _UNPRICED.inc(sum(receipt.cost_source == "unpriced" for receipt in recorded.each))
        return recorded

    async def _attempt(self, session: Session, items: list[Event | Rejected]) -> Recorded:
        return await session.run(lambda db: ledger_log.record(db, self._service.cache, items))

    async def _alone(self, session: Session, item: Event | Rejected) -> Recorded:
        """Quarantines an event that passed validation and still cannot be stored."""
        try:
            return await self._attempt(session, [item])
        except Exception as error:
            _raise_unless_data_is_at_fault(error)
            rejected = Rejected(f"could not be stored: {explain(error)}", encode(item))
        return await self._attempt(session, [rejected])


def _raise_unless_data_is_at_fault(error: Exception) -> None:
    if isinstance(error, UnavailableError):
        raise error
    if isinstance(error, psycopg.Error) and not (error.sqlstate or "").startswith(_FAULTS_OF_DATA):
        raise UnavailableError(f"Postgres refused the batch: {explain(error)}") from error
