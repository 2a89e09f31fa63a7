"""The log as a file. The log only grows, in order of seq, so its last seq defines a snapshot."""

import re
from collections.abc import AsyncIterator, Callable
from datetime import date
from functools import lru_cache
from typing import Literal

import msgspec
from sqlalchemy import BigInteger, Date, Text, cast, extract, select

from costbook.core.errors import InvalidInputError
from costbook.formats.columns import COLUMNS
from costbook.store import queries
from costbook.store.database import Database
from costbook.store.finance import layouts
from costbook.store.finance.layouts import Layout
from costbook.store.ledger import rewrites
from costbook.store.queries import Query, parameter
from costbook.store.reports import archived, rollups
from costbook.store.reports.selection import Selection, condition, in_seq_range
from costbook.store.tables import closes, entries, finance_entries

Format = Literal["csv", "jsonl", "parquet", "focus"]
Progress = Callable[[int, int], object]  # done, and of how many

MEDIA_TYPES: dict[Format, str] = {
    "csv": "text/csv; charset=utf-8",
    "jsonl": "application/x-ndjson",
    "parquet": "application/vnd.apache.parquet",
    "focus": "text/csv; charset=utf-8",
}
# No query stays open while a slow reader takes a page, so none holds back vacuum.
PAGE_ENTRIES = 5000
_microseconds = cast(extract("epoch", entries.c.recorded_at) * 1_000_000, BigInteger)
_cursor = cast(entries.c.seq, Text).concat("-").concat(_microseconds)
_CURSORS = select(entries.c.seq, _cursor.label("cursor"))
_LAST_CURSOR = _CURSORS.order_by(entries.c.seq.desc()).limit(1)
_COLUMNS_AT_CLOSE = select(closes.c.export_columns).where(
    closes.c.month == parameter("month", Date)
)


class Export(msgspec.Struct):
    """Iterate over it, once, for the bytes. `rows` is known when that ends."""

    db: Database
    format: Format
    layout: Layout
    columns: tuple[str, ...]  # of finance.entries; FOCUS has its own
    selection: Selection
    after: int
    through: int
    cursor: str  # give it as `after` to get what is committed later
    progress: Progress | None = None
    rows: int = 0
    last_rewrite: int | None = None  # if given, a later one makes the export fail

    def __aiter__(self) -> AsyncIterator[bytes]:
        if self.format == "parquet":
            from costbook.formats import parquet  # pyarrow is slow to import

            return parquet.from_csv(self.pages(), self.columns)
        return self._with_header()

    async def _with_header(self) -> AsyncIterator[bytes]:
        yield self.layout.header
        async for page in self.pages():
            yield page

    async def pages(self) -> AsyncIterator[bytes]:
        query = _page(self.layout, tuple(self.selection.where))
        selected = self.selection.parameters()
        for start in range(self.after, self.through, PAGE_ENTRIES):
            end = min(start + PAGE_ENTRIES, self.through)
            page = bytearray()
            sql, values = queries.compiled(query, after=start, through=end, **selected)
            statement = f"copy ({sql}) to stdout ({self.layout.copy_options})"
            async with self.db.cursor() as cursor:
                async with cursor.copy(statement, values) as copy:
                    async for row in copy:
                        page += row
                self.rows += cursor.rowcount
            if self.progress:
                self.progress(end - self.after, self.through - self.after)
            if page:
                yield bytes(page)
        if self.last_rewrite is not None:
            await rewrites.require_none_since(self.db, self.last_rewrite)


@lru_cache(maxsize=64)
def _page(layout: Layout, where: tuple[str, ...]) -> Query:
    # `is true` keeps the planner to the index on seq.
    wanted = in_seq_range(finance_entries), condition(finance_entries, where).is_(True)
    return layout.select.where(*wanted).order_by(finance_entries.c.seq)


async def export(
    db: Database,
    selection: Selection,
    format: Format = "csv",
    *,
    after: str | None = None,
    zero_billed: bool = False,
    for_tenant: bool = False,
    summaries: bool = False,
    progress: Progress | None = None,
) -> Export:
    """Take a snapshot of `finance.entries`. A bad cursor raises here, before any byte is made.

    `after` is an earlier export's cursor. `zero_billed` sets FOCUS's BilledCost to 0.
    `for_tenant` leaves out the OPERATORS_COLUMNS, and whose a reassigned event was before.
    With `summaries`, an archived month gives those, and is not refused.
    """
    last_rewrite = await rewrites.latest(db)
    start = _seq_in(after) if after else 0
    if not summaries:
        await archived.require_entries(db, selection, start)
    if after and start:
        await _require_own(db, after, start)
    through, cursor = await (await queries.execute(db, _LAST_CURSOR)).fetchone() or (0, "0-0")
    columns = await columns_of(db, selection.month)
    if format == "focus":
        state = await rollups.folded(db)
        layout = layouts.focus(state.timezone, zero_billed=zero_billed, for_tenant=for_tenant)
    elif format == "jsonl":
        layout = layouts.json_lines(columns, for_tenant=for_tenant)
    else:
        layout = layouts.csv(columns, for_spreadsheets=format == "csv", for_tenant=for_tenant)
    return Export(
        db, format, layout, columns, selection, start, through, cursor, progress, 0, last_rewrite
    )


async def columns_of(db: Database, month: date | None) -> tuple[str, ...]:
    """A closed month keeps the columns that it was closed with, and so its digest."""
    columns = tuple(COLUMNS)
    if month and (closed := await queries.rows(db, _COLUMNS_AT_CLOSE, month=month.replace(day=1))):
        return columns[: closed[0].export_columns]
    return columns


def _seq_in(cursor: str) -> int:
    if not re.fullmatch(r"[0-9]{1,18}-[0-9]{1,18}", cursor):
        raise InvalidInputError("the cursor is not one that an export gave")
    return int(cursor.partition("-")[0])


async def _require_own(db: Database, cursor: str, seq: int) -> None:
    """A cursor names an entry by seq and time, because a restored ledger uses seqs again."""
    found = await queries.rows(db, _CURSORS.where(entries.c.seq == seq))
    if [row.cursor for row in found] != [cursor]:
        raise InvalidInputError(
            "the cursor is from another ledger, or from before a restore; take a full export"
        )
