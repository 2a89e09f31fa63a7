"""Booking a file of past usage."""

import itertools
import pickle
import tempfile
from collections.abc import Collection
from datetime import UTC, datetime
from decimal import Decimal
from typing import IO

import msgspec

from costbook.core import values
from costbook.core.admission.worksheet import Worksheet
from costbook.core.attributes import Identity
from costbook.core.errors import InvalidInputError
from costbook.core.faults import field
from costbook.core.ledger.booking import Known, sort_out
from costbook.core.ledger.events import Entry, Event
from costbook.core.money import ZERO
from costbook.formats.cells import Style
from costbook.formats.history_file import HistoryRow, read_history
from costbook.formats.table_file import column_name
from costbook.store.config import ConfigCache, add_audit_record
from costbook.store.database import Database, Transaction
from costbook.store.finance import imports
from costbook.store.finance.export import Progress
from costbook.store.ledger import log, retired, stored
from costbook.store.reports import rollups
from costbook.wire.codec import encode

_ROWS_PER_LOCK = 1000
_CONFLICTS_NAMED = 10


class Imported(msgspec.Struct):
    id: int | None = None  # in the list of imports; None if it added nothing
    rows: int = 0
    added: int = 0
    cost_usd: Decimal = ZERO  # of those added
    unpriced: int = 0
    duplicates: int = 0
    conflicts: int = 0  # kept in quarantine
    conflict_lines: list[int] = []  # the first few


async def import_history(
    db: Database,
    file: IO[bytes],
    style: Style | None = None,
    *,
    actor: str,
    name: str = "",
    tenant: str | None = None,
    id_prefix: str = "",
    ignore: Collection[str] = (),
    dry_run: bool = False,
    progress: Progress | None = None,
) -> Imported:
    """Nothing is booked until every row has been read. Safe to repeat or to interrupt.

    With a `tenant`, rows that name none go to it, and another tenant's row is refused.
    An `id_prefix` makes new events of rows whose ids are taken, as a reversed import's are.
    """
    cache, result = ConfigCache(), Imported()
    timezone = (await cache.refresh(db)).books.timezone
    ignored = set(map(column_name, ignore))
    rows = read_history(file, style or Style(), timezone, datetime.now(UTC), ignored)
    with tempfile.TemporaryFile() as checked:
        while batch := list(itertools.islice(rows, _ROWS_PER_LOCK)):
            if tenant is not None:
                _assign_tenant(batch, tenant)
            if id_prefix:
                _prefix_ids(batch, id_prefix)
            pickle.dump(batch, checked)
            result.rows += len(batch)
        if dry_run:
            return result
        checked.seek(0)
        cache.config.prices.preload()  # now, rather than under the lock
        for done in range(0, result.rows, _ROWS_PER_LOCK):
            await _book(db, cache, pickle.load(checked), result, actor, name)
            if progress:
                progress(min(done + _ROWS_PER_LOCK, result.rows), result.rows)
    if result.added:
        async with Transaction(db) as transaction:
            detail = {"entries": result.added, "cost_usd": result.cost_usd}
            add_audit_record(transaction, actor, "import", [name], detail)
        await rollups.catch_up(db)
    return result


def _assign_tenant(batch: list[HistoryRow], tenant: str) -> None:
    for line, event, booking in batch:
        if event.tenant not in ("default", tenant) or booking.corrects_tenant not in (None, tenant):
            raise InvalidInputError(f"line {line}: tenant: must be {tenant}")
        event.tenant = tenant


def _prefix_ids(batch: list[HistoryRow], prefix: str) -> None:
    for line, event, booking in batch:
        with field(f"line {line}: id"):
            if booking.corrects:
                raise InvalidInputError("a correction cannot be imported with --id-prefix")
            event.id = values.name(prefix + event.id)


async def _book(
    db: Database,
    cache: ConfigCache,
    batch: list[HistoryRow],
    result: Imported,
    actor: str,
    name: str,
) -> None:
    usage = [row for row in batch if row.booking.kind == "usage"]
    events = [row.event for row in usage]
    async with Transaction(db) as transaction:
        transaction.queue("lock_log")
        sheet, known, holds = await log.find(transaction, cache, events)
        config, now = sheet.config, sheet.now
        await _recognise_exported(db, sheet, usage, known)
        posted = await _already_posted(db, [row for row in batch if row.booking.kind != "usage"])
        receipts, fresh, rejected = sort_out(events, known, holds, config, now)
        statuses, made = (receipt.status for receipt in receipts), iter(fresh)
        entries = []
        for row in batch:
            if row.booking.kind != "usage":
                identity = row.event.tenant, row.event.id
                status = "duplicate" if identity in posted else "recorded"
                if status == "recorded":
                    posted.add(identity)
                    entries.append(row.entry(config, now))
            elif (status := next(statuses)) == "recorded":
                entries.append(row.rebook(next(made), config, now))
            result.duplicates += status == "duplicate"
            result.conflicts += status == "conflict"
            if status == "conflict" and result.conflicts <= _CONFLICTS_NAMED:
                result.conflict_lines.append(row.line)
        if rejected:
            transaction.queue("put_quarantine", encode(rejected))
        await log.append(transaction, sheet, entries, list(holds), alerts=False)
        cost_usd = sum((entry.cost_usd or ZERO for entry in entries), ZERO)
        if entries:
            await transaction.flush()
            result.id = result.id or await imports.add(db, actor, name)
            await imports.add_batch(db, result.id, len(entries), cost_usd)
    result.added += len(entries)
    result.cost_usd += cost_usd
    result.unpriced += sum(entry.calls for entry in entries if entry.cost_usd is None)


async def _recognise_exported(
    db: Database, sheet: Worksheet, usage: list[HistoryRow], known: dict[Identity, Known | Entry]
) -> None:
    """Count an exported event as a duplicate, though the ledger's columns change its digest."""
    doubtful = {
        identity: row
        for row in usage
        if (first := known.get(identity := (row.event.tenant, row.event.id)))
        and first.digest != row.event.content_digest()
    }
    if not doubtful:
        return
    for entry in (await stored.events(db, doubtful)).values():
        row = doubtful[entry.tenant, entry.id]
        if _content(entry) == _content(row.entry(sheet.config, sheet.now)):
            entry.digest = row.event.content_digest()
            known[entry.tenant, entry.id] = entry


def _content(entry: Entry) -> list[object]:
    return [getattr(entry, name) or None for name in Event.__struct_fields__]


async def _already_posted(db: Database, corrections: list[HistoryRow]) -> set[Identity]:
    if not corrections:
        return set()
    cursor = await db.execute(
        "select tenant, id from costbook.entries where corrects = any(%s)",
        ([row.booking.corrects or "" for row in corrections],),
    )
    asked = [(row.event.tenant, row.event.id) for row in corrections]
    return set(await cursor.fetchall()) | await retired.among(db, asked, events=False)
