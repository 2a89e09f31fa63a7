"""Holds that their workers have left behind."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from costbook.core.counters import Hold
from costbook.core.decide import lapse, release
from costbook.core.errors import NotFoundError
from costbook.core.events import Identity
from costbook.core.worksheet import Worksheet
from costbook.store import sheets
from costbook.store.config import ConfigCache, changing
from costbook.store.database import Database, Transaction

_LAPSE_BATCH = 1000
_decode = msgspec.json.Decoder(Hold).decode


async def lapse_overdue(db: Database, cache: ConfigCache) -> int:
    """Make the holds whose leases have run out unsettled."""
    now = datetime.now(UTC)
    cursor = await db.execute(
        "select tenant, id from costbook.holds where not unsettled and lease_until <= %s limit %s",
        (now, _LAPSE_BATCH),
    )
    if overdue := await cursor.fetchall():
        async with Transaction(db) as transaction:
            await transaction.call("lock_counters")
            sheet = Worksheet(await cache.refresh(db), now)
            await sheets.load(transaction, sheet, (), overdue)
            for identity in overdue:
                lapse(sheet, identity)
            sheets.save(transaction, sheet)
    return len(overdue)


async def tidy(db: Database) -> None:
    """Forget released ids that no request can still name, and reuse the room of closed holds."""
    await db.execute("delete from costbook.released where at < now() - interval '15 minutes'")
    # Autovacuum comes once a minute, by when a busy ledger has closed a great many holds.
    await db.execute("vacuum (skip_locked, truncate false) costbook.holds")


async def unsettled(
    db: Database, tenant: str | None = None, limit: int | None = None
) -> list[Hold]:
    """Oldest first."""
    cursor = await db.execute(
        "select body from costbook.holds where unsettled and tenant = coalesce(%s, tenant)"
        " order by lease_until, id limit %s",
        (tenant, limit),
    )
    return [_decode(body) for (body,) in await cursor.fetchall()]


async def clear(
    db: Database, identities: Sequence[Identity], actor: str, cache: ConfigCache | None = None
) -> list[Hold]:
    """An operator's word that these unsettled holds cost nothing."""
    async with changing(db, actor, cache) as change:
        sheet = Worksheet(change.config, change.now)
        await sheets.load(change, sheet, (), identities)
        cleared = []
        for tenant, id in dict.fromkeys(identities):
            hold = sheet.holds.get((tenant, id))
            if hold is None or not hold.unsettled:
                raise NotFoundError(f"tenant {tenant} has no unsettled hold {id}")
            release(sheet, (tenant, id))
            change.audit("clear hold", (tenant, id), hold)
            cleared.append(hold)
        sheets.save(change, sheet)
    return cleared
