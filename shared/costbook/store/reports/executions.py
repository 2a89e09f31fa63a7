"""Executions with what they have cost, from their own counters."""

from datetime import datetime
from decimal import Decimal
from functools import cache
from typing import Annotated

import msgspec
from msgspec import Meta
from sqlalchemy import desc, func, select, tuple_

from costbook.core.attributes import MAX_DEPTH
from costbook.store import queries
from costbook.store.database import Database
from costbook.store.queries import (
    KEY,
    LIMIT,
    TENANT,
    Expression,
    Query,
    if_given,
    of_tenant,
    parameter,
)
from costbook.store.tables import INSTANT, counters, executions

MOST_IN_TREE = 500
_RUNS = select(*(column for column in executions.c if column.name != "limits"))


class ExecutionCost(msgspec.Struct):
    tenant: str
    id: str
    parent: str | None
    started_at: datetime
    app: str
    workflow: str | None
    user: str | None
    thread: str | None
    agent: str | None
    cost_usd: Annotated[Decimal, Meta(description="With its children's.")]
    calls: int
    open_calls: int


def _with_costs(chosen: Query) -> Query:
    run = chosen.subquery("run")
    columns = queries.fields_of(
        ExecutionCost,
        run,
        cost_usd=func.coalesce(counters.c.spent_usd, 0),
        calls=func.coalesce(counters.c.spent_calls, 0),
        open_calls=func.coalesce(counters.c.held_calls, 0),
    )
    return select(*columns).outerjoin_from(run, counters, counters.c.id == run.c.counter)


@cache
def _roots() -> Query:
    run, at = executions.c, parameter("at", INSTANT)
    earlier = tuple_(run.started_at, run.tenant, run.id) < tuple_(at, parameter("within"), KEY)
    newest: list[Expression] = [desc(name) for name in ("started_at", "tenant", "id")]
    roots = _RUNS.where(run.parent.is_(None), of_tenant(run.tenant))
    page = roots.where(if_given(at, (run.started_at <= at) & earlier)).order_by(*newest)
    return _with_costs(page.limit(LIMIT)).order_by(*newest)


@cache
def _tree(scope: str) -> Query:
    run, runs = executions.c, _RUNS.where(executions.c.tenant == TENANT)
    if scope == "thread":
        chosen = runs.where(run.thread == KEY).order_by(run.started_at.desc())
    else:
        own = runs.where(run.id == KEY).cte("own")
        root = select(own.c.root).scalar_subquery()
        family = runs.where(run.root == root, run.parent.is_not(None)).cte("family")
        family = family.prefix_with("materialized")
        below = select(own).cte("below", recursive=True)
        below = below.union(select(family).where(family.c.parent == below.c.id))
        chosen = select(below).order_by((below.c.id == KEY).desc(), below.c.started_at.desc())
    return _with_costs(chosen.limit(MOST_IN_TREE)).order_by("started_at", "id")


async def list_roots(
    db: Database,
    *,
    tenant: str | None = None,
    after: tuple[datetime, str, str] | None = None,
    limit: int = 100,
) -> list[ExecutionCost]:
    """Newest first; `after` is the start, tenant and id of the last on the page before."""
    at, within, key = after or (None, None, None)
    return await queries.records(
        db, ExecutionCost, _roots(), tenant=tenant, at=at, within=within, key=key, limit=limit
    )


async def tree(db: Database, scope: str, tenant: str, key: str) -> list[ExecutionCost]:
    """The latest executions of a thread, or one with those below it. Oldest first."""
    return await queries.records(db, ExecutionCost, _tree(scope), tenant=tenant, key=key)


async def ancestors(db: Database, execution: ExecutionCost) -> tuple[str, ...]:
    """Root first."""
    found: list[str] = []
    parent = execution.parent
    while parent is not None and len(found) < MAX_DEPTH:
        found.insert(0, parent)
        cursor = await db.execute(
            "select parent from costbook.executions where tenant = %s and id = %s",
            (execution.tenant, parent),
        )
        (parent,) = await cursor.fetchone() or (None,)
    return tuple(found)
