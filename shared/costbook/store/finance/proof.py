"""Everything that follows from the log, checked against it."""

from typing import NamedTuple

from costbook.store.config import changing
from costbook.store.database import Database
from costbook.store.finance import closing
from costbook.store.ledger import copies, verification
from costbook.store.reports import rollups
from costbook.store.setting_history import config_at


class Proof(NamedTuple):
    counters: verification.Verification
    tables: dict[str, int]  # wrong rows: of the settings, the approvals and each rollup
    closed_months: int
    altered: list[str]  # in closed months; only a backup can restore these

    @property
    def differences(self) -> int:
        return len(self.counters.differences) + sum(self.tables.values()) + len(self.altered)


async def verify(db: Database) -> Proof:
    """Takes no lock."""
    tables = await copies.differences(db) | await _wrong_rollups(db)
    closed = await closing.closed_months(db)
    # The months cannot be exported until the books' time zone is restored.
    altered = [] if "folded" in tables else await closing.differences(db, closed)
    return Proof(await verification.verify(db), tables, len(closed), altered)


async def rebuild(db: Database, actor: str) -> Proof:
    """Restore what differs, and return what was found. The settings come first, as all use them."""
    tables = await copies.restore(db, actor)
    counters = await verification.rebuild(db, actor)
    if wrong := await _wrong_rollups(db):
        await rollups.refold(db, await _timezone(db))
        async with changing(db, actor, hold_traffic=False) as change:
            change.audit("rebuild", (), {"rollups": wrong})
    closed = await closing.closed_months(db)
    return Proof(counters, tables | wrong, len(closed), await closing.differences(db, closed))


async def _wrong_rollups(db: Database) -> dict[str, int]:
    async with rollups.snapshot(db):
        return await rollups.differences(db, await _timezone(db))


async def _timezone(db: Database) -> str:
    return (await config_at(db, None)).books.timezone
