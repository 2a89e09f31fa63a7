"""The calls of one thread or execution, and which have had new ones."""

from functools import cache
from typing import Literal, NamedTuple

from sqlalchemy import BigInteger, select

from costbook.core.admission.answers import Line
from costbook.store import queries
from costbook.store.admission.history import IN_EXECUTION, LINES
from costbook.store.database import Database
from costbook.store.queries import KEY, LIMIT, TENANT, Expression, Query, if_given, parameter
from costbook.store.reports import archived
from costbook.store.tables import entries, executions


class Subject(NamedTuple):
    scope: Literal["thread", "execution", "tenant"]
    tenant: str
    key: str


def within(scope: str) -> Expression:
    """SQL for a subject's entries, with its `tenant` and `key` as parameters."""
    if scope == "thread":
        return (entries.c.thread == KEY) & (entries.c.tenant == TENANT)
    root = select(executions.c.root).where(executions.c.tenant == TENANT, executions.c.id == KEY)
    return (entries.c.root_execution == root.scalar_subquery()) & IN_EXECUTION


@cache
def _page(scope: str) -> Query:
    seq = entries.c.seq + 0  # keeps the planner from walking the whole log in order
    before = parameter("before", BigInteger)
    found = LINES.where(within(scope), if_given(before, seq < before))
    return found.order_by(seq.desc()).limit(LIMIT)


async def calls(db: Database, subject: Subject, *, before: int | None, limit: int) -> list[Line]:
    """Newest first; `before` is the `seq` of the last on the page before."""
    query = _page(subject.scope)
    lines = await queries.records(db, Line, query, **subject._asdict(), before=before, limit=limit)
    await archived.require_some_entry(db, [line.seq for line in lines])
    return lines


async def touched_since(db: Database, seq: int, most: int) -> tuple[int, set[Subject] | None]:
    """The end of the log, and what has had entries after `seq`; None if there are over `most`."""
    cursor = await db.execute("select coalesce(max(seq), 0) from costbook.entries")
    ((end,),) = await cursor.fetchall()
    if not 0 <= end - seq <= most:
        return end, None
    cursor = await db.execute(
        "select distinct tenant, thread, execution, ancestors from costbook.entries"
        " where seq > %s and seq <= %s",
        (seq, end),
    )
    touched = set()
    for tenant, thread, execution, ancestors in await cursor.fetchall():
        touched |= {Subject("tenant", tenant, tenant), Subject("thread", tenant, thread)}
        touched.update(Subject("execution", tenant, id) for id in (execution, *(ancestors or ())))
    return end, touched
