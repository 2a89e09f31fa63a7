"""Closing a month: nothing more is booked in it, and its totals and digest are kept."""

import hashlib
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
from sqlalchemy import Date, func, select

from costbook.core.budgets.config import Books, Setting
from costbook.core.errors import CostbookError, InvalidInputError
from costbook.core.periods import period_at
from costbook.formats.columns import COLUMNS
from costbook.store import config, queries
from costbook.store.database import Database
from costbook.store.finance.export import Progress, export
from costbook.store.ledger import rewrites
from costbook.store.queries import parameter
from costbook.store.reports import rollups
from costbook.store.reports.rollups import MEASURES, sum_of
from costbook.store.reports.selection import Selection, in_seq_range
from costbook.store.tables import archives, closes, entries, seals


class NotReadyError(CostbookError):
    """A month was not closed, because its figures may still change."""

    code = "not_ready"

    def __init__(self, month: date, obstacles: list[str]) -> None:
        self.obstacles = obstacles
        listed = "".join(f"\n  {obstacle}" for obstacle in obstacles)
        super().__init__(f"{month:%Y-%m} is not ready to close:{listed}\n--force closes it anyway")


class Figures(msgspec.Struct):
    entries: int
    calls: int
    cost_usd: Decimal
    estimated_usd: Decimal
    unpriced_calls: int
    digest: str


class Closed(Figures):
    month: date
    closed_at: datetime
    closed_by: str
    forced_past: list[str]


_SUMMED = [name for name in Figures.__struct_fields__ if name in MEASURES]
_SUMS = select(
    func.count().label("entries"),
    *(func.coalesce(sum_of(name, entries), 0).label(name) for name in _SUMMED),
).where(in_seq_range(entries), entries.c.booked_month == parameter("month", Date))
_seal = select(seals.c.digest).where(seals.c.month == closes.c.month)
_digest = func.coalesce(
    _seal.order_by(seals.c.rewrite.desc()).limit(1).scalar_subquery(), closes.c.digest
)
_CLOSED = select(*queries.fields_of(Closed, closes, digest=_digest)).order_by(closes.c.month)
_SUMMARIES_DIGEST = select(archives.c.summaries_digest).where(
    archives.c.month == parameter("month", Date)
)


class _RunningFigures:
    """A month's figures, to which each `advance` adds the log's new entries."""

    def __init__(self, month: date) -> None:
        self._month = month
        self._cursor: str | None = None
        self._hash = hashlib.sha256()
        self._sums: dict[str, Any] = {}

    async def advance(self, db: Database, progress: Progress | None = None) -> Figures:
        new = await export(
            db, Selection(month=self._month), after=self._cursor, summaries=True, progress=progress
        )
        async for piece in new.pages() if self._cursor else new:
            self._hash.update(piece)
        self._cursor = new.cursor
        (sums,) = await queries.records(
            db, dict, _SUMS, after=new.after, through=new.through, month=self._month
        )
        self._sums = {name: self._sums.get(name, 0) + more for name, more in sums.items()}
        return Figures(**self._sums, digest=self._hash.hexdigest())


async def close(
    db: Database,
    month: date,
    *,
    actor: str,
    backlog: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> Closed:
    """`backlog` says what is waiting in the stream, if anything; the store cannot see that."""
    month = month.replace(day=1)

    async def check(books: Books) -> list[str]:
        found = [*await _obstacles(db, month, books), *filter(None, [backlog])]
        if found and not force:
            raise NotReadyError(month, found)
        return found

    await check((await config.load(db)).books)
    running, last_rewrite = _RunningFigures(month), await rewrites.latest(db)
    await running.advance(db, progress)
    await running.advance(db)  # what came meanwhile, so that little is left for the lock
    async with config.changing(db, actor) as change:
        books = change.config.books
        await rewrites.require_none_since(db, last_rewrite)
        forced_past = await check(books)
        figures = msgspec.structs.asdict(await running.advance(db))
        closed = Closed(
            **figures, month=month, closed_at=change.now, closed_by=actor, forced_past=forced_past
        )
        row = msgspec.structs.asdict(closed) | {"export_columns": len(COLUMNS)}
        await queries.execute(db, closes.insert(), **row)
        months = tuple(sorted((*books.closed, month)))
        change.put([Setting("books", (), Books(books.timezone, months))], "cli")
        change.audit("force close" if forced_past else "close", [f"{month:%Y-%m}"], closed)
    return closed


async def closed_months(db: Database) -> list[Closed]:
    """Each with the digest that is in force, which an erasure changes."""
    return await queries.records(db, Closed, _CLOSED)


async def figures_of(db: Database, month: date) -> Figures:
    """As the log gives them now."""
    return await _RunningFigures(month).advance(db)


async def differences(db: Database, months: Sequence[date]) -> list[str]:
    """How these closed months no longer match the log."""
    found = []
    for month in months:
        async with rollups.snapshot(db):
            (then,) = (each for each in await closed_months(db) if each.month == month)
            now = await figures_of(db, month)
            for archive in await queries.rows(db, _SUMMARIES_DIGEST, month=month):
                then.entries, then.digest = now.entries, archive.summaries_digest
        for name in Figures.__struct_fields__:
            if getattr(now, name) != getattr(then, name):
                found.append(
                    f"{month:%Y-%m}: {name} was {getattr(then, name)} at its close, "
                    f"and the log gives {getattr(now, name)}"
                )
    return found


async def require_intact(db: Database, month: date) -> None:
    """Before a closed month is rewritten, since its new digest would hide any earlier change."""
    if found := await differences(db, [month]):
        raise InvalidInputError(f"{found[0]}; nothing was changed, as only a backup can mend that")


async def reseal(db: Database, month: date, rewrite: int) -> None:
    digest = (await figures_of(db, month)).digest
    await queries.execute(db, seals.insert().values(month=month, rewrite=rewrite, digest=digest))


async def _obstacles(db: Database, month: date, books: Books) -> list[str]:
    now, first = datetime.now(UTC), datetime.combine(month, time(12), ZoneInfo(books.timezone))
    _, start, end = period_at("month", books.timezone, first)
    assert start and end
    if month in books.closed:
        raise InvalidInputError(f"{month:%Y-%m} is already closed")
    if start > now:
        raise InvalidInputError(f"{month:%Y-%m} has not begun")
    cursor = await db.execute(
        """
        select (
            select count(*) from costbook.standing
            where cost_source = 'unpriced' and booked_month = %(month)s
        ), (select count(*) from costbook.quarantine where status = 'open'),
            count(*) filter (where unsettled), count(*) filter (where not unsettled)
        from costbook.holds
        where tstzrange(%(start)s, %(end)s) @> (body::json ->> 'admitted_at')::timestamptz
        """,
        {"month": month, "start": start, "end": end},
    )
    kinds = (
        f"unpriced calls: {{:,}} (set their price, then `costbook reprice --month {month:%Y-%m}`)",
        "quarantined events: {:,} (`costbook quarantine list`)",
        "unsettled holds: {:,} (`costbook holds list`)",
        "calls still in flight: {:,}",
    )
    (counts,) = await cursor.fetchall()
    found = [kind.format(count) for kind, count in zip(kinds, counts, strict=True) if count]
    return found if end <= now else [f"the month has not ended in {books.timezone}", *found]
