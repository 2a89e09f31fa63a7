"""All that decides money or admission follows from the log: verified, and rebuilt from nothing."""

import contextlib
import random
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import psycopg
import pytest

from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.store.admission import approvals, granted, grants, stops
from costbook.store.config import ConfigCache
from costbook.store.finance import proof
from costbook.store.ledger import corrections, verification
from costbook.store.reports import rollups, status
from tests.support.books import PROJECTIONS

BUDGETS = """
uncapped = ["app"]
[budgets.plan]
scope = "tenant"
period = "year"
max_usd = 40
[budgets.seat]
scope = "user"
period = "year"
max_usd = 4
action = "pause"
self_approve_usd = 3
[budgets.job]
scope = "execution"
max_usd = 6
action = "pause"
self_approve_usd = 2
[budgets.tool]
scope = "caller"
max_calls = 3
"""
TENANTS, USERS, RUNS = ("acme", "globex"), ("ada", "bo", "cy"), ("r1", "r2", "r3", "r4", "r5")
RECORDS = {
    "setting_changes": "actor",
    "grants": "actor",
    "approval_requests": "at",
    "approval_decisions": "actor",
    "executions": "app",
    "run_limits": "at",
}


class History:
    """Makes changes of every kind, in a seeded order."""

    def __init__(self, desk, seed):
        self.desk, self.db, self.rng, self.events = desk, desk.db, random.Random(seed), []
        self.pick = self.rng.choice

    async def make(self, steps):
        self.desk.budgets(BUDGETS)
        often = [self.spend, self.admit, self.start, self.decide, self.grant]
        rarely = [self.reverse, self.stop, self.edit, self.reshape, self.correct]
        for _ in range(steps):
            with contextlib.suppress(InvalidInputError, NotFoundError):
                await self.pick(often * 3 + rarely)()
        await rollups.catch_up(self.db)

    def call(self):
        run = self.pick(RUNS)
        child = {"execution": f"{run}.child", "ancestors": (run,)}
        who = {"tenant": self.pick(TENANTS), "user": self.pick(USERS), "thread": f"of-{run}"}
        return who | self.pick([{}, {"execution": run, "caller": "search"}, child])

    async def spend(self):
        call = self.call()
        self.events.append(((await self.desk.spend(self.pick("123"), **call)).id, call["tenant"]))

    async def admit(self):
        await self.desk.admit(self.pick(["0.1", "5", "9"]), **self.call())

    async def start(self):
        await self.desk.start(
            self.pick(RUNS), self.pick([None, 5, 3, 2]), tenant=self.pick(TENANTS)
        )

    async def decide(self):
        for each in await approvals.list_approvals(self.db, status="pending", limit=1):
            await approvals.decide(
                self.db,
                each.approval.id,
                accept=self.rng.random() < 0.7,
                actor="ada",
                amount=self.pick([None, 1]),
                end_user_of=self.pick([None, each.approval.tenant]),
            )

    async def grant(self):
        budget, key, amounts, more = self.pick(
            [
                ("plan", self.pick(TENANTS), {"usd": 2}, {}),
                ("plan", "initech", {"usd": 2}, {"on": datetime.now(UTC).date() + timedelta(400)}),
                ("seat", self.pick(USERS), {"usd": "0.5"}, {}),
                ("job", self.pick(RUNS), {"usd": 1}, {}),
                ("tool", "search", {"calls": 2}, {"execution": self.pick(RUNS)}),
            ]
        )
        await grants.grant(self.db, budget, key, amounts, actor="ada", tenant="acme", **more)

    async def reverse(self):
        await granted.reverse(self.db, self.rng.randint(1, 20), actor="bo")

    async def stop(self):
        act = self.pick([stops.stop, stops.undo])
        await act(self.db, "thread", f"of-{self.pick(RUNS[:2])}", actor="ada", tenant="acme")

    async def edit(self):
        limit = {"max_usd": self.rng.randint(3, 8)}
        if self.pick([True, False]):
            await self.desk.editor.set_budget(self.pick(["seat", "job"]), limit, merge=True)
        else:
            await self.desk.editor.set_key("seat", self.pick(USERS), limit)

    async def reshape(self):
        if change := self.pick([{"timezone": "Asia/Tokyo"}, {"period": "quarter"}, None]):
            await self.desk.editor.set_budget("seat", change, merge=True)
        else:
            await self.desk.editor.delete_budget("seat")
            self.desk.budgets(BUDGETS)

    async def correct(self):
        for id, tenant in self.events[-1:]:
            await corrections.adjust(self.db, id, "0.25", tenant=tenant, reason="bill", actor="bo")


