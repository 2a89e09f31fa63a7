"""Each test here runs twice: against the stand-in, and against Postgres."""

import asyncio
from types import SimpleNamespace

import pytest

from costbook.core.pricing.file import read_prices
from costbook.sdk import Client
from costbook.sdk.testing import StandIn
from costbook.sdk.testing.memory_ledger import MemoryLedger
from costbook.store import database
from costbook.store.admission import approvals, stops
from costbook.store.pricing.changes import PriceEditor
from tests.support.postgres_ledger import postgres_ledger


class Operator:
    """What `StandIn` offers a test, done to real services."""

    def __init__(self, stack):
        self._stack, self.budgets = stack, stack.budgets

    @property
    def events(self):
        columns = "id", "tenant", "cost_usd", "cost_source"
        rows = self._stack.sql(f"select {', '.join(columns)} from costbook.entries order by seq")
        return [SimpleNamespace(**dict(zip(columns, row, strict=True))) for row in rows]

    @property
    def approvals(self):
        pending = self._do(approvals.list_approvals, status="pending")
        return [each.approval for each in reversed(pending)]

    def prices(self, text):
        self._do(lambda db: PriceEditor(db, "ada").apply(read_prices(text.encode())))

    def stop(self, *, tenant="default", **named):
        ((scope, key),) = (named or {"tenant": tenant}).items()
        self._do(stops.stop, scope, key, tenant=tenant, actor="ada")

    def approve(self, approval, amount=None):
        self._do(approvals.decide, approval.id, accept=True, amount=amount, actor="ada")

    def reject(self, approval):
        self._do(approvals.decide, approval.id, accept=False, actor="ada")

    def _do(self, function, *arguments, **options):
        async def connected():
            async with database.connect(self._stack.database_url) as db:
                return await function(db, *arguments, **options)

        return asyncio.run(connected())


@pytest.fixture(params=["stand-in", "postgres"])
def ledger(request):
    if request.param == "postgres":
        yield Operator(request.getfixturevalue("stack"))
    else:
        with StandIn() as stand_in:
            yield stand_in


@pytest.fixture
def book(ledger):
    with Client(wait_seconds=0) as client:
        yield client


@pytest.fixture(params=["stand-in", "postgres"])
def timed_ledger(request):
    """Below the SDK, where time is an argument: a running service has only the real clock."""
    if request.param == "postgres":
        with postgres_ledger(request.getfixturevalue("database_url")) as real:
            yield real
            real.verify()
    else:
        yield MemoryLedger()
