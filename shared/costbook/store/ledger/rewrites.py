"""The one way past the append-only guard, for erasing and archiving."""

import contextlib
from collections.abc import AsyncIterator
from typing import Literal

from costbook.core.errors import UnavailableError
from costbook.store.config import Change
from costbook.store.database import Database

# Not among the ledger's own locks: neither traffic nor a change of settings waits for it.
_LOCK = 0x436F73_7401


class Rewrite(Change):
    id: int


@contextlib.asynccontextmanager
async def rewriting(
    db: Database, kind: Literal["erase", "archive", "restore"], actor: str
) -> AsyncIterator[Rewrite]:
    """A transaction that may change the log, and is on record if it commits. One at a time."""
    # Within a caller's transaction this is a savepoint, so that a failed attempt leaves nothing.
    async with db.transaction(), Rewrite(db) as rewrite:
        cursor = await db.execute(
            "insert into costbook.rewrites (kind, actor)"
            " select %s, %s where pg_try_advisory_xact_lock(%s) returning id, at",
            (kind, actor, _LOCK),
        )
        if (row := await cursor.fetchone()) is None:
            raise UnavailableError("another erasure or archive is under way; try again after it")
        await db.execute(
            "set local idle_in_transaction_session_timeout = '60s'; set local jit = off"
        )
        (rewrite.id, rewrite.now), rewrite.actor = row, actor
        yield rewrite


async def latest(db: Database) -> int:
    cursor = await db.execute("select coalesce(max(id), 0) from costbook.rewrites")
    ((id,),) = await cursor.fetchall()
    return int(id)


async def require_none_since(db: Database, id: int) -> None:
    """For work that reads the log in several steps, trusting that it only grows."""
    if await latest(db) != id:
        raise UnavailableError("an erasure or an archive changed the log meanwhile; try again")
