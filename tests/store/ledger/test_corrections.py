"""Corrections are new entries, and everything that follows from the log follows them."""

import asyncio
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from costbook.core.errors import InvalidInputError, NotFoundError
from costbook.core.ledger.events import Event
from costbook.store.database import connect
from costbook.store.finance import closing
from costbook.store.finance.reprice import reprice
from costbook.store.ledger import corrections, quarantine
from costbook.store.pricing.changes import PriceEditor
from costbook.store.reports.selection import Selection
from costbook.store.reports.status import status
from costbook.wire.codec import build, read_events
from tests.support.books import BUDGETS, MONTH, START, WHO, event
from tests.support.eventually import eventually

ACME = {"tenant": "acme", **WHO}


async def test_a_chain_of_corrections_moves_its_own_day_and_never_today(books):
    books.stack.budgets(BUDGETS)
    db, now = books.db, datetime.now(UTC)
    await books.record(
        event("a", "10", tenant="acme"),
        event("a", "1", tenant="globex"),
        event("today", "5", now, tenant="acme"),
    )

    def counters():
        query = "select key, spent_usd from finance.budget_actuals order by period_start, key"
        return books.sql(query)

    with pytest.raises(InvalidInputError, match="several tenants"):
        await corrections.void(db, "a", tenant=None, **WHO)
    await corrections.adjust(db, "a", "4", **ACME)
    assert await corrections.adjust(db, "a", "4", **ACME) == []
    assert counters() == [("acme", 4), ("globex", 1), ("acme", 5)]
    await corrections.reassign(db, "a", {"tenant": "globex", "tag:team": "ml"}, **ACME)
    assert counters() == [("acme", 0), ("globex", 5), ("acme", 5)]
    await corrections.adjust(db, "a", "2", tenant="globex", **WHO)  # globex's own
    assert await books.costs("tag:team", month=MONTH) == {"ml": 4, None: 2}
    await corrections.void(db, "a", **ACME)
    assert await corrections.void(db, "a", **ACME) == []
    assert counters() == [("acme", 0), ("globex", 2), ("acme", 5)]
    assert (await books.total(month=MONTH)).calls == 1
    assert books.sql("select sum(cost_usd) from finance.usage") == [(16,)]
    assert books.sql(
        "select distinct reason, author from finance.entries where kind <> 'usage'"
    ) == [("a test", "ana")]
    assert await books.verified()
    with pytest.raises(InvalidInputError, match="is void"):
        await corrections.adjust(db, "a", "1", **ACME)
    with pytest.raises(NotFoundError):
        await corrections.void(db, "b", **ACME)
    with pytest.raises(InvalidInputError, match="reason"):
        await corrections.void(db, "today", tenant="acme", reason=" ", actor="ana")


async def test_the_commands(books):
    await books.record(event("a", "10", tenant="acme"), event("b", "3", tenant="acme"))
    why = ("--reason", "invoice 12")
    books.cli("correct", "adjust", "a", "$1,200.50", *why)
    books.cli("correct", "reassign", "a", "tenant=globex", *why)
    books.cli("correct", "void", "b", *why)
    for _ in range(2):
        books.cli("correct", "credit", "2", "tenant=acme", "--date=2025-10-09", "--id=c1", *why)
    assert await books.costs("tenant", month=MONTH) == {"globex": Decimal("1200.5"), "acme": -2}


async def test_reprice_after_a_missing_and_then_a_wrong_price(books):
    books.stack.budgets(BUDGETS)
    call = {"model": "acme:new", "input_tokens": 10**6}
    await books.record(
        *(event(n, **call) for n in range(3)),
        event("other", model="acme:other", input_tokens=1),
    )
    await books.record(*read_events(b'{"id":"told","model":"acme:new","cost_usd":"9"}'))
    await corrections.void(books.db, "2", tenant=None, **WHO)

    async def set_price(rate):
        rates = {"input_per_1m": rate, "output_per_1m": rate}
        await PriceEditor(books.db, "ana").set_price("acme:new", rates | {"effective_from": MONTH})

    await closing.close(books.db, MONTH, actor="ana", force=True)
    await set_price("2")
    dry = books.cli("reprice", "--month", "2025-10", "--model", "acme:new", "--dry-run")
    assert "Would reprice 2 calls, changing spend by $4." in dry.stdout
    assert (await books.total()).unpriced_calls == 3
    for rate, cost in (("2", 13), ("0.5", 10)):
        await set_price(rate)
        new, other = await reprice(books.db, Selection(month=MONTH), **WHO)
        assert (new.calls, other.still_unpriced_calls) == (2, 1)
        total = await books.total()
        assert (total.cost_usd, total.calls, total.unpriced_calls) == (cost, 4, 1)
    assert [line.calls for line in await reprice(books.db, Selection(), **WHO)] == [0]
    assert await books.verified()


