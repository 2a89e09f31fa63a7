"""The imports that have been made, and which entries each added."""

from datetime import datetime
from decimal import Decimal

import msgspec
from sqlalchemy import BigInteger, cast, func, select

from costbook.store import queries
from costbook.store.database import Database
from costbook.store.queries import LIMIT, equals_if_given, fields_of, parameter
from costbook.store.tables import import_batches as batches
from costbook.store.tables import import_reversals as reversals
from costbook.store.tables import imports


class Import(msgspec.Struct):
    id: int
    at: datetime
    actor: str
    name: str  # of the file
    entries: int
    cost_usd: Decimal
    reversible: bool  # False if 0.1.0 made it, and its entries cannot be told from others
    reversed_at: datetime | None
    reversed_by: str | None
    reversal_reason: str | None


_ID = parameter("id", BigInteger)
_derived = {
    "entries": cast(func.sum(batches.c.entries), BigInteger),
    "cost_usd": func.sum(batches.c.cost_usd),
    "reversible": func.bool_and(batches.c.last_seq.is_not(None)),
    "reversed_at": reversals.c.at,
    "reversed_by": reversals.c.actor,
    "reversal_reason": reversals.c.reason,
}
_PAGE = (
    select(*fields_of(Import, imports, **_derived))
    .select_from(imports.join(batches).outerjoin(reversals))
    .where(equals_if_given(imports.c.id, _ID), equals_if_given(imports.c.name, parameter("name")))
    .group_by(imports.c.id, reversals.c.import_id)
    .order_by(imports.c.id.desc())
    .limit(LIMIT)
)
_BATCHES = select(batches).where(batches.c.import_id == _ID).order_by(batches.c.id)


async def add(db: Database, actor: str, name: str) -> int:
    """Gives its id."""
    statement = imports.insert().values(actor=actor, name=name).returning(imports.c.id)
    ((id,),) = await queries.rows(db, statement)
    return int(id)


async def add_batch(db: Database, id: int, entries: int, cost_usd: Decimal) -> None:
    """In the transaction that has just appended these entries."""
    await db.execute(
        "insert into costbook.import_batches (import_id, last_seq, entries, cost_usd)"
        " select %s, max(seq), %s, %s from costbook.entries",
        (id, entries, cost_usd),
    )


async def list_imports(
    db: Database, *, id: int | None = None, name: str | None = None, limit: int = 100
) -> list[Import]:
    """Newest first."""
    return await queries.records(db, Import, _PAGE, id=id, name=name, limit=limit)


async def seqs_of(db: Database, id: int) -> list[range]:
    """The entries of each batch of a reversible import."""
    found = await queries.rows(db, _BATCHES, id=id)
    return [range(each.last_seq - each.entries + 1, each.last_seq + 1) for each in found]
