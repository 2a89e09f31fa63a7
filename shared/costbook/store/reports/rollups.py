"""Sums of the log that make reports quick: adding to them, checking and remaking them."""

import contextlib
from collections.abc import AsyncIterator
from datetime import timedelta
from functools import cache
from typing import Any, Literal, NamedTuple

from psycopg.pq import TransactionStatus
from sqlalchemy import FromClause, Text, case, cast, func, literal, select, union_all
from sqlalchemy.dialects.postgresql import Insert, insert

from costbook.core.errors import UnavailableError
from costbook.store import queries, tables
from costbook.store.database import Database
from costbook.store.queries import Expression, Query, of_tenant
from costbook.store.reports.archived import IS_SUMMARY, LAST_SUMMARISED_AT
from costbook.store.reports.selection import in_seq_range
from costbook.store.tables import entries, rollup_partitions, threads

FOLD_ENTRIES = 100_000


class Rollup(NamedTuple):
    name: str
    grain: Literal["day", "hour"]  # days are the books', and hours are UTC's
    attributes: tuple[str, ...]


_CALLED = ("app", "provider", "model", "service")
# Within a grain, the smallest first.
ROLLUPS = (
    Rollup("daily", "day", ("tenant", *_CALLED)),
    Rollup("daily_work", "day", ("tenant", "workflow", "agent", "category", "caller", "phase")),
    Rollup("daily_user", "day", ("tenant", "user")),
    Rollup("daily_tags", "day", ("tenant", "tags")),
    Rollup("hourly_model", "hour", _CALLED),
    Rollup("hourly_tenant", "hour", ("tenant",)),
    Rollup("hourly", "hour", ("tenant", *_CALLED)),
)
# Each measure, and what one entry adds to it.
MEASURES: dict[str, Expression] = {
    "cost_usd": func.coalesce(entries.c.cost_usd, 0),
    "calls": entries.c.calls,
    "input_tokens": entries.c.input_tokens,
    "output_tokens": entries.c.output_tokens,
    "cache_read_tokens": entries.c.cache_read_tokens,
    "estimated_usd": case((entries.c.cost_source == "estimate", entries.c.cost_usd), else_=0),
    "unpriced_calls": case((entries.c.cost_source == "unpriced", entries.c.calls), else_=0),
}
# Only `finance.daily_spend` reads the discounts: reports also go to tenants.
_STORED = MEASURES | {
    "discount_usd": func.coalesce(entries.c.list_cost_usd - entries.c.cost_usd, 0)
}


def sum_of(measure: str, source: FromClause) -> Expression:
    """A measure's sum over the log, or over anything that has a column of its name."""
    value = _STORED[measure] if source is entries else source.c[measure]
    return cast(func.sum(value), tables.rollups.c[measure].type).label(measure)


_last_at = case((IS_SUMMARY, LAST_SUMMARISED_AT), else_=entries.c.counted_at)
# What a range of the log adds to each thread. `is true` keeps the planner to the index on seq.
THREAD_SUMS = (
    select(entries.c.tenant, entries.c.thread)
    .add_columns(sum_of("cost_usd", entries), sum_of("calls", entries))
    .add_columns(func.min(entries.c.counted_at).label("first_at"))
    .add_columns(func.max(_last_at).label("last_at"))
    .where(in_seq_range(entries), (entries.c.thread > "").is_(True))
    .group_by(entries.c.tenant, entries.c.thread)
)
_last = select(func.coalesce(func.max(entries.c.seq), 0)).scalar_subquery()
_FOLDED = select(tables.folded, _last.label("last"))
_LOCK_FOLDED = _FOLDED.with_for_update(skip_locked=True)


class Folded(NamedTuple):
    through: int  # the last seq that the rollups include
    timezone: str
    last: int  # the last seq in the log


@contextlib.asynccontextmanager
async def snapshot(db: Database) -> AsyncIterator[None]:
    """Queries inside see one state of the ledger. It may be nested."""
    if db.pgconn.transaction_status != TransactionStatus.IDLE:
        yield
        return
    async with db.transaction():
        await db.execute(
            "set transaction isolation level repeatable read, read only;"
            " set local jit = off; set local work_mem = '64MB'"
        )
        yield


async def use_timezone(db: Database, timezone: str) -> None:
    """Until the transaction ends."""
    await db.execute("select set_config('timezone', %s, true)", (timezone,))


async def folded(db: Database) -> Folded:
    for state in await queries.records(db, Folded, _FOLDED):
        return state
    raise UnavailableError("the table costbook.folded is empty; `costbook rebuild` restores it")


async def fold(db: Database) -> bool:
    """Add some of the log's new entries; False once there is no more for this caller to do."""
    state = await folded(db)
    if state.through >= state.last:
        return False
    async with db.transaction():
        await db.execute("set local idle_in_transaction_session_timeout = '10s'")
        for state in await queries.records(db, Folded, _LOCK_FOLDED):
            return await _fold_next(db, state) < state.last
    return False  # another replica is folding


async def catch_up(db: Database) -> None:
    while await fold(db):
        pass


async def pause_folding(db: Database) -> Folded:
    """Fold all that there is, and then keep others from folding until this transaction ends."""
    (state,) = await queries.records(db, Folded, _FOLDED.with_for_update())
    return await _fold_rest(db, state)


async def refold_tenant(db: Database, state: Folded, before: str, after: str) -> None:
    """After its entries were rewritten, while folding is paused. It may have a new name."""
    for table in (tables.rollups, threads):
        await queries.execute(db, table.delete().where(table.c.tenant == before))
    await use_timezone(db, state.timezone)
    await queries.execute(db, _addition(True), after=0, through=state.through, tenant=after)


