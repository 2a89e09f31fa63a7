"""The one way into the log, for the stream, HTTP, imports and corrections."""

from collections.abc import Sequence
from datetime import UTC, date, datetime
from typing import NamedTuple

import msgspec

from costbook.core.admission.counters import Hold
from costbook.core.admission.worksheet import Worksheet
from costbook.core.attributes import Identity
from costbook.core.budgets.routing import Route
from costbook.core.ledger.booking import Known, count, sort_out, with_budgets
from costbook.core.ledger.events import Entry, Event, Rejected
from costbook.core.ledger.receipts import Receipt, Receipts
from costbook.core.periods import minute_of
from costbook.store.admission import worksheets
from costbook.store.config import ConfigCache
from costbook.store.database import Database, OutdatedError, Transaction
from costbook.wire.codec import encode, encode_exact

_decode_found = msgspec.json.Decoder(tuple[int, list[Known], list[Hold]]).decode


class Recorded(NamedTuple):
    """One receipt for each item, and the counters that it was added to."""

    each: list[Receipt]
    routes: list[Route]
    sheet: Worksheet

    def receipts(self, start: int = 0, end: int | None = None, *, brief: bool = False) -> Receipts:
        if brief:
            return Receipts(self.each[start:end])
        pairs = zip(self.each[start:end], self.routes[start:end], strict=True)
        return with_budgets(self.sheet, pairs)


def joined(parts: Sequence[Recorded]) -> Recorded:
    """Several commits as if they had been one, with each counter as the last of them left it."""
    whole = Recorded([], [], Worksheet(parts[-1].sheet.config, parts[-1].sheet.now))
    for part in parts:
        whole.each.extend(part.each)
        whole.routes.extend(part.routes)
        whole.sheet.counters.update(part.sheet.counters)
        whole.sheet.notices.extend(part.sheet.notices)
    return whole


async def record(
    db: Database,
    cache: ConfigCache,
    items: Sequence[Event | Rejected],
    *,
    alerts: bool = True,
    now: datetime | None = None,
) -> Recorded:
    """Book the new events, quarantine the bad ones, and commit. Safe to repeat."""
    try:
        async with Transaction(db) as transaction:
            return await book(transaction, cache, items, now, alerts=alerts)
    except OutdatedError:
        async with Transaction(db) as transaction:
            transaction.queue("lock_log")
            return await book(transaction, cache, items, now, alerts=alerts)


async def book(
    transaction: Transaction,
    cache: ConfigCache,
    items: Sequence[Event | Rejected],
    now: datetime | None = None,
    *,
    alerts: bool = True,
) -> Recorded:
    """Unless the log is locked first, a batch is prepared while another is written, and may
    prove stale: that raises OutdatedError."""
    sheet, known, holds = await find(transaction, cache, items, now)
    receipts, entries, rejected = sort_out(items, known, holds, sheet.config, sheet.now)
    if entries or rejected:
        transaction.queue("lock_log")
    if rejected:
        transaction.queue("put_quarantine", encode(rejected))
    routes = iter(await append(transaction, sheet, entries, list(holds), alerts=alerts))
    by_item = [next(routes) if receipt.status == "recorded" else () for receipt in receipts]
    return Recorded(receipts, by_item, sheet)


async def find(
    transaction: Transaction,
    cache: ConfigCache,
    items: Sequence[Event | Rejected],
    now: datetime | None = None,
) -> tuple[Worksheet, dict[Identity, Known | Entry], dict[Identity, Hold]]:
    """A fresh sheet, those of the events that are recorded already, and their holds."""
    asked = [(item.tenant, item.id) for item in items if isinstance(item, Event)]
    found = await transaction.call("find", *worksheets.columns(asked))
    revision, known, holds = _decode_found(found)
    current = cache.config.revision == revision
    config = cache.config if current else await cache.refresh(transaction.db)
    return (
        Worksheet(config, now or datetime.now(UTC)),
        {(row.tenant, row.id): row for row in known},
        {(hold.tenant, hold.id): hold for hold in holds},
    )


async def append(
    transaction: Transaction,
    sheet: Worksheet,
    entries: Sequence[Entry],
    holds: Sequence[Identity] = (),
    *,
    alerts: bool = True,
) -> list[Route]:
    """Write entries and their counters, on a fresh sheet. The log must be locked."""
    if not entries:
        return []
    config = sheet.config
    months: dict[int, date] = {}
    routes = []
    for entry in entries:
        minute = minute_of(entry.counted_at)
        if minute not in months:
            months[minute] = config.booked_month(entry.counted_at, sheet.now)
        entry.booked_month = entry.booked_month or months[minute]  # an import may bring its own
        routes.append(config.router.route(entry, minute))
    # Rows first, so that checks wait only while the counters are written.
    transaction.queue("put_entries", encode_exact(entries))
    transaction.queue("lock_counters")
    if not await worksheets.load(transaction, sheet, routes, holds):
        raise OutdatedError
    count(sheet, entries, routes, alerts=alerts)
    worksheets.save(transaction, sheet)
    return routes
