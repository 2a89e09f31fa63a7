"""Moving a closed month's entries to a file, and back. Summaries stand in for them meanwhile.

A summary is a row of the log, so whatever sums the log needs to know nothing of archives.
"""

import secrets
from collections.abc import Callable
from contextlib import AbstractContextManager
from datetime import date
from functools import cache
from pathlib import Path
from typing import IO

import msgspec
from sqlalchemy import Date, Insert, Text, case, cast, false, func, literal, select
from sqlalchemy.dialects.postgresql import ARRAY, JSON

from costbook.core.attributes import ATTRIBUTES
from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.core.usage.kinds import COUNTS
from costbook.store import queries
from costbook.store.database import Database
from costbook.store.finance import archive_files, closing
from costbook.store.finance.archive_files import LOADED
from costbook.store.finance.closing import Closed
from costbook.store.finance.export import Progress
from costbook.store.ledger import retired
from costbook.store.ledger.rewrites import rewriting
from costbook.store.queries import Expression, parameter
from costbook.store.reports import rollups
from costbook.store.reports.archived import GRAIN, LAST_SUMMARISED_AT, NOT_SUMMARISED
from costbook.store.reports.selection import in_seq_range
from costbook.store.tables import archives, entries, retired_ids

# Few enough for a summary's `calls`, which is a small integer.
_SUMMARISED_AT_ONCE = 30_000
_row, _IN_MONTH = entries.c, entries.c.booked_month == parameter("month", Date)
_EXTENT = select(
    *(
        bound(_row[name]).label(f"{end}_{name}")
        for name in ("seq", "counted_at", "recorded_at")
        for end, bound in (("first", func.min), ("last", func.max))
    )
).where(_IN_MONTH)


class Moved(msgspec.Struct):
    month: date
    path: str
    entries: int
    summaries: int


async def due(db: Database, before: date) -> list[Closed]:
    """The closed months before that one that still have their entries, oldest first."""
    archived = await retired.archived_months(db)
    closed = await closing.closed_months(db)
    return [
        each
        for each in closed
        if each.month < before and each.entries and each.month not in archived
    ]


async def archive(
    db: Database,
    month: date,
    folder: Path,
    writing: Callable[[Path], AbstractContextManager[IO[bytes]]],
    *,
    actor: str,
    progress: Progress | None = None,
) -> Moved:
    """All or nothing. `writing` gives a file that is synced, and appears only when it is whole."""
    # A backup, or a ledger restored from one, may need an earlier file of this month.
    path = folder.absolute() / f"{month:%Y-%m}-{secrets.token_hex(8)}.parquet"
    async with rewriting(db, "archive", actor) as rewrite:
        # A correction is booked with its event or later, and must not leave before it.
        waiting = await due(db, date.max)
        if not waiting or (closed := waiting[0]).month != month:
            raise InvalidInputError(f"{month:%Y-%m} is not the oldest closed month left to archive")
        await closing.require_intact(db, month)
        with writing(path) as file:
            async for piece in await archive_files.pieces(db, month, progress):
                file.write(piece)
        archive_files.sync_folder(path)
        await archive_files.load(db, path, month, closed.digest)
        file_sha256 = archive_files.sha256_of(path)
        (extent,) = await queries.records(db, dict, _EXTENT, month=month)
        await retired.add(db, _row.booked_month == month, with_digests=True)
        await rollups.pause_folding(db)  # a fold must not stop between the entries of a summary
        for after in range(extent["first_seq"] - 1, extent["last_seq"], _SUMMARISED_AT_ONCE):
            through = after + _SUMMARISED_AT_ONCE
            await queries.execute(db, _summarise(), month=month, after=after, through=through)
        left = await closing.figures_of(db, month)
        row = {"path": str(path), "file_sha256": file_sha256, "summaries_digest": left.digest}
        await queries.execute(db, archives.insert().values(month=month, **row, **extent))
        moved = Moved(month, str(path), closed.entries, left.entries)
        rewrite.audit("archive", [f"{month:%Y-%m}"], moved)
    return moved


