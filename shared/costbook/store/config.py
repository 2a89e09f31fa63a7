"""Operators' settings: reading them under a revision, and changing them on the record."""

import contextlib
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import msgspec

from costbook.core.admission.answers import Notice
from costbook.core.budgets.config import Config, Setting
from costbook.store.database import Database, Transaction
from costbook.wire.codec import encode

_decode = msgspec.json.Decoder(tuple[int, list[Setting]], float_hook=Decimal).decode


class ConfigCache:
    """A process's copy of the settings. Every transaction checks its revision."""

    def __init__(self) -> None:
        self.config = Config()

    async def refresh(self, db: Database) -> Config:
        """Reads only what has changed."""
        known = self.config
        reader = Transaction(db, read_only=True)
        revision, changes = _decode(await reader.call("settings_since", b"%d" % known.revision))
        if revision < known.revision:  # the database was restored from a backup
            self.config = Config()
            return await self.refresh(db)
        config = known if revision == known.revision else known.updated(revision, changes)
        if self.config is known or revision > self.config.revision:
            self.config = config
        return config


async def load(db: Database) -> Config:
    return await ConfigCache().refresh(db)


async def ledger_id(db: Database) -> str:
    cursor = await db.execute("select id::text from costbook.ledger")
    return str((await cursor.fetchall())[0][0])


def add_audit_record(
    transaction: Transaction, actor: str, action: str, subject: Sequence[str], detail: Any
) -> None:
    """For a change to anything but a setting, which `Change.put` logs itself."""
    transaction.queue(
        "add_audit_record", actor.encode(), action.encode(), encode(subject), encode(detail)
    )


async def lock_changes(transaction: Transaction) -> None:
    """Changes take turns. This lock comes before the others."""
    await transaction.call("lock", b"0", b"30s")


class Change(Transaction):
    """A transaction in which nothing else can write. Checks that take holds wait for it."""

    config: Config
    actor: str
    now: datetime

    def put(self, settings: Sequence[Setting], source: str) -> None:
        """Store settings and log each. `source` is "file" for `apply`, else "api" or "cli"."""
        if settings:
            self.queue("put_settings", encode(settings), source.encode(), self.actor.encode())
            self.config = self.config.updated(self.config.revision + 1, settings)

    def audit(self, action: str, subject: Sequence[str], detail: Any) -> None:
        add_audit_record(self, self.actor, action, subject, detail)

    def announce(self, message: str, tenant: str = "") -> None:
        """Have workers ask again: calls in flight may have to stop, and waiting ones may go."""
        self.queue("put_notices", encode([Notice("changed", self.now, message, tenant=tenant)]))


@contextlib.asynccontextmanager
async def changing(
    db: Database,
    actor: str,
    cache: ConfigCache | None = None,
    *,
    hold_traffic: bool = True,
    now: datetime | None = None,
) -> AsyncIterator[Change]:
    """Do slow work before entering: the whole ledger waits until this ends.

    Without `hold_traffic` only other changes wait, until the caller calls `lock_all`. It must,
    before it touches a counter or commits a setting.
    """
    cache = cache or ConfigCache()
    await cache.refresh(db)
    async with Change(db) as change:
        await lock_changes(change)
        change.config = await cache.refresh(db)
        if hold_traffic:
            await change.call("lock_all")
        change.actor, change.now = actor, now or datetime.now(UTC)
        yield change
