"""Renames counters in two steps, as a tenant may have too many to rename while traffic waits."""

from costbook.store.database import Database
from costbook.store.erasure import rows
from costbook.store.erasure.rows import Edit

_CREATE = "create temporary table copies (original text, version text, copy text) on commit drop"
# A row's xmin changes whenever it is written.
_COPY = """
    with found as (
        select stored.id, stored.xmin::text as version, jsonb_populate_record(stored, names) as copy
        from jsonb_to_recordset(%s) as renamed (id text, names jsonb)
        join costbook.counters as stored using (id)
    ), copied as (
        insert into costbook.counters select (copy).* from found
    )
    insert into pg_temp.copies select id, version, (copy).id from found
"""
_DROP_ORIGINALS = """
    with replaced as (
        delete from costbook.counters using pg_temp.copies
        where id = original and counters.xmin::text = version returning copy
    ), outdated as (
        delete from costbook.counters
        where id = any (array(select copy from pg_temp.copies except select copy from replaced))
    )
    select count(*) from replaced
"""


async def copy_ahead(db: Database, edit: Edit) -> None:
    """Traffic knows nothing of the aliases, so this needs no lock."""
    await db.execute(_CREATE)
    async for changed in rows.changes(db, edit):
        renamed = [{"id": before["id"], "names": after} for before, after in changed]
        await db.execute(_COPY, [rows.encode(renamed).decode()])
    await db.execute("analyze pg_temp.copies")


async def drop_originals(db: Database) -> int:
    """Under the lock; gives how many. One that was written since stays, and loses its copy."""
    ((replaced,),) = await (await db.execute(_DROP_ORIGINALS)).fetchall()
    return int(replaced)