async def restore(db: Database, since: date, folder: Path | None, *, actor: str) -> list[Moved]:
    """Bring back that month and all later ones, which may have corrections of its events."""
    if not (months := [each for each in await retired.archived_months(db) if each >= since]):
        raise NotFoundError(f"no month from {since:%Y-%m} on is archived")
    return [await _restore_latest(db, folder, actor) for _ in months]


async def _restore_latest(db: Database, folder: Path | None, actor: str) -> Moved:
    async with rewriting(db, "restore", actor) as rewrite:
        latest = archives.c.month == select(func.max(archives.c.month)).scalar_subquery()
        taken = await queries.rows(db, archives.delete().where(latest).returning(archives))
        if not taken:
            raise NotFoundError("no month is archived any more")
        month, path = taken[0].month, await archive_files.require_unchanged(taken[0], folder)
        (closed,) = (each for each in await closing.closed_months(db) if each.month == month)
        await archive_files.load(db, path, month, closed.digest)
        await rollups.pause_folding(db)
        summaries = await queries.execute(db, entries.delete().where(_IN_MONTH), month=month)
        await _insert_loaded(db)
        keys = select(retired.key_of(LOADED))
        await queries.execute(db, retired_ids.delete().where(retired_ids.c.key.in_(keys)))
        await closing.require_intact(db, month)
        moved = Moved(month, str(path), closed.entries, summaries.rowcount)
        rewrite.audit("restore archive", [f"{month:%Y-%m}"], moved)
    return moved


@cache
def _summarise() -> Insert:
    """Replaces a range of a month's entries. Each summary takes the last seq of those it sums."""
    # `is true` keeps the planner to the index on seq.
    taken = entries.delete().where(in_seq_range(entries), _IN_MONTH.is_(True)).returning(entries)
    row = taken.cte("taken").c
    attributes = (name for name in ATTRIBUTES if name not in NOT_SUMMARISED)
    groups = row[*attributes, "root_execution", "cost_source", "booked_month"]
    list_cost = func.sum(func.coalesce(row.list_cost_usd, row.cost_usd))
    values: dict[str, Expression] = {
        **{each.name: each for each in groups},
        **{name: func.sum(row[name]) for name in ("calls", "cost_usd", "duration_ms", *COUNTS)},
        "list_cost_usd": func.nullif(list_cost, func.sum(row.cost_usd)),
        "seq": func.max(row.seq),
        "kind": literal("summary"),
        "id": literal("summary-").concat(cast(func.max(row.seq), Text)),
        "cleanup": false(),
        "counted_at": func.min(row.counted_at),
        LAST_SUMMARISED_AT.name: func.max(row.counted_at),
        "recorded_at": func.max(row.recorded_at),
    }
    quarter = func.date_bin(GRAIN, row.counted_at, "epoch")
    return _insert(values, *groups, quarter)


async def _insert_loaded(db: Database) -> None:
    """Undoes what `finance.entries` and the file's layout do to the log's columns."""
    row = LOADED.c
    listed = func.json_array_elements_text(cast(row.ancestors, JSON)).column_valued()
    ancestors = func.array(select(listed).scalar_subquery(), type_=ARRAY(Text))
    is_undiscounted = row.list_charges.is_(None) & (row.list_cost_usd == row.cost_usd)
    values: dict[str, Expression] = {
        **{each.name: each for each in row},
        "cost_usd": func.trim_scale(row.cost_usd),
        "list_cost_usd": case((~is_undiscounted, func.trim_scale(row.list_cost_usd))),
        "ancestors": case((row.ancestors.is_not(None), ancestors)),
        "root_execution": func.coalesce(cast(row.ancestors, JSON)[0].astext, row.execution),
        "corrects": case(
            (row.kind == "credit", func.coalesce(row.corrects, "")), else_=row.corrects
        ),
    }
    await queries.execute(db, _insert(values))


def _insert(values: dict[str, Expression], *groups: Expression) -> Insert:
    return entries.insert().from_select(list(values), select(*values.values()).group_by(*groups))