async def differences(db: Database, timezone: str) -> dict[str, int]:
    """For each rollup that is wrong, the number of rows that disagree with the log."""
    async with snapshot(db):
        state = next(iter(await queries.records(db, Folded, _FOLDED)), None)
        if state is None or state.through > state.last or state.timezone != timezone:
            return {"folded": 1}
        await use_timezone(db, state.timezone)
        counts = await queries.rows(db, _comparison(), after=0, through=state.through, tenant=None)
        return {row.name: row.unequal for row in counts if row.unequal}


async def refold(db: Database, timezone: str) -> None:
    """Make the rollups afresh. Readers see the old ones until this commits."""
    async with db.transaction():
        await reset(db, timezone)
        await _fold_rest(db, await folded(db))


async def reset(db: Database, timezone: str) -> None:
    """Empty the rollups, in a transaction. Readers then use the log."""
    await db.execute(
        "insert into costbook.folded values (0, %s)"
        " on conflict ((true)) do update set through = 0, timezone = excluded.timezone",
        (timezone,),
    )
    await db.execute("delete from costbook.rollups; delete from costbook.threads")


async def _fold_rest(db: Database, state: Folded) -> Folded:
    while state.through < state.last:
        state = state._replace(through=await _fold_next(db, state))
    return state


async def _fold_next(db: Database, state: Folded) -> int:
    # Another replica may have passed `last` between that being read and the row being locked.
    through = max(state.through, min(state.last, state.through + FOLD_ENTRIES))
    await use_timezone(db, state.timezone)
    await db.execute(
        "set local jit = off; set local work_mem = '64MB';"
        " set local max_parallel_workers_per_gather = 0"
    )
    await queries.execute(db, _addition(), after=state.through, through=through, tenant=None)
    await db.execute("update costbook.folded set through = %s", (through,))
    return through


@cache
def _addition(for_one_tenant: bool = False) -> Insert:
    """Adds a range of the log to the threads and to every rollup, or those that have tenants."""
    sums = THREAD_SUMS.where(of_tenant(entries.c.tenant))
    statement = insert(threads).from_select(sums.selected_columns.keys(), sums)
    merged = merged_thread(threads.c, statement.excluded)
    statement = statement.on_conflict_do_update(index_elements=threads.primary_key, set_=merged)
    for rollup in ROLLUPS:
        if for_one_tenant and "tenant" not in rollup.attributes:
            continue
        table, sums = rollup_partitions[rollup.name], _rolled_up(rollup)
        sums = sums.add_columns(literal(rollup.name).label("rollup"))
        step = insert(table).from_select(sums.selected_columns.keys(), sums)
        added = {name: table.c[name] + step.excluded[name] for name in _STORED}
        step = step.on_conflict_do_update(index_elements=table.primary_key, set_=added)
        statement = statement.add_cte(step.cte(rollup.name))
    return statement


def merged_thread(old: Any, new: Any) -> dict[str, Expression]:
    """A thread's sums, from its stored columns (null if it has no row) and newer ones."""
    return {
        "cost_usd": new.cost_usd + func.coalesce(old.cost_usd, 0),
        "calls": new.calls + func.coalesce(old.calls, 0),
        "first_at": func.least(new.first_at, old.first_at),
        "last_at": func.greatest(new.last_at, old.last_at),
    }


def _comparison() -> Query:
    """Counts, for each rollup, the rows that are not both stored and worked out from the log."""
    expected = [(each.name, rollup_partitions[each.name], _rolled_up(each)) for each in ROLLUPS]
    counts = []
    for name, table, sums in [*expected, ("threads", threads, THREAD_SUMS)]:
        either = select(*table.c[*sums.selected_columns.keys()]).union_all(sums).subquery()
        unequal = select().select_from(either).group_by(either.table_valued())
        unequal = unequal.having(func.count() != 2)
        count = select(literal(name).label("name"), func.count().label("unequal"))
        counts.append(count.select_from(unequal.subquery()))
    return select(union_all(*counts).subquery())


@cache
def _quarter_hours() -> FromClause:
    """One pass over a range of the log, from which every rollup is summed."""
    attributes = entries.c[*dict.fromkeys(name for each in ROLLUPS for name in each.attributes)]
    # Every zone's offset is a whole number of quarter hours.
    quarter = func.date_bin(timedelta(minutes=15), entries.c.counted_at, "epoch").label("quarter")
    groups = quarter, entries.c.booked_month, *attributes
    sums = select(*groups, *(sum_of(name, entries) for name in _STORED))
    quarters = (
        sums.where(in_seq_range(entries), of_tenant(entries.c.tenant)).group_by(*groups).subquery()
    )
    day = func.date_trunc("day", quarters.c.quarter).label("day")
    hour = func.date_bin(timedelta(hours=1), quarters.c.quarter, "epoch").label("hour")
    return select(day, hour, quarters).cte("quarter_hours").prefix_with("materialized")


def _rolled_up(rollup: Rollup) -> Query:
    source = _quarter_hours()
    attributes = source.c[*rollup.attributes]
    groups = source.c[rollup.grain].label("at"), source.c.booked_month, *attributes
    # Keys are stored, so this recipe must not change.
    key = func.substr(func.sha256(func.textsend(cast(func.row(*attributes), Text))), 1, 16)
    sums = (sum_of(name, source) for name in _STORED)
    return select(*groups, key.label("key"), *sums).group_by(*groups)