async def test_a_worst_case_estimate_is_repriced_only_on_request(books):
    fields = {"model": "openai:gpt-4.1", "input_tokens": 10**6, "cost_source": "estimate"}
    await books.record(build(Event, {"id": "cut-short", "cost_usd": "9", **fields})[0])
    assert await reprice(books.db, Selection(), **WHO) == []
    await reprice(books.db, Selection(), estimates=True, **WHO)
    total = await books.total()
    assert (total.cost_usd, total.estimated_usd) == (2, 2)


async def test_an_unpriced_call_needs_attention_until_it_has_a_cost(books):
    await books.record(event("a", model="acme:new", input_tokens=1, tenant="acme"))
    await corrections.reassign(books.db, "a", {"tenant": "globex"}, **ACME)
    assert (await status(books.db, tenant="globex")).attention.unpriced_calls == 1
    await corrections.adjust(books.db, "a", "1", **ACME)
    assert (await status(books.db)).attention.unpriced_calls == 0


async def test_quarantined_events_are_retried_or_dismissed(books):
    await books.record(event("a", tenant="acme"))
    await books.record(
        event("a", "2", tenant="acme"),
        *read_events(b'{"id":"b","tenant":"acme","cost_usd":0.1,"input_tokens":-1}'),
        *read_events(b"\xff{"),
    )
    books.sql("update costbook.quarantine set at = %s", START)
    junk, invalid, conflict = (each.id for each in await quarantine.list_quarantined(books.db))
    assert len(await quarantine.list_quarantined(books.db, tenant="acme")) == 2
    for item, message in ((conflict, "new id"), (invalid, "input_tokens")):
        with pytest.raises(InvalidInputError, match=message):
            await quarantine.retry(books.db, item, actor="ana")
    with pytest.raises(NotFoundError):
        await quarantine.dismiss(books.db, 999, actor="ana")
    await quarantine.retry(books.db, conflict, actor="ana", changes={"id": "a2"})
    with pytest.raises(InvalidInputError, match="already retried"):
        await quarantine.retry(books.db, conflict, actor="ana", changes={"id": "a3"})
    books.cli("quarantine", "retry", invalid, "input_tokens=1")
    books.cli("quarantine", "dismiss", junk, "--reason", "noise")
    assert "Nothing is in quarantine" in books.cli("quarantine", "list").stdout
    assert (await books.total(month=MONTH)).cost_usd == Decimal("3.1")
    assert len(books.sql("select 1 from costbook.audit where action like '%quarantined'")) == 3


@pytest.mark.parametrize("rival", ["retry", "dismiss"])
async def test_two_people_settling_one_item_get_one_outcome(books, rival):
    await books.record(event("a"), event("a", "2"))
    url = books.stack.database_url
    async with connect(url) as first, connect(url) as second:
        # The row is held until both have found it open.
        async with books.db.transaction():
            await books.db.execute("select from costbook.quarantine for update")
            both = asyncio.gather(
                quarantine.retry(first, 1, actor="ana", changes={"id": "b"}),
                quarantine.retry(second, 1, actor="bo", changes={"id": "c"})
                if rival == "retry"
                else quarantine.dismiss(second, 1, actor="bo"),
                return_exceptions=True,
            )
            await eventually(lambda: books.stack.waiting_for_locks() == 2)
        (refusal,) = [each for each in await both if isinstance(each, Exception)]
    [(status,)] = books.sql("select status from costbook.quarantine")
    [(winner,)] = books.sql("select actor from costbook.audit")
    assert str(refusal) == f"quarantined item 1 was already {status}, by {winner}"
    assert (await books.total()).cost_usd == (3 if status == "retried" else 1)
