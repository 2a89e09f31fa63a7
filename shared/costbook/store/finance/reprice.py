"""Costing past events again, after a price was wrong or missing."""

from collections.abc import Iterable
from decimal import Decimal

import msgspec
from sqlalchemy import Date, any_, cast, func, literal, or_

from costbook.core.ledger.corrections import correction, repriced
from costbook.core.ledger.events import Entry
from costbook.core.money import ZERO
from costbook.store.config import ConfigCache, changing
from costbook.store.database import Database
from costbook.store.finance.export import PAGE_ENTRIES, Progress
from costbook.store.ledger import stored
from costbook.store.ledger.corrections import post, required_reason
from costbook.store.queries import Expression
from costbook.store.reports import archived, rollups
from costbook.store.reports.selection import Selection, condition, in_seq_range
from costbook.store.tables import standing

_EVENTS_PER_LOCK = 250


class Repriced(msgspec.Struct):
    provider: str | None
    model: str | None
    calls: int = 0  # whose cost changed
    before_usd: Decimal = ZERO
    after_usd: Decimal = ZERO
    still_unpriced_calls: int = 0


async def reprice(
    db: Database,
    selection: Selection,
    *,
    reason: str,
    actor: str,
    estimates: bool = False,
    dry_run: bool = False,
    progress: Progress | None = None,
) -> list[Repriced]:
    """Apply today's price tables, as of each call's own time. Safe to repeat or to interrupt.

    A cost that a caller gave is left alone, unless it is an estimate and `estimates` is set.
    A month covers the calls that were made in it as well as those booked in it.
    """
    reason, cache = reason if dry_run else required_reason(reason), ConfigCache()
    await archived.require_entries(db, selection)
    state = await rollups.folded(db)
    wanted = _repriceable(selection, state.timezone, estimates)
    selected = selection._replace(month=None).parameters()
    lines: dict[tuple[str | None, str | None], Repriced] = {}

    def line_of(event: Entry) -> Repriced:
        return lines.setdefault(
            (event.provider, event.model), Repriced(event.provider, event.model)
        )

    def tally(events: Iterable[Entry]) -> list[Entry]:
        entries = []
        for event in events:
            if changes := repriced(event, cache.config):
                line = line_of(event)
                line.calls += 1
                line.before_usd += event.cost_usd or ZERO
                line.after_usd += changes["cost_usd"]
                entries += correction(event, "reprice", changes, reason, actor)
        return entries

    for start in range(0, state.last, PAGE_ENTRIES):
        end = min(start + PAGE_ENTRIES, state.last)
        events = await stored.entries(db, standing, wanted, after=start, through=end, **selected)
        config = await cache.refresh(db)
        due = []
        for seq, event in events.items():
            if repriced(event, config):
                due.append(seq)
            elif event.cost_usd is None:
                line_of(event).still_unpriced_calls += 1
        if dry_run:
            tally(events[seq] for seq in due)
            due = []
        for first in range(0, len(due), _EVENTS_PER_LOCK):
            some = standing.c.seq == any_(literal(due[first : first + _EVENTS_PER_LOCK]))
            async with changing(db, actor, cache) as change:
                # Read again, in case they were corrected meanwhile.
                entries = tally((await stored.entries(db, standing, some)).values())
                await post(change, entries)
        if progress:
            progress(end, state.last)
    found = sorted(lines.values(), key=lambda line: (line.provider or "", line.model or ""))
    if not dry_run and (calls := sum(line.calls for line in found)):
        async with changing(db, actor, cache, hold_traffic=False) as change:
            models = [line.model or "" for line in found if line.calls]
            change.audit("reprice", models, {"calls": calls, "reason": reason})
    return found


def _repriceable(selection: Selection, timezone: str, estimates: bool) -> Expression:
    event = standing.c
    estimate = (event.cost_source == "estimate") & or_(
        literal(estimates), event.charges.is_not(None)
    )
    wanted = condition(standing, selection.where) & event.model.is_not(None)
    wanted &= event.cost_source.in_(["price-table", "unpriced"]) | estimate
    if selection.month:
        made_in = cast(func.date_trunc("month", func.timezone(timezone, event.counted_at)), Date)
        wanted &= literal(selection.month.replace(day=1)).in_([event.booked_month, made_in])
    # `is true` keeps the planner to the index on seq.
    return in_seq_range(standing) & wanted.is_(True)
