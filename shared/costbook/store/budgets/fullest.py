"""Chooses which counters to show or alert on. Their figures then come from a worksheet."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cache
from typing import Any

from sqlalchemy import ARRAY, CompoundSelect, Numeric, Text, any_, case, cast, func, select
from sqlalchemy.dialects.postgresql import JSONB, array

from costbook.core.admission.counters import Amounts
from costbook.core.budgets.model import PER_TENANT, Budget
from costbook.core.budgets.routing import (
    CounterKey,
    Router,
    budget_counter_key,
    counter_id,
    execution_counter_key,
)
from costbook.core.periods import FOREVER, minute_of, period_at
from costbook.store import queries
from costbook.store.database import Database
from costbook.store.queries import LIMIT, Expression, Query, if_given, of_tenant, parameter
from costbook.store.tables import INSTANT, counters, executions, settings
from costbook.wire.codec import encode_exact

RECENT = timedelta(hours=24)
MOST_EXECUTIONS = 1000
_RULE = cast(parameter("rule"), JSONB)


def _share(measure: str, of_key: Expression, only_spent: bool) -> Expression:
    """How much of a counter's limit is used; null if it has none."""
    used: Expression = counters.c[f"spent_{measure}"]
    if not only_spent:
        used = used + counters.c[f"unsettled_{measure}"] + counters.c[f"held_{measure}"]
    granted = counters.c[f"granted_{measure}"]
    limit = func.costbook.effective_limit(f"max_{measure}", _RULE, of_key, granted, type_=Numeric)
    return case((limit == 0, cast("infinity", Numeric)), else_=used / limit)


@cache
def _fullest(only_exhausted: bool) -> Query:
    budget, tenant, key = counters.c.budget, counters.c.tenant, counters.c.key
    own, anywhere = settings.alias("own"), settings.alias("anywhere")
    is_own = (own.c.kind == "key") & (tenant != "") & (own.c.name == array([budget, tenant, key]))
    is_anywhere = (anywhere.c.kind == "key") & (anywhere.c.name == array([budget, "", key]))
    of_key = func.coalesce(own.c.value, anywhere.c.value)
    shares = (_share(measure, of_key, only_exhausted) for measure in Amounts._fields)
    share = func.greatest(*shares)
    ids, keys = parameter("ids", ARRAY(Text)), parameter("keys", ARRAY(Text))
    query = (
        select(tenant, key)
        .select_from(counters.outerjoin(own, is_own).outerjoin(anywhere, is_anywhere))
        .where(budget == parameter("budget"), counters.c.period == parameter("period"), key != "")
        .where(if_given(ids, counters.c.id == any_(ids)), if_given(keys, key == any_(keys)))
        .where(of_tenant(tenant))
        .order_by(share.desc().nulls_last(), counters.c.spent_usd.desc(), tenant, key)
        .limit(LIMIT)
    )
    return query.where(share >= 1) if only_exhausted else query


async def counter_keys(
    db: Database,
    budget: Budget,
    now: datetime,
    *,
    tenant: str | None = None,
    keys: Sequence[str] | None = None,
    only_exhausted: bool = False,
    limit: int,
) -> list[CounterKey]:
    """A budget's counters in the current period, the fullest first."""
    minute, ids = minute_of(now), None
    if budget.scope == "tenant" and tenant is not None:
        keys = [tenant] if keys is None or tenant in keys else []
    if keys is not None and (budget.scope == "tenant" or budget.scope not in PER_TENANT):
        ids, keys = [budget_counter_key(budget, key, key, minute).id for key in keys], None
    found = await queries.rows(
        db,
        _fullest(only_exhausted),
        budget=budget.name,
        period=period_at(budget.period, budget.timezone, now).name,
        tenant=tenant if budget.scope in PER_TENANT else None,
        ids=ids,
        keys=None if keys is None else list(keys),
        limit=limit,
        rule=encode_exact(budget.rule()).decode(),
    )
    return [budget_counter_key(budget, row.tenant, row.key, minute) for row in found]


@cache
def _recent(by_id: bool) -> CompoundSelect[Any]:
    run, child = executions.c, executions.alias("child")
    started_lately = run.parent.is_(None) & (run.started_at > parameter("since", INSTANT))
    latest = (
        select(run.tenant, run.id, run.root, run.workflow)
        .where(of_tenant(run.tenant))
        .where(run.id == parameter("id") if by_id else started_lately)
        .order_by(run.started_at.desc())
        .limit(MOST_EXECUTIONS)
        .cte("latest")
    )
    children = select(child.c.tenant, child.c.id, child.c.root, latest.c.workflow).where(
        child.c.root == latest.c.id, child.c.tenant == latest.c.tenant, child.c.parent.is_not(None)
    )
    return select(latest).union_all(children.limit(MOST_EXECUTIONS))


async def recent_executions(
    db: Database, router: Router, now: datetime, tenant: str | None, id: str | None = None
) -> list[tuple[CounterKey, CounterKey]]:
    """The own counters of the latest executions, or of those with this id, and of their roots."""
    query, found = _recent(by_id=id is not None), []
    for row in await queries.rows(db, query, tenant=tenant, id=id, since=now - RECENT):
        root = execution_counter_key(row.tenant, row.root, router.governing(row.workflow))
        own = root if row.id == row.root else execution_counter_key(row.tenant, row.id)
        found.append((own, root))
    return found


async def within_executions(
    db: Database, budget: Budget, recent: Sequence[tuple[CounterKey, CounterKey]]
) -> list[CounterKey]:
    """The counters that a caller budget, or a further execution budget, has in these executions."""
    if budget.scope == "execution":
        roots = {root.id: root for _, root in recent}.values()
        return [budget_counter_key(budget, root.tenant, root.key, 0, "", root.id) for root in roots]
    # The ids of one execution's counters start alike, so the primary key finds them.
    starts = [counter_id(budget.name, FOREVER.name, own.tenant, "", own.key) for own, _ in recent]
    cursor = await db.execute(
        "select number, key from unnest(%s::text[]) with ordinality as asked (start, number),"
        " lateral (select key from costbook.counters"
        " where id > start and id < start || chr(1114111) limit 100) as found",
        (starts,),
    )
    found = [(*recent[number - 1], key) for number, key in await cursor.fetchall()]
    return [
        budget_counter_key(budget, own.tenant, key, 0, own.key, root.id) for own, root, key in found
    ]
