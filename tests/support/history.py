"""A seeded history of every kind of change, and all that the ledger then answers."""

import contextlib
import json
import random
import subprocess
from datetime import UTC, datetime, timedelta

from costbook.cli.local.programs import postgres_folder
from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.store.admission import approvals, granted, grants, stops
from costbook.store.config import ConfigCache
from costbook.store.finance import proof
from costbook.store.ledger import corrections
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


class History:
    """Makes changes of every kind, in a seeded order."""

    def __init__(self, desk, seed, budgets=BUDGETS, users=USERS):
        self.budgets, self.users = budgets, users
        self.desk, self.db, self.rng, self.events = desk, desk.db, random.Random(seed), []
        self.pick = self.rng.choice

    async def make(self, steps):
        self.desk.budgets(self.budgets)
        often = [self.spend, self.admit, self.start, self.decide, self.grant]
        rarely = [self.reverse, self.stop, self.edit, self.reshape, self.correct]
        for _ in range(steps):
            with contextlib.suppress(InvalidInputError, NotFoundError):
                await self.pick(often * 3 + rarely)()
        await rollups.catch_up(self.db)

    def call(self):
        run = self.pick(RUNS)
        child = {"execution": f"{run}.child", "ancestors": (run,)}
        who = {"tenant": self.pick(TENANTS), "user": self.pick(self.users), "thread": f"of-{run}"}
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
                ("seat", self.pick(self.users), {"usd": "0.5"}, {}),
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
            await self.desk.editor.set_key("seat", self.pick(self.users), limit)

    async def reshape(self):
        if change := self.pick([{"timezone": "Asia/Tokyo"}, {"period": "quarter"}, None]):
            await self.desk.editor.set_budget("seat", change, merge=True)
        else:
            await self.desk.editor.delete_budget("seat")
            self.desk.budgets(self.budgets)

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


async def rebuild_from_nothing(desk):
    """It verifies before and after."""
    assert (await proof.verify(desk.db)).differences == 0
    for table in PROJECTIONS:
        desk.sql(f"truncate costbook.{table}")
    assert (await proof.verify(desk.db)).differences
    await proof.rebuild(desk.db, "ada")
    assert (await proof.verify(desk.db)).differences == 0


def in_dump(stack, *names):
    """Those of the names that a pg_dump has: as text, escaped in JSON, or as hex in a bytea."""
    command = [postgres_folder() / "pg_dump", "--data-only", stack.database_url]
    dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    found = {}
    for name in names:
        spellings = {name, json.dumps(name)[1:-1]}
        spellings |= {each.encode().hex() for each in spellings}
        for table in dump.replace("\\\\", "\\").split("\nCOPY ")[1:]:
            if any(each in table for each in spellings):
                found.setdefault(name, set()).add(table.split()[0].removeprefix("costbook."))
    return found
