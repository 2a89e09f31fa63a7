"""Counters as the log, its records and the holds say they should be."""

from collections.abc import Iterable
from copy import copy
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec
from sqlalchemy import BigInteger, Text, cast, func, select

from costbook.core.admission.counters import Amounts, Counter, Hold, Notes
from costbook.core.attributes import TAG_PREFIX, Attributes
from costbook.core.budgets.model import PER_EXECUTION, Budget, Rule
from costbook.core.budgets.routing import (
    CounterKey,
    Router,
    execution_counter_key,
    stored_counter_key,
)
from costbook.core.periods import minute_of
from costbook.store import queries
from costbook.store.admission.records import is_on_present_counter
from costbook.store.database import Database
from costbook.store.ledger.dead_counters import is_past_keeping
from costbook.store.queries import up_to
from costbook.store.tables import approval_decisions as decisions
from costbook.store.tables import approval_requests as requests
from costbook.store.tables import entries, executions, grants, run_limits

_decode_hold = msgspec.json.Decoder(Hold).decode
# Most executions start with the same few rules.
_decode_notes = lru_cache(maxsize=1024)(msgspec.json.Decoder(Notes).decode)

_STARTS = select(
    *executions.c["tenant", "id", "parent", "workflow"],
    cast(executions.c.limits, Text).label("limits"),
).where(up_to(executions.c.started_at))
_TIGHTENINGS = (
    select(run_limits.c.tenant, run_limits.c.execution, cast(run_limits.c.rule, Text).label("rule"))
    .where(up_to(run_limits.c.at))
    .order_by(run_limits.c.seq)
)
_GRANTS = select(grants).where(up_to(grants.c.at), is_on_present_counter(grants))
_PAUSES = (
    select(requests, requests.c.body["state"]["measure"].astext.label("measure"))
    .add_columns(decisions.c.status, decisions.c.standing_limit)
    .outerjoin(decisions, (decisions.c.approval == requests.c.id) & up_to(decisions.c.at))
    .where(up_to(requests.c.at), is_on_present_counter(requests))
    .where(decisions.c.status.is_(None) | decisions.c.standing_limit.is_not(None))
    .order_by(requests.c.at)
)


class Projection:
    """Its methods must run in a transaction."""

    def __init__(
        self,
        budgets: Iterable[Budget],
        *,
        executions: bool = True,
        until: datetime | None = None,
        now: datetime | None = None,
    ) -> None:
        """`executions`: their own counters are wanted. `until` leaves out later records.

        Counters that are past keeping by `now` get only their holds.
        """
        self._budgets = {budget.name: budget for budget in budgets}
        self._router = Router(self._budgets.values())
        self._executions, self._until = executions, until
        self._now, self._through = now or until or datetime.now(UTC), 0
        self.counters: dict[str, Counter] = {}
        self.counter_keys: dict[str, CounterKey] = {}

    def _counter(self, key: CounterKey) -> Counter:
        if key.id not in self.counters:
            self.counters[key.id], self.counter_keys[key.id] = Counter(key.id), key
        return self.counters[key.id]

    def _keys_of(self, call: Attributes, minute: int) -> Iterable[CounterKey]:
        return [key for key in self._router.route(call, minute) if self._executions or not key.own]

    def keeps(self, key: CounterKey) -> bool:
        return not is_past_keeping(key.period, self._now)

    def _counter_named_in(self, record: Any) -> Counter | None:
        is_wanted = record.budget in self._budgets if record.budget else self._executions
        key = stored_counter_key(record.counter, record, self._budgets)
        return self._counter(key) if is_wanted and self.keeps(key) else None

    async def add_entries(self, db: Database, counted_since: datetime | None = None) -> None:
        """Add what the log has gained since the last call."""
        names, budgets = self._router.attributes, self._budgets.values()
        named = {name for budget in budgets for name in (budget.scope, *budget.match)}
        if not self._executions and named.isdisjoint(PER_EXECUTION):
            names = [name for name in names if name not in ("execution", "ancestors")]
        tags = [tag.removeprefix(TAG_PREFIX) for tag in self._router.tags]
        # Every zone's offset is a whole number of quarter hours.
        step = 1 if any(budget.period == "minute" for budget in budgets) else 15
        row = entries.c
        groups = [
            *(row[name] for name in names),
            *(row.tags[tag].astext.label(f"tag{n}") for n, tag in enumerate(tags)),
            func.date_bin(timedelta(minutes=step), row.counted_at, "epoch").label("at"),
        ]
        query = select(
            *groups,
            func.coalesce(func.sum(row.cost_usd), 0).label("usd"),
            cast(func.sum(row.input_tokens + row.output_tokens), BigInteger).label("tokens"),
            func.sum(row.calls).label("calls"),
            func.max(row.seq).label("seq"),
        ).where(row.seq > self._through, up_to(row.recorded_at))
        starts = [budget.since for budget in budgets if budget.since]
        if starts and len(starts) == len(self._budgets) and not self._executions:
            counted_since = min(starts)
        if counted_since:
            query = query.where(row.counted_at >= counted_since)
        await db.execute("set local cursor_tuple_fraction = 1; set local work_mem = '64MB'")
        async with queries.streamed(db, query.group_by(*groups), until=self._until) as sums:
            async for each in sums:
                call = Attributes(**{name: getattr(each, name) for name in names})
                call.ancestors = tuple(call.ancestors or ())
                call.tags = {tag: getattr(each, f"tag{n}") for n, tag in enumerate(tags)}
                for key in filter(self.keeps, self._keys_of(call, minute_of(each.at))):
                    self._counter(key).spend(usd=each.usd, tokens=each.tokens, calls=each.calls)
                self._through = max(self._through, each.seq)

    async def add_holds(self, db: Database) -> None:
        cursor = await db.execute("select body from costbook.holds")
        for (body,) in await cursor.fetchall():
            hold = _decode_hold(body)
            for key in self._keys_of(hold, minute_of(hold.admitted_at)):
                self._counter(key).carry(hold, 1)

    async def add_records(self, db: Database) -> None:
        """Executions' limits, grants, and the approvals that are open or were rejected."""
        if self._executions:
            await self._add_limits(db)
        for grant in await queries.rows(db, _GRANTS, until=self._until):
            if counter := self._counter_named_in(grant):
                counter.grant(Amounts(grant.usd, grant.tokens, grant.calls))
                if grant.self_approved_usd:
                    counter.noted().self_approved_usd += grant.self_approved_usd
        for pause in await queries.rows(db, _PAUSES, until=self._until):
            if counter := self._counter_named_in(pause):
                notes = counter.noted()
                if pause.status is None:
                    notes.approval = pause.id
                else:
                    notes.rejected = (notes.rejected or {}) | {pause.measure: pause.standing_limit}

    async def _add_limits(self, db: Database) -> None:
        async with queries.streamed(db, _STARTS, until=self._until) as starts:
            async for start in starts:
                budget = None if start.parent else self._router.governing(start.workflow)
                counter = self._counter(execution_counter_key(start.tenant, start.id, budget))
                counter.notes = copy(_decode_notes(start.limits or "{}"))
        for each in await queries.rows(db, _TIGHTENINGS, until=self._until):
            counter = self._counter(execution_counter_key(each.tenant, each.execution))
            counter.noted().run = msgspec.json.decode(each.rule, type=Rule)
