"""The in-memory ledger that users test their own programs against."""

import asyncio
from datetime import timedelta
from decimal import Decimal

import pytest

from costbook.sdk import (
    AsyncClient,
    BudgetExceededError,
    BudgetPausedError,
    Client,
    StoppedError,
    UnavailableError,
)
from costbook.sdk.testing import StandIn
from tests.support.workers import budget, pay


async def test_a_cap_holds_and_a_new_day_lifts_it(costbook):
    costbook.budgets(budget(max_usd=1))
    async with AsyncClient() as book:
        calls = (pay(book, "0.1", hold="0.2", seconds=0.001) for _ in range(15))
        results = await asyncio.gather(*calls, return_exceptions=True)
        assert results.count(None) == 9
        costbook.advance(timedelta(days=1))
        book.record(cost_usd="0.25")
        assert (await book.check()).remaining_usd == Decimal("0.75")
    assert costbook.total_usd == Decimal("1.15")


async def test_a_budget_set_later_counts_what_was_spent_and_aborts(costbook):
    async with AsyncClient() as book, book.run(tenant="acme") as run:
        await pay(run, 2)
        with pytest.raises(BudgetExceededError, match=r"has spent \$2 today"):
            async with run.call(service="tool", max_usd=1):
                costbook.budgets(budget(max_usd=2))
                await asyncio.sleep(60)
    assert [event.cost_source for event in costbook.events] == ["tool", "estimate"]


async def test_pause_approve_resume_and_stop(costbook):
    costbook.budgets(budget("each", "execution", max_usd=1, action="pause"))
    async with AsyncClient() as book:
        with pytest.raises(BudgetPausedError):
            async with book.run(execution="job") as run:
                while True:
                    await pay(run, 1)
        costbook.approve(costbook.approvals[0], 5)
        async with book.run(execution="job") as run:
            await pay(run, 2)
            costbook.stop(execution="job")
            with pytest.raises(StoppedError):
                await run.check()
    assert (run.report.total_usd, costbook.approvals) == (3, [])


def test_a_discount_lowers_the_hold_and_the_cost():
    with StandIn() as ledger, Client() as book:
        ledger.prices(
            '[prices."house:model"]\ninput_per_1m = 1\noutput_per_1m = 2\n'
            '[discounts."house:*"]\npercent_off = 25'
        )
        size = {"model": "house:model", "input_tokens": 10**6}
        with book.run(max_usd="2.25") as run, run.call(**size, max_output_tokens=10**6) as call:
            call.record(input_tokens=10**6, output_tokens=10**6)
        assert ledger.total_usd == Decimal("2.25")


def test_prices_an_outage_and_a_client_that_outlives_the_stand_in():
    book = Client()
    for _ in range(2):
        with StandIn() as ledger:
            ledger.prices('[prices."house:model"]\ninput_per_1m = 1\noutput_per_1m = 2')
            with book.run() as run:
                run.record(model="house:model", input_tokens=10**6, output_tokens=10**6)
            assert ledger.total_usd == run.report.total_usd == 3
            assert run.report.pending_calls == 0
            ledger.available = False
            with pytest.raises(UnavailableError):
                book.check()
    with pytest.raises(UnavailableError, match="COSTBOOK_NATS_URL"):
        book.check()
