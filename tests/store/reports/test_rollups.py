"""Spend is the same from the rollups as from the log."""

import asyncio
import random
from collections import defaultdict
from datetime import timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest

from costbook.core.errors import InvalidInputError
from costbook.core.periods import period_at
from costbook.store import database
from costbook.store.finance import proof
from costbook.store.finance.timezone import set_timezone
from costbook.store.reports import rollups
from costbook.store.reports.selection import Selection
from costbook.store.reports.spend import spend
from costbook.store.reports.threads import list_threads
from tests.support.books import BUDGETS, START, event, varied_events
from tests.support.eventually import eventually

GROUPS = ("tenant", "model", "user", "workflow", "thread", "tag:team", "hour", "day", "week")


def key_of(call, name, timezone):
    if name == "hour":
        start = period_at(name, timezone, call.occurred_at).start
        return start.astimezone(ZoneInfo(timezone)).isoformat()
    if name in ("day", "week"):
        return period_at(name, timezone, call.occurred_at).name
    return call.model and call.model.partition(":")[2] if name == "model" else call.value(name)


@pytest.mark.parametrize("books_zone", ["Europe/Berlin", "Asia/Kolkata"])
async def test_any_grouping_and_range_matches_a_plain_sum(books, books_zone, monkeypatch):
    monkeypatch.setattr(rollups, "FOLD_ENTRIES", 170)
    await set_timezone(books.db, books_zone, actor="ana")
    since = START + timedelta(days=22)
    events = list(varied_events(900, since=since, days=6))
    receipts = await books.record(*events[:800])
    await rollups.catch_up(books.db)
    receipts += await books.record(*events[800:])
    draw = random.Random(7)
    for _ in range(120):
        by = draw.sample(GROUPS, draw.randint(1, 2))
        zone = draw.choice((None, None, "America/New_York", "Asia/Kathmandu"))
        start, end = sorted(since + timedelta(minutes=draw.randrange(9000)) for _ in range(2))
        start, end = draw.choice((start, start, None)), draw.choice((end, end, None))
        where = draw.choice(({}, {"tenant": "acme"}, {"user": ""}, {"tag:team": "=1+1"}))
        due = defaultdict(Decimal)
        for call, receipt in zip(events, receipts, strict=True):
            at = call.occurred_at
            wanted = all((call.value(name) or "") == value for name, value in where.items())
            if wanted and (not start or start <= at) and (not end or at < end):
                due[tuple(key_of(call, n, zone or books_zone) for n in by)] += receipt.cost_usd
        rows = await spend(books.db, Selection(start, end, None, where), by, timezone=zone)
        assert {row.keys: row.cost_usd for row in rows} == due, (by, zone, start, end, where)
    assert await books.verified()


async def test_threads_page_newest_first_across_the_fold(books):
    await books.record(*(event(n, thread=f"t{n}") for n in range(5)))
    await rollups.catch_up(books.db)
    later = START + timedelta(hours=1)
    await books.record(event("more", "2", later, thread="t1"), event("x", tenant="b", thread="t1"))
    seen, before = [], None
    while page := await list_threads(books.db, tenant="default", before=before, limit=2):
        seen += page
        before = page[-1].last_at, page[-1].tenant, page[-1].thread
    assert [each.thread for each in seen] == ["t1", "t4", "t3", "t2", "t0"]
    assert (seen[0].cost_usd, seen[0].calls, seen[0].first_at, seen[0].last_at) == (
        3,
        2,
        START,
        later,
    )


async def test_the_ledger_folds_even_the_longest_names(books):
    draw = random.Random(1)
    names = ("tenant", "app", "workflow", "agent", "caller", "phase", "thread", "user")
    long = {n: "".join(chr(draw.randrange(0x20000, 0x2A000)) for _ in range(256)) for n in names}
    await books.record(event(1, **long))
    books.stack.start("ledger")
    await eventually(lambda: books.sql("select 1 from costbook.folded where through = 1"))
    assert await books.costs("agent") == {long["agent"]: 1}


async def test_verify_and_rebuild_cover_rollups_while_others_write_and_fold(books):
    books.stack.budgets(BUDGETS)
    await books.record(*varied_events(100))
    await rollups.catch_up(books.db)
    books.sql("update costbook.rollup_daily_user set cost_usd = cost_usd + 1e-12")
    books.sql("delete from costbook.threads where tenant = 'acme'")
    result = books.cli("verify", check=False)
    assert result.returncode == 1
    assert "daily_user: differs" in result.stdout and "threads: differs" in result.stdout

    async def write():
        for seed in range(2, 40):
            await books.record(*varied_events(5, seed))

    async def fold():
        async with database.connect() as db:
            while not writing.done():
                await rollups.fold(db)

    writing = asyncio.create_task(write())
    folding = asyncio.gather(fold(), fold())
    async with database.connect() as db:
        assert (await proof.rebuild(db, "ana")).tables
        while not writing.done():
            assert not (await proof.verify(db)).differences
    await asyncio.gather(writing, folding)
    assert await books.verified()
    assert (await books.total()).calls == 290


async def test_an_unknown_grouping_names_the_choices(books):
    with pytest.raises(InvalidInputError, match=r"tenant.*week"):
        await spend(books.db, Selection(), ["tenant; drop table x"])
