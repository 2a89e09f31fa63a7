"""Whose each response or item is, among those that a provider has stored for the gateway."""

from collections.abc import Sequence
from typing import NamedTuple

from costbook.store.database import Database

KEPT_DAYS = 60  # OpenAI keeps a response for 30 days, and Google an interaction for 55.
_GIVEN = "unnest(%s::text[], %s::text[], %s::text[])"


class StoredId(NamedTuple):
    upstream: str
    id: str
    tenant: str


async def add(db: Database, ids: Sequence[StoredId]) -> None:
    """An id stays with the first tenant that was given it."""
    await db.execute(
        f"insert into costbook.stored_ids (upstream, id, tenant) select * from {_GIVEN} "
        "order by 1, 2 on conflict do nothing",
        _columns(ids),
    )


async def owners(db: Database, ids: Sequence[StoredId]) -> dict[tuple[str, str], str]:
    """The tenant of each that is known, by upstream and id, whichever tenant asks."""
    cursor = await db.execute(
        "select upstream, id, tenant from costbook.stored_ids "
        f"where (upstream, id) in (select upstream, id from {_GIVEN} as _ (upstream, id))",
        _columns(ids),
    )
    return {(upstream, id): tenant for upstream, id, tenant in await cursor.fetchall()}


async def tidy(db: Database) -> None:
    await db.execute(
        "delete from costbook.stored_ids where created_at < now() - make_interval(days => %s)",
        [KEPT_DAYS],
    )


def _columns(ids: Sequence[StoredId]) -> list[list[str]]:
    return [list(column) for column in zip(*ids, strict=True)]
