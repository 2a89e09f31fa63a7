"""Takes the ledger's locks from a replica that has frozen in the middle of reading a result.

Postgres's own timeouts cover only a session that is idle, and none interrupts a write.
"""

from costbook.store.database import Database

LOOK_SECONDS = 0.4

_STUCK = """
    select pid || ' ' || query_start, pid, query_start < now() - interval '1 s'
    from pg_stat_activity
    where datname = current_database() and wait_event = 'ClientWrite' and pid in (
        select pid from pg_locks where locktype = 'advisory' and classid = 1131377524 and granted
    )
"""


class Evictor:
    def __init__(self) -> None:
        self._seen: set[str] = set()

    async def look(self, db: Database) -> None:
        """A healthy reader is caught like this for a moment, but not twice in one query."""
        rows = await (await db.execute(_STUCK)).fetchall()
        for query, pid, overdue in rows:
            if overdue and query in self._seen:
                await db.execute("select pg_terminate_backend(%s)", (pid,))
        self._seen = {row[0] for row in rows}
