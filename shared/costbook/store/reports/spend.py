"""What was spent, net of corrections, grouped by anything."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Literal
from zoneinfo import ZoneInfo

import msgspec
from sqlalchemy import Date, FromClause, cast, func, or_, select, union_all

from costbook.core import values
from costbook.core.errors import InvalidInputError
from costbook.core.money import ZERO
from costbook.core.periods import period_at
from costbook.store import queries
from costbook.store.database import Database
from costbook.store.queries import AFTER, LIMIT, Expression, Query
from costbook.store.reports import archived, rollups
from costbook.store.reports.rollups import MEASURES, ROLLUPS, Folded, Rollup, sum_of
from costbook.store.reports.selection import (
    Selection,
    attribute,
    column_of,
    condition,
    in_seq_range,
    instant_of,
    value_of,
)
from costbook.store.tables import entries, rollup_partitions

MAX_GROUPS = 16
# How each is worked out for the log or a rollup, in the transaction's time zone.
TIMES: dict[str, Callable[[FromClause], Expression]] = {
    "hour": lambda source: func.date_trunc("hour", instant_of(source)),
    "day": lambda source: cast(instant_of(source), Date),
    "week": lambda source: cast(func.date_trunc("week", instant_of(source)), Date),
    "month": lambda source: source.c.booked_month,
}
# What answers for a part of a range: a rollup, or the entries that are folded or are not yet.
Part = Rollup | Literal["folded", "tail"]


class SpendRow(msgspec.Struct, gc=False):
    """`keys` follow `by`, with None where the attribute is absent.

    Times read 2027-01-04T13:00:00+01:00 (hour), 2027-01-04 (day, week) and 2027-01 (month).
    """

    keys: tuple[str | None, ...]
    cost_usd: Decimal = ZERO
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    estimated_usd: Decimal = ZERO  # part of cost_usd
    unpriced_calls: int = 0


def grouping(by: Sequence[str]) -> list[str]:
    """Each name in its standard spelling. Raises InvalidInputError."""
    if len(by) > MAX_GROUPS:
        raise InvalidInputError(f"by: takes at most {MAX_GROUPS} names")
    try:
        return [n.strip().lower() if n.strip().lower() in TIMES else attribute(n) for n in by]
    except InvalidInputError as error:
        raise InvalidInputError(f"by: {error}, {', '.join(TIMES)}") from None


async def spend(
    db: Database,
    selection: Selection,
    by: Sequence[str] = (),
    *,
    timezone: str | None = None,
    limit: int | None = None,
) -> list[SpendRow]:
    """In order of time, if grouped by it, and then dearest first. With no `by`, one row.

    Hours, days and weeks are those of counted_at in `timezone`, by default the books'.
    A month is always the booked month.
    """
    by = grouping(by)
    async with rollups.snapshot(db):
        await archived.require_sums(db, selection, by)
        state = await rollups.folded(db)
        timezone = values.timezone(timezone) if timezone else state.timezone
        await rollups.use_timezone(db, timezone)
        usable = _usable(by, selection, timezone, state)
        tiles = list(_tiles(selection, usable, state.timezone))
        if state.through < state.last:
            tiles.append((selection, "tail"))
        given = selection.parameters() | {"after": state.through, "through": state.last}
        for number, (tile, _) in enumerate(tiles):
            given |= {f"since{number}": tile.since, f"until{number}": tile.until}
        query = _merged(tuple(by), tuple(selection.where), tuple(part for _, part in tiles))
        rows = await queries.records(db, dict, query, limit=limit, **given)
    labels = [(name, f"key{number}") for number, name in enumerate(by)]
    found = []
    for row in rows:
        keys = tuple([_key(name, row.pop(label)) for name, label in labels])
        found.append(SpendRow(keys, **row))
    return found if by or found else [SpendRow(())]


def _usable(by: list[str], selection: Selection, timezone: str, state: Folded) -> list[Rollup]:
    """The smallest rollup of each grain that can answer, the coarser first."""
    columns = set(map(column_of, (*(name for name in by if name not in TIMES), *selection.where)))
    dated = not {"hour", "day", "week"}.isdisjoint(by)
    grains = []
    if "hour" not in by and (not dated or timezone == state.timezone):
        grains.append("day")
    if not dated or _has_whole_hours(timezone):
        grains.append("hour")
    fitting = [each for each in ROLLUPS if columns.issubset(each.attributes)]
    firsts = (next((each for each in fitting if each.grain == grain), None) for grain in grains)
    return [each for each in firsts if each]


def _has_whole_hours(timezone: str) -> bool:
    zone, years = ZoneInfo(timezone), range(2010, datetime.now(UTC).year + 1)
    offsets = (datetime(y, month, 1, tzinfo=zone).utcoffset() for y in years for month in (1, 7))
    return not any(offset and offset % timedelta(hours=1) for offset in offsets)


def _tiles(
    selection: Selection, usable: list[Rollup], timezone: str
) -> Iterator[tuple[Selection, Part]]:
    """Cover a range with whole days, its edges with whole hours, and the rest from the log."""
    if not usable:
        yield selection, "folded"
        return
    rollup, finer = usable[0], usable[1:]
    zone = timezone if rollup.grain == "day" else "UTC"
    start = selection.since
    if start and (first := period_at(rollup.grain, zone, start)).start != start:
        start = first.end
    end = selection.until and period_at(rollup.grain, zone, selection.until).start
    if start and end and start >= end:
        yield from _tiles(selection, finer, timezone)
        return
    yield selection._replace(since=start, until=end), rollup
    if start != selection.since:
        yield from _tiles(selection._replace(until=start), finer, timezone)
    if end != selection.until:
        yield from _tiles(selection._replace(since=end), finer, timezone)


def _sums(by: Sequence[str], where: Sequence[str], part: Part, number: int) -> Query:
    """One part's rows of keys and measures."""
    source = rollup_partitions[part.name] if isinstance(part, Rollup) else entries
    keys = [
        (TIMES[name](source) if name in TIMES else value_of(source, name)).label(f"key{n}")
        for n, name in enumerate(by)
    ]
    wanted = condition(source, where, suffix=str(number))
    if part == "tail":  # `is true` keeps the planner to the index on seq
        wanted = in_seq_range(entries) & wanted.is_(True)
    elif part == "folded":  # and `+ 0` keeps it off that index
        wanted = (entries.c.seq + 0 <= AFTER) & wanted
    # Not `sum_of`: with one type in all parts, the planner starts parallel workers for a few rows.
    measures = MEASURES if source is entries else source.c
    sums = (func.sum(measures[name]).label(name) for name in MEASURES)
    return select(*keys, *sums).where(wanted).group_by(*keys)


@lru_cache(maxsize=256)
def _merged(by: tuple[str, ...], where: tuple[str, ...], parts: tuple[Part, ...]) -> Query:
    source = union_all(*(_sums(by, where, part, n) for n, part in enumerate(parts))).subquery()
    keys, times = [], []
    for number, name in enumerate(by):
        key = source.c[f"key{number}"]
        keys.append((key if name in TIMES else func.nullif(key, "")).label(key.name))
        if name in TIMES:
            times.append(keys[-1])
    sums = [sum_of(name, source) for name in MEASURES]
    trimmed = (func.trim_scale(s).label(s.name) if s.name.endswith("_usd") else s for s in sums)
    return (
        select(*keys, *trimmed)
        .group_by(*keys)
        .having(or_(*(each != 0 for each in sums)))
        .order_by(*times, func.sum(source.c.cost_usd).desc(), *keys)
        .limit(LIMIT)
    )


def _key(name: str, value: str | date | None) -> str | None:
    if isinstance(value, date):
        return value.isoformat()[:7] if name == "month" else value.isoformat()
    return value
