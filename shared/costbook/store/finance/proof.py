"""Everything that follows from the log, checked against it."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import NamedTuple

from costbook.store.config import changing
from costbook.store.database import Database
from costbook.store.finance import archive_files, closing
from costbook.store.ledger import copies, verification
from costbook.store.reports import rollups
from costbook.store.setting_history import config_at


class Proof(NamedTuple):
    counters: verification.Verification
    tables: dict[str, int]  # wrong rows: of the settings, the approvals and each rollup
    closed_months: int
    altered: list[str]  # in closed months; only a backup can restore these
    files: Sequence[str] = ()  # what is wrong with the archives' files

    @property
    def differences(self) -> int:
        return self.mendable + len(self.altered) + len(self.files)

    @property
    def mendable(self) -> int:
        return len(self.counters.differences) + sum(self.tables.values())


async def verify(db: Database, folder: Path | None = None) -> Proof:
    """Takes no lock. `folder` has the archives' files, if they were moved."""
    tables = await copies.differences(db) | await _wrong_rollups(db)
    closed = await _closed_months(db)
    # The months cannot be exported until the books' time zone is restored.
    altered = [] if "folded" in tables else await closing.differences(db, closed)
    files = await archive_files.differences(db, folder)
    return Proof(await verification.verify(db), tables, len(closed), altered, files)


async def rebuild(db: Database, actor: str) -> Proof:
    """Restore what differs, and return what was found. The settings come first, as all use them."""
    tables = await copies.restore(db, actor)
    counters = await verification.rebuild(db, actor)
    if wrong := await _wrong_rollups(db):
        await rollups.refold(db, await _timezone(db))
        async with changing(db, actor, hold_traffic=False) as change:
            change.audit("rebuild", (), {"rollups": wrong})
    closed = await _closed_months(db)
    return Proof(counters, tables | wrong, len(closed), await closing.differences(db, closed))


async def _closed_months(db: Database) -> list[date]:
    return [each.month for each in await closing.closed_months(db)]


async def _wrong_rollups(db: Database) -> dict[str, int]:
    async with rollups.snapshot(db):
        return await rollups.differences(db, await _timezone(db))


async def _timezone(db: Database) -> str:
    return (await config_at(db, None)).books.timezone
