"""Refuses the questions that an archived month's summaries cannot answer in full."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import Any

from sqlalchemy import ARRAY, BigInteger, Date, any_, exists, select

from costbook.store import queries
from costbook.store.database import Database
from costbook.store.ledger.retired import ArchivedError
from costbook.store.queries import AFTER, equals_if_given, if_given, parameter
from costbook.store.reports.selection import Selection
from costbook.store.tables import INSTANT, archives, entries

# A summary sums the entries of one quarter hour that have the same attributes, but for these.
NOT_SUMMARISED = ("trace_id", "span_id", "kind")
# Every zone's offset is a whole number of these.
GRAIN = timedelta(minutes=15)
IS_SUMMARY = entries.c.kind == "summary"
# A summary's counted_at is the first of its entries', and this is the last.
LAST_SUMMARISED_AT = entries.c.occurred_at

_archive, _AT = archives.c, parameter("at", INSTANT)
_SINCE, _UNTIL = parameter("since", INSTANT), parameter("until", INSTANT)
_MONTHS = select(_archive.month).order_by(_archive.month)
_OVERLAPPING = _MONTHS.where(
    equals_if_given(_archive.month, parameter("month", Date)),
    if_given(_SINCE, _archive.last_counted_at >= _SINCE),
    if_given(_UNTIL, _archive.first_counted_at < _UNTIL),
    _archive.last_seq > AFTER,
)
_cut = exists().where(IS_SUMMARY, entries.c.booked_month == _archive.month)
_CUT_AT = _MONTHS.where(
    _cut.where(
        entries.c.counted_at.between(_AT - GRAIN, _AT),
        entries.c.counted_at < _AT,
        LAST_SUMMARISED_AT >= _AT,
    )
)
_KINDS = (
    select(entries.c.booked_month, IS_SUMMARY.label("is_summary"))
    .where(entries.c.seq == any_(parameter("seqs", ARRAY(BigInteger))))
    .distinct()
)
_BEING_RECORDED = _MONTHS.where(_archive.first_recorded_at <= _AT, _archive.last_recorded_at > _AT)


async def require_entries(db: Database, selection: Selection, after: int = 0) -> None:
    """For work on each entry that is selected, past the seq `after`."""
    if months := await _overlapping(db, selection, after):
        raise ArchivedError("this", months, "choose a later range")


async def require_some_entry(db: Database, seqs: list[int]) -> None:
    """For a page of calls. Beside later calls a summary is a line, so that those can be listed."""
    found = await queries.rows(db, _KINDS, seqs=seqs)
    if found and all(row.is_summary for row in found):
        raise ArchivedError("a list of these calls", [row.booked_month for row in found])


async def require_sums(db: Database, selection: Selection, by: Iterable[str]) -> None:
    if not (months := await _overlapping(db, selection, 0)):
        return
    for name in (*by, *selection.where):
        if name in NOT_SUMMARISED:
            raise ArchivedError(f"a report on {name}", months, "choose a later range")
    for edge in filter(None, (selection.since, selection.until)):
        if cut := set(months).intersection(await _months(db, _CUT_AT, at=edge)):
            raise ArchivedError("this range", list(cut), "start and end it on a quarter hour")


async def require_state_at(db: Database, at: datetime) -> None:
    if months := await _months(db, _BEING_RECORDED, at=at):
        raise ArchivedError("the state at that time", months)


async def _overlapping(db: Database, selection: Selection, after: int) -> list[date]:
    return await _months(db, _OVERLAPPING, after=after, **selection._replace(where={}).parameters())


async def _months(db: Database, query: queries.Query, **values: Any) -> list[date]:
    return [month for (month,) in await queries.rows(db, query, **values)]