async def answers(desk):
    """What workers, operators and finance are told. Asking changes nothing."""
    desk.cache, found = ConfigCache(), []
    for tenant in TENANTS:
        for user, run in zip(USERS * 2, RUNS, strict=False):
            asked = {"user": user, "execution": run, "thread": f"of-{run}", "caller": "search"}
            found.append(await desk.check(tenant=tenant, quiet=True, detail=True, **asked))
    now = await status.status(desk.db, limit=100)
    for budget in now.budgets:
        # Which notices were sent is not in the log, and "blocked" comes from one.
        states = (each.state for counter in budget.counters for each in counter.limits)
        found += sorted(str(state) for state in states if state.spent or state.held)
    found += [now.attention, now.stops, await approvals.list_approvals(desk.db)]
    views = ("budget_actuals where spent_calls + held_usd + granted_usd > 0", "daily_spend")
    return found + [sorted(desk.sql(f"select * from finance.{view}"), key=str) for view in views]


@pytest.mark.parametrize("seed", range(4))
async def test_every_projection_is_rebuilt_from_nothing(desk, seed):
    await History(desk, seed).make(220)
    assert (await proof.verify(desk.db)).differences == 0
    before = await answers(desk)
    for table in PROJECTIONS:
        desk.sql(f"truncate costbook.{table}")
    assert (await proof.verify(desk.db)).differences
    await proof.rebuild(desk.db, "ada")
    assert (await proof.verify(desk.db)).differences == 0
    assert await answers(desk) == before


def without(note):
    return f"counters set notes = (notes::jsonb - '{note}')::text where notes like '%%\"{note}\"%%'"


EDITS = [
    "update costbook.counters set granted_usd = 999999 where budget = 'plan'",
    "update costbook.counters set granted_calls = 0",
    "update costbook.counters set tenant = 'other' where budget = 'plan'",
    "update costbook.counters set period_end = now() where budget = 'plan'",
    "update costbook.counters set notes = 'oops' where budget = ''",
    *(f"update costbook.{without(note)}" for note in ("budget", "run", "others", "approval")),
    *(f"update costbook.{without(note)}" for note in ("rejected", "self_approved_usd")),
    "delete from costbook.counters where budget = ''",
    "update costbook.settings set value = value || '{\"max_usd\": 1}' where kind = 'budget'",
    "update costbook.settings set value = '{\"scope\": 7}' where kind = 'budget'",
    "update costbook.settings set source = 'cli'",
    "delete from costbook.settings where kind = 'key'",
    "insert into costbook.settings values ('stop', '{tenant,acme,acme}', '{}', 'cli', 1)",
    "update costbook.approvals set status = 'pending'",
    "update costbook.approvals set granted = 50",
    "insert into costbook.approvals (id, counter, body) values ('made-up', '', '{}')",
    "update costbook.folded set timezone = 'Asia/Tokyo'",
    "update costbook.threads set calls = 0",
]


async def test_a_hand_edit_fails_verify_and_is_undone(desk):
    await History(desk, 1).make(220)
    assert (await desk.admit(99, tenant="initech", user="di")).code == "limit.budget"
    assert (await desk.admit(9, tenant="initech", user="di")).approval
    before = await answers(desk)
    for edit in EDITS:
        desk.sql(edit)
        assert (await proof.verify(desk.db)).differences, edit
        await proof.rebuild(desk.db, "ada")
        assert (await proof.verify(desk.db)).differences == 0, edit
    assert await answers(desk) == before


@pytest.mark.parametrize(("table", "column"), RECORDS.items())
async def test_a_record_cannot_be_changed(desk, table, column):
    for statement in (
        f"update costbook.{table} set {column} = {column}",
        f"delete from costbook.{table}",
    ):
        with pytest.raises(psycopg.errors.RestrictViolation):
            desk.sql(statement)


async def test_a_grant_and_an_exhausted_run_outlive_their_counters(desk):
    desk.budgets(BUDGETS.replace('"pause"', '"stop"').replace("self_approve", "# "))
    await grants.grant(desk.db, "plan", "acme", {"usd": 50}, actor="ada")
    await desk.start("r1", 2, tenant="acme")
    await desk.spend(2, tenant="acme", execution="r1")
    desk.sql("truncate costbook.counters, costbook.settings")
    failed = desk.stack.cli("verify", check=False)
    assert failed.returncode == 1 and "granted_usd is 0, and the log gives 50" in failed.stdout
    desk.run("rebuild")
    assert (await desk.check(tenant="acme")).remaining_usd == Decimal(88)
    assert (await desk.admit(1, tenant="acme", execution="r1")).code == "limit.budget"


async def test_an_approval_that_is_decided_during_a_rebuild_stays_closed(desk, monkeypatch):
    desk.budgets(BUDGETS)
    id = (await desk.admit(9, tenant="acme", user="ada")).approval.id
    desk.sql("truncate costbook.counters")
    verify = verification.verify

    async def interrupted(db):
        monkeypatch.setattr(verification, "verify", verify)
        found = await verify(db)
        await approvals.decide(db, id, accept=True, amount=1, actor="ada")
        return found

    monkeypatch.setattr(verification, "verify", interrupted)
    await proof.rebuild(desk.db, "ada")
    await desk.verify()
    assert (await desk.admit(9, tenant="acme", user="ada")).approval.id != id
