"""The store's own functions, behind the methods of the stand-in's ledger in memory."""

import contextlib
from asyncio import Runner

import msgspec

from costbook.core.admission.answers import Approval, Notice
from costbook.core.admission.counters import Hold
from costbook.store import database
from costbook.store.admission import approvals, batches, holds
from costbook.store.budgets import plans
from costbook.store.config import ConfigCache, changing
from costbook.store.finance import proof
from costbook.store.ledger import corrections, log
from costbook.store.reports import rollups
from tests.support.books import PROJECTIONS

_ACTOR = "simulation"


@contextlib.contextmanager
def postgres_ledger(url):
    with Runner() as runner:
        db = runner.run(database.Database.connect(**database.connection_options(url)))
        try:
            yield PostgresLedger(runner.run, db)
        finally:
            runner.run(db.close())


class PostgresLedger:
    def __init__(self, run, db):
        self._run, self._db = run, db
        # Two, as in separate services, so that one often has settings that are out of date.
        self._traffic, self._operator = ConfigCache(), ConfigCache()
        self.notices = []

    @property
    def config(self):
        return self._run(self._operator.refresh(self._db))

    @property
    def holds(self):
        found = self._decoded(Hold, "select body from costbook.holds")
        return {(hold.tenant, hold.id): hold for hold in found}

    def pending(self, now):
        return self._decoded(
            Approval,
            "select body::text from costbook.approvals"
            " where status = 'pending' and coalesce(expires_at > %s, true)",
            now,
        )

    def configure(self, settings, now):
        self._change(now, lambda change: _put(change, settings))

    def carry_out(self, plan):
        async def planner(*_):
            return plan

        self._run(plans.carry_out(self._db, planner, _ACTOR, "cli", self._operator, now=plan.now))

    def answer(self, requests, now):
        return self._run(batches.answer(self._db, self._traffic, requests, now))[0]

    def record(self, events, now):
        self._take_notices()
        recorded = self._run(log.record(self._db, self._traffic, events, now=now))
        self.notices += self._take_notices()
        return recorded.receipts()

    def append(self, entries, now):
        self._change(now, lambda change: corrections.post(change, entries))

    def lapse(self, now):
        self._run(holds.lapse_overdue(self._db, self._traffic, now))

    def approve(self, choice, now):
        self._run(approvals.decide(self._db, **choice._asdict(), actor=_ACTOR, now=now))

    def verify(self):
        self._run(rollups.catch_up(self._db))
        found = self._run(proof.verify(self._db))
        assert not found.differences, found

    def empty_and_rebuild(self):
        self._run(self._db.execute("truncate " + ", ".join(f"costbook.{t}" for t in PROJECTIONS)))
        self._run(proof.rebuild(self._db, _ACTOR))
        self._traffic, self._operator = ConfigCache(), ConfigCache()

    def _change(self, now, act):
        async def change():
            async with changing(self._db, _ACTOR, self._operator, now=now) as change:
                await act(change)

        self._run(change())

    def _take_notices(self):
        return self._decoded(Notice, "delete from costbook.notices returning body::text")

    def _decoded(self, kind, query, *values):
        async def fetch():
            return await (await self._db.execute(query, values)).fetchall()

        return [msgspec.json.decode(body, type=kind) for (body,) in self._run(fetch())]


async def _put(change, settings):
    change.put(settings, "cli")
