"""Exhaustion cancels the calls admitted on that counter, and no others."""

import asyncio
from datetime import UTC, datetime, timedelta

import nats
import pytest

from costbook.sdk import AsyncClient, BudgetExceededError
from costbook.wire import subjects
from tests.support.eventually import eventually
from tests.support.workers import budget, holds, pay, raw, spent, worker

LONG_CALLS = """
    async def one(tenant, hurry):
        async with book.run(tenant=tenant) as run:
            try:
                async with run.call(service="tool", max_usd="0.5") as call:
                    print("started")
                    await asyncio.wait_for(hurry.wait(), 60)
                    call.record(cost_usd="0.5")
                print(tenant, "finished", run.aborted.is_set())
            except BudgetExceededError as error:
                print(tenant, error.code, error.budget, error.key, run.aborted.is_set())
    hurry = asyncio.Event()
    other = asyncio.create_task(one("other", hurry))
    await one("acme", hurry)
    await asyncio.sleep(0.2)
    hurry.set()
    await other
"""


@pytest.mark.parametrize("enforce", ["soft", "hard"])
async def test_exhaustion_cancels_the_tenants_call_in_another_process(stack, enforce):
    stack.budgets(budget(max_usd=5, enforce=enforce))
    async with worker(LONG_CALLS) as remote, AsyncClient() as book:
        assert [await remote.line(), await remote.line()] == ["started"] * 2
        book.record(tenant="acme", service="tool", cost_usd=5)
        assert await remote.lines() == ["acme limit.budget cap acme True", "other finished False"]
    sources = stack.sql("select cost_source from finance.usage where tenant = 'acme' order by 1")
    assert sources == [("estimate",), ("tool",)]
    assert holds(stack) == (0, 0)


async def test_the_broadcast_alone_is_enough(stack):
    stack.budgets(budget(max_usd=5))
    async with AsyncClient(lease_seconds=3600) as book, book.run(tenant="acme") as idle:
        with pytest.raises(BudgetExceededError) as raised:
            async with book.call(tenant="acme", service="tool", max_usd=1):
                book.record(tenant="acme", service="tool", cost_usd="5.05")
                await asyncio.sleep(60)
        await asyncio.wait_for(idle.aborted.wait(), 30)
    assert str(raised.value) == "tenant acme has spent $5.05 today; cap allows $5"
    assert raised.value.resets_at > datetime.now(UTC)
    assert asyncio.current_task().cancelling() == 0


async def test_a_missed_broadcast_is_made_up_at_the_next_renewal(stack):
    stack.budgets(budget(max_usd=5))
    stack.sql("alter table costbook.notices alter sent set default true")
    async with AsyncClient(lease_seconds=0.9) as book:
        with pytest.raises(BudgetExceededError):
            async with book.call(service="tool", max_usd=1):
                book.record(service="tool", cost_usd=5)
                await asyncio.sleep(60)


async def test_a_notice_written_while_no_enforcer_ran_is_still_broadcast(stack):
    stack.budgets(budget(max_usd=5))
    async with AsyncClient(lease_seconds=3600) as book:
        with pytest.raises(BudgetExceededError):
            async with book.call(service="tool", max_usd=1):
                stack.enforcer.kill()
                book.record(service="tool", cost_usd=5)
                await book.flush(30)
                stack.start("enforcer", wait=False)
                await asyncio.sleep(60)


async def test_a_late_event_for_yesterday_cancels_nothing(stack):
    stack.budgets(budget(max_usd=5))
    async with AsyncClient() as book, book.run() as run:
        async with run.call(service="tool", max_usd=1) as call:
            yesterday = datetime.now(UTC) - timedelta(days=1)
            book.record(tenant="default", service="tool", cost_usd=50, occurred_at=yesterday)
            await book.flush(30)
            await asyncio.sleep(0.3)
            call.record(cost_usd=1)
        assert (await run.check()).remaining_usd == 4


async def test_a_notice_replayed_after_a_raise_cancels_nothing(stack):
    stack.budgets(budget(max_usd=5))
    async with await nats.connect(stack.service_nats_url) as service, AsyncClient() as book:
        notices = await service.subscribe(subjects.NOTICES)
        await service.flush()
        book.record(service="tool", cost_usd=5)
        while b'"exhausted"' not in (old := (await notices.next_msg(30)).data):
            pass
        stack.budgets(budget(max_usd=50))
        async with book.run() as run, run.call(service="tool", max_usd=1) as call:
            await service.publish(subjects.NOTICES, old)
            await asyncio.sleep(0.3)
            call.record(cost_usd=1)
    assert not run.aborted.is_set()


async def test_a_calls_own_record_does_not_cancel_it(stack):
    stack.budgets(budget(max_usd=5, enforce="soft"))
    async with AsyncClient() as book, book.run() as run:
        async with run.call(service="tool") as call:
            call.record(cost_usd=6)
            await asyncio.wait_for(run.aborted.wait(), 30)
            await asyncio.sleep(0.05)
        with pytest.raises(BudgetExceededError):
            await run.check()
    assert run.report.total_usd == 6


async def test_lowering_a_limit_aborts_and_raising_it_unblocks(stack):
    stack.budgets(budget(max_usd=5))
    async with AsyncClient(lease_seconds=3600) as book, book.run() as run:
        await pay(run, 2)
        await book.flush(30)
        with pytest.raises(BudgetExceededError):
            async with run.call(service="tool", max_usd=1):
                stack.budgets(budget(max_usd=1))
                await asyncio.sleep(60)
        stack.budgets(budget(max_usd=10))
        await pay(run, 1)
        assert not run.aborted.is_set()


async def test_thresholds_and_blocking_are_announced_once_and_again_after_a_raise(stack):
    def announced():
        query = "select body ->> 'kind', body ->> 'percent' from costbook.notices order by id"
        return [row for row in stack.sql(query) if row[0] != "changed"]

    stack.budgets(budget(max_usd=4))
    heard = []
    async with AsyncClient() as book, book.run(on_warning=heard.append) as run:
        for amount in (3, "0.5"):
            await pay(run, amount)
        for _ in range(2):
            await book.flush(30)
            with pytest.raises(BudgetExceededError):
                await pay(run, 1)
        await pay(run, "0.5")
        await book.flush(30)
        first = [("threshold", "75"), ("blocked", None), ("exhausted", "100")]
        assert announced() == first
        await eventually(lambda: [notice.kind for notice in heard] == [k for k, _ in first])
        stack.budgets(budget(max_usd=8))
        await pay(run, 4)
    assert announced() == [*first, ("threshold", "75"), ("exhausted", "100")]
    assert spent(stack) == 8


async def test_a_call_counts_in_the_period_it_was_admitted_in(stack):
    async with raw(stack) as other:
        await other.ask(op="admit", id="a", service="tool", max_usd="1")
        times = {"a": "2020-01-01T00:00:00Z", "b": "2999-01-01T00:00:00Z"}
        await other.send([{"id": id, "cost_usd": 1, "occurred_at": at} for id, at in times.items()])
    for (counted_at,) in stack.sql("select counted_at from finance.usage"):
        assert abs(counted_at - datetime.now(UTC)) < timedelta(minutes=5)
